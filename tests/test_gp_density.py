"""The models' densities, gradients and leave-one-out terms against dense linear algebra."""

import brute_force
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from brute_force import functionals, given, leave_one_out, log_box_probability, normal_logpdf
from conftest import log_likelihood, log_prior, pointwise, start
from pytensor.compile.mode import Mode
from pytensor.gradient import DisconnectedInputError
from pytensor.graph import rewrite_graph
from pytensor.graph.traversal import toposort
from scipy import stats
from scipy.linalg import block_diag

import kohmodels as km
from kohmodels.examples import simple_machine
from kohmodels.graphs.evaluation import UNCOMPILED

FLAT = {"theta": pm.Flat.dist()}
POINT = {"theta": 0.6, "discrepancy_amplitude": 0.3, "discrepancy_length": 0.9}
EVEN = np.linspace(0.2, 4, 14)
_rng = np.random.default_rng(0)
DESIGNS = {
    "few": EVEN,
    "many": np.linspace(0.2, 4, 150),
    "unsorted": _rng.uniform(0.2, 4, 150),
    "clustered": np.append(_rng.normal(1, 1e-3, 120), _rng.normal(4, 0.05, 30)),
    "replicated": _rng.permutation(np.repeat(EVEN, _rng.integers(1, 4, 14))),
    "many replicated": _rng.choice(np.linspace(0.2, 4, 100), 200),
}


def line(x, theta):
    return theta * x


def measured(x, sd=0.05):
    return simple_machine.truth(x) + sd * np.random.default_rng(1).normal(size=len(x))


def gp_model(x, y, noise=0.05, kernel=None, constraints=()):
    return km.gp_discrepancy(km.Problem(line, x, y, FLAT, noise), kernel, constraints)


def prior_covariance(x, *settings):
    return brute_force.covariance(functionals(x), functionals(x), *(settings or (0.3, 0.9)))


def assert_normal(model, point, y, mean, matrix, tolerance=1e-6):
    assert log_likelihood(model, **point) == pytest.approx(
        normal_logpdf(y, mean, matrix), abs=tolerance
    )
    np.testing.assert_allclose(
        pointwise(model, **point), leave_one_out(y, mean, matrix), atol=tolerance
    )


def test_no_discrepancy_is_independent_normals():
    y = np.where(np.arange(14) % 5, measured(EVEN), np.nan)
    model = km.no_discrepancy(km.Problem(line, EVEN, y, FLAT, km.Jeffreys()))
    expected = stats.norm.logpdf(y, 0.6 * EVEN, 0.2)[~np.isnan(y)]
    np.testing.assert_allclose(pointwise(model, theta=0.6, noise_sd=0.2), expected)
    assert log_likelihood(model, theta=0.6, noise_sd=0.2) == pytest.approx(expected.sum())
    assert log_prior(model, theta=0.6, noise_sd=0.2) == pytest.approx(-np.log(0.2))


@pytest.mark.parametrize("design", DESIGNS)
def test_the_density_is_exact_at_every_length(design):
    """Short lengths take the dense form, and long ones the basis where it has fewer nodes."""
    x = DESIGNS[design]
    y = measured(x)
    model = gp_model(x, y)
    for length in (0.003, 0.15, 0.3, 1.0, 300.0):
        matrix = prior_covariance(x, 0.3, length) + 0.05**2 * np.eye(len(x))
        point = POINT | {"discrepancy_length": length}
        assert log_likelihood(model, **point) == pytest.approx(
            normal_logpdf(y, 0.6 * x, matrix), abs=1e-6
        )
    assert_normal(model, POINT, y, 0.6 * x, prior_covariance(x) + 0.05**2 * np.eye(len(x)))


def test_more_points_than_a_dense_covariance_allows():
    """The trapezoid rule on the kernel's spectrum is exact to rounding, and has a low rank."""
    x = np.random.default_rng(0).uniform(0.2, 4, 10_000)
    y, frequencies = measured(x), np.arange(-30, 31) * 0.4
    weights = 0.3 * np.sqrt(0.4 * stats.norm.pdf(frequencies, 0, 1 / 0.9))
    angles = np.outer(x, frequencies)
    features, errors = weights * (np.cos(angles) + np.sin(angles)) / 0.05, (y - 0.6 * x) / 0.05
    inner, seen = np.eye(61) + features.T @ features, errors @ features
    expected = stats.norm.logpdf(y, 0.6 * x, 0.05).sum()
    expected += (seen @ np.linalg.solve(inner, seen) - np.linalg.slogdet(inner)[1]) / 2
    assert log_likelihood(gp_model(x, y), **POINT) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("design", ["few", "many"])
def test_an_amplitude_far_above_the_noise(design):
    x = DESIGNS[design]
    y = measured(x, 0.01)
    matrix = prior_covariance(x, 100.0, 0.9) + 1e-4 * np.eye(len(x))
    point = POINT | {"discrepancy_amplitude": 100.0}
    assert_normal(gp_model(x, y, 0.01), point, y, 0.6 * x, matrix, tolerance=1e-5)


@pytest.mark.parametrize("design", ["few", "unsorted", "replicated", "many replicated"])
def test_missing_values_and_a_noise_for_each_observation(design):
    x = DESIGNS[design]
    sd, seen = np.linspace(0.03, 0.2, len(x)), np.arange(len(x)) % 4 > 0
    y = measured(x)
    model = gp_model(x, np.where(seen, y, np.nan), np.where(seen, sd, np.nan))
    matrix = prior_covariance(x[seen]) + np.diag(sd[seen] ** 2)
    assert_normal(model, POINT, y[seen], 0.6 * x[seen], matrix)


def test_zero_noise():
    y = measured(EVEN, 0)
    model = gp_model(EVEN, y, 0, km.kernels.Matern32())
    assert_normal(model, POINT, y, 0.6 * EVEN, prior_covariance(EVEN, 0.3, 0.9, "Matern32"))
    with pytest.raises(ValueError, match="zero noise"):
        km.no_discrepancy(km.Problem(line, EVEN, y, FLAT, 0))


def two_inputs(kernel):
    x = pd.DataFrame(np.random.default_rng(2).uniform(0, 3, (15, 3)), columns=["a", "b", "c"])
    x, y = pd.concat([x, x[:3]], ignore_index=True).assign(site="here"), measured(np.ones(18))
    constraints = [
        km.Value(at={"a": [0.0], "c": [1.0]}, equals=0.1),
        km.Slope(at=[[1.0, 2.0]], along="a", equals=-0.2),
        km.Slope(at=pd.DataFrame({"a": [2.0], "c": [1.0]}), along="c", lower=0),
    ]
    problem = km.Problem(lambda x, theta: theta * x["b"], x, y, FLAT, 0.05)
    return x, y, km.gp_discrepancy(problem, kernel(inputs=["c", "a"]), constraints)


@pytest.mark.parametrize("name", brute_force.CORRELATIONS)
def test_several_inputs_with_constraints(name):
    x, y, model = two_inputs(getattr(km.kernels, name))
    known = functionals([[1, 0]]) + functionals([[1, 2]], 1, 1) + functionals([[1, 2]], 1, 0)
    rows = functionals(x[["c", "a"]].to_numpy())
    mean, matrix = given(rows, known, [0.1, -0.2, 0.15], 0.3, [0.9, 2.0], name, bounded=1)
    point = POINT | {"discrepancy_length": [0.9, 2.0], "discrepancy_bounded": [0.15]}
    assert model.coords["input"] == ("c", "a")
    assert_normal(model, point, y, 0.6 * x["b"].values + mean, matrix + 0.05**2 * np.eye(18))


def bounded_functionals(model, name="discrepancy_bounded"):
    labels = [label.split(" at ") for label in model.coords[f"{name}_at"]]
    kinds = ["value", "slope", "curvature"]
    return [(np.array([float(at)]), kinds.index(kind), 0) for kind, at in labels]


PINS = [km.Value(at=[0, 5], equals=[0.1, -0.4]), km.Slope(at=0, equals=0.2)]
PINNED, PIN_VALUES = functionals([0, 5]) + functionals([0], 1), [0.1, -0.4, 0.2]
BOUNDS = [
    km.Slope(at=1.5, upper=0),
    km.Value(at=3, lower=-0.5, upper=0.1),
    km.Curvature(at=4, lower=-0.3),
]
#: For each order: a value inside its bounds, and the bounds.
INSIDE = {0: (-0.2, -0.5, 0.1), 1: (-0.1, -np.inf, 0), 2: (0.05, -0.3, np.inf)}


@pytest.mark.parametrize("design", ["few", "many", "replicated"])
@pytest.mark.parametrize("name", ["SquaredExponential", "Matern52"])
def test_equalities_condition_the_process(design, name):
    x = DESIGNS[design]
    y = measured(x)
    model = gp_model(x, y, 0.05, getattr(km.kernels, name)(), PINS)
    mean, matrix = given(functionals(x), PINNED, PIN_VALUES, 0.3, 0.9, name)
    assert_normal(model, POINT, y, 0.6 * x + mean, matrix + 0.05**2 * np.eye(len(x)))


@pytest.mark.parametrize("design", ["few", "many"])
def test_bounds_are_a_normalised_truncated_normal(design):
    x = DESIGNS[design]
    y = measured(x)
    model = gp_model(x, y, 0.05, km.kernels.SquaredExponential(0.3, 0.9), PINS + BOUNDS)
    bounded = bounded_functionals(model)
    values, lower, upper = np.transpose([INSIDE[order] for _, order, _ in bounded])
    point = {"theta": 0.6, "discrepancy_bounded": values}
    mean, matrix = given(
        functionals(x), PINNED + bounded, [*PIN_VALUES, *values], 0.3, 0.9, bounded=3
    )
    assert_normal(model, point, y, 0.6 * x + mean, matrix + 0.05**2 * np.eye(len(x)))

    moments = given(bounded, PINNED, PIN_VALUES, 0.3, 0.9)
    expected = normal_logpdf(values, *moments) - log_box_probability(*moments, lower, upper)
    assert log_prior(model, **point) == pytest.approx(expected, abs=0.01)
    assert log_prior(model, theta=0.6, discrepancy_bounded=values + 1) == -np.inf


@pytest.mark.parametrize(
    ("count", "name"),
    [*((n, "SquaredExponential") for n in (1, 2, 3, 4, 6)), (5, "Matern52"), (8, "Matern32")],
)
def test_sign_bounds_are_normalised_at_every_length(count, name):
    """Up to three have a closed form. Beyond that the constant is tabulated against the length."""
    at = np.linspace(0.5, 4, count)
    constraints = [km.Value(at=0, equals=0), km.Slope(at=at[0], lower=0)]
    constraints += [km.Slope(at=point, upper=0) for point in at[1:]]
    kernel = getattr(km.kernels, name)(0.3, pm.HalfFlat.dist())
    model = gp_model(EVEN, measured(EVEN), 0.05, kernel, constraints)
    bounded = bounded_functionals(model)
    rising = np.array([point[0] == 0.5 for point, _, _ in bounded])
    values = np.where(rising, 1e-9, -1e-9)
    lower, upper = np.where(rising, 0, -np.inf), np.where(rising, np.inf, 0)
    for length in (0.01, 0.37, 1.1, 1.8):
        moments = given(bounded, functionals([0]), [0], 0.3, length, name)
        expected = normal_logpdf(values, *moments) - log_box_probability(*moments, lower, upper)
        actual = log_prior(model, theta=0, discrepancy_length=length, discrepancy_bounded=values)
        assert actual == pytest.approx(expected, abs=0.01)


def several_outputs():
    x = DESIGNS["replicated"]
    y = {"work": measured(x), "heat": np.where(x > 1, np.sin(x), np.nan), "wear": np.cos(x)}
    problem = km.Problem(
        lambda x, theta: {"heat": theta + x, "unseen": x, "wear": theta, "work": theta * x},
        x,
        y,
        FLAT,
        {"work": 0.05, "heat": pm.HalfNormal.dist(1)},
    )
    constraints = [
        km.Value(at=0, equals=0.1, output="work"),
        km.Slope(at=2, upper=0, output="heat"),
    ]
    return x, y, km.model(problem, km.Discrepancy(None, constraints, outputs=["heat", "work"]))


def test_each_output_has_its_own_noise_process_and_constraints():
    x, y, model = several_outputs()
    seen = x > 1
    work = given(functionals(x), functionals([0]), [0.1], 0.3, 0.9)
    heat = given(functionals(x[seen]), functionals([2], 1), [-0.4], 2.0, 1.4, bounded=1)
    matrix = block_diag(work[1], heat[1], np.zeros((len(x), len(x))))
    matrix += np.diag(np.repeat([0.05, 0.2, 0.7], [len(x), seen.sum(), len(x)]) ** 2)
    mean = np.hstack([0.6 * x + work[0], 0.6 + x[seen] + heat[0], np.full(len(x), 0.6)])
    point = {
        "theta": 0.6,
        "noise_sd_heat": 0.2,
        "noise_sd_wear": 0.7,
        "discrepancy_amplitude": [0.3, 2.0],
        "discrepancy_length": [0.9, 1.4],
        "discrepancy_bounded_heat": [-0.4],
    }
    assert_normal(model, point, np.hstack([y["work"], y["heat"][seen], y["wear"]]), mean, matrix)


def inferred(design, constraints=(), kernel=None):
    return gp_model(DESIGNS[design], measured(DESIGNS[design]), None, kernel, constraints)


STRUCTURES = {
    "paper": lambda: simple_machine.models(EVEN, measured(EVEN))["constrained"],
    "replicates": lambda: inferred("replicated", simple_machine.CONSTRAINTS),
    "dense": lambda: inferred("few"),
    "basis and signs": lambda: inferred("many", simple_machine.CONSTRAINTS),
    "basis and replicates": lambda: inferred("many replicated", PINS),
    "box": lambda: inferred("few", PINS + BOUNDS, km.kernels.Matern52()),
    "tabulated": lambda: inferred("few", km.Slope(at=[1, 2, 3, 4], upper=0)),
    "inputs": lambda: two_inputs(km.kernels.Matern32)[2],
    "outputs": lambda: several_outputs()[2],
}


@pytest.mark.parametrize("name", ["dense", "paper", "replicates", "outputs"])
def test_the_samplers_density_is_free_of_leave_one_out_terms(name):
    """Built as nutpie builds it. The terms leave the graph through the op called `finite`."""
    model = STRUCTURES[name]()
    density = rewrite_graph(model.logp(), include=["canonicalize", "stabilize"])
    outputs, mode = [density, *pt.grad(density, model.value_vars)], Mode("py", "fast_run")
    nodes = pytensor.function(model.value_vars, outputs, mode=mode).maker.fgraph.apply_nodes
    assert "finite" in {str(node.op) for node in toposort([model.logp()])}
    assert "finite" not in {str(node.op) for node in nodes}


def test_leave_one_out_terms_pass_no_gradient_even_if_they_stay():
    model = inferred("few")
    terms = rewrite_graph(model.observedlogp, include=["canonicalize", "stabilize"])
    with pytest.raises(DisconnectedInputError):
        pt.grad(terms, model.value_vars)


@pytest.mark.parametrize("name", STRUCTURES)
def test_the_samplers_gradient_matches_finite_differences(name):
    model, rng = STRUCTURES[name](), np.random.default_rng(0)
    logp, variables = model.logp(), model.value_vars
    value = model.compile_fn(logp, inputs=variables, mode=UNCOMPILED)
    gradient = model.compile_fn(pt.grad(logp, variables), inputs=variables, mode=UNCOMPILED)
    point = {k: v + rng.uniform(-0.5, 0.5, v.shape) for k, v in start(model).items()}
    for variable, actual in zip(variables, gradient(point), strict=True):
        here = point[variable.name]
        for index in np.ndindex(here.shape):
            step = np.zeros(here.shape)
            step[index] = 1e-4
            up, down = (value(point | {variable.name: here + sign * step}) for sign in (1, -1))
            assert actual[index] == pytest.approx((up - down) / 2e-4, rel=1e-5, abs=1e-5)


def restated(scale, shift, constrained):
    x, y = simple_machine.data()
    constraints = [
        km.Value(at=shift, equals=0),
        km.Slope(at=shift, equals=0),
        km.Slope(at=np.add([0.5, 1.5], shift), upper=0),
        km.Value(at=shift + 3, lower=-0.5 * scale),
    ]
    problem = km.Problem(lambda x, theta: scale * theta * (x - shift), x + shift, scale * y, FLAT)
    if constrained is None:
        return km.no_discrepancy(problem)
    return km.gp_discrepancy(problem, None, constraints[:constrained])


@pytest.mark.parametrize("constrained", [None, 0, 3, 4])
def test_units_and_origins_change_nothing_that_the_sampler_sees(constrained):
    """At the same distance from its start, the density differs by y's Jacobian alone."""

    def seen(scale, shift):
        model, rng = restated(scale, shift, constrained), np.random.default_rng(0)
        (theta,) = model.replace_rvs_by_values([model["theta"]])
        outputs = [model.logp() + 61 * np.log(scale), theta]
        function = model.compile_fn(outputs, inputs=model.value_vars, mode=UNCOMPILED)
        origin = start(model)
        points = [{k: v + rng.uniform(-1, 1, v.shape) for k, v in origin.items()} for _ in range(4)]
        return np.array([function(point) for point in points])

    expected = seen(1, 0)
    for scale, shift in ((1e6, 0), (1e-6, 0), (1, 1e6)):
        np.testing.assert_allclose(seen(scale, shift), expected, rtol=1e-7)


def test_redundant_constraints_change_nothing():
    again = [
        km.Value(at=[0, 0], equals=0),
        km.Slope(at=[0, 0.5], upper=[1, 2]),
        km.Value(0, lower=0),
    ]
    point = POINT | {"noise_sd": 0.05, "discrepancy_bounded": [-0.1, -0.2]}
    plain, repeated = (
        inferred("few", [*simple_machine.CONSTRAINTS, *more]) for more in ([], again)
    )
    assert log_likelihood(repeated, **point) == log_likelihood(plain, **point)
    assert log_prior(repeated, **point) == log_prior(plain, **point)


def test_equalities_too_close_to_tell_apart_work():
    y, at = measured(EVEN), np.linspace(0, 0.1, 12)
    model = gp_model(EVEN, y, constraints=km.Value(at=at, equals=0))
    rows = functionals(at) + functionals(EVEN)
    nugget = np.repeat([1e-12 * 0.3**2, 0.05**2], [12, 14])
    joint = brute_force.covariance(rows, rows, 0.3, 0.9) + np.diag(nugget)
    mean, matrix = brute_force.conditional(joint, np.zeros(12))
    assert_normal(model, POINT, y, 0.6 * EVEN + mean, matrix, tolerance=0.01)


@pytest.mark.parametrize(
    "pair",
    [
        (km.Value(at=1, equals=0), km.Value(at=[2, 1], equals=1)),
        (km.Slope(at=1, equals=1), km.Slope(at=1, upper=0)),
        (km.Curvature(at=1, lower=1), km.Curvature(at=1, upper=0)),
    ],
)
def test_contradictory_constraints_are_refused_by_name(pair):
    with pytest.raises(ValueError, match="contradictory") as caught:
        inferred("few", pair)
    assert all(repr(constraint) in str(caught.value) for constraint in pair)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: km.Value(at=0), "either equals"),
        (lambda: km.Value(equals=0), "either at="),
        (lambda: km.Slope(at=0, lower=1, upper=0), "swapped"),
        (lambda: km.Slope(at=[0, 1, 2], lower=[0, 0], upper=[1, 1, 1]), "one for each"),
        (lambda: km.Slope(at=0, lower="none"), "lower= of Slope"),
        (lambda: inferred("few", km.Value(at=[0, 1], equals=[0, 1, 2])), "one for each"),
        (lambda: inferred("few", km.Value(at=np.nan, equals=0)), "a number for each"),
        (lambda: inferred("few", km.Slope(at=0, equals=0, along="t")), "along="),
        (lambda: inferred("few", km.Slope(at=0, equals=0, output="z")), "output 'z'"),
        (lambda: inferred("few", BOUNDS, km.kernels.Matern32()), "Curvature.*no derivative"),
        (lambda: inferred("few", (), km.kernels.Matern32(inputs="t")), "no column 't'"),
        (lambda: inferred("few", (), km.kernels.Matern32(length=[1, 2])), "length has shape"),
        (lambda: gp_model(np.ones(5), np.arange(5)), "one value only"),
        (lambda: gp_model(np.arange(6e3), np.arange(6e3), 1, km.kernels.Matern32()), "limit is"),
    ],
)
def test_bad_requests_are_refused(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()

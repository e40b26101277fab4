import subprocess
import sys
import time
import warnings

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from conftest import fit_at, log_likelihood, sample
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile.mode import Mode
from pytensor.graph import vectorize_graph
from scipy import stats
from scipy.integrate import solve_ivp

import kohmodels as km
from kohmodels.graphs.evaluation import UNCOMPILED

X = np.linspace(0.1, 3, 8)
Y = 2 * np.exp(-0.7 * X) + np.random.default_rng(0).normal(0, 0.03, len(X))
MERGED = Mode(linker="py", optimizer="fast_compile")
PRIORS = {"a": pm.Uniform.dist(1, 3), "k": pm.Uniform.dist(0.2, 1.5)}


def decay(x, a, k):
    return a * np.exp(-k * x)


def solved(x, a, k):
    return solve_ivp(lambda t, y: -k * y, (0, x[-1]), [a], "DOP853", x, rtol=1e-11, atol=1e-13).y[0]


def decay_slopes(x, a, k):
    return {"a": np.exp(-k * x), "k": -x * a * np.exp(-k * x)}


class Counted:
    def __init__(self, function):
        self.function, self.calls = function, []

    def __call__(self, x, **parameters):
        self.calls.append(parameters)
        return self.function(x, **parameters)


def problem_of(f, priors=PRIORS, **options):
    return km.Problem(km.BlackBox(f, **options), X, Y, priors, 0.03)


def density_and_gradient(model, point):
    slopes = model.dlogp(sorted(model.free_RVs, key=str))
    return model.compile_fn([model.logp(), slopes], mode=UNCOMPILED)(point)


def slopes(problem, **values):
    inputs = {name: pt.tensor(shape=np.shape(value)) for name, value in values.items()}
    outputs = pt.concatenate(list(problem.response(inputs).values()))
    weights = np.arange(1.0, outputs.type.shape[0] + 1)
    gradients = pytensor.grad(outputs @ weights, list(inputs.values()))
    function = pytensor.function(list(inputs.values()), gradients, mode=UNCOMPILED)
    return weights, function(*values.values())


@pytest.fixture(scope="module")
def twins():
    return problem_of(solved), km.Problem(decay, X, Y, PRIORS, 0.03)


each_factory = pytest.mark.parametrize(
    "factory",
    [
        km.no_discrepancy,
        km.gp_discrepancy,
        lambda p: km.embedded_error(p, km.embeddings.Gaussian("k", scale="logit"), order=3),
    ],
    ids=["none", "gp", "embedded"],
)


@each_factory
def test_ode_has_the_posterior_and_predictions_of_its_closed_form(twins, factory):
    models, rng = [factory(problem) for problem in twins], np.random.default_rng(1)
    values = {"a": 2.1, "k": 0.75}
    values |= {
        v.name: rng.uniform(0.05, 0.3, v.shape.eval(mode=UNCOMPILED))
        for v in models[1].free_RVs
        if v.name not in values
    }
    plain = [remove_value_transforms(model) for model in models]
    ours, theirs = (density_and_gradient(model, values) for model in plain)
    assert ours[0] == pytest.approx(theirs[0], abs=1e-6)
    np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-3)
    xr.testing.assert_allclose(
        *(km.variance_budget(model, fit_at(2, **values), [0.5, 4.0]) for model in models), atol=1e-9
    )


@pytest.mark.slow
def test_field_and_categorical_embeddings_match_the_traced_twin():
    def f(x, a, k, power=1.0):
        return a * np.exp(-k * x**power)

    priors = PRIORS | {"k": pm.Normal.dist(0.7, 0.3), "power": 1.0}
    parts = km.embeddings.Field("k"), km.embeddings.Categorical("power", choices=[1.0, 1.2])
    ours, theirs = (
        # The two are sampled in different coordinates.
        remove_value_transforms(km.model(km.Problem(each, X, Y, priors, 0.03), *parts, order=2))
        for each in (km.BlackBox(f), f)
    )
    point = ours.initial_point()
    for a, b in zip(*(density_and_gradient(m, point) for m in (ours, theirs)), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "jacobian",
    [None, decay_slopes, lambda x, a, k: np.column_stack(list(decay_slopes(x, a, k).values()))],
)
@pytest.mark.parametrize("k", [0.2, 0.7, 1.5])
def test_slopes_match_the_formula_without_leaving_the_bounds(jacobian, k):
    f = Counted(decay)
    weights, found = slopes(problem_of(f, jacobian=jacobian), a=2.0, k=k)
    expected = [weights @ value for value in decay_slopes(X, 2.0, k).values()]
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert all(0.2 <= call["k"] <= 1.5 for call in f.calls)


@pytest.mark.parametrize(("shift", "unit"), [(0, 1e-8), (0, 1e8), (1e6, 1)])
def test_steps_suit_the_parameters_size(shift, unit):
    priors = {"a": 2.0, "k": pm.Uniform.dist(shift + 0.2 * unit, shift + 1.5 * unit)}
    problem = problem_of(lambda x, a, k: decay(x, a, (k - shift) / unit), priors)
    weights, (found,) = slopes(problem, k=shift + 0.7 * unit)
    assert found * unit == pytest.approx(weights @ decay_slopes(X, 2, 0.7)["k"], rel=1e-5)


def test_steps_suit_a_program_that_prints_six_digits():
    def printed(x, a, k):
        return [float(f"{value:.6g}") for value in decay(x, a, k)]

    weights, found = slopes(problem_of(printed), a=2.0, k=0.7)
    expected = [weights @ value for value in decay_slopes(X, 2.0, 0.7).values()]
    np.testing.assert_allclose(found, expected, rtol=1e-2)


def test_vector_parameters_and_named_outputs():
    def f(x, c):
        return {"u": c[0] * x + c[1], "v": np.exp(c[1] * x)}

    def jacobian(x, c):
        return {"c": {"u": np.c_[x, 1 + 0 * x], "v": np.c_[0 * x, x * np.exp(c[1] * x)]}}

    c, priors = np.array([0.5, -0.2]), {"c": pm.Normal.dist(0, 1, shape=2)}
    for box in km.BlackBox(f), km.BlackBox(f, jacobian):
        weights, (found,) = slopes(km.Problem(box, X, f(X, c), priors, 0.1), c=c)
        expected = weights @ np.vstack(list(jacobian(X, c)["c"].values()))
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_calls_are_few():
    f, jacobian = Counted(decay), Counted(decay_slopes)
    plain, stated = problem_of(f), problem_of(f, jacobian=jacobian)
    assert len(f.calls) < 2 * 150
    for problem, expected in [(plain, (3, 0)), (stated, (1, 1))]:
        model = km.no_discrepancy(problem)
        function = model.logp_dlogp_function(ravel_inputs=True, mode=MERGED)
        function.set_extra_values({})
        f.calls.clear(), jacobian.calls.clear()
        function(np.array([0.3, -0.4]))
        assert (len(f.calls), len(jacobian.calls)) == expected


def test_a_batch_arrives_whole_and_one_bad_point_does_not_sink_it():
    def batch(x, a, k):
        if (k > 1.4).any():
            raise RuntimeError("too stiff")
        return decay(x, a[:, None], k[:, None])

    f = Counted(batch)
    response, k = problem_of(f, batched=True).response, pt.tensor(shape=(None, None))
    output = vectorize_graph(response.outputs[None], {response.placeholders["k"]: k})
    function = pytensor.function([response.placeholders["a"], k], output, mode=UNCOMPILED)
    ks = np.linspace(0.31, 1.3, 6).reshape(2, 3)
    f.calls.clear()
    np.testing.assert_allclose(function(2.0, ks), decay(X, 2, ks[..., None]))
    assert [call["k"].shape for call in f.calls] == [(6,)]
    with pytest.warns(km.SimulatorWarning, match="too stiff"):
        values = function(2.5, ks + 0.15)
    np.testing.assert_array_equal(np.isnan(values).all(axis=-1), ks + 0.15 > 1.4)


def misspelt_on_a_branch(x, a, k):
    return decay(x, a, k) if k < 1.2 else np.exponential(x)


@pytest.mark.parametrize(
    ("box", "message"),
    [
        (km.BlackBox(lambda x, a: x), "the priors name"),
        (km.BlackBox(lambda x, a, k: x["t"]), "failed at all .* IndexError"),
        (km.BlackBox(lambda x, a, k: None), "returned None"),
        (km.BlackBox(lambda x, a, k: x * np.nan), "NaN"),
        (km.BlackBox(lambda x, a, k: x[1:]), r"shape \(7,\), but there are 8"),
        (km.BlackBox(misspelt_on_a_branch), "AttributeError"),
        (km.BlackBox(lambda x, a, k: a * x + time.perf_counter_ns() % 1009), "deterministic"),
        (km.BlackBox(decay, batched=True), "failed at all"),
        (km.BlackBox(decay, lambda x, a, k: {"a": x}), "no derivative for 'k'"),
        (km.BlackBox(decay, lambda x, a, k: np.ones(3)), "jacobian failed .* shape"),
        (km.BlackBox(decay, lambda x, a, k: decay_slopes(x, -a, k)), "derivative for 'k' is"),
    ],
)
def test_mistakes_surface_when_the_problem_is_built(box, message):
    with pytest.raises(ValueError, match=message):
        km.Problem(box, X, Y, PRIORS)


@pytest.mark.filterwarnings("error")
def test_zero_over_zero_at_the_priors_centre_is_no_mistake():
    problem = problem_of(lambda x, k: 1 / k * (1 - np.exp(-k * x)), {"k": pm.Normal.dist(0, 1)})
    assert np.isfinite(log_likelihood(km.no_discrepancy(problem), k=0.5))
    assert not len(problem.simulator.failures)


@pytest.mark.parametrize("factory", [km.no_discrepancy, km.gp_discrepancy])
@pytest.mark.parametrize(
    ("failure", "text"),
    [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: X * np.nan, "NaN"), (lambda: X[2:], "shape")],
)
def test_a_failure_rejects_the_point_and_is_told_once(factory, failure, text):
    problem = problem_of(lambda x, a, k: decay(x, a, k) if k < 1 else failure())
    model = factory(problem)
    others = {v.name: 0.5 for v in model.free_RVs[2:]}
    with pytest.warns(km.SimulatorWarning, match=f"a=2.0, k=1.25.*{text}") as told:
        found = [log_likelihood(model, a=2, k=k, **others) for k in (1.25, 1.3)]
    assert found == [-np.inf, -np.inf]
    assert len(told) == 1
    assert {failure.parameters["k"] for failure in problem.simulator.failures} == {1.25, 1.3}


@pytest.mark.parametrize("sampler", ["nutpie", pytest.param("pymc", marks=pytest.mark.slow)])
def test_closures_sample_in_parallel_and_report_their_failures(sampler):
    cut, busy = 0.71, []

    def f(x, a, k):
        busy.append(None)
        time.sleep(0)
        shared, _ = len(busy) > 1, busy.pop()
        if shared or k > cut:
            raise RuntimeError("shared" if shared else "diverged")
        return decay(x, a, k)

    problem = problem_of(f, PRIORS | {"a": 2.0})
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        fit = sample(km.no_discrepancy(problem), cores=2, tune=200, draws=400, nuts_sampler=sampler)
    assert not [w for w in told if "object mode" in str(w.message)]
    assert sum(w.category is km.SimulatorWarning for w in told) == (sampler == "nutpie")
    assert {failure.error for failure in problem.simulator.failures} == {"RuntimeError: diverged"}
    grid = np.linspace(0.6, cut, 500)
    weights = stats.norm.pdf(Y, decay(X, 2, grid[:, None]), 0.03).prod(axis=1)
    mean = np.average(grid, weights=weights)
    sd = np.sqrt(np.cov(grid, aweights=weights))
    assert float(fit["posterior"]["k"].mean()) == pytest.approx(mean, abs=sd / 2)


@pytest.mark.slow
def test_a_model_is_compiled_in_another_process():
    model = km.no_discrepancy(problem_of(lambda x, a, k: a * np.exp(-k * x)))
    code = (
        "import pickle, sys; model = pickle.load(sys.stdin.buffer); "
        "print(model.compile_logp()(model.initial_point()))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code],
        input=cloudpickle.dumps(model),
        capture_output=True,
        check=True,
    )
    expected, _ = density_and_gradient(model, model.initial_point())
    assert float(done.stdout) == pytest.approx(expected)


def test_ctrl_c_in_the_callable_is_not_swallowed():
    def f(x, a, k):
        if k == 0.123:
            raise KeyboardInterrupt
        return decay(x, a, k)

    response = problem_of(f).response
    function = pytensor.function(list(response.placeholders.values()), response.outputs[None])
    with pytest.raises(KeyboardInterrupt):
        function(2.0, 0.123)


def test_another_quantity_may_be_a_black_box(twins):
    total = km.BlackBox(lambda x, k: [1 / k, k])
    drawn = km.predict(km.no_discrepancy(twins[1]), fit_at(a=2, k=0.5), simulator=total)
    np.testing.assert_allclose(drawn["simulator"].squeeze(), [2, 0.5])

"""A surrogate's error in the likelihood and in predictions, against dense Gaussian algebra."""

from functools import cache, partial

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from conftest import fit_at, log_likelihood, pointwise, sample
from scipy import stats

import kohmodels as km
from kohmodels.analysis.checks.numerics import surrogate_range
from kohmodels.analysis.fit import Fit
from kohmodels.graphs.evaluation import UNCOMPILED, batched
from kohmodels.observed import calibration_of
from kohmodels.surrogates import gaussian_process, polynomial
from kohmodels.surrogates.correlations import correlations
from kohmodels.surrogates.loadings import folded

PRIORS = {"k": pm.Uniform.dist(0.2, 1.5)}
X, NEW, NOISE = np.array([0.3, 0.3, 1.0, 1.7, 2.6]), np.array([0.3, 0.6, 2.0, 2.0]), 0.02


def pair(x, k):
    return {"u": np.sin(2 * k * x), "v": np.exp(-k * x) + 0.3 * k * x}


def scattered(f, count, seed=0):
    design = km.design(PRIORS | {"x": pm.Uniform.dist(0.1, 3)}, count, random_seed=seed)
    return km.run_design(f, design, inputs="x", progressbar=False)


Y = pd.DataFrame(pair(X, 0.8))
Y.loc[3, "u"] = np.nan
SEEN = np.flatnonzero(Y.notna().to_numpy().T)


@pytest.fixture(scope="module", params=[polynomial, gaussian_process])
def problem(request):
    surrogate = request.param(scattered(pair, 15), parameters="k", outputs=["v", "u"], inputs="x")
    return km.Problem(surrogate, X, Y, PRIORS, NOISE)


def moments(surrogate, k):
    """The mean and covariance of (u, v) at X and then NEW, from the formula in Errors."""
    x, errors = np.concatenate([X, NEW]), surrogate.errors
    distinct, first, place = np.unique(x, return_index=True, return_inverse=True)
    points = surrogate.columns.scaled(distinct[np.argsort(first)][:, None], ["x"])
    place = np.argsort(np.argsort(first))[place]
    theta = surrogate.columns.scaled(np.array([k]), ["k"])
    features = (
        surrogate.input_features(points) * surrogate.parameter_features(theta, np.asarray)[:, None]
    )
    # The processes share their normals point by point, in the order that the anchors have.
    seen = np.stack([np.zeros(len(X), int), place[: len(X)]])
    anchors = surrogate.anchors(points[: len(set(X))], seen)
    order = np.concatenate([anchors, np.arange(len(anchors), len(points))])
    loadings = 0
    for process, b, mix in zip(
        errors.processes, features @ errors.root.mT, errors.mix, strict=True
    ):
        own = process(points, points) + process.nugget * np.eye(len(b)) + errors.sign * b @ b.T
        root = np.linalg.cholesky(own[np.ix_(order, order)])[np.argsort(order)][place]
        loadings = loadings + np.kron(mix.T[::-1], root)
    mean = surrogate(x, k=k)
    return np.concatenate([mean["u"], mean["v"]]), loadings @ loadings.T


DATA = np.concatenate([np.arange(5), 9 + np.arange(5)])[SEEN]
TARGETS = np.concatenate([5 + np.arange(4), 14 + np.arange(4)])
AMPLITUDE, LENGTH = 0.05, 0.8


def case(problem, discrepancy):
    mean, covariance = moments(problem.simulator, 0.9)
    if not discrepancy:
        return km.no_discrepancy(problem), mean, covariance
    x = np.concatenate([X, NEW])
    delta = AMPLITUDE**2 * np.exp(-((x[:, None] - x) ** 2) / (2 * LENGTH**2))
    model = km.gp_discrepancy(problem, km.kernels.SquaredExponential(AMPLITUDE, LENGTH))
    return model, mean, covariance + np.kron(np.eye(2), delta)


@pytest.mark.parametrize("discrepancy", [False, True])
def test_likelihood_and_predictions_match_dense_algebra(problem, discrepancy):
    model, mean, covariance = case(problem, discrepancy)
    y, seen = problem.data.vector, covariance[np.ix_(DATA, DATA)] + NOISE**2 * np.eye(len(DATA))
    expected = stats.multivariate_normal.logpdf(y, mean[DATA], seen)
    assert log_likelihood(model, k=0.9) == pytest.approx(expected, abs=1e-6)
    precision = np.linalg.inv(seen)
    sds = precision.diagonal() ** -0.5
    expected = stats.norm.logpdf(precision @ (y - mean[DATA]) * sds**2, 0, sds)
    np.testing.assert_allclose(pointwise(model, k=0.9), expected, atol=1e-6)

    gain = covariance[np.ix_(TARGETS, DATA)] @ precision
    centre = mean[TARGETS] + gain @ (y - mean[DATA])
    left = covariance[np.ix_(TARGETS, TARGETS)] - gain @ covariance[np.ix_(DATA, TARGETS)]
    budget = km.variance_budget(model, fit_at(k=0.9), NEW).transpose("output", "point")
    np.testing.assert_allclose(budget["mean"].values.ravel(), centre, atol=1e-7)
    shares = budget["surrogate"] + budget["model_error"]
    np.testing.assert_allclose(shares.values.ravel(), left.diagonal(), rtol=1e-5)
    assert (budget["surrogate"] > 0).all()

    drawn = km.predict(model, fit_at(1000, k=0.9), NEW, random_seed=0)["reality"]
    drawn, sds = drawn.values[0].mT.reshape(1000, -1), np.sqrt(left.diagonal())
    np.testing.assert_allclose((drawn.mean(axis=0) - centre) / sds, 0, atol=5 / np.sqrt(1000))
    np.testing.assert_allclose((np.cov(drawn.T) - left) / np.outer(sds, sds), 0, atol=0.2)
    np.testing.assert_allclose(drawn[:, 2], drawn[:, 3])


def test_gradient_matches_differences(problem):
    x = np.linspace(0.2, 2.9, 60)  # More points than anchors.
    model = km.gp_discrepancy(km.Problem(problem.simulator, x, pair(x, 0.8), PRIORS, NOISE))
    function = model.compile_fn([model.logp(), model.dlogp(model.free_RVs[:1])], mode=UNCOMPILED)
    name, point = model.value_vars[0].name, model.initial_point()
    (low, _), (_, slope), (high, _) = (function(point | {name: 0.5 + h}) for h in (-1e-3, 0, 1e-3))
    assert slope.item() == pytest.approx((high - low) / 2e-3, rel=1e-3)


def test_another_quantity_has_its_own_error(problem):
    model, fit = km.no_discrepancy(problem), fit_at(k=0.9)
    assert not km.variance_budget(model, fit, simulator=lambda x, k: k * x)["surrogate"].any()
    exact = km.no_discrepancy(km.Problem(pair, X, Y, PRIORS, NOISE))
    found = km.variance_budget(exact, fit, NEW, simulator=problem.simulator).sel(output=["u", "v"])
    expected = moments(problem.simulator, 0.9)[1].diagonal()[TARGETS]
    np.testing.assert_allclose(found["surrogate"].values.T.ravel(), expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["MarginalGaussian", "JointGaussian", "Marginal", "Joint"])
def test_embedded_models_carry_the_error(problem, name):
    embedding = km.embeddings.Gaussian("k", scale="logit", spread=pm.HalfNormal.dist(0.1))
    model = km.embedded_error(problem, embedding, getattr(km.likelihoods, name)(), order=2)
    values = {v.name: np.full(v.shape.eval(mode=UNCOMPILED), 1e-7) for v in model.free_RVs}
    values |= dict.fromkeys(values.keys() & {"k", "embedding_realised_k"}, 0.9)
    mean, covariance = moments(problem.simulator, 0.9)
    seen = covariance[np.ix_(DATA, DATA)] + NOISE**2 * np.eye(len(DATA))
    seen = np.diag(seen.diagonal()) if name == "Marginal" else seen
    expected = stats.multivariate_normal.logpdf(problem.data.vector, mean[DATA], seen)
    assert log_likelihood(model, **values) == pytest.approx(expected, abs=1e-3)
    ours = km.variance_budget(model, fit_at(**values), NEW)
    plain = km.variance_budget(km.no_discrepancy(problem), fit_at(k=0.9), NEW)
    np.testing.assert_allclose(ours["surrogate"], plain["surrogate"], rtol=1e-3)


def test_the_joint_likelihood_has_the_error_where_the_simulator_is_run(problem):
    embedding = km.embeddings.Gaussian("k", scale="logit", spread=0.5)
    model = km.embedded_error(problem, embedding, km.likelihoods.Joint())
    found = log_likelihood(model, embedding_realised_k=0.9, embedding_germ=[1.5])
    assert found == pytest.approx(log_likelihood(km.no_discrepancy(problem), k=0.9))


@pytest.mark.filterwarnings("ignore::kohmodels.SimulatorWarning")
def test_projection_through_a_polynomial_is_exact():
    def cubic(x, k):
        return x * k**3

    surrogate = polynomial(scattered(cubic, 40), parameters="k", outputs="y", inputs="x")
    problem = km.Problem(surrogate, X, cubic(X, 0.8), {"k": pm.Normal.dist(0.8, 0.1)}, NOISE)
    assert problem.response.degree(["k"]) <= 4
    model = km.embedded_error(problem, km.embeddings.Gaussian("k", spread=pm.HalfNormal.dist(1)))
    values = {v.name: np.full(v.shape.eval(mode=UNCOMPILED), 0.5) for v in model.free_RVs}
    budget, law = km.variance_budget(model, fit_at(**values), NEW), stats.norm(0.5, 0.5)
    np.testing.assert_allclose(budget["mean"], NEW * law.moment(3), rtol=1e-9)
    variance = NEW**2 * (law.moment(6) - law.moment(3) ** 2)
    np.testing.assert_allclose(budget["model_error"], variance, rtol=1e-9)


def test_an_embedded_error_that_leaves_the_runs_is_reported(problem):
    narrow = km.Problem(problem.simulator, X, Y, {"k": pm.Normal.dist(0.85, 0.1)}, NOISE)
    fit, shares = fit_at(10, k=0.85), []
    for spread in 0.1, 0.65:
        model = km.embedded_error(narrow, km.embeddings.Gaussian("k", spread=spread), order=2)
        shares.append([finding.value for finding in surrogate_range(Fit.of(model, fit))])
    assert shares == [[], [pytest.approx(2 * stats.norm.cdf(-1), abs=0.1)]]


def test_a_field_gives_each_point_its_own_parameters(problem):
    ks = np.linspace(0.4, 1.2, len(X))
    found = problem.response.varied({"k": ks}, {}).at({"k": ks})["u"]
    expected = [problem.simulator(x, k=k)["u"].item() for x, k in zip(X, ks, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-9)


T = np.linspace(0, 3, 40)
NAMES = [f"y[{i}]" for i in range(len(T))]


@pytest.fixture(scope="module")
def wide():
    design = km.design(PRIORS, 20)
    return km.run_design(lambda x, k: np.sin(2 * k * T), design, progressbar=False)


@pytest.mark.parametrize(
    "kind", [pytest.param(polynomial, marks=pytest.mark.slow), gaussian_process]
)
def test_wide_tables_match_y_in_any_form(wide, kind):
    surrogate = kind(wide, parameters="k", outputs=NAMES)
    y = pd.Series(np.sin(1.6 * T), NAMES)
    forms = [(None, y.to_numpy()), (None, y[::-1]), (T, y.to_numpy()), (None, y.to_frame().T)]
    found = [
        log_likelihood(km.no_discrepancy(km.Problem(surrogate, *form, PRIORS, NOISE)), k=0.8)
        for form in forms
    ]
    np.testing.assert_allclose(found, len(T) * stats.norm.logpdf(0, 0, NOISE), atol=1)
    np.testing.assert_allclose(found, found[0])
    with pytest.raises(ValueError, match="one value for each"):
        km.Problem(surrogate, None, y.to_numpy()[1:], PRIORS)


def test_what_principal_components_miss_is_kept(wide):
    surrogate = gaussian_process(wide, parameters="k", outputs=NAMES, components=2)
    values = wide[NAMES].to_numpy()
    actual = np.mean(
        [
            (np.ravel([*surrogate(k=k).values()]) - v) ** 2
            for k, v in zip(wide["k"], values, strict=True)
        ]
    )
    model = km.no_discrepancy(km.Problem(surrogate, None, values[0], PRIORS, 1e3))
    stated = km.variance_budget(model, fit_at(k=wide["k"][0]))["surrogate"].mean()
    assert 1 < stated / actual < 3
    assert 1 < np.mean(surrogate.validation["rmse"] ** 2) / actual < 3


def posterior_on(grid, problem):
    model = km.no_discrepancy(problem)
    joint = calibration_of(model)[1].gaussian.joint(problem.data.vector)
    logs = batched(model.free_RVs, [joint])(grid)[0]
    weights = np.exp(logs - logs.max())
    return np.average(grid, weights=weights), np.sqrt(np.cov(grid, aweights=weights, ddof=0))


@pytest.mark.parametrize("kind", [polynomial, gaussian_process])
def test_many_runs_give_the_simulators_own_posterior(kind):
    def f(x, k):
        return pair(x, k)["v"]

    x, grid = np.linspace(0.1, 3, 100), np.linspace(0.75, 0.85, 101)
    y = np.random.default_rng(0).normal(f(x, 0.8), NOISE)
    surrogate = kind(scattered(f, 150), parameters="k", outputs="y", inputs="x")
    ours, exact = (posterior_on(grid, km.Problem(s, x, y, PRIORS, NOISE)) for s in (surrogate, f))
    np.testing.assert_allclose(ours, exact, atol=0.05 * exact[1])


@pytest.mark.slow
def test_spot_welds(shared):
    folder = shared / "data/public/spot_weld"
    runs, field = pd.read_csv(folder / "simulator.csv"), pd.read_csv(folder / "field.csv")
    inputs = ["load", "current", "thickness"]
    surrogate = gaussian_process(runs, parameters="tuning", outputs="diameter", inputs=inputs)
    priors = {"tuning": pm.Uniform.dist(0.8, 8)}
    with pytest.warns(km.SimulatorWarning, match="'tuning'"):
        problem = km.Problem(surrogate, field[inputs], field["diameter"], priors)
    fit = sample(km.gp_discrepancy(problem), draws=2000)
    assert az.rhat(fit).to_dataset().to_dataarray().max() < 1.01
    assert float(fit["posterior"]["noise_sd"].mean()) == pytest.approx(0.448, abs=0.03)


def dense_variances(surrogate, points):
    """Each process's variance given every run, by the textbook formula."""
    found = []
    for kernel in surrogate.kernels:
        matrix = kernel(surrogate.runs, surrogate.runs) + kernel.nugget * np.eye(
            len(surrogate.runs)
        )
        links = kernel(surrogate.runs, points)
        found.append(1 + kernel.nugget - (links * np.linalg.solve(matrix, links)).sum(axis=0))
    return np.transpose(found)


@cache
def many_runs(correlated):
    """More runs than the covariance is conditioned on, perhaps along a diagonal of their box."""
    u = np.random.default_rng(0).uniform(0, 1, (190, 4))
    u[:, 1] = 0.85 * u[:, 0] + 0.15 * u[:, 1] if correlated else u[:, 1]
    runs = pd.DataFrame(u, columns=list("abcd"))
    runs = runs.eval(
        "u = sqrt(a) * sin(4 * b) + c * d\nv = abs(b - c) + d\nw = exp(-6 * a * c) + b"
    )
    return gaussian_process(runs, parameters=list("abcd"), outputs=list("uvw"))


@pytest.mark.parametrize("correlated", [False, True])
def test_the_variance_of_many_runs_follows_the_textbook_formula(correlated):
    surrogate, points = many_runs(correlated), np.random.default_rng(1).uniform(-1, 1, (200, 4))
    assert surrogate.regression is not None
    priors = 1 + np.array([kernel.nugget for kernel in surrogate.kernels])

    def shortfalls(points):
        explained = np.array([surrogate.parameter_features(p, np.asarray)[:, 0] for p in points])
        return dense_variances(surrogate, points) / (priors - explained**2)

    np.testing.assert_allclose(shortfalls(points).mean(axis=0), 1, atol=0.2)
    assert np.log(shortfalls(points)).std(axis=0).max() < np.log(2)
    floors = np.exp(surrogate.regression[1][:, 0])
    assert (shortfalls(5 * points) * floors < 1 + 1e-6).all()  # No regression runs away outside.


@pytest.mark.parametrize("table", ["wide", "curves", "polynomial curves"])
def test_gradients_through_the_shortcuts_match_differences(table):
    if table == "wide":
        surrogate, x, y = many_runs(False), None, np.array([0.9, 0.6, 0.7])
    else:
        runs = km.run_design(pair, km.design(PRIORS, 8), T[::4], progressbar=False)
        kind = gaussian_process if table == "curves" else partial(polynomial, order=5)
        surrogate = kind(runs, parameters="k", outputs=["u", "v"], inputs="x")
        x, y = X, pair(X, 0.8)
        errors, points = surrogate.errors, np.linspace(-1, 1, 5)[:, None]
        at_inputs = surrogate.input_features(points)
        matrices, distinct = folded(at_inputs, errors.root, errors.kinds)
        g = surrogate.parameter_features(np.array([0.3]), np.asarray)
        found = np.einsum("gs,gsnr->gnr", g[:, distinct], matrices.reshape(2, len(distinct), 5, -1))
        np.testing.assert_allclose(found, (at_inputs * g[:, None]) @ errors.root.mT, atol=1e-9)
    ranges = surrogate.ranges.loc[list(surrogate.columns.parameters)]
    priors = {name: pm.Uniform.dist(*ends) for name, ends in ranges.iterrows()}
    model = km.no_discrepancy(km.Problem(surrogate, x, y, priors, 1e-3))
    function = model.compile_fn([model.logp(), model.dlogp()], mode=UNCOMPILED)
    point = {value.name: np.array(0.5) for value in model.value_vars}
    steps = [[function(point | {k: 0.5 + h})[0] for h in (-1e-3, 1e-3)] for k in point]
    np.testing.assert_allclose(function(point)[1], np.diff(steps)[:, 0] / 2e-3, rtol=1e-3)


def test_correlations_match_the_kernel_alone_and_in_a_batch():
    surrogate = many_runs(False)
    points = np.linspace(0.1, 30, 40)[:, None] * np.random.default_rng(2).uniform(-1, 1, (40, 4))
    expected = np.stack([kernel(points, surrogate.runs) for kernel in surrogate.kernels], axis=1)
    of, theta = partial(correlations, surrogate.kernels, surrogate.runs), pt.tensor(shape=(4,))
    np.testing.assert_allclose([of(point) for point in points], expected, rtol=0, atol=1e-13)
    np.testing.assert_allclose(batched([theta], [of(theta)])(points)[0], expected, atol=1e-12)

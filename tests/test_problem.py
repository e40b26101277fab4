"""Data as people hold it, priors of every kind and size, and what is refused."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from conftest import fit_at, log_likelihood, log_prior, sample, start
from scipy import optimize, stats

import kohmodels as km
from kohmodels.graphs.evaluation import UNCOMPILED

X, Y = np.arange(1.0, 7), np.array([2.0, 5, 6, 7, 11, 12])
SD = np.linspace(0.5, 1, 6)
NORMAL = {"theta": pm.Normal.dist(2, 1)}
SHUFFLE = [3, 0, 5, 1, 4, 2]
GAP = np.arange(6) == 2


def line(x, theta):
    return theta * (x["t"] if isinstance(x, dict) else x)


@pytest.mark.parametrize(
    ("x", "y", "noise"),
    [
        pytest.param(X.tolist(), tuple(Y), SD.tolist(), id="lists"),
        pytest.param(range(1, 7), Y.astype("uint8"), SD, id="integers"),
        pytest.param(X.astype("float32"), Y.astype("float32"), SD, id="float32"),
        pytest.param(X[:, None], Y[:, None], SD[:, None], id="columns"),
        pytest.param(*map(xr.DataArray, (X, Y, SD)), id="DataArrays"),
        pytest.param(pd.Series(X), pd.Series(Y)[SHUFFLE], pd.Series(SD)[::-1], id="shuffled"),
        pytest.param(pd.Series(X, dtype="Int64"), pd.Series(Y, dtype="Float64"), SD, id="nullable"),
        pytest.param(pd.DataFrame({"t": X, "note": "fine"}), pd.DataFrame({"y": Y}), SD, id="text"),
        pytest.param({"t": X.tolist(), "fixed": 3}, Y, SD, id="dict"),
        pytest.param(
            pd.DataFrame(
                {"t": X, "day": pd.date_range("2020", periods=6), "note": [None, *"abcde"]}
            ),
            Y,
            SD,
            id="unused columns",
        ),
    ],
)
def test_containers_give_the_plain_result(x, y, noise):
    problem = km.Problem(line, x, y, NORMAL, noise)
    expected = stats.norm.logpdf(Y, 2.1 * X, SD).sum()
    assert log_likelihood(km.no_discrepancy(problem), theta=2.1) == pytest.approx(expected)
    matrix = np.exp(-(np.subtract.outer(X, X) ** 2) / 8) + np.diag(SD**2)
    model = km.gp_discrepancy(problem, km.kernels.SquaredExponential(1, 2))
    expected = stats.multivariate_normal(2.1 * X, matrix).logpdf(Y)
    assert log_likelihood(model, theta=2.1) == pytest.approx(expected)


@pytest.mark.parametrize(
    "y",
    [
        np.ma.masked_array(Y.astype(int), GAP),
        pd.Series(Y, dtype="Int64").mask(GAP),
        [2, 5, None, 7, 11, 12],
    ],
)
def test_gaps_in_y_are_left_out(y):
    model = km.no_discrepancy(km.Problem(line, X, y, NORMAL, 1))
    expected = stats.norm.logpdf(Y, 2.1 * X)[~GAP].sum()
    assert log_likelihood(model, theta=2.1) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("simulator", "x", "y", "mean"),
    [
        (lambda x, theta, c: theta * c, None, Y, 6.3),
        (lambda x, theta, c: theta * x + c, [2.0], [7.0], 7.2),
        (lambda x, theta, c: theta * x, X, np.zeros(6), 2.1 * X),
        (lambda x, theta, c: theta * x[:, 0] + x[:, 1], np.c_[X, Y], Y, 2.1 * X + Y),
        (
            lambda x, theta, c: np.outer(x, np.stack([theta, c])),
            X,
            np.c_[Y, X],
            np.outer(X, [2.1, 3]),
        ),
    ],
    ids=["no input", "one observation", "constant y", "array of inputs", "array of outputs"],
)
def test_shapes_of_problems_with_a_fixed_parameter(simulator, x, y, mean):
    model = km.no_discrepancy(km.Problem(simulator, x, y, NORMAL | {"c": 3.0}, 1))
    assert log_likelihood(model, theta=2.1) == pytest.approx(stats.norm.logpdf(y, mean).sum())


def registered():
    with pm.Model():
        return pm.HalfNormal("theta")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.where(GAP, np.nan, X)}, "x is missing .* position 2"),
        ({"y": np.where(GAP, np.inf, Y)}, "y is infinite at position 2"),
        ({"y": np.full(6, np.nan)}, "no observation"),
        ({"y": Y[:5]}, "x has 6 rows but y has 5"),
        ({"x": [], "y": []}, "no rows"),
        ({"x": pd.date_range("2020", periods=6)}, "x holds dates"),
        ({"x": pd.Series(pd.date_range("2020", periods=6, tz="UTC"))}, "x holds dates"),
        ({"y": pd.Series(["1,5"] * 6)}, "y must hold real numbers.*decimal"),
        ({"x": pd.DataFrame({"t": ["1,5"] * 6})}, "decimal"),
        ({"x": pd.Series(X), "y": pd.Series(Y, index=range(1, 7))}, "index of y differs"),
        ({"y": {"a": Y, "b": Y}}, "but the simulator returns one output"),
        ({"priors": {}}, "missing a required argument: 'theta'"),
        ({"priors": NORMAL | {"thta": 1}}, "thta"),
        ({"priors": {"theta": pm.Poisson.dist(2)}}, "'theta' is discrete"),
        ({"priors": {"theta": registered()}}, "variable of another model"),
        ({"priors": {"theta": pm.Normal}}, "'theta' must be a distribution"),
        ({"priors": {"theta": stats.norm()}}, "'theta' must be a distribution"),
        ({"priors": {"theta": pm.Uniform.dist(3, 1)}}, "'theta' has its lower bound"),
        ({"priors": {"theta": pm.Normal.dist(0, -1)}}, "'theta' has invalid parameters"),
        ({"priors": {"theta": pm.Normal.dist(np.nan, 1)}}, "prior of 'theta'"),
        ({"priors": {"theta": pm.Normal.dist(pm.Normal.dist(), 1)}}, "prior of 'theta'"),
        ({"priors": {"theta": km.Jeffreys()}}, "meant for a standard deviation"),
        ({"priors": {"noise_sd": pm.Normal.dist()}}, "'noise_sd' is one of the model's own"),
        ({"noise": -1}, "noise must be finite and 0 or more"),
        ({"noise": np.where(GAP, np.nan, SD)}, "noise must be finite"),
        ({"noise": SD[:4]}, r"noise has shape \(4,\)"),
        ({"noise": pm.Normal.dist(1, 1)}, "noise allows negative values"),
        ({"noise": km.on_variance(pm.Flat.dist())}, "noise allows negative values"),
        ({"noise": registered()}, "variable of another model"),
        ({"noise": {"z": 1}}, "noise names the output 'z'"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        km.Problem(**{"simulator": line, "x": X, "y": Y, "priors": NORMAL} | change)


def on_the_samplers_scale(model, name):
    """A function from the sampler's coordinates to a variable's value and its prior density."""
    (value,) = model.replace_rvs_by_values([model[name]])
    outputs = [value, model.logp([model[name]])]
    function = model.compile_fn(
        outputs, inputs=[model.rvs_to_values[model[name]]], point_fn=False, mode=UNCOMPILED
    )
    return function


SCALARS = {
    "normal": (pm.Normal.dist(2, 3), stats.norm(2, 3).logpdf),
    "uniform": (pm.Uniform.dist(1, 5), stats.uniform(1, 4).logpdf),
    "flat": (pm.Flat.dist(), lambda _: 0),
    "half-flat": (pm.HalfFlat.dist(), lambda _: 0),
    "gamma": (pm.Gamma.dist(2, 3), stats.gamma(2, scale=1 / 3).logpdf),
    "upper bound": (pm.TruncatedNormal.dist(2, 1, upper=3), stats.truncnorm(-np.inf, 1, 2).logpdf),
    "lower bound": (pm.TruncatedNormal.dist(2, 1, lower=1), stats.truncnorm(-1, np.inf, 2).logpdf),
    "truncated": (
        pm.Truncated.dist(pm.Exponential.dist(1), 1, 4),
        stats.truncexpon(3, 1).logpdf,
    ),
    "truncated above": (
        pm.Truncated.dist(pm.Laplace.dist(2, 1), upper=3),
        lambda value: stats.laplace.logpdf(value, 2) - stats.laplace.logcdf(1),
    ),
    "mixture": (
        pm.Mixture.dist([0.3, 0.7], [pm.Normal.dist(0, 1), pm.Normal.dist(2, 1)]),
        lambda value: np.log(stats.norm.pdf(value, [0, 2]) @ [0.3, 0.7]),
    ),
    "custom": (
        pm.CustomDist.dist(dist=lambda size: 2 + pm.Normal.dist(size=size)),
        stats.norm(2).logpdf,
    ),
}


@pytest.mark.parametrize("name", SCALARS)
def test_a_prior_keeps_its_density_on_the_samplers_scale(name):
    prior, logpdf = SCALARS[name]
    model = km.no_discrepancy(km.Problem(line, X, Y, {"theta": prior}, 1))
    function, (origin,) = on_the_samplers_scale(model, "theta"), start(model).values()
    (value, density), (up, _), (down, _) = (function(origin + u) for u in (0.7, 0.70001, 0.69999))
    assert density == pytest.approx(logpdf(value) + np.log(abs(up - down) / 2e-5), abs=1e-6)
    assert function(origin)[0] == pytest.approx(X @ Y / (X @ X), abs=0.1)


@pytest.mark.parametrize(
    ("prior", "law", "free"),
    [
        (
            pm.MvNormal.dist([1, 0, 2], np.eye(3) + 1),
            stats.multivariate_normal([1, 0, 2], np.eye(3) + 1),
            3,
        ),
        (pm.Dirichlet.dist([2.0, 3, 4]), stats.dirichlet([2, 3, 4]), 2),
        (pm.Uniform.dist([0, 1, 2], [1, 3, 6]), stats.uniform([0, 1, 2], [1, 2, 4]), 3),
        (pm.HalfNormal.dist(2, shape=3), stats.halfnorm(0, 2), 3),
    ],
)
def test_a_vector_prior_keeps_its_density_on_the_samplers_scale(prior, law, free):
    problem = km.Problem(lambda x, w: np.vander(x, 3) @ w, X, Y, {"w": prior}, 1)
    function = on_the_samplers_scale(km.no_discrepancy(problem), "w")
    u, steps = np.linspace(-0.5, 0.7, free), 1e-5 * np.eye(free)
    value, density = function(u)
    jacobian = [(function(u + step)[0] - function(u - step)[0])[:free] / 2e-5 for step in steps]
    expected = np.sum(law.logpdf(value)) + np.linalg.slogdet(jacobian)[1]
    assert density == pytest.approx(expected, abs=1e-6)


def test_a_prior_on_the_variance_is_the_stated_one():
    model = km.no_discrepancy(
        km.Problem(line, X, Y, {"theta": 2}, km.on_variance(pm.Gamma.dist(2, 1)))
    )
    assert log_prior(model, noise_sd_squared=0.25) == pytest.approx(stats.gamma.logpdf(0.25, 2))
    expected = stats.norm.logpdf(Y, 2 * X, 0.5).sum()
    assert log_likelihood(model, noise_sd_squared=0.25) == pytest.approx(expected)


def saturation(x, size, rate):
    return size * (1 - np.exp(-rate * x))


@pytest.mark.parametrize(("size", "rate"), [(1e9, 1e-7), (1e-8, 1e5)])
@pytest.mark.parametrize(
    "vague", [pm.Flat.dist(), pm.HalfFlat.dist(), pm.Normal.dist(0, 1e10), pm.HalfNormal.dist(1e10)]
)
def test_parameters_of_any_magnitude_start_near_the_posterior(size, rate, vague):
    x = np.linspace(0.1, 4, 30) / rate
    y = saturation(x, size, rate) + 0.01 * size * np.random.default_rng(0).normal(size=30)
    model = km.no_discrepancy(km.Problem(saturation, x, y, {"size": vague, "rate": vague}))
    for name, truth in {"size": size, "rate": rate}.items():
        origin = start(model)[model.rvs_to_values[model[name]].name]
        ends = [on_the_samplers_scale(model, name)(origin + u)[0] / truth for u in (-1, 1)]
        assert 0.9 < min(ends) < 1 < max(ends) < 1.1


def test_parameters_of_extreme_magnitude_sample_from_the_default_start():
    x = np.linspace(0.1, 4, 30) * 1e7
    y = saturation(x, 1e9, 1e-7) + 1e7 * np.random.default_rng(0).normal(size=30)
    priors = {"size": pm.Flat.dist(), "rate": pm.HalfNormal.dist(1)}
    fit = sample(km.no_discrepancy(km.Problem(saturation, x, y, priors, 1e7)), chains=4, draws=3000)
    best, covariance = optimize.curve_fit(saturation, x, y, [1e9, 1e-7], np.full(30, 1e7), True)
    for name, value, sd in zip(priors, best, np.sqrt(np.diag(covariance)), strict=True):
        np.testing.assert_allclose(fit.posterior[name].mean("draw"), value, atol=0.2 * sd)
        np.testing.assert_allclose(fit.posterior[name].std("draw"), sd, rtol=0.1)


def test_one_dist_used_twice_gives_independent_variables():
    prior = pm.HalfNormal.dist(2)
    problem = km.Problem(lambda x, a, b: a * x + b, X, Y, {"a": prior, "b": prior}, prior)
    model = km.gp_discrepancy(problem, km.kernels.Matern52(prior, prior))
    draws = pm.draw(model.free_RVs, 1000, random_seed=0, mode=UNCOMPILED)
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(5), atol=4 / np.sqrt(1000))
    assert all(stats.kstest(each, stats.halfnorm(0, 2).cdf).pvalue > 1e-3 for each in draws)
    assert prior.name is None


def test_the_callers_state_is_neither_changed_nor_shared():
    x, y, at, prior = X.copy(), Y.copy(), np.array([1.0]), pm.Normal.dist(2, 1)
    priors, generator = {"theta": prior}, prior.owner.inputs[0]
    states = np.random.get_state()[1].copy(), generator.get_value().bit_generator.state  # noqa: NPY002
    problem = km.Problem(line, x, y, priors, 1)
    model = km.gp_discrepancy(problem, km.kernels.Matern52(1, 1), km.Slope(at=at, upper=0))
    fit = fit_at(theta=2, discrepancy_bounded=[-1])
    before = km.predict(model, fit, random_seed=0)
    np.testing.assert_array_equal([x, y], [X, Y])
    np.testing.assert_array_equal(np.random.get_state()[1], states[0])  # noqa: NPY002
    assert generator.get_value().bit_generator.state == states[1]
    assert (list(priors), prior.name) == (["theta"], None)
    x[:], y[:], at[:] = 0, 0, 0
    assert km.predict(model, fit, random_seed=0).equals(before)
    with pytest.raises(AttributeError):
        problem.noise = 2
    with pytest.raises(ValueError, match="read-only"):
        problem.y[0] = 0


def test_a_factory_leaves_an_enclosing_model_alone():
    def build():
        return km.gp_discrepancy(km.Problem(line, X, Y, NORMAL), None, km.Slope(at=1, upper=0))

    with pm.Model("outer") as outer:
        inside = build()
    assert (dict(outer.named_vars), outer.coords) == ({}, {})
    point = {v.name: -np.ones(1) if v.ndim else 1.0 for v in inside.free_RVs}
    assert log_likelihood(inside, **point) == log_likelihood(build(), **point)


def test_a_factory_refuses_the_variables_of_an_enclosing_model():
    with pm.Model():
        sd = pm.HalfNormal("sd")
        with pytest.raises(ValueError, match="'sd', a variable of another model"):
            km.no_discrepancy(km.Problem(line, X, Y, NORMAL, sd))
        with pytest.raises(ValueError, match="'sd', a variable of another model"):
            km.gp_discrepancy(km.Problem(line, X, Y, NORMAL), km.kernels.Matern52(sd))

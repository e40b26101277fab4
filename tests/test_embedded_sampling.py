"""Sampled embedded models: the slides' demos, real data, and the joint likelihoods' geometry.

The fits share a few model structures, since new data on the same structure compile nothing.
"""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from conftest import sample
from fluxnet import evaporation
from scipy import special, stats

import kohmodels as km
from kohmodels.embeddings import Gaussian, Uniform
from kohmodels.graphs.evaluation import UNCOMPILED
from kohmodels.likelihoods import Joint


def cubic_truth(size, noise):
    x = np.linspace(-1, 1, size)
    errors = noise * np.random.default_rng(size).standard_normal(size)
    return x, 6 + x**2 - 0.5 * (x + 1) ** 3.5 + errors


def quadratic_model(size, noise):
    priors = {name: pm.Flat.dist() for name in ("l0", "l1", "l2")}
    x, y = cubic_truth(size, noise)
    problem = km.Problem(lambda x, l0, l1, l2: l0 + l1 * x + l2 * x**2, x, y, priors, noise)
    return km.embedded_error(problem, Gaussian(*priors))


def assert_converged(fit, names):
    assert fit["sample_stats"]["diverging"].mean() <= 0.001
    assert az.rhat(fit, var_names=names).to_dataset().to_dataarray().max() < 1.01


@pytest.mark.slow
def test_model_error_levels_off_while_the_posteriors_share_falls(tmp_path):
    """The slides' figure has noise of sd 0.5, under which the model error shows from n = 2,000."""
    budgets = []
    for size in (2000, 10_000):
        model = quadratic_model(size, 0.5)
        fit = sample(model)
        assert_converged(fit, ["l0", "l1", "l2", "embedding_sd"])
        budgets.append(km.variance_budget(model, fit, np.linspace(-1, 1, 101)))
    few, many = (budget.mean() for budget in budgets)
    assert few["posterior"] / many["posterior"] == pytest.approx(5, rel=0.25)
    assert [few["model_error"], many["model_error"]] == pytest.approx([0.0275] * 2, rel=0.25)

    fit.to_netcdf(tmp_path / "fit.nc")
    read, rebuilt = az.from_netcdf(tmp_path / "fit.nc"), quadratic_model(10_000, 0.5)
    assert km.variance_budget(rebuilt, read, np.linspace(-1, 1, 101)).equals(budgets[1])
    shares = km.attribute_variance(rebuilt, read, [0.0])
    for name, dim in [("model_error", "embedded"), ("posterior", "parameter")]:
        np.testing.assert_allclose(shares[name].sum(dim), budgets[1][name][50])


@pytest.mark.slow
@pytest.mark.parametrize("size", [50, 1000])
def test_default_settings_converge_on_a_quadratic(size):
    fit, names = sample(quadratic_model(size, 0.1)), ["l0", "l1", "l2", "embedding_cov"]
    assert_converged(fit, names)
    if size == 50:  # UQTk and PyTUQ agree on these, under flat priors on the embedding.
        means = [float(fit["posterior"][name].mean()) for name in names[:3]]
        np.testing.assert_array_less(
            np.abs(np.subtract(means, [5.42, -2.03, -0.83])), [0.05, 0.11, 0.28]
        )


def proportional_model(x, y):
    problem = km.Problem(lambda x, alpha: alpha * x, x, y, {"alpha": pm.Normal.dist(1, 1)})
    return km.embedded_error(problem, Gaussian("alpha"))


def test_model_error_and_noise_are_told_apart():
    rng, x = np.random.default_rng(0), np.linspace(0, 4, 4000)
    model = proportional_model(x, rng.normal(0.8, 0.1, x.size) * x + rng.normal(0, 0.05, x.size))
    posterior = sample(model)["posterior"]
    for name, truth in {"alpha": 0.8, "embedding_sd": 0.1, "noise_sd": 0.05}.items():
        assert abs(posterior[name].mean() - truth) < 4 * posterior[name].std() < 0.2 * truth


def test_evaporation_at_us_umb(shared):
    inputs, y, early = evaporation(shared)
    x = inputs["equilibrium"]
    model = proportional_model(x[early], y[early])
    scores = km.score(model, sample(model), x[~early], y[~early])
    inside = (abs(scores["quantile"] - 0.5) < 0.45).to_numpy()
    assert scores["log_density"].sum() == pytest.approx(-233, abs=1)
    assert inside[inputs["month"][~early].between(3, 5)].sum() == pytest.approx(10, abs=1)


@pytest.mark.slow
def test_joint_samples_a_bounded_error_in_a_nonlinear_simulator():
    """The reference weighs exact draws from the prior by the likelihood."""
    rng, x = np.random.default_rng(0), np.linspace(0, 3, 20)
    y = rng.normal(np.exp(-0.6 * x), 0.02)
    problem = km.Problem(lambda x, b: np.exp(-b * x), x, y, {"b": pm.Uniform.dist(0.1, 2)}, 0.02)
    model = km.embedded_error(problem, Uniform("b", spread=pm.HalfNormal.dist(0.5)), Joint())
    fit = sample(model, draws=5000)
    assert_converged(fit, ["b", "embedding_half_width", "embedding_germ"])

    b = rng.uniform(0.1, 2, 2_000_000)
    mass = stats.halfnorm.cdf(np.minimum(b - 0.1, 2 - b), 0, 0.5)
    width = stats.halfnorm.ppf(mass * rng.random(b.size), 0, 0.5)
    grid = np.linspace(0.5, 0.7, 401)
    fits = special.softmax(stats.norm.logpdf(y, np.exp(-np.outer(grid, x)), 0.02).sum(axis=1))
    weights = np.interp(b + width * rng.uniform(-1, 1, b.size), grid, fits, 0, 0)
    for name, values in {"b": b, "embedding_half_width": width}.items():
        mean, sd = np.average(values, weights=weights), np.sqrt(np.cov(values, aweights=weights))
        assert fit["posterior"][name].mean() == pytest.approx(mean, abs=0.1 * sd)
        assert fit["posterior"][name].std() == pytest.approx(sd, rel=0.1)

    curve = np.exp(-grid)
    variance = np.cov(curve, aweights=fits, ddof=0)
    budget = km.variance_budget(model, fit, [1.0])
    np.testing.assert_allclose(budget["total"] - budget["noise"], variance, rtol=0.1)
    assert budget["model_error"] > 5 * budget["posterior"]
    thinned, uncompiled = fit.isel(draw=slice(200)), {"mode": UNCOMPILED}
    again = pm.sample_posterior_predictive(
        thinned, model, random_seed=0, progressbar=False, compile_kwargs=uncompiled
    )["posterior_predictive"]["y"]
    np.testing.assert_allclose(
        again.mean(("chain", "draw")), np.exp(-(fits @ grid) * x), atol=0.005
    )

"""Predictions, budgets, expansions and attributions for embedded error, against closed forms."""

from itertools import permutations

import arviz as az
import numpy as np
import pymc as pm
import pytest
from brute_force import conditional, covariance, functionals
from conftest import fit_at, log_likelihood, pointwise
from decay import EVEN, EVEN_WEIGHTS, NOISE, POINT, X, Y, decay, decay_problem
from scipy import special, stats

import kohmodels as km
from kohmodels.embeddings import Categorical, Field, Gaussian, Uniform
from kohmodels.likelihoods import ABC, Joint, JointGaussian, Marginal, MarginalGaussian

NEW = np.array([0.5, 1.3, 3.0])
LAW = Categorical("law", choices=["exp", "pow"], probabilities=[0.7, 0.3])
DRAWS = 20_000


@pytest.fixture(scope="module")
def problem():
    return decay_problem()


def fit_of(**draws):
    return az.from_dict({"posterior": {name: value[None] for name, value in draws.items()}})


def scattered(draws, sd=0.03, **point):
    rng = np.random.default_rng(1)  # With the predictions' seed, λ and the germ would be one draw.
    return fit_of(**{k: rng.normal(v, sd, (draws, *np.shape(v))) for k, v in point.items()})


def assert_budget_describes_the_draws(model, fit, x=NEW, name="observation", **options):
    """To within five standard errors."""
    budget = km.variance_budget(model, fit, x, **options)
    drawn = km.predict(model, fit, x, random_seed=0, **options)[name][0]
    for values, expected in [(drawn, "mean"), ((drawn - budget["mean"]) ** 2, "total")]:
        error = values.std("draw") / np.sqrt(drawn.sizes["draw"])
        np.testing.assert_array_less(abs(values.mean("draw") - budget[expected]), 5 * error)
    return budget


@pytest.mark.parametrize("likelihood", [MarginalGaussian(), Marginal(), ABC(0.1), JointGaussian()])
def test_budget_describes_the_predictions(problem, likelihood):
    model = km.embedded_error(problem, [Uniform("b", spread=0.3), LAW], likelihood)
    fit = scattered(3000 if likelihood.shares_germ else DRAWS, **POINT)
    assert_budget_describes_the_draws(model, fit)


@pytest.mark.parametrize("likelihood", [MarginalGaussian(), JointGaussian()])
def test_predictions_with_a_constrained_discrepancy(problem, likelihood):
    discrepancy = km.Discrepancy(km.kernels.SquaredExponential(0.1, 0.4), [km.Value(0, equals=0)])
    model = km.model(problem, Gaussian("a", spread=0.2), discrepancy, likelihood=likelihood)
    x = np.concatenate([X, NEW])
    shared = np.outer(*[0.2 * np.exp(-0.8 * x)] * 2)
    _, delta = conditional(covariance(*[functionals([0, *x])] * 2, 0.1, 0.4), [0])
    matrix = delta + (shared if likelihood.shares_germ else np.diag(np.diag(shared)))
    matrix += np.diag(NOISE**2 * (np.arange(len(x)) < len(X)))
    mean, matrix = conditional(matrix, Y - decay(X, **POINT))
    budget = km.variance_budget(model, fit_at(**POINT), NEW)
    np.testing.assert_allclose(budget["mean"], decay(NEW, **POINT) + mean, atol=1e-6)
    np.testing.assert_allclose(budget["model_error"], np.diag(matrix), rtol=1e-5)
    assert_budget_describes_the_draws(model, fit_at(1500, **POINT))


def test_embedded_error_carries_over_beside_a_discrepancy(problem):
    discrepancy = km.Discrepancy(km.kernels.SquaredExponential(0.1, 0.4))
    model = km.model(problem, Gaussian("a", spread=0.5), discrepancy)
    budget = km.variance_budget(model, fit_at(a=1.0, b=0.8), simulator=lambda x, a, b: a**2)
    np.testing.assert_allclose(budget["mean"], 1.25)
    np.testing.assert_allclose(budget["total"], 4 * 0.5**2 + 2 * 0.5**4)


def test_budget_and_score_of_a_linear_error(problem):
    model = km.embedded_error(problem, Gaussian("a"))
    a, sd = np.array([1.2, 1.4, 1.7]), np.array([[0.1], [0.3], [0.2]])
    fit, slope = fit_of(a=a, b=np.full(3, 0.8), embedding_sd=sd), np.exp(-0.8 * NEW)
    fit["posterior"] = fit["posterior"].to_dataset().rename(embedding_sd_dim_0="entry")
    budget = km.variance_budget(model, fit, NEW)
    np.testing.assert_allclose(budget["posterior"], a.var() * slope**2)
    np.testing.assert_allclose(budget["model_error"], (sd**2).mean() * slope**2)
    each, y = stats.norm(a[:, None] * slope, np.hypot(sd * slope, NOISE)), [1.0, 0.4, 0.2]
    scores = km.score(model, fit, NEW, y)
    np.testing.assert_allclose(scores["log_density"], np.log(each.pdf(y).mean(axis=0)))
    np.testing.assert_allclose(scores["quantile"], each.cdf(y).mean(axis=0))


def test_error_carries_over_to_another_quantity_in_coherent_curves(problem):
    model = km.embedded_error(problem, Gaussian("a", spread=0.3, scale="log"))
    budget = assert_budget_describes_the_draws(
        model, fit_at(DRAWS, **POINT), None, "reality", simulator=lambda x, a, b: a**2 / b
    )
    exact = stats.lognorm(0.6, 0, 1.4**2 / 0.8)
    np.testing.assert_allclose(budget["model_error"], exact.var(), rtol=2e-4)
    assert "noise" not in budget
    curves = km.predict(model, fit_at(5, **POINT), NEW)["reality"][0] / np.exp(-0.8 * NEW)
    np.testing.assert_allclose(curves.std("point"), 0, atol=1e-12)
    assert curves.std() > 0.01


def test_a_fields_length_sets_the_variance_of_a_total(problem):
    model = km.embedded_error(problem, Field("a", spread=0.2, length=0.4))
    fit = fit_at(DRAWS, **POINT, embedding_shape=np.zeros((1, 2)))
    budget = assert_budget_describes_the_draws(
        model, fit, None, "reality", simulator=lambda x, a: np.sum(a * x)
    )
    expected = X @ covariance(*[functionals(X)] * 2, 0.2, 0.4) @ X
    np.testing.assert_allclose(budget["model_error"], expected, rtol=1e-3)
    few = fit.isel(draw=slice(100))
    shares = km.attribute_variance(model, few, simulator=lambda x, a: np.sum(a * x))
    np.testing.assert_allclose(shares["model_error"], expected, rtol=1e-3)
    with pytest.raises(ValueError, match="one value for each point"):
        km.variance_budget(model, few, simulator=lambda x, a: a**2)


def test_joint_gaussian_carries_the_germs_posterior_to_a_nonlinear_quantity():
    model = km.embedded_error(decay_problem(b=0.8), Gaussian("a", spread=0.5), JointGaussian())
    slope = np.exp(-0.8 * X) / NOISE
    variance = 1 / (4 + slope @ slope)
    exact = stats.lognorm(variance**0.5, 0, np.exp(variance * (4 * 1.1 + slope @ Y / NOISE)))
    budget = assert_budget_describes_the_draws(
        model, fit_at(300, a=1.1), None, "reality", simulator=lambda x, a: np.exp(a)
    )
    np.testing.assert_allclose(budget["mean"], exact.mean())
    np.testing.assert_allclose(budget["model_error"], exact.var(), rtol=1e-3)


def test_joint_gaussian_keeps_the_terms_that_only_another_quantity_has():
    """With a uniform germ, the prediction is the best one that is linear in y."""
    model = km.embedded_error(decay_problem(b=0.8), Uniform("a", spread=0.9), JointGaussian())
    a = 1.1 + 0.9 * EVEN[:, None]
    values = np.hstack([decay(X, a, 0.8), np.exp(a)])
    centre, matrix = EVEN_WEIGHTS @ values, np.cov(values.T, aweights=EVEN_WEIGHTS, ddof=0)
    mean, matrix = conditional(matrix + np.diag([NOISE**2] * len(X) + [0]), Y - centre[:-1])
    budget = assert_budget_describes_the_draws(
        model, fit_at(300, a=1.1), None, "reality", simulator=lambda x, a: np.exp(a)
    )
    np.testing.assert_allclose(budget["mean"], centre[-1] + mean, rtol=1e-4)
    np.testing.assert_allclose(budget["model_error"], matrix[0], rtol=5e-3)


@pytest.mark.parametrize("likelihood", [JointGaussian(), Joint()])
def test_a_field_returns_to_its_prior_far_from_the_data(likelihood):
    problem = km.Problem(lambda x, a: a * x, X, Y * X, {"a": pm.Normal.dist(1, 1)}, NOISE)
    model = km.embedded_error(problem, Field("a", spread=0.2, length=0.5), likelihood)
    point, new = {"a": 0.6, "embedding_shape": np.zeros((1, 2))}, np.array([1.0, 2.6, 9.0, 9.2])
    if likelihood.samples_germ:
        point["embedding_germ"] = np.ones(len(model.coords["germ"]))
    budget = assert_budget_describes_the_draws(model, fit_at(2000, **point), new)
    np.testing.assert_allclose(budget["mean"][2:], 0.6 * new[2:])
    np.testing.assert_allclose(budget["model_error"][2:], (0.2 * new[2:]) ** 2, rtol=1e-3)
    if not likelihood.samples_germ:
        x = np.concatenate([X, new])
        matrix = np.outer(x, x) * covariance(*[functionals(x)] * 2, 0.2, 0.5)
        matrix += np.diag(NOISE**2 * (np.arange(len(x)) < len(X)))
        mean, matrix = conditional(matrix, (Y - 0.6) * X)
        np.testing.assert_allclose(budget["mean"], 0.6 * new + mean, atol=2e-3)
        np.testing.assert_allclose(budget["model_error"], np.diag(matrix), rtol=1e-2)


def test_joint_weighs_the_choices_by_the_data():
    model = km.embedded_error(decay_problem(0.3), LAW, Joint())
    curves = [[decay(x, 1.4, 1.0, law=law) for law in ("exp", "pow")] for x in (X, NEW)]
    weights = special.softmax(stats.norm.logpdf(Y, curves[0], 0.3).sum(1) + np.log([0.7, 0.3]))
    budget = assert_budget_describes_the_draws(model, fit_at(DRAWS, a=1.4, b=1.0))
    np.testing.assert_allclose(budget["mean"], weights @ curves[1])
    np.testing.assert_allclose(budget["model_error"], weights.prod() * np.subtract(*curves[1]) ** 2)


@pytest.mark.parametrize("likelihood", [MarginalGaussian(), Marginal(), JointGaussian()])
def test_several_outputs_with_gaps_and_one_never_observed(likelihood):
    def simulator(x, a):
        return {"hidden": a * x**2, "second": a * x, "first": a * np.exp(-x)}

    y = {"first": np.where(X < 1.5, Y, np.nan), "second": np.where(X > 0.5, 1.3 * X, np.nan)}
    problem = km.Problem(simulator, X, y, {"a": pm.Normal.dist(1, 2)}, {"first": 0.1})
    model = km.embedded_error(problem, Gaussian("a", spread=0.2), likelihood)
    point = {"a": 1.4, "noise_sd_second": 0.3}
    slope = np.concatenate([np.exp(-X[X < 1.5]), X[X > 0.5]])
    seen = np.concatenate([Y[X < 1.5], 1.3 * X[X > 0.5]])
    noise = np.repeat([0.1, 0.3], [(X < 1.5).sum(), (X > 0.5).sum()])
    shared = 0.04 * (np.outer(slope, slope) if likelihood.shares_germ else np.diag(slope**2))
    expected = stats.multivariate_normal(1.4 * slope, shared + np.diag(noise**2)).logpdf(seen)
    assert log_likelihood(model, **point) == pytest.approx(expected, abs=1e-3)
    assert pointwise(model, **point).shape == seen.shape

    budget = km.variance_budget(model, fit_at(**point), NEW)
    variance = 1 / (25 + likelihood.shares_germ * np.sum((slope / noise) ** 2))
    np.testing.assert_allclose(budget["model_error"].sel(output="hidden"), variance * NEW**4)
    noises = budget["noise"].sel(output=["first", "second", "hidden"])[0]
    np.testing.assert_allclose(noises, [0.01, 0.09, np.nan])
    if not likelihood.shares_germ:
        scores = km.score(model, fit_at(**point), NEW, {"second": NEW})["log_density"]
        expected = stats.norm.logpdf(NEW, 1.4 * NEW, np.hypot(0.2 * NEW, 0.3))
        np.testing.assert_allclose(scores.sel(output="second"), expected, atol=1e-3)


def test_chaos_coefficients_of_an_exponential(problem):
    model = km.embedded_error(problem, Gaussian("b", spread=0.1, scale="linear"), order=4)
    found = km.chaos_coefficients(model, fit_at(2, **POINT), NEW)
    s, k = -0.1 * NEW, np.arange(5)[:, None]
    expected = decay(NEW, **POINT) * np.exp(s**2 / 2) * s**k / np.sqrt(special.factorial(k))
    assert found.dims == ("chain", "draw", "term", "point")
    np.testing.assert_allclose(found.sel(chain=0, draw=1, term=list("01234")), expected)


def test_posterior_chaos_of_a_correlated_lognormal():
    germs = np.random.default_rng(0).normal(size=(2, 100_000))
    fit = fit_of(u=np.exp(0.3 * germs[0]), v=2 + 0.6 * germs[0] - 0.8 * germs[1])
    found = km.posterior_chaos(fit, ["u", "v"])
    k = np.arange(4)
    expected = np.exp(0.045) * 0.3**k / np.sqrt(special.factorial(k))
    np.testing.assert_allclose(found.sel(term=[f"{j} 0" for j in k])[:, 0], expected, atol=0.005)
    np.testing.assert_allclose(found.sel(parameter="v")[:4], [2, 0.6, 0.8, 0], atol=0.01)


def linear_shapley(slopes, matrix):
    """Of slopes · z for a normal z: what each entry adds to Var E[· | known], over all orders."""

    def explained(known):
        cross = matrix[list(known)] @ slopes
        return cross @ np.linalg.solve(matrix[np.ix_(known, known)], cross) if known else 0

    shares, orders = np.zeros(len(slopes)), list(permutations(range(len(slopes))))
    for order in orders:
        shares[list(order)] += np.diff([explained(order[:k]) for k in range(len(order) + 1)])
    return shares / len(orders)


@pytest.mark.parametrize("names", ["uvw", "wuv"])
def test_shares_are_shapley_values_in_any_order_of_the_names(names):
    priors = {name: pm.Normal.dist(0, 2) for name in names}
    problem = km.Problem(lambda x, u, v, w: u + v * x + w * x**2, X, Y, priors, NOISE)
    matrix = np.array([[4, -1.5, 0.5], [-1.5, 2, 0.3], [0.5, 0.3, 1]]) / 100
    order = ["uvw".index(name) for name in names]
    model = km.embedded_error(problem, Gaussian(*names, covariance=matrix[np.ix_(order, order)]))
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(3), matrix / 9, 8000).T
    shares = km.attribute_variance(model, fit_of(**dict(zip("uvw", draws, strict=True))), NEW)
    for variable, dim, each, tolerance in [
        ("model_error", "embedded", matrix, 1e-8),
        ("posterior", "parameter", np.cov(draws), 0.02),
    ]:
        expected = np.transpose([linear_shapley(x ** np.arange(3), each) for x in NEW])
        found = shares[variable].sel({dim: list("uvw")})
        np.testing.assert_allclose((found - expected) / expected.sum(axis=0), 0, atol=tolerance)


def test_an_interaction_is_shared_equally():
    priors = {name: pm.Normal.dist(1, 2) for name in "uv"}
    problem = km.Problem(lambda x, u, v: u * v * x, X, Y, priors, NOISE)
    model = km.embedded_error(problem, [Gaussian("u", spread=0.5), Uniform("v", spread=3**0.5)])
    shares = km.attribute_variance(model, fit_at(100, u=2, v=3), [1.0])
    np.testing.assert_allclose(shares["model_error"][:, 0], [2.25 + 0.125, 4 + 0.125])
    np.testing.assert_allclose(shares["posterior"], 0, atol=1e-20)


def test_each_of_two_categorical_parameters_has_a_share():
    priors = {"u": 0, "v": 0}
    problem = km.Problem(lambda x, u, v: u * v * x, X, Y, priors, NOISE)
    parts = [
        Categorical("u", choices=[1, 3], probabilities=[0.5, 0.5]),
        Categorical("v", choices=[0, 5, 10], probabilities=[0.5, 0.2, 0.3]),
    ]
    shares = km.attribute_variance(km.embedded_error(problem, parts), fit_at(2), [1.0])
    # u has mean 2 and variance 1, v has 4 and 19, and they share their interaction equally.
    np.testing.assert_allclose(shares["model_error"].sel(embedded=["u", "v"])[:, 0], [25.5, 85.5])


def test_categorical_split_is_that_of_the_slides(problem):
    parts = [Gaussian("a", spread=0.2), Categorical("law", choices=["exp", "pow"])]
    model, first = km.embedded_error(problem, parts), np.random.default_rng(0).beta(7, 3, 2000)
    weights = np.column_stack([first, 1 - first])
    fit = fit_of(a=np.full(2000, 1.4), b=np.full(2000, 0.8), embedding_probability=weights)
    shapes = np.array([decay(NEW, 1, 0.8, law=law) for law in ("exp", "pow")])
    shares = km.attribute_variance(model, fit, NEW)
    between = weights @ (1.4 * shapes) ** 2 - (weights @ (1.4 * shapes)) ** 2
    expected = [(weights @ (0.2 * shapes) ** 2).mean(axis=0), between.mean(axis=0)]
    np.testing.assert_allclose(shares["model_error"].sel(embedded=["a", "law"]), expected)
    half = (weights @ (1.4 * shapes)).var(axis=0) / 2
    np.testing.assert_allclose(
        shares["posterior"] / half, np.outer([0, 0, 1, 1], [1] * 3), atol=0.02
    )
    found = km.chaos_coefficients(model, fit, NEW).sel(chain=0, draw=0, choice="pow")
    np.testing.assert_allclose(found, np.outer([1.4, 0.2], shapes[1]))

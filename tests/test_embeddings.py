"""Each embedding's moments, against closed forms and plain quadrature."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from conftest import fit_at, log_likelihood
from decay import (
    EVEN,
    EVEN_WEIGHTS,
    NOISE,
    NORMAL,
    NORMAL_WEIGHTS,
    POINT,
    X,
    Y,
    decay,
    decay_problem,
    draw,
)
from scipy import special, stats

import kohmodels as km
from kohmodels.embeddings import Categorical, Chaos, Field, Gaussian, QuadratureWarning, Uniform
from kohmodels.likelihoods import ABC

pytestmark = pytest.mark.filterwarnings("error::kohmodels.embeddings.QuadratureWarning")


@pytest.fixture(scope="module")
def problem():
    return decay_problem()


def moments(values, weights):
    mean = weights @ values
    return mean, weights @ (values - mean) ** 2


def assert_moments(model, point, mean, variance, x=X, y=Y):
    """Both the predictions and the likelihood must use these moments."""
    budget = km.variance_budget(model, fit_at(**point), x)
    np.testing.assert_allclose((budget["mean"] - mean) / np.sqrt(variance), 0, atol=2e-4)
    np.testing.assert_allclose(budget["model_error"], variance, rtol=2e-4)
    expected = stats.norm.logpdf(y, mean, np.sqrt(variance + NOISE**2)).sum()
    assert log_likelihood(model, **point) == pytest.approx(expected, abs=1e-3 * len(y))


@pytest.mark.filterwarnings("ignore:ABC is not a likelihood")
def test_log_likelihoods_match_pytuq(shared):
    simulators = {
        "quadratic_50.csv": lambda x, l0, l1, l2: l0 + l1 * x + l2 * x**2,
        "double_exponential_50.csv": lambda x, l1, l2: np.exp(l1 + l2 * x),
    }
    cases = json.loads((shared / "reference/pytuq_loglik.json").read_text())["cases"]
    problems, found = {}, []
    for case in cases:
        simulator, a = simulators[case["data"]], np.array(case["coefficients"])
        names, key = simulator.__code__.co_varnames[1:], (case["data"], case["noise_sd"])
        if key not in problems:
            data = pd.read_csv(shared / "data/made" / case["data"])
            priors = {name: pm.Flat.dist() for name in names}
            problems[key] = km.Problem(simulator, data.x, data.y, priors, case["noise_sd"])
        embedding = (
            Gaussian(*names, covariance=a @ a.T)
            if case["germ"] == "gauss-hermite"
            else Uniform(*names, spread=np.diag(a))
        )
        likelihood = ABC(case["eps"], case["gamma"]) if case["likelihood"] == "abc" else None
        model = km.embedded_error(problems[key], embedding, likelihood, case["output_order"])
        found.append(log_likelihood(model, **dict(zip(names, case["lambda"], strict=True))))
    assert len(found) == 24
    np.testing.assert_allclose(found, [case["loglik"] for case in cases], rtol=1e-12, atol=1e-8)


# Moments


@pytest.mark.parametrize("order", range(1, 9))
def test_narrow_parameter_far_from_zero(order):
    """exp(θx) has the Hermite coefficients exp(μx + s²/2) sᵏ / √k!, with s = 0.1 x."""
    problem = km.Problem(lambda x, t: np.exp(t * x), X, np.exp(10 * X), {"t": pm.Flat.dist()}, 1)
    model = km.embedded_error(problem, Gaussian("t", spread=0.1), order=order)
    budget, s = km.variance_budget(model, fit_at(t=10)), 0.1 * X
    mean, k = np.exp(10 * X + s**2 / 2), np.arange(1, order + 1)[:, None]
    variance = mean**2 * (s ** (2 * k) / special.factorial(k)).sum(axis=0)
    tolerance = {1: 2e-4, 2: 1e-8}.get(order, 1e-11)  # Three nodes miss the variance by s⁴/10.
    np.testing.assert_allclose(budget["mean"], mean, rtol=tolerance)
    np.testing.assert_allclose(budget["model_error"], variance, rtol=tolerance)


def test_twelve_parameters_on_mixed_ranges():
    sizes = 10.0 ** np.arange(-6, 6)

    def simulator(x, t):
        return (t[:6] / sizes[:6]).sum() * (t[6:] / sizes[6:]).sum() * x / 36

    problem = km.Problem(simulator, X, X, {"t": pm.Uniform.dist(0, 2 * sizes)}, NOISE)
    shares = np.linspace(0.1, 0.6, 12)
    model = km.embedded_error(problem, Uniform("t", spread=shares * sizes))
    first, second = (shares**2 / 3).reshape(2, 6).sum(axis=1)
    variance = ((36 + first) * (36 + second) - 36**2) * (X / 36) ** 2
    assert_moments(model, {"t": sizes}, X, variance, y=X)
    drawn = km.predict(model, fit_at(40_000, t=sizes), random_seed=0)["reality"]
    np.testing.assert_allclose(drawn.var("draw")[0], variance, rtol=0.03)


def test_eight_nonlinear_parameters():
    waves = np.cos(np.outer(X, np.arange(8))) / 2
    prior = pm.Normal.dist(np.zeros(8), 1)
    problem = km.Problem(lambda x, t: np.exp(waves @ t), X, Y, {"t": prior}, NOISE)
    covariance = 0.1**2 * (0.7 * np.eye(8) + 0.3)
    model = km.embedded_error(problem, Gaussian("t", covariance=covariance))
    centre = np.linspace(-0.2, 0.2, 8)
    exact = stats.lognorm(np.sqrt(np.diag(waves @ covariance @ waves.T)), 0, np.exp(waves @ centre))
    assert_moments(model, {"t": centre}, exact.mean(), exact.var())


FORMS = {
    "linear": (Gaussian("b", spread=0.2, scale="linear"), {"b": 0.8 + 0.2 * NORMAL}),
    "log": (Gaussian("a", spread=0.3, scale="log"), {"a": 1.4 * np.exp(0.3 * NORMAL)}),
    "logit": (
        Gaussian("b", spread=0.7, scale="logit"),
        {"b": 0.1 + 1.9 * special.expit(special.logit(0.7 / 1.9) + 0.7 * NORMAL)},
    ),
    "intrusive": (Gaussian("extra", spread=0.1), {"extra": 0.1 * NORMAL}),
    "uniform": (Uniform("b", spread=0.4), {"b": 0.8 + 0.4 * EVEN}),
    "uniform log": (Uniform("b", spread=0.5, scale="log"), {"b": 0.8 * np.exp(0.5 * EVEN)}),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_parameter_on_each_scale(problem, form):
    embedding, moved = FORMS[form]
    values = decay(X, **POINT | {name: value[:, None] for name, value in moved.items()})
    weights = EVEN_WEIGHTS if isinstance(embedding, Uniform) else NORMAL_WEIGHTS
    assert_moments(km.embedded_error(problem, embedding), POINT, *moments(values, weights))


def test_log_scale_counts_from_the_priors_bound():
    problem = decay_problem(b=pm.TruncatedNormal.dist(1, 1, lower=0.5))
    model = km.embedded_error(problem, Gaussian("b", spread=0.5, scale="log"))
    values = decay(X, 1.4, 0.5 + 0.3 * np.exp(0.5 * NORMAL[:, None]))
    assert_moments(model, POINT, *moments(values, NORMAL_WEIGHTS))


@pytest.mark.parametrize(
    ("options", "point", "correlation"),
    [
        ({}, {"embedding_sd": [0.2, 0.1], "embedding_dependence": [0.2]}, -0.6),
        ({"correlated": False}, {"embedding_sd": [0.2, 0.1]}, 0),
        (
            {"covariance": pm.Wishart.dist(4, np.eye(2) / 100)},
            {"embedding_matrix": [[0.04, 0.01], [0.01, 0.01]]},
            0.5,
        ),
    ],
)
def test_gaussian_covariances(problem, options, point, correlation):
    model = km.embedded_error(problem, Gaussian("a", "extra", **options))
    first, second = 0.2 * np.exp(-0.8 * X), 0.1 * X**2
    variance = first**2 + second**2 + 2 * correlation * first * second
    assert_moments(model, POINT | point, decay(X, **POINT), variance)


@pytest.mark.parametrize("germ", ["hermite", "legendre"])
def test_chaos(problem, germ):
    model = km.embedded_error(problem, Chaos("b", order=2, germ=germ, spread=0.05, scale="linear"))
    if germ == "hermite":
        error, weights = NORMAL + 0.4 * (NORMAL**2 - 1) / np.sqrt(2), NORMAL_WEIGHTS
    else:
        error, weights = np.sqrt(3) * EVEN + 0.2 * np.sqrt(5) * (3 * EVEN**2 - 1), EVEN_WEIGHTS
    values = decay(X, 1.4, 0.8 + 0.05 * error[:, None] / np.sqrt(1.16))
    assert_moments(model, POINT | {"embedding_shape": [0.4]}, *moments(values, weights))


def test_correlated_chaos_shares_the_first_germ(problem):
    model = km.embedded_error(problem, Chaos("a", "extra", spread=[0.2, 0.1], correlated=True))
    ratios = {"a: 2 0": 1.0, "extra: 1 0": 1.0, "extra: 2 0": 1.0, "extra: 1 1": 1.0}
    shape = [ratios.get(term, 0.0) for term in model.coords["chaos_term"]]
    first, second = 0.2 * np.exp(-0.8 * X), 0.1 * X**2
    variance = first**2 + second**2 + np.sqrt(2) * first * second
    assert_moments(model, POINT | {"embedding_shape": shape}, decay(X, **POINT), variance)


def test_field_sd_follows_its_polynomial_and_then_levels_off(problem):
    model = km.embedded_error(problem, Field("a", spread=0.2))
    point = POINT | {"embedding_shape": [[0.3, -0.2]]}

    def variance(x):
        u = np.clip((x - 1.1) / 0.9, -1, 1)
        log_sd = 0.3 * np.sqrt(3) * u - 0.1 * np.sqrt(5) * (3 * u**2 - 1)
        return (0.2 * np.exp(log_sd - 0.8 * x)) ** 2

    assert_moments(model, point, decay(X, **POINT), variance(X))
    beyond = np.array([-1.0, 4.0])
    budget = km.variance_budget(model, fit_at(**point), beyond)
    np.testing.assert_allclose(budget["model_error"], variance(beyond))


def test_three_kinds_together(problem):
    parts = [Gaussian("a"), Categorical("law", choices=["exp", "pow"]), Uniform("b")]
    point = POINT | {
        "embedding_sd_a": [0.1],
        "embedding_half_width_b": [0.2],
        "embedding_probability": [0.7, 0.3],
    }
    a, b = 1.4 + 0.1 * NORMAL[:, None, None], 0.8 + 0.2 * EVEN[:, None]
    values = np.reshape([decay(X, a, b, law=law) for law in ("exp", "pow")], (-1, len(X)))
    weights = np.kron([0.7, 0.3], np.kron(NORMAL_WEIGHTS, EVEN_WEIGHTS))
    model = km.embedded_error(problem, parts)
    assert_moments(model, point, *moments(values, weights))
    sd, width, covariance = draw(
        model, ["embedding_sd", "embedding_half_width_b", "embedding_cov"], 1
    )
    assert model.coords["embedded"] == ("a", "b")
    assert sd[1] == pytest.approx(width[0] / np.sqrt(3))
    np.testing.assert_allclose(covariance, np.diag(sd**2))


# The automatic order


def kinked_moments(centre, sd):
    """Of max(θ − x, 0), for a normal θ."""
    z = (centre - X) / sd
    mean = sd * (z * special.ndtr(z) + stats.norm.pdf(z))
    return mean, sd**2 * ((z**2 + 1) * special.ndtr(z) + z * stats.norm.pdf(z)) - mean**2


def test_a_kink_is_resolved_or_else_reported():
    y = np.maximum(1.2 - X, 0) + 0.1 * np.sin(9 * X)
    problem = km.Problem(lambda x, t: np.maximum(t - x, 0), X, y, {"t": pm.Normal.dist(1)}, NOISE)
    model = km.embedded_error(problem, Gaussian("t", spread=0.2))
    for centre in (1.0, 1.13, 1.3):
        mean, variance = kinked_moments(centre, 0.2)
        expected = stats.norm.logpdf(y, mean, np.sqrt(variance + NOISE**2)).sum()
        assert log_likelihood(model, t=centre) == pytest.approx(expected, abs=0.1)


def test_a_step_is_reported():
    y = (X < 1.2) + 0.1 * np.sin(9 * X)
    problem = km.Problem(
        lambda x, t: np.where(x < t, 1.0, 0.0), X, y, {"t": pm.Normal.dist(1)}, NOISE
    )
    with pytest.warns(QuadratureWarning, match="still off by"):
        km.embedded_error(problem, Gaussian("t", spread=0.3))


def test_a_simulator_that_the_error_breaks_is_refused():
    problem = km.Problem(lambda x, t: np.sqrt(t) * x, X, 0.3 * X, {"t": pm.HalfNormal.dist()}, 0.1)
    with pytest.raises(ValueError, match="NaN or infinity within a few sds"):
        km.embedded_error(problem, Gaussian("t", spread=0.3, scale="linear"))


def test_a_rule_too_large_is_refused():
    prior = pm.Normal.dist(np.zeros(12), 1)
    problem = km.Problem(lambda x, t: np.exp(t.mean() * x), X, Y, {"t": prior}, NOISE)
    with pytest.raises(ValueError, match=r"order 8 in 12 germs needs .* GB"):
        km.embedded_error(problem, Gaussian("t"), order=8)

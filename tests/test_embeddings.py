"""Each embedding's moments, priors and refusals, against closed forms and plain quadrature."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from conftest import fit_at, log_likelihood, log_prior, start
from scipy import integrate, special, stats

import kohmodels as km
from kohmodels.embeddings import Categorical, Chaos, Field, Gaussian, QuadratureWarning, Uniform
from kohmodels.graphs.evaluation import UNCOMPILED
from kohmodels.likelihoods import ABC, Joint, JointGaussian, Marginal

pytestmark = pytest.mark.filterwarnings("error::kohmodels.embeddings.QuadratureWarning")

X = np.linspace(0.2, 2, 9)
Y = 1.5 * np.exp(-0.8 * X) + 0.1 * np.sin(4 * X)
NOISE = 0.05
NORMAL, NORMAL_WEIGHTS = special.roots_hermitenorm(60)
NORMAL_WEIGHTS = NORMAL_WEIGHTS / NORMAL_WEIGHTS.sum()
EVEN, EVEN_WEIGHTS = special.roots_legendre(60)
EVEN_WEIGHTS = EVEN_WEIGHTS / 2


def decay(x, a, b, extra=0.0, law="exp"):
    return a * (np.exp(-b * x) if law == "exp" else 1 / (1 + b * x)) + extra * x**2


def decay_problem(noise=NOISE, **priors):
    usual = {"a": pm.Normal.dist(1, 2), "b": pm.Uniform.dist(0.1, 2), "extra": 0}
    return km.Problem(decay, X, Y, usual | priors, noise)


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


def draw(model, names, draws):
    return pm.draw([model[name] for name in names], draws, random_seed=0, mode=UNCOMPILED)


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


POINT = {"a": 1.4, "b": 0.8}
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


# Priors


def test_correlations_are_lkj():
    """Under LKJ(2) in four dimensions, every (r + 1)/2 is Beta(3, 3)."""
    prior = pm.Normal.dist(np.zeros(4), 1)
    problem = km.Problem(lambda x, t: x[:, None] ** np.arange(4) @ t, X, Y, {"t": prior}, NOISE)
    (matrices,) = draw(km.embedded_error(problem, Gaussian("t", spread=1)), ["embedding_cov"], 3000)
    np.testing.assert_allclose(np.diagonal(matrices, axis1=1, axis2=2), 1)
    for i, j in zip(*np.tril_indices(4, -1), strict=True):
        assert stats.kstest(matrices[:, i, j], stats.beta(3, 3, -1, 2).cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("embedding", "name", "most"),
    [
        (Uniform("b"), "embedding_half_width", 0.7),
        (Uniform("b", scale="log"), "embedding_half_width", np.log(2 / 0.8)),
        (Gaussian("b", within=2, spread=pm.Exponential.dist(2)), "embedding_sd", 0.35),
        (
            Gaussian("b", within=2, spread=km.on_variance(pm.Exponential.dist(2))),
            "embedding_sd_squared",
            0.35**2,
        ),
    ],
)
def test_a_cut_prior_is_normalised_and_leaves_the_centres_prior_alone(
    problem, embedding, name, most
):
    model = km.embedded_error(problem, embedding)
    nodes, weights = special.roots_legendre(6)
    densities = [log_prior(model, **POINT, **{name: [most * (u + 1) / 2]}) for u in nodes]
    mass = most / 2 * weights @ np.exp(densities)
    assert mass == pytest.approx(stats.norm.pdf(1.4, 1, 2) / 1.9, rel=1e-5)
    assert log_prior(model, **POINT, **{name: [1.001 * most]}) == -np.inf


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        (pm.Uniform.dist(0.1, 2), stats.uniform(0.1, 1.9)),
        (pm.HalfNormal.dist(1), stats.halfnorm()),
        (pm.TruncatedNormal.dist(1, 1, lower=0, upper=2), stats.truncnorm(-1, 1, 1)),
        (pm.Truncated.dist(pm.Gamma.dist(1, 1), upper=2), stats.truncexpon(2)),
    ],
)
def test_a_fixed_width_cuts_the_centres_prior(prior, reference):
    model = km.embedded_error(decay_problem(a=1.4, b=prior), Uniform("b", spread=0.3))
    low, high = np.add(reference.support(), [0.3, -0.3])
    mass = integrate.quad(reference.pdf, low, high)[0]
    assert log_prior(model, b=0.8) == pytest.approx(np.log(reference.pdf(0.8) / mass))
    assert log_prior(model, b=low - 0.01) == -np.inf


@pytest.mark.parametrize(
    "embedding",
    [
        Uniform("a", "b"),
        Uniform("b", spread=0.4),
        Uniform("b", scale="log"),
        Uniform("b", spread=0.4, scale="log"),
        Chaos("b", germ="legendre", order=3),
    ],
)
def test_no_position_of_the_sampler_leaves_the_support(problem, embedding):
    model, rng = km.embedded_error(problem, embedding), np.random.default_rng(0)
    values = model.compile_fn(
        [*model.replace_rvs_by_values(model.free_RVs), model.logp()],
        inputs=model.value_vars,
        mode=UNCOMPILED,
    )
    for _ in range(4):
        free = {name: 4 * rng.normal(size=v.shape) for name, v in start(model).items()}
        *point, logp = values(free)
        fit = fit_at(500, **{v.name: p for v, p in zip(model.free_RVs, point, strict=True)})
        reached = km.predict(model, fit, simulator=lambda x, b: b, random_seed=0)["reality"]
        assert np.isfinite(logp)
        assert 0.1 <= reached.min() < reached.max() <= 2


@pytest.mark.parametrize("kind", [Gaussian, Uniform, Field])
def test_other_units_change_no_density(kind):
    """With y in units 1000 times smaller and b in units 10⁶ times larger."""

    def posterior(per_y, per_b):
        priors = {"a": pm.Normal.dist(per_y, 2 * per_y), "b": pm.Normal.dist(per_b, per_b)}
        problem = km.Problem(lambda x, a, b: decay(x, a, b / per_b), X, per_y * Y, priors)
        model = km.embedded_error(problem, kind("a", "b"))
        point = {"a": 1.4 * per_y, "b": 0.8 * per_b, "noise_sd": 0.05 * per_y}
        point["embedding_half_width" if kind is Uniform else "embedding_sd"] = [
            0.1 * per_y,
            0.1 * per_b,
        ]
        point |= {Gaussian: {"embedding_dependence": [0.3]}, Uniform: {}}.get(
            kind, {"embedding_shape": np.full((2, 2), 0.1)}
        )
        jacobian = (3 + len(Y)) * np.log(per_y) + 2 * np.log(per_b)
        return log_prior(model, **point) + log_likelihood(model, **point) + jacobian

    assert posterior(1e3, 1e-6) == pytest.approx(posterior(1, 1), abs=1e-3)


def test_default_spread_would_move_the_output_by_the_sd_of_y():
    problem = km.Problem(lambda x, t: t * x, X, 3 * X + Y, {"t": pm.Flat.dist()}, NOISE)
    scale = problem.data.spread[0] / np.sqrt(np.mean(X**2))
    found = log_prior(km.embedded_error(problem, Gaussian("t")), t=3, embedding_sd=[0.7])
    assert found == pytest.approx(stats.halfnorm.logpdf(0.7, 0, scale))


# Refusals


def test_jeffreys_is_allowed_only_where_the_posterior_is_proper():
    exact, jeffreys = decay_problem(noise=0), Gaussian("a", spread=km.Jeffreys())
    model = km.embedded_error(exact, jeffreys)
    low, high = (log_prior(model, **POINT, embedding_sd=[sd]) for sd in (0.1, 0.3))
    assert low - high == pytest.approx(np.log(3))
    for build in [
        lambda: km.embedded_error(decay_problem(), jeffreys),
        lambda: km.embedded_error(exact, Gaussian("a", "extra", spread=km.Jeffreys())),
        lambda: km.embedded_error(exact, [jeffreys, Uniform("b")]),
        lambda: km.embedded_error(exact, jeffreys, ABC(0.1)),
        lambda: km.model(exact, jeffreys, km.Discrepancy()),
        lambda: km.embedded_error(exact, Gaussian("b", spread=km.Jeffreys(), scale="logit")),
    ]:
        with pytest.raises(ValueError, match="improper"):
            build()
    with pytest.warns(UserWarning, match="improper at 0"):
        km.embedded_error(decay_problem(noise=km.Jeffreys()), Gaussian("a"))


@pytest.mark.parametrize("likelihood", [Joint(), JointGaussian()])
def test_joint_likelihoods_refuse_zero_noise(likelihood):
    with pytest.raises(ValueError, match="degenerate with zero noise"):
        km.embedded_error(decay_problem(noise=0), Gaussian("a"), likelihood)


@pytest.mark.parametrize("likelihood", [None, Marginal()])
def test_zero_noise_is_refused_where_the_error_cannot_reach(likelihood):
    problem = km.Problem(lambda x, t: t * x, X - X[2], Y, {"t": pm.Normal.dist()}, 0)
    with pytest.raises(ValueError, match="observation 2 has zero noise"):
        km.embedded_error(problem, Gaussian("t"), likelihood)


@pytest.mark.parametrize(
    ("embedding", "message"),
    [
        (lambda: Gaussian("b"), "scale='logit'.*scale='linear'"),
        (lambda: Chaos("b"), "unbounded error"),
        (lambda: Field("b"), "unbounded error"),
        (lambda: Gaussian("a", scale="logit"), "two finite bounds"),
        (lambda: Gaussian("a", scale="sqrt"), "scale must be one of"),
        (lambda: Gaussian("extra", scale="log"), "has no log"),
        (lambda: Gaussian("A"), r"'A': the parameters are \['a', 'b', 'extra'\]"),
        (lambda: Gaussian(["a", "b"]), "takes parameter names"),
        (lambda: Gaussian("a", "a"), "embedded twice"),
        (lambda: [Gaussian("a"), Uniform("a")], "embedded twice"),
        (lambda: [], "must be a km.Discrepancy or an embedding"),
        (lambda: "a", "must be a km.Discrepancy or an embedding"),
        (lambda: Gaussian("a", spread=-1), "positive"),
        (lambda: Gaussian("a", spread=pm.Normal.dist()), "negative values"),
        (lambda: Gaussian("a", spread=[1, 2]), "one value"),
        (lambda: Uniform("a", "b", spread=pm.HalfNormal.dist([1, 2, 3])), "one value"),
        (lambda: Gaussian("a", "extra", covariance=[[1, 2], [2, 1]]), "positive definite 2 × 2"),
        (lambda: Gaussian("a", covariance=[[1]], spread=1), "replaces spread"),
        (lambda: Gaussian("a", within="3"), "within must be"),
        (lambda: Uniform("b", spread=1), "does not fit"),
        (lambda: Uniform("b", spread=pm.HalfFlat.dist()), "proper prior"),
        (lambda: Uniform("b", spread=pm.Uniform.dist(0.1, 1)), "reaches down to 0"),
        (lambda: Chaos("a", order=0), "whole number"),
        (lambda: Chaos("a", germ="normal"), "germ must be"),
        (lambda: Field("a", length=pm.HalfNormal.dist()), "must be a number"),
        (lambda: Field("a", length=[1, 2]), "length needs one value"),
        (lambda: Field("a", inputs="time"), "time"),
        (lambda: Categorical("law", choices=["exp"]), "two or more"),
        (lambda: Categorical("lae", choices=["exp", "pow"]), "lae"),
        (lambda: Categorical("a", choices=[1, 2]), "continuous prior"),
        (lambda: Categorical("law", choices=["exp", "pow"], probabilities=[1, 1]), "sum to 1"),
    ],
)
def test_refusals(problem, embedding, message):
    with pytest.raises((ValueError, TypeError), match=message):
        km.embedded_error(problem, embedding())


def test_a_bounded_error_on_the_log_scale_needs_a_prior_of_one_sign():
    with pytest.raises(ValueError, match="both signs"):
        km.embedded_error(decay_problem(b=pm.Uniform.dist(-1, 2)), Uniform("b", scale="log"))


def test_a_field_needs_a_pointwise_simulator():
    problem = km.Problem(lambda x, t: np.cumsum(t * x), X, Y, {"t": pm.Normal.dist()}, NOISE)
    with pytest.raises(ValueError, match="mixes them"):
        km.embedded_error(problem, Field("t"))


def test_a_parameter_that_moves_nothing_is_refused():
    problem = km.Problem(lambda x, t, idle: t * x, X, Y, {"t": pm.Normal.dist(), "idle": 1}, NOISE)
    with pytest.raises(ValueError, match="changes no observed output"):
        km.embedded_error(problem, Gaussian("idle"))

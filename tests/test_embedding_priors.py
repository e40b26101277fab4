"""The priors of each embedding, and what it refuses."""

import numpy as np
import pymc as pm
import pytest
from conftest import fit_at, log_likelihood, log_prior, start
from decay import NOISE, POINT, X, Y, decay, decay_problem, draw
from scipy import integrate, special, stats

import kohmodels as km
from kohmodels.embeddings import Categorical, Chaos, Field, Gaussian, Uniform
from kohmodels.graphs.evaluation import UNCOMPILED
from kohmodels.likelihoods import ABC, Joint, JointGaussian, Marginal

pytestmark = pytest.mark.filterwarnings("error::kohmodels.embeddings.QuadratureWarning")


@pytest.fixture(scope="module")
def problem():
    return decay_problem()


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


def test_zero_noise_is_refused_where_the_simulator_is_exact():
    exact = km.Problem(decay, X, decay(X, **POINT), {"a": pm.Normal.dist(1, 2), "b": 0.8}, 0)
    with pytest.raises(ValueError, match="matches y exactly"):
        km.embedded_error(exact, Gaussian("a"))
    expected = stats.norm.logpdf(0, 0, 0.1 * np.exp(-0.8 * X)).sum()
    model = km.embedded_error(exact, Gaussian("a", spread=0.1))
    assert log_likelihood(model, a=1.4) == pytest.approx(expected)


def test_a_parameter_that_only_another_sub_model_uses_takes_its_scale_from_that():
    def simulator(x, slope, law):
        return np.exp(-x) + (slope * x if law == "drift" else 0)

    parts = [Gaussian("slope"), Categorical("law", choices=["plain", "drift"])]
    problem = km.Problem(simulator, X, Y, {"slope": 0, "law": "plain"}, 0.05)
    (sd,) = draw(km.embedded_error(problem, parts), ["embedding_sd"], 2000)
    expected = problem.error_size[0] / np.sqrt(np.mean(X**2))
    assert stats.kstest(sd.ravel(), stats.halfnorm(0, expected).cdf).pvalue > 1e-3

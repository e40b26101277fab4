"""Each likelihood for embedded error against brute force, with its terms and its draws."""

import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from brute_force import covariance, functionals, leave_one_out, normal_logpdf
from conftest import fit_at, log_likelihood, log_prior, pointwise, start
from decay import NOISE, NORMAL, NORMAL_WEIGHTS, POINT, X, Y, decay, decay_problem, draw
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import DisconnectedGrad
from pytensor.graph.traversal import ancestors
from scipy import special, stats

import kohmodels as km
from kohmodels.embeddings import Categorical, Chaos, Field, Gaussian, Uniform
from kohmodels.graphs.evaluation import UNCOMPILED
from kohmodels.likelihoods import ABC, FromMoments, Joint, JointGaussian, Marginal, MarginalGaussian

LAW = Categorical("law", choices=["exp", "pow"], probabilities=[0.7, 0.3])
LOGIT = Gaussian("b", spread=0.5, scale="logit")


@pytest.fixture(scope="module")
def problem():
    return decay_problem()


def on_logit(germ):
    return 0.1 + 1.9 * special.expit(special.logit(0.7 / 1.9) + 0.5 * germ)


def assert_gaussian(model, point, mean, matrix, tolerance=1e-6):
    expected = normal_logpdf(Y, mean, matrix)
    assert log_likelihood(model, **point) == pytest.approx(expected, abs=tolerance)
    terms = leave_one_out(Y, mean, matrix)
    np.testing.assert_allclose(pointwise(model, **point), terms, atol=tolerance)


def test_joint_gaussian_has_the_full_covariance_over_germs_and_choices(problem):
    b = on_logit(NORMAL[:, None])
    values = np.vstack([decay(X, 1.4, b, law=law) for law in ("exp", "pow")])
    weights = np.kron([0.7, 0.3], NORMAL_WEIGHTS)
    matrix = np.cov(values.T, aweights=weights, ddof=0) + NOISE**2 * np.eye(len(X))
    model = km.embedded_error(problem, [LOGIT, LAW], JointGaussian())
    assert_gaussian(model, POINT, weights @ values, matrix, 2e-3)


def test_joint_gaussian_resolves_terms_that_are_small_but_above_the_noise():
    noise, y = 1e-3, decay(X, 1.4, 0.9)
    problem = km.Problem(decay, X, y, {"a": 1.4, "b": pm.Uniform.dist(0.1, 2)}, noise)
    values = decay(X, 1.4, on_logit(NORMAL[:, None]))
    matrix = np.cov(values.T, aweights=NORMAL_WEIGHTS, ddof=0) + noise**2 * np.eye(len(X))
    found = log_likelihood(km.embedded_error(problem, LOGIT, JointGaussian()), b=0.8)
    assert found == pytest.approx(normal_logpdf(y, NORMAL_WEIGHTS @ values, matrix), abs=0.01)


def test_a_fields_length_sets_the_joint_covariance(problem):
    model = km.embedded_error(problem, Field("a", spread=0.2, length=0.5), JointGaussian())
    slope, sites = np.exp(-0.8 * X), functionals(X)
    matrix = np.outer(slope, slope) * covariance(sites, sites, 0.2, 0.5) + NOISE**2 * np.eye(len(X))
    point = POINT | {"embedding_shape": np.zeros((1, 2))}
    assert_gaussian(model, point, decay(X, **POINT), matrix, 0.01)


@pytest.mark.parametrize("likelihood", [MarginalGaussian(), JointGaussian()])
def test_a_discrepancy_adds_its_covariance(problem, likelihood):
    discrepancy = km.Discrepancy(km.kernels.SquaredExponential(0.1, 0.4))
    model = km.model(problem, Gaussian("a", spread=0.2), discrepancy, likelihood=likelihood)
    shared = np.outer(*[0.2 * np.exp(-0.8 * X)] * 2)
    matrix = shared if likelihood.shares_germ else np.diag(np.diag(shared))
    matrix = matrix + covariance(*[functionals(X)] * 2, 0.1, 0.4) + NOISE**2 * np.eye(len(X))
    assert_gaussian(model, POINT, decay(X, **POINT), matrix)


@pytest.mark.parametrize("likelihood", [JointGaussian(), Joint()])
def test_the_sampler_computes_no_leave_one_out_terms(problem, likelihood):
    model = km.model(problem, Gaussian("a"), km.Discrepancy(), likelihood=likelihood)
    ops = [v.owner.op for v in ancestors([rewrite_pregrad(model.logp())]) if v.owner]
    assert not any(isinstance(op, DisconnectedGrad) for op in ops)


def test_joint_sums_over_the_choices(problem):
    model = km.embedded_error(problem, LAW, Joint())
    point = {"a": 1.4, "b": 1.0}
    terms = np.array(
        [stats.norm.logpdf(Y, decay(X, **point, law=k), NOISE) for k in ("exp", "pow")]
    )

    def total(keep):
        return special.logsumexp(terms[:, keep].sum(axis=1), b=[0.7, 0.3])

    assert log_likelihood(model, **point) == pytest.approx(total(X > 0))
    expected = [total(X > 0) - total(x != X) for x in X]
    np.testing.assert_allclose(pointwise(model, **point), expected)


@pytest.mark.parametrize("prior_sd", [2, 0.001])
def test_joint_integrates_to_joint_gaussian_for_a_linear_simulator(prior_sd):
    """A narrow prior keeps λ as the coordinate, and a wide one takes Λ. Both are normal given λ."""
    problem = decay_problem(a=pm.Normal.dist(1.4, prior_sd), b=0.8)
    model = km.embedded_error(problem, Gaussian("a", spread=0.2), Joint())
    assert ("embedding_realised_a" in model.named_vars) == (prior_sd > 1)

    def log_joint(germ):
        other = {"embedding_realised_a": 1.4 + 0.2 * germ} if prior_sd > 1 else {"a": 1.4}
        point = other | {"embedding_germ": [germ]}
        return log_prior(model, **point) + log_likelihood(model, **point)

    a, b, c = np.polyfit([-1, 0, 1], [log_joint(germ) for germ in (-1, 0, 1)], 2)
    found = c - b**2 / (4 * a) + np.log(np.pi / -a) / 2 - stats.norm.logpdf(0, 0, prior_sd)
    matrix = np.outer(*[0.2 * np.exp(-0.8 * X)] * 2) + NOISE**2 * np.eye(len(X))
    assert found == pytest.approx(normal_logpdf(Y, decay(X, **POINT), matrix), abs=1e-6)


B_PRIOR = stats.uniform(0.1, 1.9)
HALF_NORMAL = pm.HalfNormal.dist(0.5)


def cut_half_normal(value, most):
    return stats.halfnorm.logpdf(value, 0, 0.5) - stats.halfnorm.logcdf(most, 0, 0.5)


#: An embedding in b, its spread's name, Λ(λ, spread, ξ), and log p(λ, spread).
SHARED_GERMS = {
    "logit": (
        Gaussian("b", spread=HALF_NORMAL, scale="logit"),
        "embedding_sd",
        lambda b, s, g: 0.1 + 1.9 * special.expit(special.logit((b - 0.1) / 1.9) + s * g),
        lambda b, s: B_PRIOR.logpdf(b) + cut_half_normal(s, np.inf),
    ),
    "leaves the support": (
        Gaussian("b", spread=HALF_NORMAL, scale="linear"),
        "embedding_sd",
        lambda b, s, g: b + s * g,
        lambda b, s: B_PRIOR.logpdf(b) + cut_half_normal(s, np.inf),
    ),
    "uniform": (
        Uniform("b", spread=HALF_NORMAL),
        "embedding_half_width",
        lambda b, s, g: b + s * g,
        lambda b, s: B_PRIOR.logpdf(b) + cut_half_normal(s, min(b - 0.1, 2 - b)),
    ),
    "uniform log": (
        Uniform("b", spread=HALF_NORMAL, scale="log"),
        "embedding_half_width",
        lambda b, s, g: b * np.exp(s * g),
        lambda b, s: B_PRIOR.logpdf(b) + cut_half_normal(s, np.log(min(b / 0.1, 2 / b))),
    ),
}


@pytest.mark.parametrize("case", SHARED_GERMS)
def test_joints_coordinates_keep_the_stated_density_and_its_gradient(case):
    """Whatever the sampler moves, it sees p(λ, α) p(ξ) p(y | Λ) times the map's Jacobian."""
    embedding, spread, realise, prior = SHARED_GERMS[case]
    model = km.embedded_error(decay_problem(a=1.4), embedding, Joint())
    stated = model.replace_rvs_by_values([model[k] for k in ("b", spread, "embedding_germ")])
    outputs = [pt.concatenate([v.ravel() for v in stated]), model.logp(), model.dlogp()]
    function, first = model.compile_fn(outputs, mode=UNCOMPILED), start(model)

    def at(free):
        return function(
            {k: np.reshape(u, v.shape) for (k, v), u in zip(first.items(), free, strict=True)}
        )

    origin = np.concatenate([v.ravel() for v in first.values()])
    for free in origin + np.random.default_rng(0).normal(size=(3, 3)):
        (b, s, germ), logp, gradient = at(free)
        pairs = [(at(free + step), at(free - step)) for step in 1e-5 * np.eye(3)]
        jacobian, slopes = ([(u[k] - v[k]) / 2e-5 for u, v in pairs] for k in (0, 1))
        expected = prior(b, s) + np.linalg.slogdet(jacobian)[1]
        expected += np.log(0.5) if isinstance(embedding, Uniform) else stats.norm.logpdf(germ)
        expected += stats.norm.logpdf(Y, decay(X, 1.4, realise(b, s, germ)), NOISE).sum()
        assert logp == pytest.approx(expected, abs=1e-5)
        np.testing.assert_allclose(gradient, slopes, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("case", ["logit", "uniform"])
def test_joints_prior_draws_follow_the_stated_priors(case):
    embedding, spread, realise, _ = SHARED_GERMS[case]
    model = km.embedded_error(decay_problem(a=1.4), embedding, Joint()).copy()
    b, s, germ, y = draw(model, ["b", spread, "embedding_germ", "y"], 1000)
    uniform = isinstance(embedding, Uniform)
    most = np.minimum(b - 0.1, 2 - b) if uniform else np.inf
    levels = [
        B_PRIOR.cdf(b),
        stats.halfnorm.cdf(s[:, 0], 0, 0.5) / stats.halfnorm.cdf(most, 0, 0.5),
        (germ[:, 0] + 1) / 2 if uniform else special.ndtr(germ[:, 0]),
        stats.norm.cdf(y, decay(X, 1.4, realise(b[:, None], s, germ)), NOISE).ravel(),
    ]
    for level in levels:
        assert stats.kstest(level, "uniform").pvalue > 1e-4


def test_joint_gaussians_coordinates_keep_the_stated_density():
    embedding, spread, _, prior = SHARED_GERMS["logit"]
    model = km.embedded_error(decay_problem(a=1.4), embedding, JointGaussian())
    assert log_prior(model, b=0.8, embedding_sd=[0.3]) == pytest.approx(prior(0.8, 0.3))
    values = model.replace_rvs_by_values([model["b"], model[spread][0]])
    function = model.compile_fn([*values, model.varlogp - model.varlogp_nojac], mode=UNCOMPILED)
    first = start(model)
    slopes = [
        (function(first | {k: v + 1e-6})[i] - function(first)[i]) / 1e-6
        for i, (k, v) in zip((1, 0), first.items(), strict=True)
    ]
    assert function(first)[2] == pytest.approx(np.log(np.prod(slopes)), abs=1e-4)


@pytest.mark.parametrize("noise", [0.05, 0.002])
def test_marginal_integrates_a_skewed_error_with_choices(noise):
    germ = np.linspace(-8, 8, 40_001)[:, None]
    a = 1.4 * np.exp(0.3 * germ)
    each = [stats.norm.pdf(Y, decay(X, a, 0.8, law=law), noise) for law in ("exp", "pow")]
    expected = np.trapezoid((0.7 * each[0] + 0.3 * each[1]) * stats.norm.pdf(germ), germ, axis=0)
    parts = [Gaussian("a", spread=0.3, scale="log"), LAW]
    model = km.embedded_error(decay_problem(noise), parts, Marginal())
    np.testing.assert_allclose(pointwise(model, **POINT), np.log(expected), atol=1e-3)


def test_marginal_with_zero_noise_is_the_change_of_variables():
    embedding = Gaussian("a", spread=0.3, scale="log")
    model = km.embedded_error(decay_problem(0), embedding, Marginal())
    exact = stats.lognorm(0.3, 0, decay(X, **POINT))
    np.testing.assert_allclose(pointwise(model, **POINT), exact.logpdf(Y), atol=1e-3)
    scores = km.score(model, fit_at(**POINT), X, Y)
    np.testing.assert_allclose(scores["log_density"], exact.logpdf(Y), atol=1e-3)
    np.testing.assert_allclose(scores["quantile"], exact.cdf(Y), atol=1e-3)


def test_marginal_of_two_germs(problem):
    b = 0.8 + 0.3 * np.linspace(-1, 1, 4001)[:, None]
    given_b = stats.norm.pdf(Y, decay(X, 1.4, b), np.hypot(0.1 * np.exp(-b * X), NOISE))
    parts = [Gaussian("a", spread=0.1), Uniform("b", spread=0.3)]
    found = pointwise(km.embedded_error(problem, parts, Marginal()), **POINT)
    np.testing.assert_allclose(found, np.log(np.trapezoid(given_b, b, axis=0) / 0.6), atol=1e-3)


@pytest.mark.parametrize("noise", [0, NOISE])
@pytest.mark.parametrize("germs", [1, 2, 3])
def test_marginal_is_marginal_gaussian_for_a_linear_simulator(germs, noise):
    powers = X[:, None] ** np.arange(germs)
    prior = pm.Normal.dist(np.zeros(germs), 2)
    problem = km.Problem(lambda x, t: powers @ t, X, Y, {"t": prior}, noise)
    centre, matrix = np.array([0.9, -0.3, 0.02])[:germs], 0.05 * (np.eye(germs) + 0.5)
    sd = np.sqrt(np.diag(powers @ matrix @ powers.T) + noise**2)
    for likelihood in (Marginal(), MarginalGaussian()):
        model = km.embedded_error(problem, Gaussian("t", covariance=matrix), likelihood)
        expected = stats.norm.logpdf(Y, powers @ centre, sd)
        np.testing.assert_allclose(pointwise(model, t=centre), expected, atol=5e-4)


@pytest.mark.parametrize("likelihood", [MarginalGaussian(), JointGaussian(), Marginal(), ABC(1)])
def test_forward_draws_have_the_likelihoods_own_law(likelihood):
    problem = km.Problem(decay, X, Y, {"a": 1.4, "b": 0.8}, NOISE)
    model = km.embedded_error(problem, Gaussian("a", spread=0.3, scale="log"), likelihood)
    (y,) = draw(model, ["y"], 3000)
    exact, curve = stats.lognorm(0.3, 0, 1.4), np.exp(-0.8 * X)
    sd = np.hypot(exact.std() * curve, NOISE)
    np.testing.assert_allclose((y.mean(axis=0) - exact.mean() * curve) / sd, 0, atol=0.08)
    np.testing.assert_allclose(y.std(axis=0), sd, rtol=0.08)
    shared = likelihood.shares_germ * exact.var() * curve[0] * curve[1] / (sd[0] * sd[1])
    assert np.corrcoef(y.T)[0, 1] == pytest.approx(shared, abs=0.08)
    skew = isinstance(likelihood, Marginal) * exact.stats("s")
    assert stats.skew(y[:, 0]) == pytest.approx(skew, abs=0.35)


def test_abc_has_the_slides_formula_and_cannot_be_compared_silently(problem):
    model = km.embedded_error(problem, Gaussian("a", spread=0.2), ABC(0.1, gamma=1.5))
    misfit, sd = np.abs(Y - decay(X, **POINT)), np.hypot(0.2 * np.exp(-0.8 * X), NOISE)
    distance = np.sqrt((misfit**2 + (sd - 1.5 * misfit) ** 2).sum())
    with pytest.warns(UserWarning, match="ABC is not a likelihood"):
        assert log_likelihood(model, **POINT) == pytest.approx(stats.norm.logpdf(distance, 0, 0.1))
    with warnings.catch_warnings(action="error"):
        model.logp()  # What a sampler asks for.

    fits, rng = {}, np.random.default_rng(0)
    draws = {"posterior": {k: rng.normal(v, 0.01, (2, 100)) for k, v in POINT.items()}}
    options = {"progressbar": False, "compile_kwargs": {"mode": UNCOMPILED}}
    with pytest.warns(UserWarning, match="ABC is not a likelihood"):
        fits["abc"] = pm.compute_log_likelihood(az.from_dict(draws), model=model, **options)
    other = km.embedded_error(problem, Gaussian("a", spread=0.2))
    fits["other"] = pm.compute_log_likelihood(az.from_dict(draws), model=other, **options)
    with pytest.warns(UserWarning, match="point-wise"):
        az.loo(fits["abc"])
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="observations"):
        az.compare(fits)


def test_abc_on_the_log_scale_counts_its_distance_once_and_has_no_evidence():
    y = decay(X, 1.5, 0.7)
    problem = km.Problem(decay, X, y, {"a": pm.LogNormal.dist(), "b": 0.8}, NOISE, scale="log")
    model = km.embedded_error(problem, Gaussian("a", spread=0.2, scale="log"), ABC(0.1))
    misfit = np.abs(np.log(y / decay(X, **POINT)))
    distance = np.sqrt((misfit**2 + (np.hypot(0.2, NOISE) - misfit) ** 2).sum())
    with pytest.warns(UserWarning, match="ABC is not a likelihood"):
        assert log_likelihood(model, a=1.4) == pytest.approx(stats.norm.logpdf(distance, 0, 0.1))
    with pytest.raises(ValueError, match="ABC likelihood"):
        km.evidence(model)


def test_a_likelihood_of_ones_own_that_is_no_density_is_compared_with_nothing(problem):
    class Distance(FromMoments):
        normalised = False

        def logp(self, y, mean, variance):
            return -abs(y - mean) / variance

    model = km.embedded_error(problem, Gaussian("a", spread=0.2), Distance())
    with pytest.warns(UserWarning, match="Distance is not a likelihood"):
        pointwise(model, **POINT)
    with pytest.raises(ValueError, match="not a density"):
        km.evidence(model)


def test_a_likelihood_of_ones_own(problem):
    class Laplace(FromMoments):
        def logp(self, y, mean, variance):
            return pm.logp(pm.Laplace.dist(mean, pt.sqrt(variance / 2)), y)

    model = km.embedded_error(problem, Gaussian("a", spread=0.2), Laplace())
    sd = np.hypot(0.2 * np.exp(-0.8 * X), NOISE)
    expected = stats.laplace.logpdf(Y, decay(X, **POINT), sd / np.sqrt(2))
    np.testing.assert_allclose(pointwise(model, **POINT), expected)
    assert log_likelihood(model, **POINT) == pytest.approx(expected.sum())
    at_zero = km.Problem(lambda x, a: a * x, X - X[0], Y, {"a": pm.Normal.dist()}, 0)
    with pytest.raises(ValueError, match="observation 0 has zero noise"):
        km.embedded_error(at_zero, Gaussian("a"), Laplace())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: km.embedded_error(p, LOGIT, Joint), "likelihood must be one such as"),
        (lambda p: km.embedded_error(p, LOGIT, ABC(0)), "tolerance must be a positive"),
        (lambda p: km.embedded_error(p, Chaos("a"), order=1.5), "whole number"),
        (lambda p: km.model(p, LOGIT, km.Discrepancy(), likelihood=Marginal()), "independent"),
        (lambda p: km.model(p, LAW, km.Discrepancy(), likelihood=Joint()), "use JointGaussian"),
        (lambda p: km.embedded_error(decay_problem(0), LAW, Marginal()), "has no density"),
    ],
)
def test_refusals(problem, build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build(problem)

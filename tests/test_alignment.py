"""Aligned coordinates round the posterior, and leave the model what it was."""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from conftest import fit_at, log_likelihood, log_prior, start
from decay import NOISE, X, Y, decay, decay_problem, draw
from scipy import stats

import kohmodels as km
from kohmodels.alignment import AlignedRV
from kohmodels.embeddings import Gaussian
from kohmodels.graphs.evaluation import UNCOMPILED
from kohmodels.quantiles import flatten, unflatten

POINT = {"a": 1.4, "b": 0.8, "embedding_sd": [0.2, 0.1], "embedding_dependence": [0.3]}


def is_aligned(model):
    return all(isinstance(variable.owner.op, AlignedRV) for variable in model.free_RVs)


@pytest.fixture(scope="module")
def model():
    return km.embedded_error(decay_problem(), Gaussian("a", "extra"))


@pytest.fixture(scope="module")
def at(model):
    """The stated variables, their way back, the log density and its gradient, at a flat point."""
    assert is_aligned(model)
    back = [model.rvs_to_transforms[v].forward(v, *v.owner.inputs) for v in model.free_RVs]
    ends = [pt.concatenate([v.ravel() for v in each]) for each in (model.free_RVs, back)]
    outputs = [*model.replace_rvs_by_values(ends), model.logp(), model.dlogp()]
    function = model.compile_fn(outputs, inputs=model.value_vars, mode=UNCOMPILED)
    shapes = {name: value.shape for name, value in start(model).items()}
    return lambda free: function(unflatten(free, shapes))


def test_the_sampler_sees_the_stated_density_times_the_jacobian(model, at):
    shapes = {v.name: np.shape(POINT[v.name]) for v in model.free_RVs}
    for free in np.random.default_rng(0).normal(size=(2, 5)):
        values, back, logp, gradient = at(free)
        pairs = [(at(free + step), at(free - step)) for step in 1e-5 * np.eye(5)]
        jacobian, slopes = ([(u[k] - v[k]) / 2e-5 for u, v in pairs] for k in (0, 2))
        point = unflatten(values, shapes)
        stated = log_prior(model, **point) + log_likelihood(model, **point)
        assert logp == pytest.approx(stated + np.linalg.slogdet(jacobian)[1], abs=1e-5)
        np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(back, free, atol=1e-8)


def test_the_posterior_is_nearly_round_about_the_start(model, at):
    np.testing.assert_allclose(flatten(start(model).values()), 0, atol=1e-8)
    curvature = np.array([(at(-step)[3] - at(step)[3]) for step in 0.5 * np.eye(5)])
    sds = np.linalg.eigvalsh((curvature + curvature.T) / 2) ** -0.5
    assert 0.25 < sds.min() < sds.max() < 1


def test_prior_draws_stay_independent(model):
    a, b, sd = draw(model.copy(), ["a", "b", "embedding_sd"], 1000)
    assert stats.kstest(a, stats.norm(1, 2).cdf).pvalue > 1e-4
    assert stats.kstest(b, stats.uniform(0.1, 1.9).cdf).pvalue > 1e-4
    np.testing.assert_allclose(np.corrcoef([a, b, *sd.T]), np.eye(4), atol=0.15)


def test_a_flat_prior_does_not_stop_draws_of_the_others():
    model = km.embedded_error(decay_problem(a=pm.Flat.dist()), Gaussian("a", "extra"))
    assert is_aligned(model)
    (shares,) = draw(model, ["embedding_dependence"], 500)
    assert stats.kstest(shares[:, 0], stats.beta(2, 2).cdf).pvalue > 1e-4


def test_a_variable_can_be_fixed_on_its_bound(model):
    fixed = pm.do(model, {"b": 2.0})
    assert np.isfinite(fixed.compile_fn(fixed.logp(), mode=UNCOMPILED)(start(fixed)))


def test_an_intervention_redraws_no_other_variable(model):
    fit = fit_at(500, **POINT)
    with warnings.catch_warnings(action="ignore"):
        drawn = pm.sample_posterior_predictive(
            fit,
            pm.do(model, {"a": 1.0}),
            random_seed=0,
            progressbar=False,
            compile_kwargs={"mode": UNCOMPILED},
        )["posterior_predictive"]["y"][0]
    first, second = 0.2 * np.exp(-0.8 * X), 0.1 * X**2
    sd = np.sqrt(first**2 + second**2 - 0.8 * first * second + NOISE**2)
    np.testing.assert_allclose(drawn.std("draw"), sd, rtol=0.15)
    np.testing.assert_allclose((drawn.mean("draw") - decay(X, 1.0, 0.8)) / sd, 0, atol=0.2)


def test_rival_optima_keep_their_wide_start():
    priors = {"a": pm.Normal.dist(0, 2), "b": pm.Normal.dist(1, 1), "extra": 0}
    problem = km.Problem(lambda x, a, b, extra: decay(x, a**2, b, extra), X, Y, priors, NOISE)
    model = km.embedded_error(problem, Gaussian("b", "extra"))
    assert not any(isinstance(variable.owner.op, AlignedRV) for variable in model.free_RVs)

"""The truncated multivariate normal: its constant, its draws and its transform."""

import brute_force
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.gradient import verify_grad
from scipy import integrate, special, stats

import kohmodels as km
from kohmodels.gaussian.boxes import log_box_mass
from kohmodels.gaussian.truncated import Whitened
from kohmodels.graphs.evaluation import UNCOMPILED, evaluate

MEAN = np.array([0.3, -0.5, 1.0, 0.0])
COV = 0.6 ** np.abs(np.subtract.outer(range(4), range(4))) * np.outer(*[[1, -2, 0.5, 1]] * 2)
LOWER, UPPER = np.array([0, -np.inf, 0.2, -np.inf]), np.array([np.inf, 0.5, 1.4, np.inf])


def logp(values, *parameters):
    return evaluate([pm.logp(km.TruncatedMvNormal.dist(*parameters), values)])[0]


def draw(count, *parameters, seed=0):
    dist = km.TruncatedMvNormal.dist(*parameters, size=count)
    return pm.draw(dist, random_seed=seed, mode=UNCOMPILED)


def rejection(count, mean, cov, lower, upper):
    draws = np.random.default_rng(0).multivariate_normal(mean, cov, count, method="cholesky")
    return draws[((lower < draws) & (draws < upper)).all(axis=1)]


@pytest.mark.parametrize("length", [0.3, 1.0, 3.0])
@pytest.mark.parametrize("count", range(1, 9))
def test_the_density_integrates_to_one(count, length):
    """It is the normal's density over a constant, so that constant must be the box's mass."""
    slopes = brute_force.functionals(np.linspace(0.5, 4, count), 1)
    cov = brute_force.covariance(slopes, slopes, length, length) + 1e-6 * np.eye(count)
    mean, lower = np.linspace(0.2, -0.4, count), np.where(np.arange(count) % 2, -1.5, -np.inf)
    inside = -np.random.default_rng(0).uniform(0.1, 0.2, (3, 1)) * np.ones(count)
    ratios = logp(inside, mean, cov, lower, 0) - stats.multivariate_normal(mean, cov).logpdf(inside)
    mass = brute_force.log_box_probability(mean, cov, lower, np.zeros(count))
    np.testing.assert_allclose(np.exp(ratios + mass), 1, atol=0.012)


@pytest.mark.parametrize(
    ("lower", "upper"), [(-1, 2), (40, np.inf), (-np.inf, -300), (50, 50.01), (-1e-7, 1e-7)]
)
def test_one_dimension_matches_scipy_far_into_the_tails(lower, upper):
    law, parameters = stats.truncnorm(lower, upper), ([0.0], [[1.0]], lower, upper)
    value = law.ppf([0.3])
    assert logp(value, *parameters) == pytest.approx(law.logpdf(value[0]), abs=1e-6)
    assert stats.kstest(draw(4000, *parameters)[:, 0], law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("bound", [0.0, 6.0, 45.0])
def test_a_correlated_tail_matches_quadrature(bound):
    """Six normals that share one factor exceed a bound independently, given that factor."""
    factor = np.linspace(-10, 90, 20_001)
    each = special.log_ndtr((np.sqrt(0.7) * factor - bound) / np.sqrt(0.3))
    terms = stats.norm.logpdf(factor) + 6 * each
    mass = terms.max() + np.log(integrate.trapezoid(np.exp(terms - terms.max()), factor))
    cov, value = 0.7 + 0.3 * np.eye(6), np.full(6, bound + 0.1)
    expected = brute_force.normal_logpdf(value, 0, cov) - mass
    assert logp(value, 0, cov, bound) == pytest.approx(expected, abs=0.012)
    assert (draw(50, 0, cov, bound) > bound).all()


def test_the_density_is_zero_outside_the_box():
    assert logp(np.array([-0.1, 0, 1, 0]), MEAN, COV, LOWER, UPPER) == -np.inf


def test_draws_match_rejection_sampling():
    ours, theirs = (
        draw(20_000, MEAN, COV, LOWER, UPPER),
        rejection(100_000, MEAN, COV, LOWER, UPPER),
    )
    assert ((ours >= LOWER) & (ours <= UPPER)).all()
    for direction in [*np.eye(4), *np.random.default_rng(0).normal(size=(3, 4))]:
        assert stats.ks_2samp(ours @ direction, theirs @ direction).pvalue > 1e-3


def test_one_seed_gives_one_draw():
    first, again, other = (draw((2, 3), MEAN, COV, LOWER, UPPER, seed=seed) for seed in (1, 1, 2))
    assert first.shape == (2, 3, 4)
    assert (first == again).all()
    assert (first != other).all()


@pytest.mark.parametrize("offset", [0.0, -60.0])
def test_the_transform_inverts_and_reports_its_jacobian(offset):
    guide = (MEAN + offset, COV / 2)
    inputs = km.TruncatedMvNormal.dist(MEAN, COV, LOWER, UPPER, guide=guide).owner.inputs
    u, transform = np.array([0.4, -1.2, 2.0, -0.3]), Whitened()
    v, steps = transform.backward(u, *inputs), 1e-4 * np.eye(4)
    inside, back, log_jacobian, up, down = evaluate(
        [
            v,
            transform.forward(v, *inputs),
            transform.log_jac_det(u, *inputs),
            *(transform.backward(u + sign * steps, *inputs) for sign in (1, -1)),
        ]
    )
    assert ((inside > LOWER) & (inside < UPPER)).all()
    np.testing.assert_allclose(back, u, atol=1e-7)
    assert log_jacobian == pytest.approx(np.linalg.slogdet((up - down) / 2e-4)[1], abs=1e-5)


def test_gradients_of_the_transform_and_the_constant():
    def outputs(u, mean, root, shift):
        parameters = mean, root @ root.T, LOWER + shift[0], UPPER + shift[1]
        inputs = km.TruncatedMvNormal.dist(*parameters).owner.inputs
        scalars = [Whitened().log_jac_det(u, *inputs), log_box_mass(*parameters, 0.1)[0]]
        return pt.concatenate([Whitened().backward(u, *inputs), pt.stack(scalars)])

    point = [np.array([0.4, -1.2, 2.0, -0.3]), MEAN, np.linalg.cholesky(COV), np.zeros((2, 4))]
    verify_grad(outputs, point, eps=1e-6, rng=np.random.default_rng(0), mode=UNCOMPILED)

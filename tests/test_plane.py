"""The fixed basis for two inputs, against the dense covariance."""

import numpy as np
import pymc as pm
import pytest
from brute_force import conditional, covariance, functionals, normal_logpdf
from conftest import fit_at, log_likelihood, pointwise
from scipy import stats

import kohmodels as km
from kohmodels.graphs.evaluation import UNCOMPILED

RNG = np.random.default_rng(0)
X = RNG.uniform([0, 10], [2, 50], (700, 2))
Y = X[:, 0] + np.sin(X[:, 0] + X[:, 1] / 20) + 0.1 * RNG.normal(size=len(X))
LENGTH = np.array([2.0, 25.0])
VALUES = {"theta": 0.9, "discrepancy_length": LENGTH}


@pytest.fixture(scope="module")
def model():
    problem = km.Problem(lambda x, theta: theta * x[:, 0], X, Y, {"theta": pm.Normal.dist()}, 0.1)
    return km.gp_discrepancy(problem, km.kernels.SquaredExponential(0.7))


@pytest.fixture(scope="module")
def pinned():
    problem = km.Problem(lambda x, theta: theta * x[:, 0], X, Y, {"theta": pm.Normal.dist()}, 0.1)
    pins = [km.Value([[0, 30], [3, 70]], equals=0), km.Slope([[1, 20]], along=1, equals=0)]
    return km.gp_discrepancy(problem, km.kernels.SquaredExponential(0.7), pins)


def dense(points, length=LENGTH):
    matrix = covariance(*[functionals(points)] * 2, 0.7, length)
    return matrix + np.diag(0.01 * (np.arange(len(points)) < len(X)))


def test_the_density_and_its_terms(model):
    errors, precision = Y - 0.9 * X[:, 0], np.linalg.inv(dense(X))
    assert log_likelihood(model, **VALUES) == pytest.approx(
        normal_logpdf(errors, 0, dense(X)), abs=1e-5
    )
    sd = np.diag(precision) ** -0.5
    expected = stats.norm.logpdf(precision @ errors * sd**2, 0, sd)
    np.testing.assert_allclose(pointwise(model, **VALUES), expected, atol=1e-6)


@pytest.mark.parametrize("length", [[0.02, 0.5], [0.4, 9.0], [50.0, 6.0], [1e3, 1e5]])
def test_pins_at_every_length(pinned, length):
    rows = functionals([[0.0, 30.0], [3.0, 70.0]]) + functionals([[1.0, 20.0]], 1, 1)
    everything = rows + functionals(X)
    joint = covariance(everything, everything, 0.7, np.array(length))
    joint[:3, :3] *= 1 + 1e-12 * np.eye(3)
    mean, left = conditional(joint, np.zeros(3))
    expected = normal_logpdf(Y - 0.9 * X[:, 0], mean, left + 0.01 * np.eye(len(X)))
    found = log_likelihood(pinned, theta=0.9, discrepancy_length=length)
    assert found == pytest.approx(expected, abs=1e-4, rel=1e-8)


@pytest.mark.parametrize("shift", [-3.0, 0.0, 1.0])
def test_the_gradient(pinned, shift):
    model, point, step = pinned, pinned.initial_point(), 1e-3
    logp, slope = (model.compile_fn(f, mode=UNCOMPILED) for f in (model.logp(), model.dlogp()))
    name = model.value_vars[1].name
    point[name] = point[name] + shift
    differences = [
        (logp(point | {name: point[name] + move}) - logp(point | {name: point[name] - move})) / 2
        for move in step * np.eye(2)
    ]
    np.testing.assert_allclose(slope(point)[1:], np.array(differences) / step, rtol=1e-3)


def test_predictions_through_a_basis(model):
    new = RNG.uniform([0, 10], [2, 50], (900, 2))
    mean, left = conditional(dense(np.vstack([X, new])), Y - 0.9 * X[:, 0])
    budget = km.variance_budget(model, fit_at(**VALUES), new)
    np.testing.assert_allclose(budget["mean"], 0.9 * new[:, 0] + mean, atol=1e-6)
    np.testing.assert_allclose(budget["model_error"], np.diag(left), rtol=1e-4)
    drawn = km.predict(model, fit_at(100, **VALUES), new, random_seed=0)["discrepancy"][0]
    scores = ((drawn - mean) / np.sqrt(np.diag(left))).to_numpy()
    assert stats.kstest(scores[:, 0], "norm").pvalue > 0.01
    assert np.mean(scores**2) == pytest.approx(1, abs=0.15)


def test_more_points_than_a_dense_covariance_allows():
    x = np.random.default_rng(1).uniform(size=(5200, 2))
    problem = km.Problem(lambda x, theta: theta * x[:, 0], x, x[:, 0], {"theta": 0.9}, 0.1)
    model = km.gp_discrepancy(problem, km.kernels.SquaredExponential(0.7))
    # With endless lengths δ is one constant, whose covariance has a closed-form inverse.
    errors, total = 0.1 * x[:, 0], 0.01 + 0.49 * len(x)
    expected = stats.norm.logpdf(errors, 0, 0.1).sum() - np.log(total / 0.01) / 2
    expected += 0.49 * errors.sum() ** 2 / (0.02 * total)
    assert log_likelihood(model, discrepancy_length=[1e7, 1e7]) == pytest.approx(expected, abs=1e-4)
    too_short = fit_at(discrepancy_length=[0.01, 5.0])
    with pytest.raises(ValueError, match="too short"):
        km.variance_budget(model, too_short, x[:2])

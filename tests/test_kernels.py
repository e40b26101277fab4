"""Covariance blocks, their gradients, and the kernels inside ``pm.gp``."""

from itertools import product

import brute_force
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from brute_force import functionals
from conftest import log_likelihood
from pytensor.gradient import verify_grad

import kohmodels as km
from kohmodels.graphs.evaluation import UNCOMPILED, evaluate
from kohmodels.graphs.trees import changed
from kohmodels.kernels.functionals import functionals as table

HIGHEST = {"SquaredExponential": 2, "Matern52": 2, "Matern32": 1}
BLOCKS = [(k, orders) for k, top in HIGHEST.items() for orders in product(range(top + 1), repeat=2)]
IN_PYMC = {
    "SquaredExponential": pm.gp.cov.ExpQuad,
    "Matern52": pm.gp.cov.Matern52,
    "Matern32": pm.gp.cov.Matern32,
}
LENGTHS = np.array([0.7, 1.9, 1.1])
# Against the first row: zero lag, zero along one axis only, a tiny lag, and a far point.
X = np.array([[0.3, -0.2, 1.0], [0.3, 0.9, 0.4], [0.3 + 1e-9, -0.2, 1.0], [-7.0, 2.0, 0.1]])
XS = np.array([[0.3, -0.2, 1.0], [1.1, 0.5, -0.6]])


@pytest.mark.parametrize(("name", "orders"), BLOCKS)
@pytest.mark.parametrize(("inputs", "along"), [(1, (0, 0)), (2, (1, 1)), (2, (0, 1)), (3, (2, 0))])
def test_blocks_are_derivatives_of_the_kernel(name, orders, inputs, along):
    x, xs, length = X[:, :inputs], XS[:, :inputs], LENGTHS[:inputs]
    block = getattr(km.kernels, name)(1.3, length).full(x, xs, orders=orders, along=along)
    rows, columns = map(functionals, (x, xs), orders, along)
    expected = brute_force.covariance(rows, columns, 1.3, length, name)
    np.testing.assert_allclose(evaluate([block])[0], expected, rtol=1e-11, atol=1e-25)


@pytest.mark.parametrize("name", HIGHEST)
@pytest.mark.parametrize("symmetric", [True, False])
def test_gradients_in_amplitude_length_and_inputs(name, symmetric):
    rng, kernel = np.random.default_rng(0), getattr(km.kernels, name)()
    orders, axes = np.minimum([0, 1, 2, 0, 1, 2], HIGHEST[name]), [0, 0, 0, 0, 1, 1]

    def block(amplitude, length, x, xs):
        columns = None if symmetric else table(xs, orders[::-1], axes)
        bound = changed(kernel, amplitude=amplitude, length=length)
        return bound.block(table(x, orders, axes), columns) + 0 * xs.sum()

    point = [np.array(1.3), LENGTHS[:2], *rng.normal(size=(2, 6, 2))]
    verify_grad(block, point, rng=rng, mode=UNCOMPILED, abs_tol=1e-5, rel_tol=1e-5)


@pytest.mark.parametrize("name", HIGHEST)
def test_gradients_at_zero_lag(name):
    def block(amplitude, length):
        kernel = changed(getattr(km.kernels, name)(), amplitude=amplitude, length=length)
        return kernel.block(table(np.zeros((4, 2)), [0, 1, *[HIGHEST[name]] * 2], [0, 0, 0, 1]))

    verify_grad(block, [np.array(1.3), LENGTHS[:2]], rng=np.random.default_rng(0), mode=UNCOMPILED)


def test_a_derivative_that_the_kernel_lacks_is_refused():
    with pytest.raises(ValueError, match="Matern32 has no derivative of order 2"):
        km.kernels.Matern32(1.0, 1.0).full(X, orders=(0, 2))


@pytest.mark.parametrize("along", [(3, 0), (0, -1)])
def test_a_derivative_along_no_input_is_refused(along):
    with pytest.raises(ValueError, match="along"):
        km.kernels.Matern52(1.0, 1.0).full(X, orders=(1, 1), along=along)


@pytest.mark.parametrize("name", HIGHEST)
def test_a_kernel_serves_pm_gp_marginal(name):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(9, 3)), rng.normal(size=9)

    def density(make):
        with pm.Model() as model:
            kernel = make(pm.HalfNormal("a"), pm.LogNormal("length", shape=2))
            pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, y, sigma=0.3)
        return log_likelihood(model, a=1.3, length=LENGTHS[:2])

    ours = density(lambda a, length: getattr(km.kernels, name)(a, length, inputs=[0, 2]))
    theirs = density(lambda a, length: a**2 * IN_PYMC[name](3, length, active_dims=[0, 2]))
    assert ours == pytest.approx(theirs, rel=1e-9)


@pytest.mark.parametrize(
    "combine",
    [
        lambda k: k + pm.gp.cov.Linear(3, 0.2),
        lambda k: pm.gp.cov.Linear(3, 0.2) + k,
        lambda k: k * pm.gp.cov.Matern32(3, 2.0),
        lambda k: 2.5 * k + k,
        lambda k: k**2,
        lambda k: pt.constant(1.5) ** 2 * k + pm.gp.cov.WhiteNoise(0.1),
        lambda k: pm.gp.cov.Linear(3, 0.2) * (k * np.float64(2) + 1),
    ],
)
def test_a_kernel_combines_with_those_of_pymc(combine):
    ours, theirs = combine(km.kernels.Matern52(length=0.8)), combine(pm.gp.cov.Matern52(3, 0.8))
    for arguments in ((X,), (X, XS), (X, None, True)):
        np.testing.assert_allclose(*evaluate([ours(*arguments), theirs(*arguments)]), rtol=1e-9)


def test_inputs_far_from_zero_keep_their_digits():
    kernel, x = km.kernels.SquaredExponential(1.0, 0.3), np.array([[0.0], [0.25], [0.5]])
    np.testing.assert_allclose(*evaluate([kernel(x + 1e8), kernel(x)]), rtol=1e-14)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"amplitude": -1}, "amplitude must be finite and positive"),
        ({"length": [1, 0]}, "length must be finite and positive"),
        ({"length": pm.Normal.dist(1, 1)}, "length allows negative values"),
        ({"amplitude": km.Jeffreys()}, "improper"),
        ({"inputs": ["a", "a"]}, "distinct columns"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        km.kernels.Matern52(**settings)


def test_pm_gp_cannot_take_a_prior():
    with pytest.raises(TypeError, match="not priors or defaults"):
        km.kernels.Matern52(1.0, pm.LogNormal.dist())(X)

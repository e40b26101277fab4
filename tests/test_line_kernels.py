"""Integrated, periodic and combined kernels, against quadrature and SymPy."""

import math

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import sympy
from brute_force import CORRELATIONS, conditional, normal_logpdf
from conftest import fit_at, log_likelihood
from pytensor.gradient import verify_grad
from scipy import integrate

import kohmodels as km
from kohmodels.graphs.evaluation import UNCOMPILED, evaluate
from kohmodels.kernels import (
    Integrated,
    Matern32,
    Matern52,
    Periodic,
    RandomWalk,
    Scaled,
    SquaredExponential,
    lines,
)
from kohmodels.kernels.functionals import functionals

X = np.linspace(0.3, 4, 9)
Y = 0.6 * X - 0.03 * X**2 + 0.02 * np.sin(7 * X)
PLACES = np.array([-1.3, 0.5, 0.52, 0.9, 7.0])[:, None]


def problem(x=X, y=Y, noise=0.02):
    def line(x, theta):
        return theta * (x["t"] if isinstance(x, dict) else x)

    return km.Problem(line, x, y, {"theta": pm.Normal.dist(0.5, 1)}, noise)


def by_quadrature(name, length, u, r, v, s):
    """Cauchy's formula for r and s repeated integrals from 0, split at the kink."""
    h = sympy.Symbol("h")
    rho = sympy.lambdify(h, CORRELATIONS[name](h / length), "math")

    def repeated(f, end, times, kink=None):
        if not times:
            return f(end)
        points = [kink] if kink is not None and 0 < kink / end < 1 else None
        value = integrate.quad(lambda t: (end - t) ** (times - 1) * f(t), 0, end, points=points)[0]
        return value / math.factorial(times - 1)

    return repeated(lambda a: repeated(lambda b: rho(abs(a - b)), v, s, a), u, r, v)


@pytest.mark.parametrize("inner", [SquaredExponential, Matern52, Matern32])
@pytest.mark.parametrize("length", [0.4, 300.0])
@pytest.mark.parametrize(("order", "m", "n"), [(1, 0, 0), (2, 0, 0), (2, 1, 0), (2, 0, 2)])
def test_integrated_blocks_match_quadrature(inner, length, order, m, n):
    ends, origin = np.array([-1.3, 0.2, 2.5]), 0.5
    kernel = Integrated(inner(1.5, length), order, origin)
    (found,) = evaluate([kernel.full(ends[:, None] + origin, orders=(m, n))])
    expected = [
        [by_quadrature(inner.__name__, length, u, order - m, v, order - n) for v in ends]
        for u in ends
    ]
    np.testing.assert_allclose(found, 1.5**2 * np.array(expected), rtol=1e-6, atol=1e-14)


@pytest.mark.parametrize("inner", [SquaredExponential, Matern52, Matern32])
def test_past_its_order_an_integral_is_the_inner_kernel(inner):
    ours = Integrated(inner(1.5, 0.8), order=1).full(PLACES, orders=(2, 2))
    found, expected = evaluate([ours, inner(1.5, 0.8).full(PLACES, orders=(1, 1))])
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_random_walk_and_periodic_match_their_formulas():
    u = PLACES[:, 0] - 0.5
    walk = 4 * np.minimum.outer(abs(u), abs(u)) * (np.outer(u, u) > 0)
    kernels = RandomWalk(2, origin=0.5), Periodic(2, 0.7, period=3), pm.gp.cov.Periodic(1, 3, 0.7)
    found = evaluate([kernel(PLACES) for kernel in kernels])
    np.testing.assert_allclose(found[0], walk, atol=1e-12)
    np.testing.assert_allclose(found[1], 4 * found[2])


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("profile", [0, 3, 5, "periodic"])
def test_gradients(profile, symmetric):
    orders = [0, 1, 0, 2, 1]

    def block(points, others, length, period):
        rows = functionals(points, orders)
        columns = None if symmetric else functionals(others, orders[::-1])
        if profile == "periodic":
            return lines.block(lines.periodic, rows, columns, 0, length, period) + others.sum()
        settings = length, 0.1, profile, 2
        return lines.block(lines.integrated, rows, columns, 0, *settings) + period * others.sum()

    values = [PLACES, PLACES + 0.17, np.array(0.9), np.array(2.3)]
    verify_grad(block, values, rng=np.random.default_rng(0), mode=UNCOMPILED, eps=1e-7)


a, b = sympy.symbols("a b", real=True)
_SQUARED = sympy.exp(-((a - b) ** 2) / (2 * 1.3**2))
_PERIODIC = sympy.exp(-(sympy.sin(sympy.pi * (a - b) / 1.7) ** 2) / (2 * 0.8**2))
_SMOOTH, _CYCLE = SquaredExponential(0.2, 1.3), Periodic(0.5, 0.8, period=1.7)
COMBINED = {
    "periodic": (_CYCLE, 0.25 * _PERIODIC),
    "sum": (_SMOOTH + _CYCLE, 0.04 * _SQUARED + 0.25 * _PERIODIC),
    "product": (_SMOOTH * _CYCLE, 0.01 * _SQUARED * _PERIODIC),
    "three": (_SMOOTH * _CYCLE * _SMOOTH, 0.0004 * _SQUARED**2 * _PERIODIC),
    "scaled": (
        Scaled(lambda x: np.exp(x / 3), _SMOOTH) + _CYCLE,
        0.04 * sympy.exp((a + b) / 3) * _SQUARED + 0.25 * _PERIODIC,
    ),
}


@pytest.mark.parametrize("name", COMBINED)
def test_density_and_prediction_with_a_mean_and_pinned_derivatives(name):
    kernel, formula = COMBINED[name]
    pins = [km.Value(0, equals=0.1), km.Slope(0.1, equals=-0.2), km.Curvature(2, equals=0.3)]
    model = km.gp_discrepancy(problem(), kernel, pins, mean=lambda x: -0.1 * np.sin(x))

    rows = [(0, 0), (0.1, 1), (2, 2), *((x, 0) for x in [*X, 5.0])]
    blocks = {
        (m, n): sympy.lambdify((a, b), formula.diff(a, m, b, n)) for m in range(3) for n in range(3)
    }
    joint = np.array([[blocks[m, n](u, v) for v, n in rows] for u, m in rows])
    joint += np.diag([0] * 3 + [0.02**2] * len(X) + [0])
    mean = np.array([-0.1 * np.sin(x + m * np.pi / 2) for x, m in rows])
    seen = np.array([0.1, -0.2, 0.3, *(Y - 0.6 * X)]) - mean[:-1]
    shift, covariance = conditional(joint[:-1, :-1], seen[:3])
    expected = normal_logpdf(seen[3:], shift, covariance)
    assert log_likelihood(model, theta=0.6) == pytest.approx(expected, rel=1e-6)

    budget = km.variance_budget(model, fit_at(theta=0.6), [5.0])
    shift, covariance = conditional(joint, seen)
    assert budget["mean"].item() == pytest.approx(3 + mean[-1] + shift[0], rel=1e-6)
    assert budget["model_error"].item() == pytest.approx(covariance[0, 0], rel=1e-6)


def test_the_gradient_of_a_product():
    def block(length):
        rows = functionals(PLACES, [0, 1, 2, 0, 2])
        smooth = SquaredExponential(2.0, 1.0).stated(pt.as_tensor(PLACES))
        vars(smooth)["length"] = length[:1]
        cycle = Periodic(1.0, 1.0, period=2).stated(pt.as_tensor(PLACES))
        vars(cycle)["length"] = length[1]
        return (smooth * cycle).block(rows)

    verify_grad(block, [np.array([0.9, 1.4])], rng=np.random.default_rng(0), mode=UNCOMPILED)


def test_parts_keep_their_own_inputs_and_names():
    x = pd.DataFrame({"t": X, "month": np.arange(9.0) * 5 % 12, "w": np.cos(X)})
    kernel = SquaredExponential(inputs=["w", "t"]) * Periodic(period=12, inputs="month")
    model = km.gp_discrepancy(problem(x), kernel + RandomWalk(inputs="t"))
    values = {
        "discrepancy_1_1_amplitude": 0.3,
        "discrepancy_1_1_length": [0.5, 2.0],
        "discrepancy_1_2_length": 0.7,
        "discrepancy_2_amplitude": 0.1,
    }
    assert [v.name for v in model.free_RVs] == ["theta", *values]
    assert model.coords["discrepancy_1_1_input"] == ("w", "t")
    lag = {name: np.subtract.outer(*[x[name].to_numpy()] * 2) for name in x}
    exponent = (lag["w"] / 0.5) ** 2 + (lag["t"] / 2) ** 2
    exponent += (np.sin(np.pi * lag["month"] / 12) / 0.7) ** 2
    covariance = 0.09 * np.exp(-exponent / 2) + 0.01 * np.minimum.outer(X, X) + 4e-4 * np.eye(9)
    expected = normal_logpdf(Y, 0.6 * X, covariance)
    assert log_likelihood(model, theta=0.6, **values) == pytest.approx(expected)


@pytest.mark.parametrize("length", [0.3, 3.0, 100.0])
@pytest.mark.parametrize("start", [0.0, -1.0])
def test_the_basis_agrees_with_the_dense_integral(length, start):
    x = np.linspace(start, 4, 401)
    y = 0.65 * x / (1 + x / 20) + 0.01 * np.random.default_rng(0).normal(size=len(x))
    kernel = Integrated(SquaredExponential(0.07, length)) + SquaredExponential(0.01, 2.0)
    model = km.gp_discrepancy(problem(x, y, 0.01), kernel)
    (covariance,) = evaluate([kernel(x[:, None])])
    expected = normal_logpdf(y, 0.65 * x, covariance + 1e-4 * np.eye(len(x)))
    assert log_likelihood(model, theta=0.65) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda unit: Integrated(),
        lambda unit: RandomWalk() * Integrated(order=1),
        lambda unit: Scaled(lambda x: x**2) + Periodic(period=unit),
    ],
)
def test_default_priors_do_not_depend_on_the_units(kernel):
    curves = [
        km.sample_discrepancy(problem(X * u, Y * v), kernel(u), draws=5, random_seed=0) / v
        for u, v in [(1, 1), (1e4, 1e-3)]
    ]
    np.testing.assert_allclose(*curves, atol=1e-3)


def test_what_the_kernel_already_says_is_redundant_and_its_opposite_is_refused():
    kernel = Integrated(SquaredExponential(0.1, 2.0))
    known = [km.Value(0, equals=0), km.Slope(0, upper=0.5)]
    plain, told = (km.gp_discrepancy(problem(), kernel, each) for each in ([], known))
    assert log_likelihood(told, theta=0.6) == log_likelihood(plain, theta=0.6)
    with pytest.raises(ValueError, match=r"Slope\(at=0, equals=1\) cannot hold.*slope at 0"):
        km.gp_discrepancy(problem(), kernel, km.Slope(0, equals=1))
    with pytest.raises(ValueError, match="cannot hold"):
        km.gp_discrepancy(problem(), Scaled(lambda x: x**2), km.Slope(0, lower=1))
    with pytest.raises(ValueError, match="contradictory"):
        km.gp_discrepancy(problem(), _CYCLE, km.Value([0, 1.7], equals=[0, 1]))
    with pytest.raises(ValueError, match="contradictory"):
        km.gp_discrepancy(problem(), _CYCLE, km.Value([0, 1.7], equals=0), mean=lambda x: x)


def test_pins_are_not_merged_by_a_period_that_is_only_likely():
    likely = Periodic(0.3, 0.8, period=pm.Uniform.dist(1.5, 2.5))
    pins = km.Value([0, 2], equals=[0, 0.1])
    curves = km.sample_discrepancy(problem(), likely, pins, [0.0, 2.0], draws=3, random_seed=0)
    np.testing.assert_allclose(curves, [[0, 0.1]] * 3)


def test_other_ways_to_state_one_kernel():
    inner, x = SquaredExponential(0.1, 2.0), {"u": Y, "t": X}
    named = Integrated(SquaredExponential(0.1, 2.0, inputs="t"))
    models = [
        km.gp_discrepancy(problem(x), named, mean=lambda x: np.sin(x["t"])),
        km.gp_discrepancy(
            problem(x), sum([Integrated(inner, inputs="t")]), mean=lambda x: pm.math.sin(x["t"])
        ),
    ]
    assert log_likelihood(models[0], theta=0.6) == log_likelihood(models[1], theta=0.6)


def test_an_origin_far_from_the_data_draws_a_warning():
    with pytest.warns(UserWarning, match="origin="):
        km.gp_discrepancy(problem(X + 2000), Integrated())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Periodic(), "needs period="),
        (lambda: Integrated(order=3), "1 or 2"),
        (lambda: Integrated(_CYCLE), "takes a SquaredExponential"),
        (lambda: Integrated(origin=np.nan), "finite"),
        (lambda: SquaredExponential(amplitude=np.sin), "Scaled"),
        (lambda: km.gp_discrepancy(problem({"t": X, "u": Y}), Integrated()), "one input"),
        (lambda: km.gp_discrepancy(problem(), RandomWalk(), km.Slope(1, upper=0)), "no derivative"),
        (lambda: km.gp_discrepancy(problem(), Scaled(np.log), km.Value(0, upper=0)), "not finite"),
        (lambda: km.gp_discrepancy(problem(), Scaled(lambda x: x["t"])), "for each point"),
        (lambda: km.gp_discrepancy(problem(), mean=pm.Normal.dist()), "belongs in the simulator"),
    ],
)
def test_refusals(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()

"""Simulators written with NumPy give NumPy's answer, or say at once what to change."""

import math

import numpy as np
import pymc as pm
import pytest
from conftest import pointwise
from scipy import special, stats

import kohmodels as km

X = np.linspace(0.25, 3, 12)
GRID = np.array([0.0, 1.0, 4.0])
PRIORS = {"a": pm.LogNormal.dist(0, 0.2), "v": pm.Normal.dist([1.0, 2.0, 3.0], 0.1)}
VALUES = {"a": np.float64(1.3), "v": np.array([0.8, -1.7, 2.4])}


def accumulate(x, a, v):
    total = np.zeros_like(x)
    for power, coefficient in enumerate(v):
        total += coefficient * x**power
    total *= a
    return total


def masked_assignment(x, a, v):
    y = a * x
    y[x > 2] = v[0]
    y[:2] += v[1]
    return y


def euler(x, a, v):
    state, path = v[0], []
    for step in np.diff(x, prepend=0):
        state = state - a * state * step
        path.append(state)
    return path


def changes_x(x, a, v):
    x -= 1
    return a * x


IDIOMS = {
    "arithmetic": lambda x, a, v: (2 - a) * x / (1 + a) - x**a + 2**a + abs(-a) + x % a + x // a,
    "ufuncs": lambda x, a, v: (
        np.exp(-a * x) + np.log1p(a) + np.sqrt(a * x) + np.tanh(a) + np.abs(v[1])
    ),
    "trigonometry": lambda x, a, v: np.arctan2(a, x) + np.hypot(a, x) + np.sin(np.radians(a * x)),
    "logarithms": lambda x, a, v: np.log10(a * x) + np.logaddexp(a, x) + np.cbrt(v[1]) + np.exp2(a),
    "where": lambda x, a, v: np.where((x > a) & ~(x > 2 * a), a * x, v[0]),
    "maximum": lambda x, a, v: np.maximum(x, a) + np.minimum(0, v[1] * x),
    "clip": lambda x, a, v: np.clip(x, a, 2) + np.clip(a * x, None, 2) + (a * x).clip(1, 2),
    "clip by keyword": lambda x, a, v: np.clip(a * x, min=1) + (a * x).clip(max=2),
    "power": lambda x, a, v: np.power(x, a) + np.power(a, 2) + np.square(a) + np.reciprocal(a),
    "select": lambda x, a, v: np.select([x < a, x < 2 * a], [v[0], v[1]], v[2]),
    "steps": lambda x, a, v: np.heaviside(x - a, 0.5) + np.sign(x - a) + (x > a) * v[0],
    "logic": lambda x, a, v: np.logical_and(x > a, np.floor(x)) + 2.0 * np.logical_or(x > a, 0.0),
    "masks as numbers": lambda x, a, v: 1 - (x > a) + (x > a).astype(float),
    "stack": lambda x, a, v: np.stack([a * x, x, x**a], axis=1) @ v,
    "stack of scalars": lambda x, a, v: np.stack([a, 2.0, v[0]]) @ np.vstack([x, x, x**2]),
    "column_stack": lambda x, a, v: np.column_stack([x, a * x, np.ones(len(x))]).dot(v),
    "concatenate": lambda x, a, v: np.concatenate([a * x[:9], v]) + np.hstack([a, x[1:]]),
    "matmul": lambda x, a, v: np.vander(x, 3) @ v + np.dot(v, np.vander(x, 3).T),
    "einsum": lambda x, a, v: np.einsum("ij,j->i", np.vander(x, 3), v),
    "outer": lambda x, a, v: np.exp(-np.outer(x, v)).sum(axis=1) + np.mean(x[:, None] * v, axis=1),
    "solve": lambda x, a, v: x * np.linalg.solve(a * np.eye(3) + 1, v)[0] + np.linalg.norm(v),
    "polyval": lambda x, a, v: np.polyval(v, x) + np.polyval([1, 2], a * x),
    "polyval of a list": lambda x, a, v: np.polynomial.polynomial.polyval(a * x, [1, 2, 3]),
    "interp in x": lambda x, a, v: np.interp(a * x - 0.5, GRID[:2], [1.0, 3.0]),
    "interp in values": lambda x, a, v: np.interp(x, GRID, v),
    "reductions": lambda x, a, v: x * np.sum(v) + v.prod() + np.max(v) + v.std() + sum(v) / len(v),
    "running sums": lambda x, a, v: np.cumsum(a * x) + np.append(0, np.diff(x**a)),
    "trapezoid": lambda x, a, v: np.trapezoid(np.exp(-a * np.outer(x, GRID)), GRID),
    "groups": lambda x, a, v: v[(x > 1).astype(int)] + v[::-1][0],
    "reshape": lambda x, a, v: (a * x).reshape(3, 4).T.reshape(-1) + np.reshape(a * x, (-1,)),
    "column": lambda x, a, v: (a * x)[:, np.newaxis],
    "constant": lambda x, a, v: a,
    "ones_like": lambda x, a, v: a * np.ones_like(a * x) + np.zeros((a * x).shape),
    "scipy": lambda x, a, v: special.erf(a * x) + special.expit(a) + special.gammaln(a),
    "accumulate": accumulate,
    "masked assignment": masked_assignment,
    "euler": euler,
    "changes x": changes_x,
}


def assert_simulates(simulator, expected):
    y = np.broadcast_to(np.ravel(expected), X.shape) + 1
    model = km.no_discrepancy(km.Problem(simulator, X, y, PRIORS, noise=1))
    np.testing.assert_allclose(pointwise(model, **VALUES), stats.norm.logpdf(1), rtol=1e-10)


@pytest.mark.parametrize("name", IDIOMS)
def test_numpy_idioms_trace(name):
    assert_simulates(IDIOMS[name], IDIOMS[name](X.copy(), **VALUES))


@pytest.mark.parametrize(
    "simulator",
    [
        lambda x, a, v: pm.math.switch(pm.math.gt(x, a), pm.math.exp(a * x), v[0]),
        lambda x, a, v: pm.math.switch(x > a, np.exp(a * x), v[0]),
        lambda x, a, v: np.where(x > a, pm.math.exp(a * x), v[0]),
        lambda x, a, v: pm.math.exp(a * x) * (x > a) + np.multiply(x <= a, v[0]),
    ],
)
def test_pm_math_mixes_with_numpy(simulator):
    assert_simulates(simulator, np.where(X > 1.3, np.exp(1.3 * X), 0.8))


def fills_an_array(x, a):
    y = np.empty(len(x))
    for i in range(len(x)):
        y[i] = a * x[i]
    return y


def changes_an_alias(x, a):
    y = a * x
    alias = y
    alias += 1
    return y


@pytest.mark.parametrize(
    ("simulator", "message"),
    [
        (lambda x, a: x if a > 1 else -x, r"at `.*if a > 1.*np\.where"),
        (lambda x, a: max(a, 1) * x, r"np\.maximum"),
        (lambda x, a: math.exp(a) * x, r"np\.exp for math\.exp"),
        (lambda x, a: np.exp(np.array([a, 1.0])).sum() * x, r"np\.stack"),
        (lambda x, a: np.asarray(a) * x, r"np\.asarray"),
        (lambda x, a: stats.norm.cdf(x, a), "most of SciPy"),
        (lambda x, a: np.unwrap(a * x), "no counterpart of unwrap"),
        (fills_an_array, "assignment into"),
        (changes_an_alias, "through another name"),
        (lambda x, a: a * x + np.random.default_rng().normal(), "deterministic"),
        (lambda x, a: None, "returned None"),
        (lambda x, a: (a * x, x), "as a dict"),
        (lambda x, a: a * x[1:], r"shape \(11,\), but there are 12 points"),
        (lambda x, a: a * x[:, None] + x, r"returns the outputs|shape \(12, 12\)"),
        (lambda x, a: a * x["speed"], "failed at .*speed"),
        (lambda x, a: np.log(-a * x), "NaN or infinity"),
        (lambda x, b: b * x, r"priors name \['a'\], but the simulator takes \(x, b\)"),
    ],
)
def test_what_cannot_be_traced_fails_at_once(simulator, message):
    with pytest.raises((TypeError, ValueError), match=message):
        km.Problem(simulator, X, X, {"a": PRIORS["a"]})

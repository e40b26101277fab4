"""Gaussian processes the slow way, from SymPy's derivatives of each kernel's formula.

A functional is a tuple (point, order, axis). Nothing here uses the library.
"""

from functools import cache

import mpmath
import numpy as np
import sympy
from scipy import stats

_ROOT_3, _ROOT_5 = sympy.sqrt(3), sympy.sqrt(5)
CORRELATIONS = {
    "SquaredExponential": lambda r: sympy.exp(-(r**2) / 2),
    "Matern52": lambda r: (1 + _ROOT_5 * r + 5 * r**2 / 3) * sympy.exp(-_ROOT_5 * r),
    "Matern32": lambda r: (1 + _ROOT_3 * r) * sympy.exp(-_ROOT_3 * r),
}


def functionals(points, order=0, axis=0):
    return [(point, order, axis) for point in np.reshape(points, (len(points), -1)).astype(float)]


@cache
def _derivative(kernel, orders, module):
    lag = sympy.symbols(f"h:{len(orders)}", real=True)
    formula = CORRELATIONS[kernel](sympy.sqrt(sum(h**2 for h in lag) + sympy.Rational(1, 10**80)))
    return sympy.lambdify(lag, formula.diff(*zip(lag, orders, strict=True)), module)


@cache
def _exact(kernel, orders, lag):
    """The formula is singular at zero lag, so it is offset by 1e-40 and given many digits."""
    with mpmath.workdps(200):
        return float(_derivative(kernel, orders, "mpmath")(*map(mpmath.mpf, lag)))


def covariance(rows, columns, amplitude, length, kernel="SquaredExponential"):
    inputs = len(rows[0][0])
    length, unit = np.broadcast_to(length, inputs).astype(float), np.eye(inputs, dtype=int)
    left, right = (np.array([point for point, _, _ in side]) for side in (rows, columns))
    lags = (left[:, None] - right) / length
    result = _derivative(kernel, (0,) * inputs, "numpy")(*np.moveaxis(lags, -1, 0))
    orders = [np.array([order for _, order, _ in side]) for side in (rows, columns)]
    for i, j in np.argwhere(np.add.outer(*orders)):
        (_, m, a), (_, n, b) = rows[i], columns[j]
        total = tuple((m * unit[a] + n * unit[b]).tolist())
        result[i, j] = _exact(kernel, total, tuple(lags[i, j])) / length[a] ** m / (-length[b]) ** n
    return amplitude**2 * result


def conditional(joint, values):
    """The mean and covariance of a centred normal's last entries, given the first ones."""
    n = len(values)
    gain = np.linalg.solve(joint[:n, :n], joint[:n, n:]).T
    return gain @ np.asarray(values, dtype=float), joint[n:, n:] - gain @ joint[:n, n:]


def given(rows, known, values, *settings, bounded=0):
    """The moments of some functionals, given the values of others, whose last few are bounded.

    The model inflates the variance of a pinned functional by 1e-12, and of a bounded one by 1e-8.
    """
    nuggets = np.repeat([1e-12, 1e-8, 0], [len(known) - bounded, bounded, len(rows)])
    joint = covariance(known + rows, known + rows, *settings)
    return conditional(joint * (1 + np.diag(nuggets)), values)


def normal_logpdf(y, mean, matrix):
    factor = stats.Covariance.from_cholesky(np.linalg.cholesky(matrix))
    return stats.multivariate_normal(np.broadcast_to(mean, len(y)), factor).logpdf(y)


def leave_one_out(y, mean, matrix):
    """log p(yᵢ | y₋ᵢ), as the joint density less that of the others."""
    mean = np.broadcast_to(mean, len(y))
    others = [
        normal_logpdf(y[keep], mean[keep], matrix[np.ix_(keep, keep)])
        for keep in ~np.eye(len(y), dtype=bool)
    ]
    return normal_logpdf(y, mean, matrix) - np.array(others)


def log_box_probability(mean, matrix, lower, upper):
    """By Genz's algorithm, in SciPy."""
    sd = np.sqrt(np.diag(matrix))
    normal = stats.multivariate_normal(
        cov=matrix / np.outer(sd, sd), allow_singular=True, seed=0, abseps=1e-7, maxpts=50_000
    )
    return np.log(normal.cdf((upper - mean) / sd, lower_limit=(lower - mean) / sd))

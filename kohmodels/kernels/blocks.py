"""Closed-form covariances between derivatives of a stationary process, as PyTensor ops.

A kernel is a² g(s), with s = |h|² / 2 and h = (x − x') / ℓ. Every derivative in h is then a sum of
powers of h times derivatives of g, which is exact at zero lag. The covariance of derivatives of
orders m at x and n at x' is (−1)ⁿ a² ∂^(m+n) g, divided by the matching powers of ℓ.
"""

from collections.abc import Sequence

import numpy as np

from kohmodels.graphs.routines import Matrix, Vector, helper, routine
from kohmodels.kernels.functionals import AXIS, NUGGET, ORDER

#: A profile is twice the Matérn smoothness ν; zero stands for the squared exponential.
SQUARED_EXPONENTIAL, MATERN_32, MATERN_52 = 0, 3, 5

# Correlations this small change no sum, and their products are subnormal numbers, which are slow.
_NEGLIGIBLE_EXPONENT = 100.0


@helper
def _profile(profile: int, s: float, order: int) -> float:
    """Return the derivative of g(s) of this order."""
    if profile == SQUARED_EXPONENTIAL:
        value = np.exp(-s) if s < _NEGLIGIBLE_EXPONENT else 0.0
        return -value if order % 2 else value
    t = np.sqrt(2 * profile * s)
    if t > _NEGLIGIBLE_EXPONENT:
        return 0.0
    # Each derivative steps down the ladder of t^ν K_ν(t), whose rungs are elementary.
    value = np.exp(-t) / 3 if profile == MATERN_52 else np.exp(-t)
    for _ in range(order):
        value *= -profile
    rung = order if profile == MATERN_52 else order + 1
    if rung < 3:
        return value * (3 + t * (3 + t) if rung == 0 else 1 + t if rung == 1 else 1.0)
    if t < 1e-30:
        return 0.0  # These rungs diverge, but only ever multiply higher powers of the lag.
    return (
        value
        / t
        * (1.0 if rung == 3 else (1 + t) / t**2 if rung == 4 else (3 + t * (3 + t)) / t**4)
    )


@helper
def _derivative(profile: int, s: float, lag: Vector, orders: np.ndarray, terms: Vector) -> float:
    """Return the mixed derivative of g(|h|² / 2), with `terms` as scratch space.

    Differentiating Σ_p c_p(h) g⁽ᵖ⁾ n times along one axis multiplies it, as a polynomial in the
    order p, by Σ_k n! / (k! (n − 2k)! 2ᵏ) h^(n−2k) ∂^(n−k).
    """
    terms[0], top = 1.0, 0
    for axis in range(len(lag)):
        n = orders[axis]
        if n == 0:
            continue
        for p in range(top + n, -1, -1):
            total, count = 0.0, 1.0
            for k in range(n // 2 + 1):
                if 0 <= p - (n - k) <= top:
                    total += count * lag[axis] ** (n - 2 * k) * terms[p - (n - k)]
                count *= (n - 2 * k) * (n - 2 * k - 1) / (2 * (k + 1))
            terms[p] = total
        top += n
    total = 0.0
    for p in range(top + 1):
        if terms[p] != 0:
            total += terms[p] * _profile(profile, s, p)
    return total


@helper
def _orders(row: Vector, column: Vector, length: Vector, orders: np.ndarray) -> float:
    """Fill in the order along each axis, and return the factor that turns ∂/∂h into ∂/∂x, ∂/∂x'."""
    for axis in range(len(orders)):
        orders[axis] = 0
    orders[int(row[AXIS])] += int(row[ORDER])
    orders[int(column[AXIS])] += int(column[ORDER])
    along_row = length[int(row[AXIS])] ** -int(row[ORDER])
    return along_row * (-length[int(column[AXIS])]) ** -int(column[ORDER])


@routine
def covariance(
    rows: Matrix, columns: Matrix, amplitude: float, length: Vector, profile: int, symmetric: int
) -> Matrix:
    """Return the covariance of two tables of functionals, or of one (with its nuggets) twice."""
    inputs = len(length)
    result = np.empty((len(rows), len(columns)))
    lag, orders, terms = np.empty(inputs), np.empty(inputs, np.int64), np.empty(8)
    for i in range(len(rows)):
        for j in range(i + 1 if symmetric else len(columns)):
            s = 0.0
            for axis in range(inputs):
                lag[axis] = (rows[i, axis] - columns[j, axis]) / length[axis]
                s += lag[axis] ** 2 / 2
            if rows[i, ORDER] + columns[j, ORDER] == 0:
                value = _profile(profile, s, 0)
            else:
                value = _orders(rows[i], columns[j], length, orders)
                value *= _derivative(profile, s, lag, orders, terms)
            result[i, j] = amplitude**2 * value
            if symmetric:
                result[j, i] = result[i, j]
        if symmetric:
            result[i, i] *= 1 + rows[i, NUGGET]
    return result


@routine
def _covariance_adjoint(
    rows: Matrix,
    columns: Matrix,
    amplitude: float,
    length: Vector,
    profile: int,
    symmetric: int,
    result: Matrix,
    result_bar: Matrix,
) -> tuple[Matrix, Matrix, float, Vector]:
    """Along each axis ∂K/∂x = K'/ℓ and ∂K/∂ℓ = −(h K' + n K)/ℓ, with K' one more derivative."""
    inputs = len(length)
    rows_bar, columns_bar = np.zeros(rows.shape), np.zeros(columns.shape)
    amplitude_bar, length_bar = 0.0, np.zeros(inputs)
    lag, orders, terms = np.empty(inputs), np.empty(inputs, np.int64), np.empty(8)
    for i in range(len(rows)):
        for j in range(i + 1 if symmetric else len(columns)):
            bar = result_bar[i, j] + (result_bar[j, i] if symmetric and i != j else 0.0)
            amplitude_bar += 2 * bar * result[i, j]
            s = 0.0
            for axis in range(inputs):
                lag[axis] = (rows[i, axis] - columns[j, axis]) / length[axis]
                s += lag[axis] ** 2 / 2
            plain = rows[i, ORDER] + columns[j, ORDER] == 0
            if not plain:
                common = amplitude**2 * _orders(rows[i], columns[j], length, orders)
            elif profile == SQUARED_EXPONENTIAL:
                common = -result[i, j]
            else:
                common = amplitude**2 * _profile(profile, s, 1)
            for axis in range(inputs):
                if plain:
                    slope = bar * common * lag[axis]
                else:
                    length_bar[axis] -= bar * orders[axis] * result[i, j]
                    orders[axis] += 1
                    slope = bar * common * _derivative(profile, s, lag, orders, terms)
                    orders[axis] -= 1
                length_bar[axis] -= slope * lag[axis]
                rows_bar[i, axis] += slope / length[axis]
                columns_bar[j, axis] -= slope / length[axis]
    for axis in range(inputs):
        length_bar[axis] /= length[axis]
    return rows_bar, columns_bar, amplitude_bar / amplitude, length_bar


@covariance.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    return [*_covariance_adjoint(*inputs, *outputs, *cotangents), None, None]

"""Closed-form covariances between derivatives of a stationary process, as PyTensor ops.

A kernel is a² g(s), with s = |h|² / 2 and h = (x − x') / ℓ. Every derivative in h is then a sum of
powers of h times derivatives of g, which is exact at zero lag. The covariance of derivatives of
orders m at x and n at x' is (−1)ⁿ a² ∂^(m+n) g, divided by the matching powers of ℓ.
"""

from collections.abc import Sequence

import numpy as np

from kohmodels.graphs.routines import Matrix, Vector, helper, inner_loop, routine
from kohmodels.kernels.functionals import AXIS, NUGGET, ORDER

#: A profile is twice the Matérn smoothness ν; zero stands for the squared exponential.
SQUARED_EXPONENTIAL, MATERN_32, MATERN_52 = 0, 3, 5

# Correlations this small change no sum, and their products are subnormal numbers, which are slow.
_NEGLIGIBLE_EXPONENT = 100.0


@inner_loop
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


@inner_loop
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


@inner_loop
def _orders(row: Vector, column: Vector, rate: Vector, orders: np.ndarray) -> float:
    """Fill in the order along each axis, and return the factor that turns ∂/∂h into ∂/∂x, ∂/∂x'."""
    for axis in range(len(orders)):
        orders[axis] = 0
    orders[int(row[AXIS])] += int(row[ORDER])
    orders[int(column[AXIS])] += int(column[ORDER])
    along_row = rate[int(row[AXIS])] ** int(row[ORDER])
    return along_row * (-rate[int(column[AXIS])]) ** int(column[ORDER])


@inner_loop
def _lag(row: Vector, column: Vector, rate: Vector, lag: Vector) -> float:
    """Fill in h, and return s. A rate is the inverse of a length."""
    s = 0.0
    for axis in range(len(rate)):
        lag[axis] = (row[axis] - column[axis]) * rate[axis]
        s += lag[axis] ** 2 / 2
    return s


@helper
def _scratch(inputs: int) -> tuple:
    return np.empty(inputs), np.empty(inputs, np.int64), np.empty(12)


@routine
def covariance(
    rows: Matrix, columns: Matrix, amplitude: float, length: Vector, profile: int, symmetric: int
) -> Matrix:
    """Return the covariance of two tables of functionals, or of one (with its nuggets) twice."""
    result = np.empty((len(rows), len(columns)))
    _fill(rows, columns, amplitude, 1 / length, profile, symmetric, _scratch(len(length)), result)
    return result


@inner_loop
def _fill(
    rows: Matrix,
    columns: Matrix,
    amplitude: float,
    rate: Vector,
    profile: int,
    symmetric: int,
    scratch: tuple,
    result: Matrix,
) -> None:
    lag, orders, terms = scratch
    for i in range(len(rows)):
        for j in range(i + 1 if symmetric else len(columns)):
            s = _lag(rows[i], columns[j], rate, lag)
            if rows[i, ORDER] + columns[j, ORDER] == 0:
                value = _profile(profile, s, 0)
            else:
                value = _orders(rows[i], columns[j], rate, orders)
                value *= _derivative(profile, s, lag, orders, terms)
            result[i, j] = amplitude**2 * value
            if symmetric:
                result[j, i] = result[i, j]
        if symmetric:
            result[i, i] *= 1 + rows[i, NUGGET]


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
    bars = np.zeros(rows.shape), np.zeros(columns.shape), np.zeros(len(length))
    scratch, rate = _scratch(len(length)), 1 / length
    total = _pull(
        rows, columns, amplitude, rate, profile, symmetric, scratch, result, result_bar, bars
    )
    return bars[0], bars[1], 2 * total / amplitude, bars[2]


@inner_loop
def _pull(
    rows: Matrix,
    columns: Matrix,
    amplitude: float,
    rate: Vector,
    profile: int,
    symmetric: int,
    scratch: tuple,
    result: Matrix,
    result_bar: Matrix,
    bars: tuple,
) -> float:
    """Fill in the gradients, and return Σ K̄ K.

    Along each axis ∂K/∂x = K'/ℓ and ∂K/∂ℓ = −(h K' + n K)/ℓ, with K' one more derivative in h.
    """
    (lag, orders, terms), (rows_bar, columns_bar, length_bar), total = scratch, bars, 0.0
    for i in range(len(rows)):
        for j in range(i + 1 if symmetric else len(columns)):
            bar = result_bar[i, j] + (result_bar[j, i] if symmetric and i != j else 0.0)
            total += bar * result[i, j]
            s, plain = _lag(rows[i], columns[j], rate, lag), rows[i, ORDER] + columns[j, ORDER] == 0
            if not plain:
                common = amplitude**2 * _orders(rows[i], columns[j], rate, orders)
            elif profile == SQUARED_EXPONENTIAL:
                common = -result[i, j]
            else:
                common = amplitude**2 * _profile(profile, s, 1)
            for axis in range(len(rate)):
                if plain:
                    slope = bar * common * lag[axis] * rate[axis]
                else:
                    length_bar[axis] -= bar * orders[axis] * result[i, j] * rate[axis]
                    orders[axis] += 1
                    slope = bar * common * _derivative(profile, s, lag, orders, terms) * rate[axis]
                    orders[axis] -= 1
                length_bar[axis] -= slope * lag[axis]
                rows_bar[i, axis] += slope
                columns_bar[j, axis] -= slope
    return total


@covariance.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    return [*_covariance_adjoint(*inputs, *outputs, *cotangents), None, None]

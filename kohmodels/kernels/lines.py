"""Closed-form blocks for processes of one input: integrated ones, and periodic ones.

Each routine also gives, through `by`, the block's derivative in the logarithm of a parameter.
"""

import math
from collections.abc import Sequence

import numpy as np

from kohmodels.graphs.routines import Array, Matrix, Routine, Vector, inner_loop, routine
from kohmodels.kernels.blocks import MATERN_52, SQUARED_EXPONENTIAL
from kohmodels.kernels.functionals import AXIS, NUGGET, ORDER

#: The profile of white noise, whose integral is a random walk.
WHITE = -1

_PLAIN, _BY_LENGTH, _BY_PERIOD = range(3)
_SERIES_BELOW = 1.5  # The closed forms cancel at shorter lags.
_MOST_ORDERS = 16

# Near the origin a variance is a small difference of large terms. Such functionals get this share
# of the largest variance, which exceeds the rounding and keeps the matrix positive.
_NEAR_ORIGIN, _ROUNDING = 1e-3, 2e-14


@inner_loop
def _of_gaussian(n: int, h: float) -> float:
    """Return Fₙ(h) for exp(−h²/2) and h ≥ 0, where n Fₙ₊₁ = h Fₙ + Fₙ₋₁ − hⁿ⁻¹/(n − 1)!."""
    if n > 0 and h < _SERIES_BELOW:
        term = 1.0
        for k in range(1, n + 1):
            term *= h / k
        total, k = term, 0
        while abs(term) > 1e-17 * total:
            term *= -(2 * k + 1) / ((2 * k + n + 1) * (2 * k + n + 2)) * h * h
            total, k = total + term, k + 1
        return total
    low, high, power = np.exp(-h * h / 2), 0.0, 1.0
    for k in range(0, n, -1):
        low, high = k * high - h * low, low
    if n <= 0:
        return low
    high = np.sqrt(np.pi / 2) * math.erf(h / np.sqrt(2.0))
    for k in range(1, n):
        low, high, power = high, (h * high + low - power) / k, power * h / k
    return high


@inner_loop
def _matern_factor(profile: int, j: int, t: float) -> float:
    """Return eᵗ times the j-th derivative of a Matérn in t, or an antiderivative if j < 0."""
    value = 1 + t - j + (((t - j) ** 2 - j) / 3 if profile == MATERN_52 else 0.0)
    return -value if j % 2 else value


@inner_loop
def _of_matern(profile: int, n: int, t: float) -> float:
    """Return Fₙ(t) for t ≥ 0: the Taylor series from order n, or the whole less the terms below."""
    series = n > 0 and t < _SERIES_BELOW
    total, power = 0.0 if series else _matern_factor(profile, -n, t) * np.exp(-t), 1.0
    for i in range(n + 24 if series else n):
        if i >= n or not series:
            total += (power if series else -power) * _matern_factor(profile, i - n, 0.0)
        power *= t / (i + 1)
    return total


@inner_loop
def _antiderivative(profile: int, n: int, lag: float, length: float) -> float:
    """Return Fₙ: the correlation integrated n times from lag 0, or differentiated if n < 0."""
    if profile == WHITE:
        value = 0.5 if n > 0 else 0.0
        for k in range(1, n):
            value *= abs(lag) / k
    elif profile == SQUARED_EXPONENTIAL:
        value = _of_gaussian(n, abs(lag) / length) * length**n
    else:
        unit = length / np.sqrt(profile)
        value = _of_matern(profile, n, abs(lag) / unit) * unit**n
    return value * np.sign(lag) if n % 2 else value


@inner_loop
def _term(profile: int, n: int, lag: float, length: float, by: int) -> float:
    value = _antiderivative(profile, n, lag, length)
    return n * value - lag * _antiderivative(profile, n - 1, lag, length) if by else value


@inner_loop
def _taylor(
    step: float, count: int, n: int, at: float, known: Vector, settings: tuple[int, float, int]
) -> float:
    """Return the first terms of Fₙ's Taylor series about a point, whose values `known` keeps."""
    (profile, length, by), total, power = settings, 0.0, 1.0
    for i in range(count):
        if np.isnan(known[n - i]):
            known[n - i] = _term(profile, n - i, at, length, by)
        total += power * known[n - i]
        power *= step / (i + 1)
    return total


@inner_loop
def _is_flat(row: Vector, axis: int) -> bool:
    """Tell whether a functional is a derivative along an input that the process ignores."""
    return row[ORDER] > 0 and row[AXIS] != axis


@routine
def integrated(
    rows: Matrix,
    columns: Matrix,
    axis: int,
    symmetric: int,
    by: int,
    length: float,
    origin: float,
    profile: int,
    order: int,
) -> Matrix:
    """Return the block of a unit process, integrated `order` times from the origin.

    With u and v counted from the origin, r and s integrations left, and q = r + s, it is
    (−1)ˢ [F_q(u − v) − Σ_(i<r) uⁱ/i! F_(q−i)(−v) − Σ_(j<s) (−v)ʲ/j! F_(q−j)(u)].
    """
    result, settings = np.zeros((len(rows), len(columns))), (profile, length, by)
    at_rows = np.full((len(rows), _MOST_ORDERS), np.nan)
    at_columns = np.full((len(columns), _MOST_ORDERS), np.nan)
    for i in range(len(rows)):
        u, r = rows[i, axis] - origin, order - int(rows[i, ORDER])
        if _is_flat(rows[i], axis) or (r > 0 and u == 0):
            continue
        for j in range(i + 1 if symmetric else len(columns)):
            v, s = columns[j, axis] - origin, order - int(columns[j, ORDER])
            if _is_flat(columns[j], axis) or (s > 0 and v == 0):
                continue
            value = _term(profile, r + s, u - v, length, by)
            value -= _taylor(u, r, r + s, -v, at_columns[j], settings)
            value -= _taylor(-v, s, r + s, u, at_rows[i], settings)
            result[i, j] = -value if s % 2 else value
            if symmetric:
                result[j, i] = result[i, j]
    if symmetric:
        _steady(rows, result, axis, origin, by)
    return result


@inner_loop
def _steady(rows: Matrix, result: Matrix, axis: int, origin: float, by: int) -> None:
    """Add the nuggets, and cover the rounding near the origin."""
    largest = 0.0
    for i in range(len(rows)):
        result[i, i] *= 1 + rows[i, NUGGET]
        largest = max(largest, result[i, i] if rows[i, ORDER] == 0 and not by else 0.0)
    for i in range(len(rows)):
        free = rows[i, NUGGET] == 0 and rows[i, ORDER] == 0 and rows[i, axis] != origin
        if free and result[i, i] < _NEAR_ORIGIN * largest:
            result[i, i] += _ROUNDING * largest


@integrated.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    return _gradients(integrated, inputs, cotangents[0], [_BY_LENGTH])


@inner_loop
def _cosine(order: int, cos: float, sin: float) -> float:
    """Return a derivative of cos u − 1."""
    value = sin if order % 2 else cos if order else cos - 1
    return -value if (order + 1) % 4 > 1 else value


@inner_loop
def _with_cosine(n: int, shift: int, cos: float, sin: float, known: Vector) -> float:
    """Return the n-th derivative of f times the derivative of cos u − 1 of order `shift`."""
    total, binomial = 0.0, 1.0
    for k in range(n + 1):
        total += binomial * _cosine(k + shift, cos, sin) * known[n - k]
        binomial *= (n - k) / (k + 1)
    return total


@routine
def periodic(
    rows: Matrix, columns: Matrix, axis: int, symmetric: int, by: int, length: float, period: float
) -> Matrix:
    """Return the block of f(u) = exp(κ (cos u − 1)), with u = 2π lag / period and κ = 1 / 4ℓ²."""
    result, known = np.zeros((len(rows), len(columns))), np.empty(_MOST_ORDERS)
    kappa, rate = 1 / (4 * length**2), 2 * np.pi / period
    for i in range(len(rows)):
        for j in range(i + 1 if symmetric else len(columns)):
            if _is_flat(rows[i], axis) or _is_flat(columns[j], axis):
                continue
            u, n = (
                rate * (rows[i, axis] - columns[j, axis]),
                int(rows[i, ORDER] + columns[j, ORDER]),
            )
            cos, sin = np.cos(u), np.sin(u) if n or by == _BY_PERIOD else 0.0
            known[0] = np.exp(max(kappa * (cos - 1), -100.0))
            for k in range(n + (by == _BY_PERIOD)):
                known[k + 1] = kappa * _with_cosine(k, 1, cos, sin, known)
            value = known[n]
            if by == _BY_LENGTH:
                value = -2 * kappa * _with_cosine(n, 0, cos, sin, known)
            elif by == _BY_PERIOD:
                value = -n * known[n] - u * known[n + 1]
            result[i, j] = rate**n * (-value if columns[j, ORDER] % 2 else value)
            if symmetric:
                result[j, i] = result[i, j]
        if symmetric:
            result[i, i] *= 1 + rows[i, NUGGET]
    return result


@periodic.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    return _gradients(periodic, inputs, cotangents[0], [_BY_LENGTH, _BY_PERIOD])


def block(of: Routine, rows: Array, columns: Array | None, axis: int, *settings: Array) -> Array:
    """Call one of this module's routines as ``Kernel.block`` is called."""
    symmetric = columns is None
    return of(rows, rows if symmetric else columns, axis, int(symmetric), _PLAIN, *settings)


def _gradients(of: Routine, inputs: Sequence, bar: Array, parameters: Sequence[int]) -> list:
    """A block's derivative in a point is the block of the next derivative there."""
    rows, columns, axis, symmetric, _, *settings = inputs
    by_points = []
    for side, table in enumerate((rows, columns)):
        raised = table[:, ORDER].inc(1)
        tables = (rows, raised) if side else (raised, columns)
        slopes = (bar * of(*tables, axis, 0, _PLAIN, *settings)).sum(axis=1 - side)
        by_points.append(table.zeros_like()[:, axis].set(slopes))
    by_parameters = [
        (bar * of(rows, columns, axis, symmetric, by, *settings)).sum() / value
        for by, value in zip(parameters, settings, strict=False)
    ]
    return [*by_points, None, None, None, *by_parameters] + [None] * (
        len(settings) - len(parameters)
    )

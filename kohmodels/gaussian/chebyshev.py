"""Chebyshev interpolation on [−1, 1]: the fixed basis for a smooth process of one input."""

import numpy as np

from kohmodels.graphs.routines import Matrix, Vector, helper

# Points are taken in blocks, so that memory stays linear and the table stays in the cache.
_BLOCK = 128
_LOG_PRECISION = 36.0


@helper
def nodes_needed(length: float) -> float:
    """Return how many nodes interpolate exp(−(t − s)² / 2ℓ²) to rounding error, for any s.

    On the Bernstein ellipse of parameter eᵘ the function is at most exp(sinh²u / 2ℓ²), so the
    error with m nodes is of order exp(sinh²u / 2ℓ² − mu), for every u > 0. The best u solves
    sinh 2u = 2mℓ², which two rounds of substitution come near.
    """
    u = np.arcsinh(np.sqrt(2 * _LOG_PRECISION) * length)
    count = 2 * _LOG_PRECISION / u
    for _ in range(2):
        u = np.arcsinh(2 * count * length**2) / 2
        count = ((np.sinh(u) / length) ** 2 / 2 + _LOG_PRECISION) / u
    return np.ceil(count) + 1


@helper
def nodes(count: int) -> Vector:
    """Return the roots of the Chebyshev polynomial of degree `count`."""
    roots = np.empty(count)
    for j in range((count + 1) // 2):
        roots[j] = np.cos(np.pi * (j + 0.5) / count)
        roots[count - 1 - j] = -roots[j]
    return roots


@helper
def _fill(table: Matrix, t: Vector, start: int) -> int:
    """Set table[k, i] = T_k(t[start + i]), and return how many points there were."""
    size = min(table.shape[1], len(t) - start)
    points = t[start : start + size]
    for k in range(len(table)):
        row = table[k]
        if k < 2:
            for i in range(size):
                row[i] = points[i] if k else 1.0
        else:
            last, before = table[k - 1], table[k - 2]
            for i in range(size):
                row[i] = 2 * points[i] * last[i] - before[i]
    return size


@helper
def to_coefficients(count: int) -> Matrix:
    """Return C, which maps values at the nodes to the coefficients of their interpolant."""
    table = np.empty((count, count))
    _fill(table, nodes(count), 0)
    for k in range(count):
        for j in range(count):
            table[k, j] *= (2.0 if k else 1.0) / count
    return table


@helper
def project(t: Vector, weights: Vector, rows: Matrix, count: int) -> tuple[Matrix, Matrix]:
    """Return G[j, k] = Σ w T_j T_k and b[c, k] = Σ w rows[c] T_k, summed over the points.

    Since 2 T_j T_k = T_(j+k) + T_|j−k|, G takes only 2m − 1 sums.
    """
    moments = np.zeros(2 * count - 1)
    sums = np.zeros((len(rows), count))
    table = np.empty((len(moments), _BLOCK))
    for start in range(0, len(t), _BLOCK):
        size = _fill(table, t, start)
        w = weights[start:]
        for k in range(len(moments)):
            total, basis = 0.0, table[k]
            for i in range(size):
                total += w[i] * basis[i]
            moments[k] += total
        for c in range(len(rows)):
            row = rows[c, start:]
            for k in range(count):
                total, basis = 0.0, table[k]
                for i in range(size):
                    total += w[i] * row[i] * basis[i]
                sums[c, k] += total
    gram = np.empty((count, count))
    for j in range(count):
        for k in range(count):
            gram[j, k] = (moments[j + k] + moments[abs(j - k)]) / 2
    return gram, sums


@helper
def expand(t: Vector, coefficients: Matrix, covariance: Matrix) -> tuple[Matrix, Vector]:
    """Return each row's series at the points, and the variance of a series with this covariance."""
    count = coefficients.shape[1]
    squared = np.zeros(max(2 * len(covariance) - 1, 0))
    for j in range(len(covariance)):
        for k in range(len(covariance)):
            squared[j + k] += covariance[j, k] / 2
            squared[abs(j - k)] += covariance[j, k] / 2
    values, variance = np.zeros((len(coefficients), len(t))), np.zeros(len(t))
    table = np.empty((max(count, len(squared)), _BLOCK))
    for start in range(0, len(t), _BLOCK):
        size = _fill(table, t, start)
        for c in range(len(coefficients) + 1):
            last = c == len(coefficients)
            series = squared if last else coefficients[c]
            total = variance[start:] if last else values[c, start:]
            for k in range(len(series)):
                weight, basis = series[k], table[k]
                for i in range(size):
                    total[i] += weight * basis[i]
    return values, variance

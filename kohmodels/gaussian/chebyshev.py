"""Chebyshev interpolation on [−1, 1]: the fixed basis for a smooth process of one input."""

import numpy as np

from kohmodels.graphs.routines import Matrix, Vector, helper, inner_loop

# Points are taken in blocks, the last one padded: loops of a fixed length vectorise in full.
# Each pass over a block takes two steps of a recurrence, since memory traffic is what it costs.
_BLOCK = 64


@helper
def nodes_needed(length: float, tolerance: float) -> float:
    """Return how many nodes interpolate exp(−(t − s)² / 2ℓ²) to this error, for any s.

    On the Bernstein ellipse of parameter eᵘ the function is at most exp(sinh²u / 2ℓ²), so the
    error with m nodes is of order exp(sinh²u / 2ℓ² − mu), for every u > 0. The best u solves
    sinh 2u = 2mℓ², which two rounds of substitution come near.
    """
    digits = -np.log(tolerance)
    u = np.arcsinh(np.sqrt(2 * digits) * length)
    count = 2 * digits / u
    for _ in range(2):
        u = np.arcsinh(2 * count * length**2) / 2
        count = ((np.sinh(u) / length) ** 2 / 2 + digits) / u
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
def to_coefficients(count: int) -> Matrix:
    """Return C, which maps values at the nodes to the coefficients of their interpolant."""
    table, roots = np.empty((count, count)), nodes(count)
    for j in range(count):
        last, current = 2 / count * roots[j], 2 / count
        for k in range(count):
            table[k, j] = current if k else current / 2
            last, current = current, 2 * roots[j] * current - last
    return table


@inner_loop
def _load(block: Vector, values: Vector, start: int) -> None:
    size = min(_BLOCK, len(values) - start)
    for i in range(size):
        block[i] = values[start + i]
    for i in range(size, _BLOCK):
        block[i] = 0.0


@helper
def project(t: Vector, weights: Vector, rows: Matrix, count: int) -> tuple[Matrix, Matrix]:
    """Return G[j, k] = Σ w T_j T_k and b[c, k] = Σ w rows[c] T_k, summed over the points.

    Since 2 T_j T_k = T_(j+k) + T_|j−k|, G takes only 2m − 1 sums.
    """
    moments, sums = np.zeros(2 * count - 1), np.zeros((len(rows), count))
    _accumulate(t, weights, rows, np.empty((4, _BLOCK)), moments, sums)
    gram = np.empty((count, count))
    for j in range(count):
        for k in range(count):
            gram[j, k] = (moments[j + k] + moments[abs(j - k)]) / 2
    return gram, sums


@inner_loop
def _accumulate(
    t: Vector, weights: Vector, rows: Matrix, work: Matrix, moments: Vector, sums: Matrix
) -> None:
    points, w, last, current = work[0], work[1], work[2], work[3]
    for start in range(0, len(t), _BLOCK):
        _load(points, t, start)
        _load(w, weights, start)
        for c in range(-1, len(rows)):
            _load(current, weights if c < 0 else rows[c], start)
            for i in range(_BLOCK):
                current[i] *= 1.0 if c < 0 else w[i]
                last[i] = points[i] * current[i]
            # Weighted polynomials obey the same recurrence as the polynomials.
            totals = moments if c < 0 else sums[c]
            for k in range(0, len(totals), 2):
                even, odd = 0.0, 0.0
                for i in range(_BLOCK):
                    twice, this = 2 * points[i], current[i]
                    following = twice * this - last[i]
                    even, odd = even + this, odd + following
                    last[i], current[i] = following, twice * following - this
                totals[k] += even
                if k + 1 < len(totals):
                    totals[k + 1] += odd


@helper
def expand(t: Vector, coefficients: Matrix, covariance: Matrix) -> tuple[Matrix, Vector]:
    """Return each row's series at the points, and the variance of a series with this covariance."""
    squared = np.zeros(max(2 * len(covariance) - 1, 0))
    for j in range(len(covariance)):
        for k in range(len(covariance)):
            squared[j + k] += covariance[j, k] / 2
            squared[abs(j - k)] += covariance[j, k] / 2
    values, variance = np.empty((len(coefficients), len(t))), np.empty(len(t))
    work = np.empty((3, _BLOCK))
    for c in range(len(coefficients)):
        _clenshaw(t, coefficients[c], work, values[c])
    _clenshaw(t, squared, work, variance)
    return values, variance


@inner_loop
def _clenshaw(t: Vector, series: Vector, work: Matrix, values: Vector) -> None:
    points, last, current = work[0], work[1], work[2]
    for start in range(0, len(t), _BLOCK):
        _load(points, t, start)
        for i in range(_BLOCK):
            last[i] = current[i] = 0.0
        for k in range((len(series) - 1) // 2 * 2, -1, -2):
            even, odd = series[k], series[k + 1] if k + 1 < len(series) else 0.0
            for i in range(_BLOCK):
                twice, this = 2 * points[i], current[i]
                following = odd + twice * this - last[i]
                last[i], current[i] = following, even + twice * following - this
        for i in range(min(_BLOCK, len(t) - start)):
            values[start + i] = current[i] - points[i] * last[i]

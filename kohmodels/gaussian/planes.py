"""Sums over points in [−1, 1]², for a basis of products of polynomials.

Basis function k is f_a(t₁) g_b(t₂), where (a, b) is row k of `pairs`, and the rows of `first` and
`second` are the Chebyshev coefficients of f and g. A product of two such functions has twice the
degree, so every sum that the Gram matrix needs lies in one small table of moments.
"""

import numpy as np

from kohmodels.gaussian.chebyshev import nodes, to_coefficients
from kohmodels.gaussian.lapack import inner, outer, times
from kohmodels.graphs.routines import Matrix, Vector, helper, inner_loop


@helper
def project(
    t: Matrix, weights: Vector, rows: Matrix, first: Matrix, second: Matrix, pairs: Matrix
) -> tuple:
    """Return G = Φᵀ diag(w) Φ, and each row times diag(w) Φ."""
    down, across = first.shape[1], second.shape[1]
    left, right = _polynomials(t, 0, 2 * down - 1), _polynomials(t, 1, 2 * across - 1)
    for k in range(len(left)):
        for i in range(len(t)):
            left[k, i] *= weights[i]
    table = inner(times(_products(first), inner(left, right)), _products(second))
    gram = np.empty((len(pairs), len(pairs)))
    for k in range(len(pairs)):
        for j in range(len(pairs)):
            gram[k, j] = table[_cell(pairs, k, j, 0), _cell(pairs, k, j, 1)]
    sums, weighted = np.empty((len(rows), len(pairs))), np.empty((down, len(t)))
    for c in range(len(rows)):
        for k in range(down):
            for i in range(len(t)):
                weighted[k, i] = left[k, i] * rows[c, i]
        grid = inner(times(first, inner(weighted, right[:across])), second)
        for k in range(len(pairs)):
            sums[c, k] = grid[int(pairs[k, 0]), int(pairs[k, 1])]
    return gram, sums


@helper
def expand(
    t: Matrix, values: Matrix, covariance: Matrix, first: Matrix, second: Matrix, pairs: Matrix
) -> tuple:
    """Return Φ times each row of values, and the diagonal of Φ covariance Φᵀ."""
    left, right = _polynomials(t, 0, 2 * first.shape[1]), _polynomials(t, 1, 2 * second.shape[1])
    result, variance = np.zeros((len(values), len(t))), np.zeros(len(t))
    grid = np.zeros((len(first), len(second)))
    for c in range(len(values)):
        for k in range(len(pairs)):
            grid[int(pairs[k, 0]), int(pairs[k, 1])] = values[c, k]
        _evaluate(times(outer(first, grid), second), left, right, result[c])
    if len(covariance):
        ours, theirs = _products(first), _products(second)
        table = np.zeros((len(ours), len(theirs)))
        for k in range(len(pairs)):
            for j in range(len(pairs)):
                table[_cell(pairs, k, j, 0), _cell(pairs, k, j, 1)] += covariance[k, j]
        _evaluate(times(outer(ours, table), theirs), left, right, variance)
    return result, variance


@helper
def _polynomials(t: Matrix, axis: int, count: int) -> Matrix:
    """Return T_k at each point's coordinate, a row for each k."""
    table = np.empty((count, len(t)))
    for i in range(len(t)):
        table[0, i], table[1, i] = 1.0, t[i, axis]
    for k in range(2, count):
        for i in range(len(t)):
            table[k, i] = 2 * table[1, i] * table[k - 1, i] - table[k - 2, i]
    return table


@helper
def _products(series: Matrix) -> Matrix:
    """Return the Chebyshev coefficients of f_a f_c for c ≤ a, in row a (a + 1) / 2 + c."""
    count, fine = len(series), 2 * series.shape[1] - 1
    at_nodes = times(series, _polynomials(nodes(fine).reshape((fine, 1)), 0, series.shape[1]))
    values = np.empty((count * (count + 1) // 2, fine))
    for a in range(count):
        for c in range(a + 1):
            for p in range(fine):
                values[a * (a + 1) // 2 + c, p] = at_nodes[a, p] * at_nodes[c, p]
    return inner(values, to_coefficients(fine))


@inner_loop
def _cell(pairs: Matrix, k: int, j: int, axis: int) -> int:
    """Return the row of :func:`_products` for two basis functions' factors along one axis."""
    a, c = int(pairs[k, axis]), int(pairs[j, axis])
    return max(a, c) * (max(a, c) + 1) // 2 + min(a, c)


@helper
def _evaluate(series: Matrix, left: Matrix, right: Matrix, total: Vector) -> None:
    partial = outer(series, left[: len(series)])
    for k in range(len(partial)):
        for i in range(len(total)):
            total[i] += partial[k, i] * right[k, i]

"""Interpolation on [−1, 1]² from a grid of Chebyshev nodes: the fixed basis for two inputs.

Node (a, b) is number a × across + b, and its basis function is L_a(t₁) L_b(t₂), with L a Lagrange
polynomial. A product of two of these has twice the degree, so every sum over the points that the
Gram matrix needs lies in one small table of moments.
"""

import numpy as np

from kohmodels.gaussian.chebyshev import nodes, to_coefficients
from kohmodels.gaussian.lapack import inner, outer, times
from kohmodels.graphs.routines import Matrix, Vector, helper


@helper
def project(t: Matrix, weights: Vector, rows: Matrix, down: int, across: int) -> tuple:
    """Return G = Φᵀ diag(w) Φ, and each row times diag(w) Φ."""
    first, second = _polynomials(t, 0, 2 * down - 1), _polynomials(t, 1, 2 * across - 1)
    for k in range(len(first)):
        for i in range(len(t)):
            first[k, i] *= weights[i]
    pairs = inner(times(_products(down), inner(first, second)), _products(across))
    sums, weighted = np.empty((len(rows), down * across)), np.empty((down, len(t)))
    for c in range(len(rows)):
        for k in range(down):
            for i in range(len(t)):
                weighted[k, i] = first[k, i] * rows[c, i]
        moments = inner(weighted, second[:across])
        at_nodes = times(outer(to_coefficients(down), moments), to_coefficients(across)).ravel()
        for j in range(down * across):
            sums[c, j] = at_nodes[j]
    return _regrouped(pairs, down, down, across, across), sums


@helper
def expand(t: Matrix, values: Matrix, covariance: Matrix, across: int) -> tuple:
    """Return Φ times each row of values, and the diagonal of Φ covariance Φᵀ."""
    down = values.shape[1] // across
    first, second = _polynomials(t, 0, 2 * down - 1), _polynomials(t, 1, 2 * across - 1)
    result, variance = np.zeros((len(values), len(t))), np.zeros(len(t))
    for c in range(len(values)):
        grid = values[c].copy().reshape((down, across))
        series = inner(times(to_coefficients(down), grid), to_coefficients(across))
        _evaluate(series, first, second, result[c])
    if len(covariance):
        pairs = _regrouped(covariance, down, across, down, across)
        _evaluate(times(outer(_products(down), pairs), _products(across)), first, second, variance)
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
def _products(count: int) -> Matrix:
    """Return the Chebyshev coefficients of L_a L_c, in row a × count + c."""
    fine = 2 * count - 1
    lagrange = outer(to_coefficients(count), _polynomials(nodes(fine).reshape((fine, 1)), 0, count))
    values = np.empty((count * count, fine))
    for a in range(count):
        for c in range(count):
            for p in range(fine):
                values[a * count + c, p] = lagrange[a, p] * lagrange[c, p]
    return inner(values, to_coefficients(fine))


@helper
def _regrouped(matrix: Matrix, first: int, second: int, third: int, fourth: int) -> Matrix:
    """Return M[(a, c), (b, d)] from M[(a, b), (c, d)], given the ranges of a, b, c and d."""
    result = np.empty((first * third, second * fourth))
    for a in range(first):
        for b in range(second):
            for c in range(third):
                for d in range(fourth):
                    result[a * third + c, b * fourth + d] = matrix[a * second + b, c * fourth + d]
    return result


@helper
def _evaluate(series: Matrix, first: Matrix, second: Matrix, total: Vector) -> None:
    partial = outer(series, first[: len(series)])
    for k in range(len(partial)):
        for i in range(len(total)):
            total[i] += partial[k, i] * second[k, i]

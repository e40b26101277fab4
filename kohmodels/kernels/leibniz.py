"""The derivative blocks of a product of kernels, by Leibniz's rule.

∂ᵐ∂′ⁿ(k₁k₂) = Σᵢ Σⱼ C(m, i) C(n, j) ∂ⁱ∂′ʲk₁ ∂ᵐ⁻ⁱ∂′ⁿ⁻ʲk₂. So each factor is evaluated on a longer
table, in which every functional is preceded by those of lower order at its point.
"""

from collections.abc import Callable, Sequence

import numpy as np

from kohmodels.graphs.routines import Array, Matrix, helper, routine
from kohmodels.kernels.functionals import ORDER


def product(first: Callable, second: Callable, rows: Array, columns: Array | None) -> Array:
    """Return the block of a product, from its two factors' ``block`` methods."""
    tables = _with_lower_orders(rows), None if columns is None else _with_lower_orders(columns)
    return _combine(first(*tables), second(*tables), rows, rows if columns is None else columns)


@helper
def _starts(table: Matrix) -> np.ndarray:
    """Return where each functional's rows begin in the longer table, and where the last end."""
    starts = np.zeros(len(table) + 1, np.int64)
    for i in range(len(table)):
        starts[i + 1] = starts[i] + int(table[i, ORDER]) + 1
    return starts


@routine
def _with_lower_orders(table: Matrix) -> Matrix:
    starts = _starts(table)
    longer = np.empty((starts[-1], table.shape[1]))
    for i in range(len(table)):
        for row in range(starts[i], starts[i + 1]):
            for column in range(table.shape[1]):
                longer[row, column] = table[i, column]
            longer[row, ORDER] = row - starts[i]
    return longer


@_with_lower_orders.pullback
def _(*_: Sequence) -> list:
    return [None]


@helper
def _places(table: Matrix) -> tuple:
    """For each row of the longer table: its functional, its complement's row, and C(m, i)."""
    starts = _starts(table)
    owner, partner = np.empty(starts[-1], np.int64), np.empty(starts[-1], np.int64)
    weight = np.empty(starts[-1])
    for k in range(len(table)):
        order, binomial = starts[k + 1] - starts[k] - 1, 1.0
        for i in range(order + 1):
            row = starts[k] + i
            owner[row], partner[row], weight[row] = k, starts[k] + order - i, binomial
            binomial *= (order - i) / (i + 1)
    return owner, partner, weight


@routine
def _combine(first: Matrix, second: Matrix, rows: Matrix, columns: Matrix) -> Matrix:
    (row, up, left), (column, across, right) = _places(rows), _places(columns)
    result = np.zeros((len(rows), len(columns)))
    for i in range(len(row)):
        for j in range(len(column)):
            result[row[i], column[j]] += left[i] * right[j] * first[i, j] * second[up[i], across[j]]
    return result


@routine
def _adjoint(other: Matrix, rows: Matrix, columns: Matrix, result_bar: Matrix) -> Matrix:
    """Return the gradient in either factor, given the other."""
    (row, up, left), (column, across, right) = _places(rows), _places(columns)
    bar = np.empty(other.shape)
    for i in range(len(row)):
        for j in range(len(column)):
            bar[i, j] = left[i] * right[j] * other[up[i], across[j]] * result_bar[row[i], column[j]]
    return bar


@_combine.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    first, second, *tables = inputs
    return [*(_adjoint(other, *tables, *cotangents) for other in (second, first)), None, None]

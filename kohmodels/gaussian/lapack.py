"""BLAS and LAPACK for routines, on C-ordered matrices.

Fortran sees a C-ordered matrix transposed, so each call asks for the transposed operation.
Arguments go by address: one small array holds the integers, and one the letters.
"""

import numpy as np
from numba import types

from kohmodels.graphs.routines import Matrix, Vector, from_scipy, helper


def _bind(library: str, name: str, arguments: int) -> types.ExternalFunction:
    signature = types.void(*[types.voidptr] * arguments)
    return from_scipy(f"scipy.linalg.cython_{library}", name, signature)


_dgemm = _bind("blas", "dgemm", 13)
_dtrsm = _bind("blas", "dtrsm", 11)
_dpotrf = _bind("lapack", "dpotrf", 5)
_dpotri = _bind("lapack", "dpotri", 5)

_LETTERS = np.frombuffer(b"NTLU", dtype=np.uint8)
_NO, _TRANSPOSE, _LEFT, _UPPER = range(4)
_ONE_ZERO = np.array([1.0, 0.0])

# Below this order plain loops beat LAPACK's set-up, and wake none of its threads.
_SMALL = 32


@helper
def _at(array: np.ndarray, index: int) -> int:
    return array.ctypes.data + index * array.itemsize


@helper
def _integers(a: int, b: int, c: int, d: int, e: int) -> np.ndarray:
    values = np.empty(5, np.int32)
    values[0], values[1], values[2], values[3], values[4] = a, b, c, d, e
    return values


@helper
def _product(a: Matrix, flip_a: int, b: Matrix, flip_b: int) -> Matrix:
    rows, inner, columns = a.shape[flip_a], a.shape[1 - flip_a], b.shape[1 - flip_b]
    result = np.zeros((rows, columns))
    sizes = _integers(columns, rows, inner, b.shape[1], a.shape[1])
    if rows * inner * columns > 0:
        _dgemm(
            _at(_LETTERS, flip_b), _at(_LETTERS, flip_a),
            _at(sizes, 0), _at(sizes, 1), _at(sizes, 2), _at(_ONE_ZERO, 0),
            b.ctypes.data, _at(sizes, 3), a.ctypes.data, _at(sizes, 4),
            _at(_ONE_ZERO, 1), result.ctypes.data, _at(sizes, 0),
        )  # fmt: skip
    return result[: sizes[1]]  # Reading `sizes` keeps it alive through the call.


@helper
def times(a: Matrix, b: Matrix) -> Matrix:
    """Return A B."""
    return _product(a, 0, b, 0)


@helper
def inner(a: Matrix, b: Matrix) -> Matrix:
    """Return A Bᵀ, the inner products of their rows."""
    return _product(a, 0, b, 1)


@helper
def outer(a: Matrix, b: Matrix) -> Matrix:
    """Return Aᵀ B, the sum of the outer products of their rows."""
    return _product(a, 1, b, 0)


@helper
def cholesky(matrix: Matrix) -> float:
    """Overwrite the lower triangle of A with L, where A = L Lᵀ. Return log |A|, or NaN."""
    n = len(matrix)
    if n > _SMALL:
        sizes = _integers(n, n, n, n, n)
        _dpotrf(
            _at(_LETTERS, _UPPER), _at(sizes, 0), matrix.ctypes.data, _at(sizes, 0), _at(sizes, 1)
        )
        if sizes[1] != 0:
            return np.nan
    else:
        for i in range(n):
            for j in range(i + 1):
                rest = matrix[i, j]
                for k in range(j):
                    rest -= matrix[i, k] * matrix[j, k]
                matrix[i, j] = np.sqrt(rest) if i == j else rest / matrix[j, j]
    logdet = 0.0
    for i in range(n):
        logdet += 2 * np.log(matrix[i, i])
    return logdet if np.isfinite(logdet) else np.nan


@helper
def solve_triangular(factor: Matrix, rows: Matrix, transposed: bool) -> None:
    """Overwrite each row b with L⁻¹b, or with L⁻ᵀb."""
    count, n = rows.shape
    sizes = _integers(n, count, n, n, n)
    if n * count > 0:
        _dtrsm(
            _at(_LETTERS, _LEFT), _at(_LETTERS, _UPPER),
            _at(_LETTERS, _NO if transposed else _TRANSPOSE), _at(_LETTERS, _NO),
            _at(sizes, 0), _at(sizes, 1), _at(_ONE_ZERO, 0),
            factor.ctypes.data, _at(sizes, 0), rows.ctypes.data, _at(sizes, 0),
        )  # fmt: skip
    assert sizes[0] == n  # Reading `sizes` keeps it alive through the call.


@helper
def invert(factor: Matrix) -> Matrix:
    """Return A⁻¹ from the Cholesky factor of A, which is used up."""
    n = len(factor)
    if n <= _SMALL:
        half = np.zeros((n, n))
        for i in range(n):
            half[i, i] = 1.0
        solve_triangular(factor, half, False)
        return inner(half, half)
    sizes = _integers(n, n, n, n, n)
    _dpotri(_at(_LETTERS, _UPPER), _at(sizes, 0), factor.ctypes.data, _at(sizes, 0), _at(sizes, 1))
    for i in range(sizes[0]):
        for j in range(i):
            factor[j, i] = factor[i, j]
    return factor


@helper
def low_rank_root(matrix: Matrix, scale: Vector) -> Matrix:
    """Return F with Fᵀ F = A and as few rows as rounding allows, by pivoted Cholesky.

    A need only be semi-definite. What is left of A[i, i] counts as zero below 1e-15 scale[i].
    """
    n = len(matrix)
    root = np.empty((n, n))
    left = np.empty(n)
    for i in range(n):
        left[i] = matrix[i, i]
    for rank in range(n):
        pivot, largest = -1, 1e-15
        for i in range(n):
            if left[i] > largest * scale[i]:
                pivot, largest = i, left[i] / scale[i]
        if pivot < 0:
            return root[:rank]
        row = root[rank]
        for i in range(n):
            row[i] = matrix[pivot, i]
        for k in range(rank):
            earlier, weight = root[k], root[k, pivot]
            for i in range(n):
                row[i] -= weight * earlier[i]
        shrink = 1 / np.sqrt(left[pivot])
        for i in range(n):
            row[i] *= shrink
            left[i] -= row[i] * row[i]
        left[pivot] = 0.0
    return root


@helper
def part(matrix: Matrix, top: int, bottom: int, left: int, right: int) -> Matrix:
    """Return a copy of matrix[top:bottom, left:right]. Loops compile far sooner than slices."""
    result = np.empty((bottom - top, right - left))
    for i in range(bottom - top):
        for j in range(right - left):
            result[i, j] = matrix[top + i, left + j]
    return result


@helper
def add(target: Matrix, top: int, left: int, weight: float, source: Matrix) -> None:
    """Add a multiple of the source to the block of the target that starts at (top, left)."""
    for i in range(source.shape[0]):
        row = target[top + i, left:]
        for j in range(source.shape[1]):
            row[j] += weight * source[i, j]

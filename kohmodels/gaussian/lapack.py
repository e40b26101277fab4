"""BLAS and LAPACK for routines, on C-ordered matrices.

Fortran sees a C-ordered matrix transposed, so each call asks for the transposed operation.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kohmodels.graphs.routines import Matrix, Vector, from_scipy, helper, inner_loop


def _bind(library: str, name: str, arguments: int) -> types.ExternalFunction:
    signature = types.void(*[types.voidptr] * arguments)
    return from_scipy(f"scipy.linalg.cython_{library}", name, signature)


_dgemm = _bind("blas", "dgemm", 13)
_dtrsm = _bind("blas", "dtrsm", 11)
_dpotrf = _bind("lapack", "dpotrf", 5)
_dpotri = _bind("lapack", "dpotri", 5)
_dsyev = _bind("lapack", "dsyev", 9)

_NO, _TRANSPOSE, _LEFT, _UPPER, _VECTORS = b"NTLUV"

# Below these sizes plain loops beat the library's set-up, and wake none of its threads.
_SMALL_ORDER, _FEW_PRODUCTS = 32, 600


@intrinsic
def _ref(_: Any, value: Any) -> tuple:
    """Return the address of a copy on the stack, as Fortran takes its arguments."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Sequence) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, arguments[0]), cgutils.voidptr_t)

    return types.voidptr(value), generate


@inner_loop
def _multiply(a: Matrix, flip_a: int, b: Matrix, flip_b: int, result: Matrix) -> None:
    (rows, columns), depth = result.shape, a.shape[1 - flip_a]
    if rows * depth * columns < _FEW_PRODUCTS:
        for i in range(rows):
            for j in range(columns):
                total = 0.0
                for k in range(depth):
                    total += (a[k, i] if flip_a else a[i, k]) * (b[j, k] if flip_b else b[k, j])
                result[i, j] = total
        return
    _dgemm(
        _ref(np.uint8(_TRANSPOSE if flip_b else _NO)),
        _ref(np.uint8(_TRANSPOSE if flip_a else _NO)),
        _ref(np.int32(columns)), _ref(np.int32(rows)), _ref(np.int32(depth)), _ref(1.0),
        b.ctypes.data, _ref(np.int32(b.shape[1])), a.ctypes.data, _ref(np.int32(a.shape[1])),
        _ref(0.0), result.ctypes.data, _ref(np.int32(columns)),
    )  # fmt: skip


@helper
def _product(a: Matrix, flip_a: int, b: Matrix, flip_b: int) -> Matrix:
    result = np.empty((a.shape[flip_a], b.shape[1 - flip_b]))
    _multiply(a, flip_a, b, flip_b, result)
    return result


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


@inner_loop
def cholesky(matrix: Matrix) -> float:
    """Overwrite the lower triangle of A with L, where A = L Lᵀ. Return log |A|, or NaN."""
    n = len(matrix)
    if n > _SMALL_ORDER:
        # A failure leaves a pivot that is not positive, so the logarithm reports it.
        order = _ref(np.int32(n))
        _dpotrf(_ref(np.uint8(_UPPER)), order, matrix.ctypes.data, order, _ref(np.int32(0)))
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


@inner_loop
def solve_triangular(factor: Matrix, rows: Matrix, transposed: bool) -> None:
    """Overwrite each row b with L⁻¹b, or with L⁻ᵀb."""
    count, n = rows.shape
    if count * n * n < _FEW_PRODUCTS:
        for c in range(count):
            for step in range(n):
                i = n - 1 - step if transposed else step
                rest = rows[c, i]
                for k in range(i + 1 if transposed else 0, n if transposed else i):
                    rest -= (factor[k, i] if transposed else factor[i, k]) * rows[c, k]
                rows[c, i] = rest / factor[i, i]
        return
    order = _ref(np.int32(n))
    _dtrsm(
        _ref(np.uint8(_LEFT)), _ref(np.uint8(_UPPER)),
        _ref(np.uint8(_NO if transposed else _TRANSPOSE)), _ref(np.uint8(_NO)),
        order, _ref(np.int32(count)), _ref(1.0), factor.ctypes.data, order, rows.ctypes.data, order,
    )  # fmt: skip


@helper
def invert(factor: Matrix) -> Matrix:
    """Return A⁻¹ from the Cholesky factor of A, which is used up."""
    n = len(factor)
    if n <= _SMALL_ORDER:
        half = np.zeros((n, n))
        for i in range(n):
            half[i, i] = 1.0
        solve_triangular(factor, half, False)
        return inner(half, half)
    order = _ref(np.int32(n))
    _dpotri(_ref(np.uint8(_UPPER)), order, factor.ctypes.data, order, _ref(np.int32(0)))
    for i in range(n):
        for j in range(i):
            factor[j, i] = factor[i, j]
    return factor


@helper
def eigen(matrix: Matrix) -> Vector:
    """Overwrite a symmetric matrix with its eigenvectors, as rows. Return the values, rising."""
    n = len(matrix)
    values, work, order = np.empty(n), np.empty(40 * n + 1), _ref(np.int32(max(n, 1)))
    _dsyev(
        _ref(np.uint8(_VECTORS)), _ref(np.uint8(_UPPER)), _ref(np.int32(n)), matrix.ctypes.data,
        order, values.ctypes.data, work.ctypes.data, _ref(np.int32(len(work))), _ref(np.int32(0)),
    )  # fmt: skip
    work[0] = 0.0  # An address alone would not keep the array alive through the call.
    return values


@helper
def diagonal(matrix: Matrix) -> Vector:
    """Return a copy of the diagonal."""
    entries = np.empty(len(matrix))
    for i in range(len(matrix)):
        entries[i] = matrix[i, i]
    return entries


@helper
def low_rank_root(matrix: Matrix, scale: Vector) -> Matrix:
    """Return F with Fᵀ F = A and as few rows as rounding allows, by pivoted Cholesky.

    A need only be semi-definite. What is left of A[i, i] counts as zero below 1e-15 scale[i].
    """
    root = np.empty(matrix.shape)
    return root[: _pivot(matrix, scale, root, np.empty(len(matrix)))]


@inner_loop
def _pivot(matrix: Matrix, scale: Vector, root: Matrix, left: Vector) -> int:
    n = len(matrix)
    for i in range(n):
        left[i] = matrix[i, i]
    for rank in range(n):
        pivot, largest = -1, 1e-15
        for i in range(n):
            if left[i] > largest * scale[i]:
                pivot, largest = i, left[i] / scale[i]
        if pivot < 0:
            return rank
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
    return n


@helper
def part(matrix: Matrix, top: int, bottom: int, left: int, right: int) -> Matrix:
    """Return a copy of matrix[top:bottom, left:right]. Loops compile far sooner than slices."""
    result = np.empty((bottom - top, right - left))
    for i in range(bottom - top):
        for j in range(right - left):
            result[i, j] = matrix[top + i, left + j]
    return result


@inner_loop
def add(target: Matrix, top: int, left: int, weight: float, source: Matrix) -> None:
    """Add a multiple of the source to the block of the target that starts at (top, left)."""
    for i in range(source.shape[0]):
        row = target[top + i, left:]
        for j in range(source.shape[1]):
            row[j] += weight * source[i, j]

"""Conditioning for a process of two inputs whose covariance is a product, K₁ ⊗ K₂.

Along each input, the eigenvectors of K at Chebyshev nodes give the process's modes. Most products
of two modes have no variance to speak of, so a quarter as many stand for the whole grid of nodes,
and that grid's covariance is never formed. Scaled to unit variance, the modes take the place of g
in :mod:`conditioning`.
"""

from collections.abc import Sequence

import numpy as np

from kohmodels.gaussian import chebyshev, conditioning, planes
from kohmodels.gaussian.conditioning import Conditioned, Results
from kohmodels.gaussian.lapack import (
    add,
    cholesky,
    diagonal,
    eigen,
    inner,
    invert,
    low_rank_root,
    outer,
    part,
    solve_triangular,
    times,
)
from kohmodels.graphs.routines import Array, Matrix, Vector, helper, routine

# A mode is left out below this share of the tolerance. Together such modes have some ten times the
# variance of the largest, and residuals that δ cannot explain magnify their loss.
_NEGLIGIBLE, _ROUNDING = 1 / 300, 1e-15


def condition_separable(
    residuals: Array,
    covariances: Sequence[Array],
    kept: int,
    noise: Array,
    t: Array,
    tolerance: Array,
    *,
    brief: bool = False,
) -> Conditioned:
    """Like ``condition``, given each input's covariance over its nodes and then the kept entries.

    `tolerance` is the share of the variance that may be left out. If it is 0, the covariances are
    over the points themselves, not nodes.
    """
    joint, *modes = _modes(*covariances, kept, tolerance)
    return Conditioned(*_regress(residuals, joint, noise, t, *modes, kept, int(brief)))


@helper
def _axis_modes(covariance: Matrix, nodes: int, least: float) -> tuple[Matrix, Vector]:
    """Return a root of K whose rows are orthogonal over the nodes, and their shares of it there."""
    root = low_rank_root(covariance, diagonal(covariance))
    at_nodes = part(root, 0, len(root), 0, nodes)
    vectors = inner(at_nodes, at_nodes)
    shares, first = eigen(vectors), 0
    for i in range(len(shares)):
        shares[i] /= nodes * covariance[0, 0]
        first += shares[i] <= least
    return times(vectors[first:], root), shares[first:].copy()


@routine
def _modes(
    first: Matrix, second: Matrix, kept: int, tolerance: float
) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """Return the covariance of the modes and the kept entries, each input's root, and the pairs."""
    if tolerance == 0:
        return first * second, np.empty((0, 0)), np.empty((0, 0)), np.empty((0, 2))
    down, across = len(first) - kept, len(second) - kept
    least = max(_NEGLIGIBLE * tolerance, _ROUNDING)
    ours, our_shares = _axis_modes(first, down, least)
    theirs, their_shares = _axis_modes(second, across, least)
    pairs, count = np.empty((len(ours) * len(theirs), 2)), 0
    for a in range(len(ours)):
        for b in range(len(theirs)):
            pairs[count, 0], pairs[count, 1] = a, b
            count += our_shares[a] * their_shares[b] > least
    joint = np.zeros((count + kept, count + kept))
    for k in range(count):
        joint[k, k], a, b = 1.0, int(pairs[k, 0]), int(pairs[k, 1])
        for v in range(kept):
            joint[count + v, k] = joint[k, count + v] = ours[a, down + v] * theirs[b, across + v]
    for u in range(kept):
        for v in range(kept):
            joint[count + u, count + v] = first[down + u, down + v] * second[across + u, across + v]
    return joint, ours, theirs, pairs[:count].copy()


@routine
def _modes_adjoint(
    own: Matrix,
    other: Matrix,
    root: Matrix,
    other_root: Matrix,
    pairs: Matrix,
    bar: Matrix,
    axis: int,
) -> Matrix:
    """Return the gradient in one input's covariance. A mode is a fixed sum W g over the nodes."""
    count, kept = len(pairs), len(bar) - len(pairs)
    if not count:
        return bar * other
    nodes, others = len(own) - kept, len(other) - kept
    by_mode, cross = np.zeros((len(root), len(root))), np.zeros((kept, len(root)))
    for k in range(count):
        a, b = int(pairs[k, axis]), int(pairs[k, 1 - axis])
        for j in range(count):
            if pairs[j, 1 - axis] == b:
                by_mode[a, int(pairs[j, axis])] += bar[k, j]
        for v in range(kept):
            cross[v, a] += (bar[count + v, k] + bar[k, count + v]) * other_root[b, others + v]
    sums = part(root, 0, len(root), 0, nodes)
    squares = inner(sums, sums)
    for a in range(len(sums)):
        for i in range(nodes):
            sums[a, i] /= squares[a, a]
    result = np.zeros(own.shape)
    add(result, 0, 0, 1.0, outer(sums, times(by_mode, sums)))
    add(result, nodes, 0, 1.0, times(cross, sums))
    for u in range(kept):
        for v in range(kept):
            result[nodes + u, nodes + v] = bar[count + u, count + v] * other[others + u, others + v]
    return result


@_modes.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    (first, second), (_, ours, theirs, pairs), bar = inputs[:2], outputs, cotangents[0]
    return [
        _modes_adjoint(first, second, ours, theirs, pairs, bar, 0),
        _modes_adjoint(second, first, theirs, ours, pairs, bar, 1),
        None,
        None,
    ]


@helper
def _series(root: Matrix, kept: int) -> Matrix:
    nodes = root.shape[1] - kept
    return inner(part(root, 0, len(root), 0, nodes), chebyshev.to_coefficients(nodes))


@routine
def _regress(
    residuals: Matrix,
    joint: Matrix,
    noise: Vector,
    t: Matrix,
    ours: Matrix,
    theirs: Matrix,
    pairs: Matrix,
    kept: int,
    brief: int,
) -> Results:
    """The modes' precision given r is B = I + Φᵀ D⁻¹ Φ, and so Φᵀ C⁻¹ Φ = I − B⁻¹."""
    count, rank, total = len(residuals), len(pairs), len(joint)
    if not rank:
        return conditioning.dense(residuals, joint, noise, brief)
    basis = _series(ours, kept), _series(theirs, kept), pairs
    logdet, inverse_noise = conditioning.inverted(noise)
    factor, sums = planes.project(t, inverse_noise, residuals, *basis)
    for k in range(rank):
        factor[k, k] += 1.0
    logdet += cholesky(factor)

    loadings, solved = part(joint, rank, total, 0, rank), np.zeros((count + kept, rank))
    add(solved, 0, 0, 1.0, sums)
    add(solved, count, 0, 1.0, loadings)
    solve_triangular(factor, solved, False)
    remaining = part(joint, rank, total, rank, total)
    add(remaining, 0, 0, -1.0, inner(loadings, loadings))
    add(remaining, 0, 0, 1.0, inner(solved[count:], solved[count:]))
    solved = solved[: count if brief else count + kept]
    solve_triangular(factor, solved, True)
    means, spread = solved[:count], np.empty((0, 0)) if brief else invert(factor)
    weights, precision = planes.expand(t, solved, spread, *basis)
    gram = conditioning.weigh(residuals, inverse_noise, means, weights, precision)
    shift = inner(means, loadings)

    for v in range(len(solved) - count):
        for k in range(rank):
            solved[count + v, k] = loadings[v, k] - solved[count + v, k]
    for k in range(len(spread)):
        for j in range(rank):
            spread[k, j] = (k == j) - spread[k, j]
    return logdet, gram, shift, remaining, weights, precision, solved, spread


_regress.pullback(conditioning.pull_back)

"""A surrogate's error at some points as loadings on standard normals, with its gradient in θ.

Each of G processes has the covariance C = P ± B Bᵀ over n points, where B = (X ∘ g) Rᵀ and only
the features g depend on θ. The first a points are anchors: with L Lᵀ = C_aa, the process is A ξ
for A = C_na L⁻ᵀ, plus a remainder that is taken as independent. Arrays stack the G processes
down their rows.

Where runs are whole curves, many features are equal. B is then Σ_s g_s T_s over the distinct ones,
and the matrices T_s, which :func:`folded` sums beforehand, are given in place of X.
"""

from collections.abc import Sequence

import numpy as np

from kohmodels.gaussian.lapack import add, cholesky, inner, outer, part, solve_triangular, times
from kohmodels.graphs.routines import Matrix, Vector, inner_loop, or_zeros, routine

# A product of matrices does about three times as much in the time that a sum of them takes.
_FOLDING_GAIN, _MOST_FOLDED = 3, 2**20


def folded(
    at_inputs: np.ndarray, root: np.ndarray, kinds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (G, S n, r) matrices T and a feature for each, or X and none if that is cheaper.

    Features of one kind are the same function of θ.
    """
    distinct = np.unique(kinds, return_index=True)[1]
    size = len(distinct) * at_inputs[..., 0].size * root.shape[1]
    if _FOLDING_GAIN * len(distinct) > len(kinds) or size > _MOST_FOLDED:
        return at_inputs, distinct[:0]
    masks = (kinds == kinds[first] for first in distinct)
    return np.hstack([at_inputs[..., mask] @ root[..., mask].mT for mask in masks]), distinct


@routine
def load(
    features: Matrix,  # g: (G, m)
    at_inputs: Matrix,  # X: (G n, m), or T: (G S n, r)
    root: Matrix,  # R: (G r, m)
    prior: Matrix,  # (G n, a + 1): P's columns for the anchors, then its diagonal
    mix: Matrix,  # (G J, outputs): each output's loading on J copies of each process
    places: Matrix,  # (2, size): the output and the point of each result
    distinct: Vector,  # The feature of each T_s, if those are given
    sign: float,
) -> tuple[Matrix, Vector, Matrix, Matrix]:
    """Return the (a J, size) factor and the remainder's variance, then B and A for the adjoint."""
    groups, width = features.shape
    n, rank, copies = len(prior) // groups, len(root) // groups, len(mix) // groups
    anchors, size = prior.shape[1] - 1, places.shape[1]
    factor, diagonal = np.zeros((anchors * copies, size)), np.zeros(size)
    all_b, all_a = np.zeros((groups * n, rank)), np.zeros((groups * n, anchors))
    for g in range(groups):
        if len(distinct):
            b = np.zeros((n, rank))
            for s in range(len(distinct)):
                top = (g * len(distinct) + s) * n
                _add_multiple(b, features[g, int(distinct[s])], at_inputs[top : top + n])
        else:
            terms = np.empty((n, width))
            for i in range(n):
                for k in range(width):
                    terms[i, k] = at_inputs[g * n + i, k] * features[g, k]
            b = inner(terms, root[g * rank : (g + 1) * rank])
        left = np.empty(n)
        a = part(prior, g * n, (g + 1) * n, 0, anchors)
        add(a, 0, 0, sign, inner(b, b[:anchors]))
        lower = a[:anchors].copy()
        failed = 0 * cholesky(lower)
        solve_triangular(lower, a, False)
        for i in range(n):
            left[i] = prior[g * n + i, anchors]
            for k in range(rank):
                left[i] += sign * b[i, k] ** 2
            for k in range(anchors):
                left[i] -= a[i, k] ** 2
            left[i] = (max(left[i], 0.0) if i >= anchors else 0.0) + failed
        for j in range(copies):
            for place in range(size):
                weight, i = mix[g * copies + j, int(places[0, place])], int(places[1, place])
                if weight != 0:
                    diagonal[place] += weight**2 * left[i]
                    for k in range(anchors):
                        factor[k * copies + j, place] += weight * a[i, k]
        add(all_b, g * n, 0, 1.0, b)
        add(all_a, g * n, 0, 1.0, a)
    return factor, diagonal, all_b, all_a


@routine
def _load_adjoint(
    at_inputs: Matrix,
    root: Matrix,
    mix: Matrix,
    places: Matrix,
    distinct: Vector,
    sign: float,
    all_b: Matrix,
    all_a: Matrix,
    factor_bar: Matrix,
    diagonal_bar: Vector,
) -> Matrix:
    """C̄_na = Ā L⁻¹, and L adds C̄_aa = −L⁻ᵀ Φ(Āᵀ A) L⁻¹, where Φ keeps the lower half."""
    rank, anchors, width = all_b.shape[1], all_a.shape[1], root.shape[1]
    groups, copies = len(root) // rank, len(factor_bar) // anchors
    n = len(all_a) // groups
    features_bar = np.zeros((groups, width))
    for g in range(groups):
        b, a = all_b[g * n : (g + 1) * n].copy(), all_a[g * n : (g + 1) * n].copy()
        a_bar, left_bar = np.zeros((n, anchors)), np.zeros(n)
        for j in range(copies):
            for place in range(places.shape[1]):
                weight, i = mix[g * copies + j, int(places[0, place])], int(places[1, place])
                if weight != 0:
                    left_bar[i] += weight**2 * diagonal_bar[place] * (i >= anchors)
                    for k in range(anchors):
                        a_bar[i, k] += weight * factor_bar[k * copies + j, place]
        for i in range(n):
            for k in range(anchors):
                a_bar[i, k] -= 2 * left_bar[i] * a[i, k]
        lower, half = a[:anchors], outer(a, a_bar)
        for i in range(anchors):
            half[i, i] /= 2
            for k in range(i):
                half[i, k] = 0.0
        solve_triangular(lower, half, True)
        for i in range(anchors):
            for k in range(anchors):
                a_bar[i, k] -= half[k, i]
        solve_triangular(lower, a_bar, True)
        b_bar = times(a_bar, b[:anchors])
        add(b_bar, 0, 0, 1.0, outer(a_bar, b))
        for i in range(n):
            for k in range(rank):
                b_bar[i, k] += 2 * left_bar[i] * b[i, k]
        if len(distinct):
            for s in range(len(distinct)):
                top = (g * len(distinct) + s) * n
                features_bar[g, int(distinct[s])] = sign * _dot(b_bar, at_inputs[top : top + n])
        else:
            terms_bar = times(b_bar, root[g * rank : (g + 1) * rank])
            for i in range(n):
                for k in range(width):
                    features_bar[g, k] += sign * terms_bar[i, k] * at_inputs[g * n + i, k]
    return features_bar


@inner_loop
def _add_multiple(target: Matrix, weight: float, source: Matrix) -> None:
    ours, theirs = target.reshape(target.size), source.reshape(source.size)
    for i in range(len(ours)):
        ours[i] += weight * theirs[i]


@inner_loop
def _dot(a: Matrix, b: Matrix) -> float:
    ours, theirs, total = a.reshape(a.size), b.reshape(b.size), 0.0
    for i in range(len(ours)):
        total += ours[i] * theirs[i]
    return total


@load.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    _, at_inputs, root, _, *rest = inputs
    bars = or_zeros(cotangents[:2], outputs[:2])
    return [_load_adjoint(at_inputs, root, *rest, *outputs[2:], *bars), *[None] * 7]

"""A surrogate's error at some points as loadings on standard normals, with its gradient in θ.

Each of G processes has the covariance C = P ± B Bᵀ over n points, where B = (X ∘ g) Rᵀ and only
the features g depend on θ. The first a points are anchors: with L Lᵀ = C_aa, the process is A ξ
for A = C_na L⁻ᵀ, plus a remainder that is taken as independent. Arrays stack the G processes
down their rows.
"""

from collections.abc import Sequence

import numpy as np

from kohmodels.gaussian.lapack import add, cholesky, inner, outer, part, solve_triangular, times
from kohmodels.graphs.routines import Matrix, Vector, or_zeros, routine


@routine
def load(
    features: Matrix,  # g: (G, m)
    at_inputs: Matrix,  # X: (G n, m)
    root: Matrix,  # R: (G r, m)
    prior: Matrix,  # (G n, a + 1): P's columns for the anchors, then its diagonal
    mix: Matrix,  # (G J, outputs): each output's loading on J copies of each process
    places: Matrix,  # (2, size): the output and the point of each result
    sign: float,
) -> tuple[Matrix, Vector, Matrix, Matrix]:
    """Return the (a J, size) factor and the remainder's variance, then B and A for the adjoint."""
    groups, width = features.shape
    n, rank, copies = len(prior) // groups, len(root) // groups, len(mix) // groups
    anchors, size = prior.shape[1] - 1, places.shape[1]
    factor, diagonal = np.zeros((anchors * copies, size)), np.zeros(size)
    all_b, all_a = np.zeros((groups * n, rank)), np.zeros((groups * n, anchors))
    for g in range(groups):
        terms, left = np.empty((n, width)), np.empty(n)
        for i in range(n):
            for k in range(width):
                terms[i, k] = at_inputs[g * n + i, k] * features[g, k]
        b = inner(terms, root[g * rank : (g + 1) * rank])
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
        terms_bar = times(b_bar, root[g * rank : (g + 1) * rank])
        for i in range(n):
            for k in range(width):
                features_bar[g, k] += sign * terms_bar[i, k] * at_inputs[g * n + i, k]
    return features_bar


@load.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    _, at_inputs, root, _, mix, places, sign = inputs
    bars = or_zeros(cotangents[:2], outputs[:2])
    return [_load_adjoint(at_inputs, root, mix, places, sign, *outputs[2:], *bars), *[None] * 6]

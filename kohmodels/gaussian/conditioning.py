"""One factorisation for a Gaussian's density, gradients, conditional and leave-one-out terms.

A zero-mean vector (g, v) has covariance K. We see r = Φ g + e, with e ~ N(0, diag(d)), so r has
covariance C = Φ K_gg Φᵀ + diag(d). Either Φ is the identity, or g holds values at Chebyshev nodes
and Φ interpolates them to the points t. The q entries of v are *kept*: we want their conditional.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kohmodels.gaussian import chebyshev, planes
from kohmodels.gaussian.lapack import (
    add,
    cholesky,
    diagonal,
    inner,
    invert,
    low_rank_root,
    outer,
    part,
    solve_triangular,
    times,
)
from kohmodels.graphs.routines import Array, Matrix, Vector, helper, is_unused, or_zeros, routine

_NONE = np.empty(0)
Results = tuple[float, Matrix, Matrix, Matrix, Matrix, Vector, Matrix, Matrix]


class Basis(NamedTuple):
    """What Φ interpolates to. Its routines are compiled apart for one input and for two."""

    t: Array = _NONE  #: The points in [−1, 1], as a vector or as two columns
    across: Array = 1.0  #: How many nodes lie along a second input

    def moments(self, means: Array, covariance: Array) -> tuple[Array, Array]:
        """Return the means (a row for each) and the variances of Φ g, from the moments of g."""
        if self.t.ndim == 1:
            return _on_line(means, covariance, self.t)
        return _on_plane(means, covariance, *self)

    def draw(self, mean: Array, covariance: Array, scale: Array, normals: Array) -> Array:
        """Return Φ g for g ~ N(mean, covariance), which may be singular at this scale."""
        return self.moments(_draw(mean, covariance, scale, normals), np.empty((0, 0)))[0][0]


class Conditioned(NamedTuple):
    """What conditioning on c vectors r, the rows of R, gives. The first four have gradients."""

    logdet: Array  #: log |C|, or NaN where C cannot be factorised
    gram: Array  #: R C⁻¹ Rᵀ
    shift: Array  #: E[v | r], a row for each r
    covariance: Array  #: Var[v | r]
    weights: Array  #: The c + q rows of [R; K_vg Φᵀ] C⁻¹
    precision: Array  #: The diagonal of C⁻¹
    node_weights: Array  #: weights Φ
    node_precision: Array  #: Φᵀ C⁻¹ Φ


def condition(
    residuals: Array,
    covariance: Array,
    kept: int,
    noise: Array = _NONE,
    t: Array = _NONE,
    *,
    brief: bool = False,
) -> Conditioned:
    """Condition on each row of `residuals`. With `brief`, only the first four results are set."""
    return Conditioned(*_condition(residuals, covariance, noise, t, kept, int(brief)))


def log_density(logdet: Array, quadratic: Array, size: Array) -> Array:
    """Return log N(r; 0, C) from log |C| and rᵀ C⁻¹ r."""
    return -(logdet + quadratic + size * np.log(2 * np.pi)) / 2


@helper
def dense(residuals: Matrix, covariance: Matrix, noise: Vector, brief: int) -> tuple:
    """Condition where Φ is the identity."""
    count, size = residuals.shape
    total = len(covariance)
    factor = part(covariance, 0, size, 0, size)
    for i in range(len(noise)):
        factor[i, i] += noise[i]
    logdet = cholesky(factor)

    weights = np.zeros((count + total - size, size))
    add(weights, 0, 0, 1.0, residuals.copy())
    add(weights, count, 0, 1.0, part(covariance, size, total, 0, size))
    solve_triangular(factor, weights, False)
    ours, kept = weights[:count], weights[count:]
    gram, shift = inner(ours, ours), inner(ours, kept)
    remaining = part(covariance, size, total, size, total)
    add(remaining, 0, 0, -1.0, inner(kept, kept))

    precision = np.empty(size)
    if not brief:
        solve_triangular(factor, weights, True)
        factor = invert(factor)
        for i in range(size):
            precision[i] = factor[i, i]
    return logdet, gram, shift, remaining, weights, precision, weights.copy(), factor


@helper
def inverted(noise: Vector) -> tuple[float, Vector]:
    """Return Σ log d and 1 / d. A run of equal variances takes one logarithm."""
    logdet, inverse, start = 0.0, np.empty(len(noise)), 0
    while start < len(noise):
        stop = start + 1
        while stop < len(noise) and noise[stop] == noise[start]:
            stop += 1
        logdet, start = logdet + (stop - start) * np.log(noise[start]), stop
    for i in range(len(noise)):
        inverse[i] = 1 / noise[i]
    return logdet, inverse


@helper
def weigh(
    residuals: Matrix, inverse_noise: Vector, means: Matrix, fitted: Matrix, variance: Vector
) -> Matrix:
    """Turn a regression's fits into the weights, and its variance into the precision, in place.

    Return the Gram matrix, as the misfit plus the prior's penalty on the standard normals' `means`.
    That sum avoids the cancellation in Woodbury's formula.
    """
    count, size = residuals.shape
    misfit = np.empty((count, size))
    for c in range(len(fitted)):
        if c < count:
            for i in range(size):
                fitted[c, i] = misfit[c, i] = residuals[c, i] - fitted[c, i]
        for i in range(size):
            fitted[c, i] *= inverse_noise[i]
    for i in range(size):
        variance[i] = inverse_noise[i] * (1 - inverse_noise[i] * variance[i])
    gram = inner(means, means)
    add(gram, 0, 0, 1.0, inner(misfit, fitted[:count]))
    return gram


@helper
def _in_basis(
    residuals: Matrix, covariance: Matrix, noise: Vector, t: Vector, kept: int, brief: int
) -> tuple:
    """Write (g, v) = Fᵀw with w ~ N(0, I), and regress on w, whose dimension is the rank of K."""
    count, nodes = len(residuals), len(covariance) - kept
    root = low_rank_root(covariance, diagonal(covariance))
    rank = len(root)

    logdet, inverse_noise = inverted(noise)
    basis_gram, sums = chebyshev.project(t, inverse_noise, residuals, nodes)
    transform = chebyshev.to_coefficients(nodes)
    series = inner(transform, part(root, 0, rank, 0, nodes))  # w's loadings on the polynomials.
    factor = outer(series, times(basis_gram, series))
    for i in range(rank):
        factor[i, i] += 1.0
    logdet += cholesky(factor)
    on_kept = np.empty((kept, rank))
    for i in range(kept):
        for k in range(rank):
            on_kept[i, k] = root[k, nodes + i]
    solve_triangular(factor, series, False)
    solve_triangular(factor, on_kept, False)

    # Given r, (coefficients, v) = (series, on_kept) u with u ~ N(whitened, I).
    whitened = times(sums, series)
    shift, remaining = inner(whitened, on_kept), inner(on_kept, on_kept)
    coefficients = np.zeros((count if brief else count + kept, nodes))
    add(coefficients, 0, 0, 1.0, inner(whitened, series))
    spread = np.empty((0, 0))
    if not brief:
        add(coefficients, count, 0, 1.0, inner(on_kept, series))
        spread = inner(series, series)
    weights, precision = chebyshev.expand(t, coefficients, spread)
    solve_triangular(factor, whitened, True)
    gram = weigh(residuals, inverse_noise, whitened, weights, precision)
    if brief:
        return logdet, gram, shift, remaining, weights, precision, spread, spread.copy()

    node_weights = times(coefficients, basis_gram)
    for c in range(count):
        for k in range(nodes):
            node_weights[c, k] = sums[c, k] - node_weights[c, k]
    explained = times(basis_gram, series)
    add(basis_gram, 0, 0, -1.0, inner(explained, explained))
    basis_gram = outer(transform, times(basis_gram, transform))
    node_weights = times(node_weights, transform)
    return logdet, gram, shift, remaining, weights, precision, node_weights, basis_gram


@routine
def _condition(
    residuals: Matrix, covariance: Matrix, noise: Vector, t: Vector, kept: int, brief: int
) -> Results:
    if len(covariance) - kept == residuals.shape[1]:
        return dense(residuals, covariance, noise, brief)
    return _in_basis(residuals, covariance, noise, t, kept, brief)


@routine
def _condition_adjoint(
    weights: Matrix,
    precision: Vector,
    node_weights: Matrix,
    node_precision: Matrix,
    logdet_bar: float,
    gram_bar: Matrix,
    shift_bar: Matrix,
    covariance_bar: Matrix,
) -> tuple[Matrix, Matrix, Vector]:
    """With Y the weights and N = [[gram, shift], [shiftᵀ, −covariance]]: C̄ = ḡ C⁻¹ − Yᵀ N̄ Y."""
    count, kept = shift_bar.shape
    nodes = len(node_precision)
    joint = np.empty((count + kept, count + kept))
    for i in range(count):
        for j in range(count):
            joint[i, j] = (gram_bar[i, j] + gram_bar[j, i]) / 2
        for j in range(kept):
            joint[i, count + j] = joint[count + j, i] = shift_bar[i, j] / 2
    for i in range(kept):
        for j in range(kept):
            joint[count + i, count + j] = -(covariance_bar[i, j] + covariance_bar[j, i]) / 2

    pulled = times(joint, weights.copy())
    noise_bar = np.empty(len(precision))
    for i in range(len(precision)):
        noise_bar[i] = logdet_bar * precision[i]
    for c in range(count + kept):
        for i in range(len(precision)):
            noise_bar[i] -= weights[c, i] * pulled[c, i]
            pulled[c, i] *= 2

    at_nodes = node_weights.copy()
    node_pulled = times(joint, at_nodes)
    full_bar = np.zeros((nodes + kept, nodes + kept))
    add(full_bar, 0, 0, -1.0, outer(at_nodes, node_pulled))
    for i in range(nodes):
        for j in range(nodes):
            full_bar[i, j] += logdet_bar * node_precision[i, j]
    for i in range(kept):
        for j in range(nodes):
            full_bar[nodes + i, j] = full_bar[j, nodes + i] = node_pulled[count + i, j]
        for j in range(kept):
            full_bar[nodes + i, nodes + j] = -joint[count + i, count + j]
    return pulled[:count], full_bar, noise_bar


@_condition.pullback
def pull_back(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    """Return the gradients of a routine whose first inputs are r, K and d."""
    assert all(map(is_unused, cotangents[4:])), "only the first four results have gradients"
    bars = or_zeros(cotangents[:4], outputs[:4])
    residuals_bar, covariance_bar, noise_bar = _condition_adjoint(*outputs[4:], *bars)
    noiseless = inputs[2].type.shape == (0,)
    return [
        residuals_bar,
        covariance_bar,
        None if noiseless else noise_bar,
        *[None] * len(inputs[3:]),
    ]


@routine
def _draw(mean: Vector, covariance: Matrix, scale: Vector, normals: Vector) -> Matrix:
    root = low_rank_root(covariance, scale)
    values = np.empty((1, len(mean)))
    for i in range(len(mean)):
        values[0, i] = mean[i]
    for k in range(len(root)):
        for i in range(len(mean)):
            values[0, i] += normals[k] * root[k, i]
    return values


@routine
def _on_line(means: Matrix, covariance: Matrix, t: Vector) -> tuple[Matrix, Vector]:
    if len(t) in (0, means.shape[1]):
        return means.copy(), diagonal(covariance)
    transform, spread = chebyshev.to_coefficients(means.shape[1]), covariance.copy()
    if len(spread):
        spread = inner(times(transform, spread), transform)
    return chebyshev.expand(t, inner(means.copy(), transform), spread)


@routine
def _on_plane(means: Matrix, covariance: Matrix, t: Matrix, across: float) -> tuple[Matrix, Vector]:
    if len(t) == means.shape[1]:
        return means.copy(), diagonal(covariance)
    columns = int(across)
    pairs = np.empty((means.shape[1], 2))
    for k in range(len(pairs)):
        pairs[k, 0], pairs[k, 1] = k // columns, k % columns
    first = chebyshev.to_coefficients(len(pairs) // columns).T.copy()
    second = chebyshev.to_coefficients(columns).T.copy()
    return planes.expand(t, means, covariance, first, second, pairs)

"""An emulator's correlations between θ and its runs, which the sampler needs at every step."""

from collections.abc import Callable, Sequence
from math import factorial

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.graph.replace import _vectorize_node

from kohmodels.graphs.routines import (
    Array,
    Matrix,
    RoutineOp,
    Vector,
    inner_loop,
    namespace,
    routine,
)
from kohmodels.surrogates.matern import Matern, profile, warp

_FARTHEST, _HALVINGS = 40.0, 5  # Beyond this s, ρ is under 3e-15.
_SERIES = tuple(1 / factorial(k) for k in range(11, 0, -1))  # Of (eˣ − 1) / x


def correlations(
    kernels: Sequence[Matern], settings: np.ndarray, theta: Array, keep: Callable = np.asarray
) -> Array:
    """Return ρ_c(θ, θ_r), with a row for each kernel c and a column for each setting r."""
    split = kernels[0].split
    lengths, bends = (
        np.array([getattr(k, name)[split:] for k in kernels]) for name in ("lengths", "bends")
    )
    warped = warp(settings.T, lengths[..., None], bends[..., None]).reshape(-1, len(settings))
    correlate = _correlate if namespace(theta) is np else _Correlate(_correlate)
    return correlate(theta, keep(lengths), keep(bends), keep(warped))[0]


@routine
def _correlate(
    theta: Vector,
    lengths: Matrix,  # (G, p)
    bends: Matrix,  # (G, p)
    warped: Matrix,  # (G p, settings)
) -> tuple[Matrix, Matrix]:
    """Return ρ and its slope in s² / 2."""
    shape = len(lengths), warped.shape[1]
    values, slopes = np.zeros(shape), np.empty(shape)
    for g in range(len(lengths)):
        for j in range(len(theta)):
            own = _warp(theta[j], lengths[g, j], bends[g, j])
            _add_squares(values[g], own, warped[g * len(theta) + j])
        _profile(values[g], slopes[g])
    return values, slopes


@inner_loop
def _warp(u: float, length: float, bend: float) -> float:
    return np.expm1(bend * u) * (np.sqrt(5.0) / (bend * length))


@inner_loop
def _add_squares(squares: Vector, own: float, others: Vector) -> None:
    for r in range(len(others)):
        squares[r] += (own - others[r]) ** 2


@inner_loop
def _profile(values: Vector, slopes: Vector) -> None:
    """Overwrite s² with ρ. A loop that called exp would not vectorise, so e⁻ˢ is a series."""
    for r in range(len(values)):
        s = _FARTHEST if values[r] > _FARTHEST**2 else np.sqrt(values[r])
        small, change = -s / 2**_HALVINGS, 0.0
        for k in range(len(_SERIES)):
            change = change * small + _SERIES[k]
        change *= small
        for _ in range(_HALVINGS):  # Squaring 1 + change, without losing its digits.
            change *= 2 + change
        values[r] = (1 + s * (1 + s * (1 / 3))) * (1 + change)
        slopes[r] = (1 + s) * (1 + change) * (-1 / 3)


@routine
def _correlate_adjoint(
    theta: Vector, lengths: Matrix, bends: Matrix, warped: Matrix, pulls: Matrix
) -> Vector:
    """Return the gradient in θ, given that in s² / 2."""
    theta_bar = np.zeros(len(theta))
    for g in range(len(lengths)):
        for j in range(len(theta)):
            own, pull = _warp(theta[j], lengths[g, j], bends[g, j]), 0.0
            weights, others = pulls[g], warped[g * len(theta) + j]
            for r in range(len(others)):
                pull += weights[r] * (own - others[r])
            theta_bar[j] += pull * (np.sqrt(5.0) / lengths[g, j] + bends[g, j] * own)
    return theta_bar


@_correlate.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    return [_correlate_adjoint(*inputs, cotangents[0] * outputs[1]), None, None, None]


class _Correlate(RoutineOp):
    """Knows its shape where it can, since nested batches make unknown shapes slow to build."""

    def make_node(self, *arguments: Array) -> Apply:
        inputs = super().make_node(*arguments).inputs
        shape = inputs[1].type.shape[0], inputs[3].type.shape[1]
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=shape) for _ in range(2)])


@_vectorize_node.register(_Correlate)
def _(op: _Correlate, node: Apply, theta: Array, *fixed: Array) -> list:
    """Over a batch of θ, such as an embedding's nodes, the squared distances are one product."""
    if theta.ndim == 1:
        return op(theta, *fixed)
    lengths, bends, warped = fixed
    own = warp(theta[..., None, :], lengths, bends)
    z = warped.reshape((lengths.shape[0], lengths.shape[1], warped.shape[1]))
    products = (own[..., None, :] @ z)[..., 0, :]
    squares = (own**2).sum(axis=-1, keepdims=True) + (z**2).sum(axis=1) - 2 * products
    s = pt.sqrt(pt.maximum(squares, 1e-14))
    return [profile(s), -(1 + s) * pt.exp(-s) / 3]

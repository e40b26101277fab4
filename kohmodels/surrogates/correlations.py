"""An emulator's correlations between θ and its runs, which the sampler needs at every step."""

from collections.abc import Callable, Sequence
from math import factorial

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.graph.replace import _vectorize_node

from kohmodels.graphs.routines import Array, Matrix, RoutineOp, inner_loop, namespace, routine
from kohmodels.surrogates.matern import Matern, warp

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
    correlate = _correlate if namespace(theta) is np else _OverCases(_correlate)
    return correlate(theta[None], keep(lengths), keep(bends), keep(warped))[0]


@routine
def _correlate(
    thetas: Matrix,  # (cases, p)
    lengths: Matrix,  # (G, p)
    bends: Matrix,  # (G, p)
    warped: Matrix,  # (G p, settings)
) -> tuple[Matrix, Matrix]:
    """Return ρ and its slope in s² / 2, each as (cases G, settings)."""
    shape = len(thetas) * len(lengths), warped.shape[1]
    values, slopes = np.zeros(shape), np.empty(shape)
    _add_squares(thetas, lengths, bends, warped, values)
    _profile(values, slopes)
    return values, slopes


@inner_loop
def _add_squares(
    thetas: Matrix, lengths: Matrix, bends: Matrix, warped: Matrix, squares: Matrix
) -> None:
    groups, width = lengths.shape
    for row in range(len(squares)):
        case, g = row // groups, row % groups
        for j in range(width):
            own = _warp(thetas[case, j], lengths[g, j], bends[g, j])
            target, others = squares[row], warped[g * width + j]
            for r in range(len(others)):
                target[r] += (own - others[r]) ** 2


@inner_loop
def _warp(u: float, length: float, bend: float) -> float:
    return np.expm1(bend * u) * (np.sqrt(5.0) / (bend * length))


@inner_loop
def _profile(squares: Matrix, slopes: Matrix) -> None:
    """Overwrite s² with ρ. A loop that called exp would not vectorise, so e⁻ˢ is a series."""
    for row in range(len(squares)):
        values, slope = squares[row], slopes[row]
        for r in range(len(values)):
            s = _FARTHEST if values[r] > _FARTHEST**2 else np.sqrt(values[r])
            small, change = -s / 2**_HALVINGS, 0.0
            for k in range(len(_SERIES)):
                change = change * small + _SERIES[k]
            change *= small
            for _ in range(_HALVINGS):  # Squaring 1 + change, without losing its digits.
                change *= 2 + change
            values[r] = (1 + s * (1 + s * (1 / 3))) * (1 + change)
            slope[r] = (1 + s) * (1 + change) * (-1 / 3)


@routine
def _correlate_adjoint(
    thetas: Matrix, lengths: Matrix, bends: Matrix, warped: Matrix, pulls: Matrix
) -> Matrix:
    """Return the gradient in θ, given that in s² / 2."""
    thetas_bar = np.zeros(thetas.shape)
    _add_pulls(thetas, lengths, bends, warped, pulls, thetas_bar)
    return thetas_bar


@inner_loop
def _add_pulls(
    thetas: Matrix, lengths: Matrix, bends: Matrix, warped: Matrix, pulls: Matrix, total: Matrix
) -> None:
    groups, width = lengths.shape
    for row in range(len(pulls)):
        case, g = row // groups, row % groups
        for j in range(width):
            own, pull = _warp(thetas[case, j], lengths[g, j], bends[g, j]), 0.0
            weights, others = pulls[row], warped[g * width + j]
            for r in range(len(others)):
                pull += weights[r] * (own - others[r])
            total[case, j] += pull * (np.sqrt(5.0) / lengths[g, j] + bends[g, j] * own)


@_correlate.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    return [_correlate_adjoint(*inputs, cotangents[0] * outputs[1]), None, None, None]


class _OverCases(RoutineOp):
    """Takes a batch of θ, such as an embedding's nodes, as more cases of the same call."""


@_vectorize_node.register(_OverCases)
def _(op: _OverCases, node: Apply, thetas: pt.TensorVariable, *fixed: pt.TensorVariable) -> list:
    results = op(thetas.reshape((-1, thetas.shape[-1])), *fixed)
    if thetas.ndim == 2:
        return results
    batch = [thetas.shape[axis] for axis in range(thetas.ndim - 2)]
    return [each.reshape((*batch, -1, each.shape[1])) for each in results]

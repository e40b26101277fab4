"""A triangular map from round coordinates z to a vector that depends on some earlier values e.

u = m + B (e − ē) + L z, with L lower triangular. An entry with a knee c > 0 is then kept positive,
as c log(1 + exp u): linear well above c, with a short tail towards zero.

A *frame* has a row [c, m, B, L] for each entry, and a last row that holds ē in B's columns.
"""

from collections.abc import Sequence

import numpy as np

from kohmodels.graphs.routines import Matrix, Vector, helper, or_zeros, routine


def frame_of(own: Matrix, earlier: Sequence[Matrix], knee: float, width: float) -> Matrix:
    """Fit a frame to some draws, in which z has the sd 1/`width`. `knee` is in sds, or 0."""
    knees, given = knee * own.std(axis=0), np.hstack([own[:, :0], *earlier])
    if knee:
        own = own / knees + np.log(-np.expm1(-own / knees))
    both, count = np.hstack([given, own]), given.shape[1]
    means, sds = both.mean(axis=0), both.std(axis=0)
    correlation = np.atleast_2d(np.corrcoef(both.T)) + 1e-10 * np.eye(len(sds))
    root = np.linalg.cholesky(correlation)
    slopes = np.linalg.solve(root[:count, :count].T, root[count:, :count].T).T / sds[:count]
    mixing = sds[count:, None] * np.hstack([slopes, width * root[count:, count:]])
    return np.vstack([np.column_stack([knees, means[count:], mixing]), [0, 0, *means]])


@helper
def _centre(frame: Matrix, earlier: Vector, i: int) -> float:
    """A value that ``pm.do`` has put on its prior's bound is infinite here, and is ignored."""
    total = frame[i, 1]
    for j in range(len(earlier)):
        if np.isfinite(earlier[j]):
            total += frame[i, 2 + j] * (earlier[j] - frame[-1, 2 + j])
    return total


@routine
def shear(z: Vector, frame: Matrix, earlier: Vector) -> tuple[Vector, Vector]:
    """Return the vector, and the logarithms of its Jacobian's diagonal."""
    values, log_slopes, first = np.empty(len(z)), np.empty(len(z)), 2 + len(earlier)
    for i in range(len(z)):
        u, knee, slope = _centre(frame, earlier, i), frame[i, 0], frame[i, first + i]
        for j in range(i + 1):
            u += frame[i, first + j] * z[j]
        if knee > 0:
            excess = np.log1p(np.exp(-abs(u)))
            values[i] = knee * (max(u, 0.0) + excess)
            log_slopes[i] = np.log(knee * slope) + min(u, 0.0) - excess
        else:
            values[i], log_slopes[i] = u, np.log(slope)
    return values, log_slopes


@routine
def _shear_adjoint(
    frame: Matrix, values: Vector, value_bar: Vector, log_slope_bar: Vector
) -> tuple[Vector, Vector]:
    first = frame.shape[1] - len(values)
    z_bar, earlier_bar = np.zeros(len(values)), np.zeros(first - 2)
    for i in range(len(values)):
        u_bar, knee = value_bar[i], frame[i, 0]
        if knee > 0:
            rising = -np.expm1(-values[i] / knee)
            u_bar = u_bar * knee * rising + log_slope_bar[i] * (1 - rising)
        for j in range(i + 1):
            z_bar[j] += frame[i, first + j] * u_bar
        for j in range(first - 2):
            earlier_bar[j] += frame[i, 2 + j] * u_bar
    return z_bar, earlier_bar


@shear.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    z_bar, earlier_bar = _shear_adjoint(inputs[1], outputs[0], *or_zeros(cotangents, outputs))
    return [z_bar, None, earlier_bar]


@routine
def unshear(values: Vector, frame: Matrix, earlier: Vector) -> Vector:
    """Invert :func:`shear`."""
    z, first = np.empty(len(values)), 2 + len(earlier)
    for i in range(len(z)):
        u, knee = values[i], frame[i, 0]
        if knee > 0:
            u = u / knee + np.log(-np.expm1(-u / knee))
        u -= _centre(frame, earlier, i)
        for j in range(i):
            u -= frame[i, first + j] * z[j]
        z[i] = u / frame[i, first + i]
    return z

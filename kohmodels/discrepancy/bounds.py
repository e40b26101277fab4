"""The bounded functionals of δ, as one truncated normal variable of the model."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.interpolate import CubicSpline
from scipy.spatial.distance import pdist

from kohmodels.discrepancy.process import Process
from kohmodels.gaussian.boxes import log_box_mass, log_orthant_mass
from kohmodels.gaussian.truncated import MASS_TOLERANCE, TruncatedMvNormal
from kohmodels.graphs.routines import Array, Matrix, Vector, routine
from kohmodels.graphs.store import stored
from kohmodels.graphs.trees import changed
from kohmodels.kernels.functionals import AXIS
from kohmodels.kernels.stationary import Stationary

_KNOT_SPACING = 0.2  # In log length.


def with_bounds(process: Process, name: str, data: tuple[Array, Array, bool] | None) -> Process:
    """Add the variable, if δ has bounds, and return the process given it.

    With `data`, the arguments of ``bounded_posterior``, samplers see it whitened against its
    posterior, which is far narrower than its prior and moves with θ.
    """
    knowledge = process.knowledge
    if not len(knowledge.lower):
        return process
    dim = f"{name}_at"
    pm.modelcontext(None).add_coord(dim, knowledge.labels)
    mean, covariance = process.bounded_prior()
    offsets = stored(knowledge.offsets) if knowledge.offsets.any() else 0.0
    if knowledge.margins.any():
        offsets = offsets + process.margins(stored(knowledge.margins))
    guide = None if data is None else process.bounded_posterior(*data)
    bounded: Array = TruncatedMvNormal(
        name,
        mean + offsets,
        covariance,
        stored(knowledge.lower + knowledge.offsets),
        stored(knowledge.upper + knowledge.offsets),
        log_mass=_cheap_log_mass(process, covariance),
        guide=guide and (guide[0] + offsets, guide[1]),
        shape=len(knowledge.lower),
        dims=dim,
    )
    bounded = bounded - offsets
    known = bounded if process.pins is None else pt.concatenate([process.pins, bounded])
    return changed(process, known=known)


def _cheap_log_mass(process: Process, covariance: Array) -> Array | None:
    """Return the log probability of the bounds, where it need not be integrated at each step."""
    knowledge, kernel = process.knowledge, process.kernel
    if not knowledge.signs_only:
        return None
    if len(knowledge.lower) <= 3 and not knowledge.margins.any():
        return log_orthant_mass(covariance, np.where(np.isinf(knowledge.upper), 1.0, -1.0))[0]
    if len(process.frame.inputs) > 1 or kernel.shape_length is None:
        return None
    own_length, at_length = kernel.shape_length

    # It depends on the length alone, and is constant once the points are all far apart, or all
    # so close that only the nuggets tell them apart. An integral forgets its length more slowly.
    gaps = pdist(knowledge.table[:, :AXIS])
    if not gaps.any():
        return None
    shortest = gaps[gaps > 0].min() / (12 if isinstance(kernel, Stationary) else 1e3)
    knots = np.arange(np.log(shortest), np.log(gaps.max() * 1e4), _KNOT_SPACING)
    pins = knowledge.values if len(knowledge.values) else None
    masses = []
    for length in np.exp(knots):
        unit = at_length(length)
        at_unit = changed(process, kernel=unit, table=knowledge.table, known=pins)
        mean, covariance = at_unit.bounded_prior()
        moments = mean + at_unit.margins(knowledge.margins), covariance
        masses.append(log_box_mass(*moments, knowledge.lower, knowledge.upper, MASS_TOLERANCE)[0])
    pieces = CubicSpline(knots, masses, bc_type="clamped").c
    return _spline(pt.log(own_length), stored(knots), stored(pieces))[0]


@routine
def _spline(x: float, knots: Vector, pieces: Matrix) -> tuple[float, float]:
    """Return the value and the slope of a cubic spline on even knots, held level beyond them."""
    x = min(x, knots[-1]) if x > knots[0] else knots[0]
    piece = min(int((x - knots[0]) / (knots[1] - knots[0])), len(knots) - 2)
    value, slope = 0.0, 0.0
    for power in range(4):
        slope = slope * (x - knots[piece]) + value
        value = value * (x - knots[piece]) + pieces[power, piece]
    return value, slope


@_spline.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    return [cotangents[0] * outputs[1], None, None]

"""A map from the real line to the positive one, for sds that may be near zero."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt

from kohmodels.gaussian import tails
from kohmodels.graphs.routines import Vector, or_zeros, routine


@routine
def stretch(u: Vector) -> tuple[Vector, Vector]:
    """Return s = −log Φ(−u), and log ds/du. It takes a standard normal to a unit exponential."""
    values, log_slopes = np.empty(len(u)), np.empty(len(u))
    for i in range(len(u)):
        values[i] = -tails.log_cdf(-u[i])
        log_slopes[i] = tails.log_pdf(u[i]) + values[i]
    return values, log_slopes


@stretch.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    value_bar, log_slope_bar = or_zeros(cotangents, outputs)
    return [(value_bar + log_slope_bar) * pt.exp(outputs[1]) - log_slope_bar * inputs[0]]


@routine
def unstretch(values: Vector) -> Vector:
    """Invert :func:`stretch`."""
    u = np.empty(len(values))
    for i in range(len(u)):
        u[i] = tails.quantile(-np.inf, np.inf, np.log(-np.expm1(-values[i])), -values[i])
    return u

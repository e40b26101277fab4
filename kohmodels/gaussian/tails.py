"""A standard normal cut to an interval, in log space: samplers start hundreds of sds out."""

import math

import numpy as np
from numba import types

from kohmodels.graphs.routines import from_scipy, helper

_ndtri_exp = from_scipy(
    "scipy.special.cython_special", "ndtri_exp", types.float64(types.float64, types.int32)
)
_LOG_HALF = math.log(0.5)
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@helper
def log_pdf(z: float) -> float:
    """Return log φ(z)."""
    return -z * z / 2 - _LOG_ROOT_TWO_PI


@helper
def log_cdf(z: float) -> float:
    """Return log Φ(z)."""
    if z > 0:
        return math.log1p(-math.erfc(z / math.sqrt(2)) / 2)
    if z > -35:
        return math.log(math.erfc(-z / math.sqrt(2)) / 2)
    r = 1 / (z * z)
    series = -r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r))))
    return log_pdf(z) - math.log(-z) + math.log1p(series)


@helper
def log_mass(low: float, high: float) -> float:
    """Return log(Φ(high) − Φ(low)), from whichever tail keeps its digits."""
    if low + high > 0:
        low, high = -high, -low
    top = log_cdf(high)
    return top if low == -np.inf else top + np.log(-math.expm1(log_cdf(low) - top))


@helper
def _log_mix(low: float, high: float, log_below: float, log_above: float) -> float:
    a, b = log_cdf(low) + log_above, log_cdf(high) + log_below
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


@helper
def quantile(low: float, high: float, log_below: float, log_above: float) -> float:
    """Return the point that has these shares of the interval's mass below and above it."""
    level = _log_mix(low, high, log_below, log_above)
    if level < _LOG_HALF:
        z = _ndtri_exp(level, 0)
    else:
        z = -_ndtri_exp(_log_mix(-high, -low, log_above, log_below), 0)
    return min(max(z, low), high)


@helper
def normal_score(low: float, high: float, z: float) -> float:
    """Return u such that z is the interval's Φ(u) quantile."""
    whole = log_mass(low, high)
    below, above = log_mass(low, z) - whole, log_mass(z, high) - whole
    return _ndtri_exp(below, 0) if below < above else -_ndtri_exp(above, 0)


@helper
def moments(low: float, high: float) -> tuple[float, float, float, float]:
    """Return the mean and the variance, and the mean's derivatives in the two bounds."""
    width, near = high - low, max(low, -high)
    if width * (1 + abs(near)) < 1e-2:  # Nearly uniform; the general formula would cancel.
        variance = width**2 / 12
        return (low + high) / 2 * (1 - variance), variance, 0.5, 0.5
    if near > 50 and width * near > 30:  # Nearly exponential; it would cancel here too.
        r = 1 / near**2
        mean, variance = near * (1 + r * (1 - 2 * r * (1 - 5 * r))), r * (1 - 6 * r)
        return (
            (mean, variance, 1 - variance, 0.0) if low > 0 else (-mean, variance, 0.0, 1 - variance)
        )
    whole = log_mass(low, high)
    at_low, at_high = math.exp(log_pdf(low) - whole), math.exp(log_pdf(high) - whole)
    mean = at_low - at_high
    by_low = at_low * (mean - low) if at_low > 0 else 0.0
    by_high = at_high * (high - mean) if at_high > 0 else 0.0
    return mean, max(1 - by_low - by_high, 1e-14), by_low, by_high

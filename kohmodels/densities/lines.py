"""The integral I = ∫ φ(z(ξ)) π(ξ) dξ along one germ, where z = (f − y) / noise sd.

Each monotone stretch of the interpolant is cut to the window where the integrand matters and
given a Gauss-Legendre rule, so the cost does not grow as the noise shrinks. Windows are symmetric
about a root, which the gradient needs: its two halves are each of size 1 / sd, and cancel.

The cdf uses the same points. By parts, with Π the germ's cdf and H the unit step,

    ∫ Φ(−z) π dξ = Φ(−z(0)) + ∫ φ(z) z' (Π − H) dξ.

An "energy" is −log of the integrand, without its constant.
"""

import math

import numpy as np

from kohmodels.densities import axes, quintics
from kohmodels.densities.axes import CENTRE, HALF
from kohmodels.densities.quintics import Quintic
from kohmodels.gaussian import tails
from kohmodels.graphs.routines import Matrix, Vector, helper

_MOST_POINTS = 48
_POINTS, _WEIGHTS = np.zeros((2, _MOST_POINTS + 1, _MOST_POINTS))
for _n in range(1, _MOST_POINTS + 1):
    _POINTS[_n, :_n], _WEIGHTS[_n, :_n] = np.polynomial.legendre.leggauss(_n)

#: What a stretch adds, times exp(its least energy): to I, to the cdf, and to ∂I/∂coefficients.
type Part = tuple[float, float, Quintic]


@helper
def _tail_ratio(germ: float, normal: bool) -> float:
    """Return (Π − H) / π."""
    ratio = math.exp(tails.log_cdf(-abs(germ)) - tails.log_pdf(germ)) if normal else 1 - abs(germ)
    return -ratio if germ > 0 else ratio


@helper
def _energy_bound(axis: Matrix, z: Vector, cell: int, normal: bool) -> float:
    """Bound a cell's energy from below, without interpolating."""
    left, right, bend = z[cell], z[cell + 1], 0.0
    if cell > 0:
        bend = abs(right - left - (left - z[cell - 1]) * axis[cell, HALF] / axis[cell - 1, HALF])
    if cell + 2 < len(z):
        ahead = (z[cell + 2] - right) * axis[cell, HALF] / axis[cell + 1, HALF]
        bend = max(bend, abs(ahead - right + left))
    # A parabola leaves its chord by an eighth of the bend; the rest is margin.
    gap = max(max(min(left, right), -max(left, right)) - bend / 2, 0.0)
    inner = abs(axis[cell, CENTRE]) - axis[cell, HALF] if normal else 0.0
    return (gap * gap + inner * inner) / 2


@helper
def _window(c: Quintic, low: float, high: float, gap: float, budget: float) -> tuple[float, float]:
    """Cut a monotone stretch to where z²/2 is within the budget of its least value, gap²/2."""
    limit = math.sqrt(gap * gap + 2 * budget)
    at_low, at_high, tolerance = quintics.value(c, low), quintics.value(c, high), 1e-5 / limit
    start, end = low, high
    if abs(at_low) > limit:
        start = quintics.solve(c, math.copysign(limit, at_low), low, high, tolerance)
    if abs(at_high) > limit:
        end = quintics.solve(c, math.copysign(limit, at_high), low, high, tolerance)
    return start, max(end, start + 1e-15)


@helper
def _point_count(c: Quintic, low: float, high: float, prior_fall: float, budget: float) -> int:
    """Return enough points for an error of about exp(−budget), by a rule of thumb."""
    slope = quintics.derivative(c)
    at_low, at_high = quintics.value(slope, low), quintics.value(slope, high)
    span = max(abs(at_low), abs(at_high)) * (high - low)
    size = max(abs(quintics.value(c, low)), abs(quintics.value(c, high)))
    bend = abs(at_high - at_low) * (high - low) * (1 + size)
    roughness = max(span, 0.7 * math.sqrt(span * size + prior_fall)) + 0.5 * math.sqrt(bend)
    count = 1.5 + budget / 10 + 0.4 * math.sqrt(budget) * roughness
    return int(count) if count < _MOST_POINTS else _MOST_POINTS


@helper
def _stretch(
    c: Quintic,
    cell: tuple[float, float, bool],
    ends: tuple[float, float],
    gap: float,
    budget: float,
    with_cdf: bool,
) -> Part:
    """Integrate over one monotone stretch of a cell, given as (centre, half, normal)."""
    centre, half, normal = cell
    low, high = _window(c, ends[0], ends[1], gap, budget)
    inner, radius = abs(centre) - half, (high - low) / 2
    prior_fall = 2 * radius * half * (inner + 4 * half) if normal else 0.0
    count = _point_count(c, low, high, prior_fall, budget)
    mass = below = m0 = m1 = m2 = m3 = m4 = m5 = 0.0
    for k in range(count):
        u = low + radius * (1 + _POINTS[count, k])
        z, germ = quintics.value(c, u), centre + half * u
        rise = (z - gap) * (z + gap) + (germ * germ - inner * inner if normal else 0.0)
        # Once z² is too large to resolve, only clipping keeps the weight positive and finite.
        weight = _WEIGHTS[count, k] * radius * half * math.exp(-min(max(rise, 0.0), 200.0) / 2)
        mass += weight
        if with_cdf:
            slope = quintics.value(quintics.derivative(c), u) / half
            below += weight * slope * _tail_ratio(germ, normal)
        pull, square = -weight * z, u * u
        m0, m1, m2 = m0 + pull, m1 + pull * u, m2 + pull * square
        pull *= square * u
        m3, m4, m5 = m3 + pull, m4 + pull * u, m5 + pull * square
    return mass, below, (m0, m1, m2, m3, m4, m5)


@helper
def _tail_energy(c: Quintic, reach: float) -> float:
    """Return the least energy on a straight tail, z = c₀ + c₁u at |ξ| = reach + u."""
    if c[0] * c[1] + reach >= 0:
        return (c[0] ** 2 + reach**2) / 2
    return (c[0] - c[1] * reach) ** 2 / (1 + c[1] ** 2) / 2


@helper
def _tail(c: Quintic, edge: float, with_cdf: bool) -> Part:
    """Integrate over a straight tail, where the integrand is a normal density cut at u = 0."""
    sd = 1 / math.sqrt(1 + c[1] ** 2)
    cut = (c[0] * c[1] + abs(edge)) * sd
    if cut < 1e3:
        mass = sd * math.exp(tails.log_cdf(-cut) - tails.log_pdf(max(cut, 0.0)))
    else:
        mass = sd / cut
    mean, variance, _, _ = tails.moments(cut, np.inf)
    u, z = sd * (mean - cut), (c[0] - c[1] * abs(edge)) * sd**2 + c[1] * sd * mean
    # The tail holds so little that the ratio at its mean will do.
    below = mass * c[1] * _tail_ratio(abs(edge) + u, True) if with_cdf else 0.0
    by_slope = -mass * (z * u + c[1] * sd**2 * variance)
    return mass, below, (-mass * z, by_slope, 0.0, 0.0, 0.0, 0.0)


@helper
def integrate_line(
    axis: Matrix, z: Vector, depth: float, with_cdf: bool, z_bar: Vector
) -> tuple[float, float]:
    """Return log I and the cdf (if asked), and write ∂ log I / ∂z into z_bar.

    Whatever lies more than ``depth`` above the least energy is left out.
    """
    normal, cells = axes.is_normal(axis), len(z) - 1
    likeliest, least = 0, np.inf
    for cell in range(cells):
        bound = _energy_bound(axis, z, cell, normal)
        if bound < least:
            likeliest, least = cell, bound
        z_bar[cell] = 0.0
    z_bar[cells] = 0.0

    best, total, total_below = np.inf, 0.0, 0.0  # Sums are kept times exp(best).
    for turn in range(len(axis)):
        # The likeliest cell goes first, so that most others can be skipped.
        row = likeliest if turn == 0 else turn - (turn <= likeliest)
        if row < cells and _energy_bound(axis, z, row, normal) > best + depth:
            continue
        c, centre, half = axes.interpolate(axis, row, z), axis[row, CENTRE], axis[row, HALF]
        high = -1.0
        while high < 1:
            if row < cells:
                low, high = high, quintics.next_turn(c, high)
                at_low, at_high = quintics.value(c, low), quintics.value(c, high)
                gap = max(min(at_low, at_high), -max(at_low, at_high), 0.0)
                energy = (gap**2 + ((abs(centre) - half) ** 2 if normal else 0.0)) / 2
                reached = energy + (2 * abs(centre) * half if normal else 0.0)
            else:
                low, high, gap = 0.0, 1.0, 0.0
                energy = reached = _tail_energy(c, abs(centre))
            if reached < best:
                shrink, best = math.exp(reached - best), reached
                total, total_below = total * shrink, total_below * shrink
                for k in range(len(z)):
                    z_bar[k] *= shrink
            lead = best - energy
            if not lead > -depth:
                continue
            if row < cells:
                part = _stretch(c, (centre, half, normal), (low, high), gap, depth + lead, with_cdf)
            else:
                part = _tail(c, centre, with_cdf)
            scale = math.exp(lead)
            total, total_below = total + scale * part[0], total_below + scale * part[1]
            first, width = axes.stencil(axis, row)
            for k in range(width):
                z_bar[np.uint64(first + k)] += scale * axes.knot_weight(axis, row, k, part[2])

    for k in range(len(z)):
        z_bar[k] *= 1 / total
    offset = tails.log_pdf(0.0) + axes.log_prior(axis, 0.0) - best
    cdf = math.erfc(z[cells // 2] / math.sqrt(2)) / 2 if with_cdf else 0.0
    return np.log(total) + offset, cdf + (total_below * math.exp(offset) if with_cdf else 0.0)

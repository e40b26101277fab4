"""The integral I = ∫∫ φ(z(ξ)) π(ξ) dξ over two germs, as an adaptive sum of line integrals.

Lines run along the germ that moves z most, so that their integrals vary slowly with the other.
Where they do not, as where a contour turns back, the worst panel is halved until none is bad.
Panels use Lobatto points: a rule without its ends would miss a jump just inside one.
"""

import math

import numpy as np
from numpy.polynomial import legendre

from kohmodels.densities import axes, lines, quintics
from kohmodels.densities.axes import CENTRE, HALF
from kohmodels.graphs.routines import Matrix, Vector, helper

_LINES, _MOST_PANELS = 15, 200
_LAST = legendre.Legendre.basis(_LINES - 1)
_POINTS = np.r_[-1, _LAST.deriv().roots().real, 1]
_WEIGHTS = 2 / (_LINES * (_LINES - 1) * _LAST(_POINTS) ** 2)
#: Rows that give the two highest Legendre coefficients of a panel's interpolant.
_NULL_RULES = np.linalg.inv(legendre.legvander(_POINTS, _LINES - 1))[-2:].copy()

# A normal germ's panels end at multiples of this, and the outer ones at the reach.
_STEP, _REACH = 2.0, 10.0

# A panel is a row: its ends; its log scale; integrals and errors, in that scale but for the cdf's;
# then for each line its weighted value, its slope in y, its cdf and its gradient.
_LOW, _HIGH, _SCALE, _MASS, _MASS_ERROR, _SLOPE, _SLOPE_ERROR, _CDF, _CDF_ERROR = range(9)
_VALUES, _SLOPES, _CDFS, _GRADIENTS = range(9, 9 + 4 * _LINES, _LINES)


@helper
def workspace(knots: int) -> Matrix:
    """Return room for the panels, whose lines have up to this many knots."""
    return np.empty((_MOST_PANELS, _GRADIENTS + _LINES * knots))


@helper
def _position(panel: Vector, line: int) -> float:
    return panel[_LOW] + (panel[_HIGH] - panel[_LOW]) * (1 + _POINTS[line]) / 2


@helper
def _summarise(panel: Vector, start: int, into: int) -> None:
    """Store the integral of the lines' entries from this column on, and then its error."""
    total = size = odd = even = 0.0
    for line in range(_LINES):
        entry = panel[start + line] * (panel[_HIGH] - panel[_LOW]) / 2
        total, size = total + _WEIGHTS[line] * entry, size + _WEIGHTS[line] * abs(entry)
        odd, even = odd + _NULL_RULES[0, line] * entry, even + _NULL_RULES[1, line] * entry
    # The rule is exact to twice the interpolant's degree: its error is nearer their square.
    unresolved = (abs(odd) + abs(even)) / 4
    panel[into] = total
    panel[into + 1] = unresolved * math.sqrt(unresolved / size) if size > 0 else 0.0


@helper
def _fill(
    panel: Vector, outer: Matrix, inner: Matrix, z: Matrix, depth: float, with_cdf: bool
) -> None:
    """Integrate along each line of a panel whose ends are set."""
    knots, top = z.shape[1], -np.inf
    section = np.empty(knots)
    for line in range(_LINES):
        germ = _position(panel, line)
        row, u = axes.locate(outer, germ)
        first, width = axes.stencil(outer, row)
        base = first + width // 2
        for j in range(knots):
            section[j] = z[base, j]
        for k in range(width):
            weight = axes.knot_weight(outer, row, k, (1.0, u, u**2, u**3, u**4, u**5))
            for j in range(knots):
                section[j] += weight * (z[first + k, j] - z[base, j])
        gradient = panel[_GRADIENTS + line * knots :]
        log_mass, cdf = lines.integrate_line(inner, section, depth, with_cdf, gradient)
        slope, log_prior = 0.0, axes.log_prior(outer, germ)
        for j in range(knots):
            slope += gradient[j]
        panel[_VALUES + line], panel[_SLOPES + line] = log_mass + log_prior, slope
        panel[_CDFS + line], top = cdf * math.exp(log_prior), max(top, log_mass + log_prior)
    for line in range(_LINES):
        panel[_VALUES + line] = math.exp(panel[_VALUES + line] - top)
        panel[_SLOPES + line] *= panel[_VALUES + line]
    panel[_SCALE] = top
    for start, into in ((_VALUES, _MASS), (_SLOPES, _SLOPE), (_CDFS, _CDF)):
        _summarise(panel, start, into)


@helper
def _split(panels: Matrix, count: int, germ: float) -> int:
    """Cut the panel that holds this value of the germ, and return the new count."""
    for p in range(count):
        if panels[p, _LOW] < germ < panels[p, _HIGH] and count < _MOST_PANELS - 2:
            panels[count, _LOW], panels[count, _HIGH] = germ, panels[p, _HIGH]
            panels[p, _HIGH] = germ
            panels[p, _SCALE] = panels[count, _SCALE] = np.nan  # Marks them as not yet filled.
            return count + 1
    return count


@helper
def _split_at_exits(panels: Matrix, count: int, outer: Matrix, z: Matrix, depth: float) -> int:
    """Cut where the contour leaves through an end of a uniform germ: I jumps there."""
    edge = np.empty(len(z))
    for end in (0, z.shape[1] - 1):
        for k in range(len(z)):
            edge[k] = z[k, end]
        for cell in range(len(z) - 1):
            if abs(edge[cell + 1] - edge[cell]) < 4 * outer[cell, HALF]:  # The noise smooths it.
                continue
            for side in range(-1, 2):
                level = side * math.sqrt(2 * depth)
                if (edge[cell] > level) != (edge[cell + 1] > level):
                    u = quintics.solve(axes.interpolate(outer, cell, edge), level, -1.0, 1.0, 1e-3)
                    count = _split(panels, count, outer[cell, CENTRE] + outer[cell, HALF] * u)
    return count


@helper
def _totals(panels: Matrix, count: int) -> tuple[float, float, float, float]:
    """Return a log scale, I and its slope in that scale, and the cdf."""
    top, mass, slope, cdf = -np.inf, 0.0, 0.0, 0.0
    for p in range(count):
        top = max(top, panels[p, _SCALE])
    for p in range(count):
        scale = math.exp(panels[p, _SCALE] - top)
        mass, slope = mass + scale * panels[p, _MASS], slope + scale * panels[p, _SLOPE]
        cdf += panels[p, _CDF]
    return top, mass, slope, cdf


@helper
def _worst(panels: Matrix, count: int, spread: float) -> tuple[int, float]:
    """Return the panel with the largest relative error, and that error."""
    top, mass, slope, _ = _totals(panels, count)
    slope_size = 10 * (abs(slope) + mass / spread)  # A gradient can do with a digit less.
    worst, largest = 0, 0.0
    for p in range(count):
        error = max(panels[p, _MASS_ERROR] / mass, panels[p, _SLOPE_ERROR] / slope_size)
        error = max(error * math.exp(panels[p, _SCALE] - top), panels[p, _CDF_ERROR])
        if error > largest and panels[p, _HIGH] - panels[p, _LOW] > 1e-10:
            worst, largest = p, error
    return worst, largest


@helper
def _add_gradient(panel: Vector, outer: Matrix, scale: float, z_bar: Matrix) -> None:
    knots = z_bar.shape[1]
    for line in range(_LINES):
        share = scale * _WEIGHTS[line] * panel[_VALUES + line] * (panel[_HIGH] - panel[_LOW]) / 2
        row, u = axes.locate(outer, _position(panel, line))
        first, width = axes.stencil(outer, row)
        gradient = panel[_GRADIENTS + line * knots :]
        for k in range(width):
            weight = share * axes.knot_weight(outer, row, k, (1.0, u, u**2, u**3, u**4, u**5))
            for j in range(knots):
                z_bar[first + k, j] += weight * gradient[j]


@helper
def integrate_plane(
    outer: Matrix,
    inner: Matrix,
    z: Matrix,
    spread: float,
    depth: float,
    with_cdf: bool,
    panels: Matrix,
    z_bar: Matrix,
) -> tuple[float, float]:
    """Return log I and the cdf (if asked), and add ∂ log I / ∂z to z_bar.

    Each row of z is a line. ``spread`` is the rough sd of z plus unit noise.
    """
    normal, tolerance = axes.is_normal(outer), 100 * math.exp(-depth)
    reach = 3 * _STEP if normal else 1.0
    count = 3 if normal else 1
    for p in range(count):
        low = reach * (2 * p / count - 1)
        panels[p, _LOW], panels[p, _HIGH], panels[p, _SCALE] = low, low + 2 * reach / count, np.nan
    if not axes.is_normal(inner):
        count = _split_at_exits(panels, count, outer, z, depth)

    for _ in range(_MOST_PANELS):
        for p in range(count):
            if np.isnan(panels[p, _SCALE]):
                _fill(panels[p], outer, inner, z, depth, with_cdf)
        top, mass, _slope, cdf = _totals(panels, count)
        # The germ's far tails matter only for a y that is itself unlikely.
        if normal and reach < _REACH and top + np.log(mass * spread) < -5:
            for low in (-_REACH, reach):
                panels[count, _LOW], panels[count, _HIGH] = low, low + _REACH - reach
                panels[count, _SCALE], count = np.nan, count + 1
            reach = _REACH
            continue
        p, error = _worst(panels, count, spread)
        if not error > tolerance or count >= _MOST_PANELS - 2:
            break
        count = _split(panels, count, (panels[p, _LOW] + panels[p, _HIGH]) / 2)

    for p in range(count):
        _add_gradient(panels[p], outer, math.exp(panels[p, _SCALE] - top) / mass, z_bar)
    return top + np.log(mass), cdf

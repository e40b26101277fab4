"""Interpolation along one germ: a quintic on each cell between knots, twice differentiable.

Derivatives at the knots come from nearby knots only. A global polynomial would spread the error
of f's largest values over its smallest, and exp(2ξ) spans ten orders of magnitude.

An axis is a matrix with one row a cell: the named columns below, then for each of a run of knots
its weight in each of the six coefficients. A cell's coordinate is u = (ξ − centre) / half. A normal
germ has two more rows, for the straight lines that continue f beyond the outer knots, where u ≥ 0.
"""

import math

import numpy as np
from numpy.polynomial import polynomial

from kohmodels.densities.quintics import Quintic
from kohmodels.graphs.routines import Matrix, Vector, helper

CENTRE, HALF, _FIRST, _WEIGHTS = range(4)
_NEIGHBOURS = 5  # On each side of a knot, for its derivatives.
_FEWEST_IN_TAIL = 7


def tabulate(knots: Vector, normal: bool) -> Matrix:
    """Return the axis through these knots."""
    count = len(knots)
    width = min(2 * _NEIGHBOURS + 2, count)
    jets = [_jet(knots, k, normal) for k in range(count)]
    hermite = np.linalg.inv(
        [
            polynomial.polyval(end, polynomial.polyder(np.eye(6), order))
            for end in (-1, 1)
            for order in range(3)
        ]
    )

    def row(centre: float, half: float, near: int, weights: Matrix) -> Vector:
        first = min(max(near - _NEIGHBOURS, 0), count - width)
        return np.r_[centre, half, first, weights[:, first : first + width].T.ravel()]

    rows = []
    for k, half in enumerate(np.diff(knots) / 2):
        scale = half ** np.arange(3)[:, None]
        ends = np.vstack([scale * jets[k], scale * jets[k + 1]])
        rows.append(row(knots[k] + half, half, k, hermite @ ends))
    for k, outward in [(0, -1), (count - 1, 1)] if normal else []:
        line = np.vstack([jets[k][0], outward * jets[k][1], np.zeros((4, count))])
        rows.append(row(knots[k], outward, k, line))
    return np.array(rows)


def _jet(knots: Vector, k: int, normal: bool) -> Matrix:
    """Return the weights that give f, f' and f'' at knot k."""
    count, size = len(knots), 2 * _NEIGHBOURS + 1
    if normal:  # Long one-sided stencils oscillate on evenly spaced knots.
        size = min(size, max(2 * min(k, count - 1 - k) + 1, _FEWEST_IN_TAIL))
    size = min(size, count)
    first = min(max(k - size // 2, 0), count - size)
    offsets, jet = knots[first : first + size] - knots[k], np.zeros((3, count))
    for j in range(size):
        others = np.delete(offsets, j)
        cardinal = polynomial.polyfromroots(others) / np.prod(offsets[j] - others)
        jet[:, first + j] = cardinal[:3] * [1, 1, 2]
    return jet


@helper
def is_normal(axis: Matrix) -> bool:
    """Tell whether the germ is normal, and so has rows for its tails."""
    return axis[-2, HALF] < 0


@helper
def cell_count(axis: Matrix) -> int:
    """Return the number of cells between knots."""
    return len(axis) - 2 * is_normal(axis)


@helper
def stencil(axis: Matrix, row: int) -> tuple[int, int]:
    """Return the first knot that shapes a cell, and how many do."""
    return int(axis[row, _FIRST]), (axis.shape[1] - _WEIGHTS) // 6


@helper
def locate(axis: Matrix, germ: float) -> tuple[int, float]:
    """Return the row that holds this value of the germ, and the coordinate there."""
    cells, row = cell_count(axis), 0
    while row < cells - 1 and germ > axis[row, CENTRE] + axis[row, HALF]:
        row += 1
    if is_normal(axis) and abs(germ) > axis[-1, CENTRE]:
        row = cells + (germ > 0)
    return row, (germ - axis[row, CENTRE]) / axis[row, HALF]


@helper
def log_prior(axis: Matrix, germ: float) -> float:
    """Return the germ's log density."""
    return -(germ * germ + math.log(2 * math.pi)) / 2 if is_normal(axis) else -math.log(2.0)


@helper
def interpolate(axis: Matrix, row: int, values: Vector) -> Quintic:
    """Return the quintic that these values at the knots give in one cell."""
    first, width = stencil(axis, row)
    base = values[first + width // 2]  # Differences keep a constant exactly constant.
    c0 = c1 = c2 = c3 = c4 = c5 = 0.0
    for k in range(width):
        at, rise = np.uint64(_WEIGHTS + 6 * k), values[np.uint64(first + k)] - base
        c0 += axis[row, at] * rise
        c1 += axis[row, at + np.uint64(1)] * rise
        c2 += axis[row, at + np.uint64(2)] * rise
        c3 += axis[row, at + np.uint64(3)] * rise
        c4 += axis[row, at + np.uint64(4)] * rise
        c5 += axis[row, at + np.uint64(5)] * rise
    return base + c0, c1, c2, c3, c4, c5


@helper
def knot_weight(axis: Matrix, row: int, k: int, powers: Quintic) -> float:
    """Return the k-th stencil knot's weight in Σ powers[p] × coefficient[p]."""
    total = 0.0
    for p in range(6):
        total += axis[row, np.uint64(_WEIGHTS + 6 * k + p)] * powers[p]
    return total

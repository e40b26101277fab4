"""Where δ is wanted, and the fewest functionals that stand for it there.

Replicated points are one site. For a smooth kernel of one input or two, the values at Chebyshev
nodes stand for any number of sites. Their count is chosen afresh for each length scale, from a
bound on the error that this makes in the log density; where nodes save nothing, the sites are used.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kohmodels.gaussian import chebyshev
from kohmodels.gaussian.conditioning import Basis, Conditioned, condition
from kohmodels.gaussian.separable import condition_separable
from kohmodels.graphs.routines import Array, Matrix, Vector, helper, namespace, or_zeros, routine
from kohmodels.graphs.store import stored
from kohmodels.graphs.trees import Tree
from kohmodels.kernels import Kernel
from kohmodels.kernels.functionals import AXIS, NUGGET, ORDER, functionals

MOST_SITES = 5000  #: For a dense covariance
MOST_NODES, _MOST_ON_A_SIDE = 1024, 122  # For one input, and for each of two.
# Both go into a bound that is some thirty times the true error.
_LOG_DENSITY_ERROR, _ROUNDING = 1e-5, 1e-14
_WORTHWHILE = 0.6  # A node costs about as much as 1 / 0.6 sites.
_NODES_A_MODE = 3.0  # On a grid over two inputs.
_FEWEST_FOR_PLANE = 250  # Sites. Fewer are as fast dense, and compile sooner.


@dataclass(frozen=True)
class Sites(Tree):
    """The distinct points among some rows."""

    table: Array
    index: Array  #: Each row's site, or None if each row is its own
    t: Array  #: The first input scaled to [−1, 1], or both as columns for many points of two
    frame: Array  #: Their midpoints, and then their half-ranges

    @classmethod
    def of(cls, points: np.ndarray) -> "Sites":
        distinct, index = np.unique(points, axis=0, return_inverse=True)
        repeats = len(distinct) < len(points)
        points = distinct if repeats else points
        is_plane = points.shape[1] == 2 and len(points) >= _FEWEST_FOR_PLANE
        leading = points if is_plane else points[:, 0]
        low, high = leading.min(axis=0), leading.max(axis=0)
        middle, half = (low + high) / 2, np.where(high > low, (high - low) / 2, 1.0)
        t = np.clip((leading - middle) / half, -1, 1)
        return cls(functionals(points), index if repeats else None, t, np.hstack([middle, half]))

    def stored(self) -> "Sites":
        return Sites(*(None if value is None else stored(value) for value in vars(self).values()))

    def standing_for(
        self, kernel: Kernel, others: Array, noise: Array = None
    ) -> tuple[Array, Basis, Array]:
        """Return a table of the functionals that stand for the sites, then the others, and how.

        An error ΔK moves the log density by at most about |ΔK| Σ 1/noise, which sets the accuracy
        asked of K. Without noise variances it is exact to rounding.

        The last result is 0, or infinity where the length is too short for so many sites.
        """
        if kernel.resolution is None:
            return namespace(self.table, others).concatenate([self.table, others]), Basis(), 0.0
        noise = np.zeros(1) if noise is None else noise
        table, across, too_many = _choose(self.table, others, self.frame, *kernel.resolution, noise)
        return table, Basis(self.t, across), too_many

    def condition(
        self, kernel: Kernel, residuals: Array, noise: Array, kept: Array, count: int, brief: bool
    ) -> Conditioned:
        """Condition the `count` functionals in `kept` on noisy values at the sites."""
        if self.t.ndim == 1:
            table, basis, too_many = self.standing_for(kernel, kept, noise)
            data = condition(residuals, kernel.block(table), count, noise, basis.t, brief=brief)
        elif kernel.factors is None or kernel.resolution is None:
            table, too_many = namespace(self.table, kept).concatenate([self.table, kept]), 0.0
            data = condition(residuals, kernel.block(table), count, noise, brief=brief)
        else:
            chosen = _choose_by_axis(self.table, kept, self.frame, *kernel.resolution[:2], noise)
            *tables, tolerance, too_many = chosen
            parts = [each.block(table) for each, table in zip(kernel.factors, tables, strict=True)]
            data = condition_separable(
                residuals, parts, count, noise, self.t, tolerance, brief=brief
            )
        return data._replace(logdet=data.logdet + too_many)

    def spread(self, values: Array) -> Array:
        """Return values by site, along the last axis, as values by row."""
        return values if self.index is None else values[..., self.index.astype("int64")]

    def sums(self, rows: Array, weights: Array) -> tuple[Array, Array]:
        """Return each row's weighted sums by site, and the sums of the weights."""
        return _sums(rows, weights, self.index, self.table)


def shortest_length(inputs: int) -> float:
    """Return about the shortest length that the largest basis resolves, as a share of the range."""
    nodes = MOST_NODES if inputs == 1 else _MOST_ON_A_SIDE
    return np.sqrt(-np.log(_ROUNDING) / 2) / (nodes - 2)


@helper
def _counts(
    frame: Vector, amplitude: float, length: Vector, degree: int, noise: Vector
) -> tuple[Vector, float]:
    """Return how many nodes each input needs, and the relative error that they leave in K."""
    signal = 1.0
    for variance in noise:
        signal += amplitude**2 / variance
    tolerance = (
        _LOG_DENSITY_ERROR / signal if signal < _LOG_DENSITY_ERROR / _ROUNDING else _ROUNDING
    )
    inputs, counts = len(frame) // 2, np.ones(2)
    for axis in range(inputs):
        relative = min(length[axis] / frame[inputs + axis], 1e6)
        counts[axis] = chebyshev.nodes_needed(relative, tolerance) + degree
    return counts, tolerance


@helper
def _pays(size: float, counts: Vector, sites: int) -> bool:
    most = MOST_NODES if counts[1] == 1 else _MOST_ON_A_SIDE
    within = size <= MOST_SITES and max(counts[0], counts[1]) <= most
    return within and (size <= _WORTHWHILE * sites or sites > MOST_SITES)


@routine
def _choose(
    sites: Matrix,
    others: Matrix,
    frame: Vector,
    amplitude: float,
    length: Vector,
    degree: int,
    noise: Vector,
) -> tuple[Matrix, float, float]:
    inputs, counts = len(frame) // 2, _counts(frame, amplitude, length, degree, noise)[0]
    needed = counts[0] * counts[1] if len(length) == inputs else np.inf
    in_basis, dense_fits = _pays(needed, counts, len(sites)), len(sites) <= MOST_SITES
    count = int(needed) if in_basis else len(sites) if dense_fits else 1
    table = np.zeros((count + len(others), sites.shape[1]))
    for axis in range(inputs if in_basis else 0):
        roots, run = chebyshev.nodes(int(counts[axis])), 1 if axis else int(counts[1])
        for i in range(count):
            table[i, axis] = frame[axis] + frame[inputs + axis] * roots[i // run % len(roots)]
    for i in range(count if in_basis else 0, len(table)):
        row = sites[i] if i < count else others[i - count]
        for j in range(len(row)):
            table[i, j] = row[j]
    return table, counts[1], 0.0 if in_basis or dense_fits else np.inf


@routine
def _choose_by_axis(
    sites: Matrix, others: Matrix, frame: Vector, amplitude: float, length: Vector, noise: Vector
) -> tuple[Matrix, Matrix, float, float]:
    """Return a table of one input for each factor, and the tolerance, or 0 if they hold sites."""
    counts, tolerance = _counts(frame, amplitude, length, 0, noise)
    too_many = 0.0
    if not _pays(counts[0] * counts[1] / _NODES_A_MODE, counts, len(sites)):
        if len(sites) <= MOST_SITES:
            counts[0], counts[1], tolerance = 0.0, 0.0, 0.0
        else:
            counts[0], counts[1], too_many = 2.0, 2.0, np.inf
    first = _along(0, sites, others, frame, int(counts[0]))
    return first, _along(1, sites, others, frame, int(counts[1])), tolerance, too_many


@helper
def _along(axis: int, sites: Matrix, others: Matrix, frame: Vector, nodes: int) -> Matrix:
    count, roots = nodes or len(sites), chebyshev.nodes(nodes)
    table = np.zeros((count + len(others), 4))
    for i in range(count):
        table[i, 0] = frame[axis] + frame[2 + axis] * roots[i] if nodes else sites[i, axis]
    for i in range(len(others)):
        table[count + i, 0] = others[i, axis]
        table[count + i, ORDER] = others[i, ORDER] if others[i, AXIS] == axis else 0.0
        table[count + i, NUGGET] = 0.0 if axis else others[i, NUGGET]
    return table


@_choose.pullback
@_choose_by_axis.pullback
def _(inputs: Sequence, *_: Sequence) -> list:
    return [None] * len(inputs)


@routine
def _sums(rows: Matrix, weights: Vector, index: Vector, sites: Matrix) -> tuple[Matrix, Vector]:
    sums, totals = np.zeros((len(rows), len(sites))), np.zeros(len(sites))
    for i in range(len(index)):
        totals[int(index[i])] += weights[i]
        for c in range(len(rows)):
            sums[c, int(index[i])] += weights[i] * rows[c, i]
    return sums, totals


@_sums.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    rows, weights, index, _ = inputs
    sums_bar, totals_bar = (
        bar[..., index.astype("int64")] for bar in or_zeros(cotangents, outputs)
    )
    return [sums_bar * weights, (sums_bar * rows).sum(axis=0) + totals_bar, None, None]

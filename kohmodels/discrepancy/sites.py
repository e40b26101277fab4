"""Where δ is wanted, and the fewest functionals that stand for it there.

Replicated points are one site. For a smooth kernel of one input or two, the values at Chebyshev
nodes stand for any number of sites. Their count is chosen afresh for each length scale, from a
bound on the error that this makes in the log density; where nodes save nothing, the sites are used.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kohmodels.gaussian import chebyshev
from kohmodels.gaussian.conditioning import Basis
from kohmodels.graphs.routines import Array, Matrix, Vector, namespace, or_zeros, routine
from kohmodels.graphs.store import stored
from kohmodels.graphs.trees import Tree
from kohmodels.kernels import Kernel
from kohmodels.kernels.functionals import functionals

MOST_SITES = 5000  #: For a dense covariance
MOST_NODES = 1024
# Both go into a bound that is some thirty times the true error.
_LOG_DENSITY_ERROR, _ROUNDING = 1e-5, 1e-14
_WORTHWHILE = 0.6  # A node costs about as much as 1 / 0.6 sites.


@dataclass(frozen=True)
class Sites(Tree):
    """The distinct points among some rows."""

    table: Array
    index: Array  #: Each row's site, or None if each row is its own
    t: Array  #: The first input scaled to [−1, 1], or both as columns if there are two
    frame: Array  #: Their midpoints, and then their half-ranges

    @classmethod
    def of(cls, points: np.ndarray) -> "Sites":
        distinct, index = np.unique(points, axis=0, return_inverse=True)
        repeats = len(distinct) < len(points)
        points = distinct if repeats else points
        leading = points if points.shape[1] == 2 else points[:, 0]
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

    def spread(self, values: Array) -> Array:
        """Return values by site, along the last axis, as values by row."""
        return values if self.index is None else values[..., self.index.astype("int64")]

    def sums(self, rows: Array, weights: Array) -> tuple[Array, Array]:
        """Return each row's weighted sums by site, and the sums of the weights."""
        return _sums(rows, weights, self.index, self.table)


def shortest_length(span: float) -> float:
    """Return about the shortest length that the largest basis resolves over this range."""
    return np.sqrt(-np.log(_ROUNDING) / 2) * span / (MOST_NODES - 2)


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
    needed = counts[0] * counts[1] if len(length) == inputs else np.inf
    dense_fits = len(sites) <= MOST_SITES
    in_basis = needed <= _WORTHWHILE * len(sites) and max(counts[0], counts[1]) <= MOST_NODES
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


@_choose.pullback
def _(*_: Sequence) -> list:
    return [None] * 7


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

"""Where δ is wanted, and the fewest functionals that stand for it there.

Replicated points are one site. For a smooth kernel of one input, the values at a few Chebyshev
nodes stand for any number of sites. Their count is chosen afresh for each length scale, from a
bound on the error that this makes in the log density; where nodes save nothing, the sites are used.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kohmodels.gaussian import chebyshev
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
    t: Array  #: The first input, scaled to [−1, 1]
    frame: Array  #: That input's midpoint and half-range

    @classmethod
    def of(cls, points: np.ndarray) -> "Sites":
        distinct, index = np.unique(points, axis=0, return_inverse=True)
        repeats = len(distinct) < len(points)
        points = distinct if repeats else points
        low, high = points[:, 0].min(), points[:, 0].max()
        middle, half = (low + high) / 2, (high - low) / 2 or 1.0
        t = np.clip((points[:, 0] - middle) / half, -1, 1)
        return cls(functionals(points), index if repeats else None, t, np.array([middle, half]))

    def stored(self) -> "Sites":
        return Sites(*(None if value is None else stored(value) for value in vars(self).values()))

    def standing_for(
        self, kernel: Kernel, others: Array, noise: Array = None
    ) -> tuple[Array, Array]:
        """Return the functionals that stand for the sites, then the others, as one table.

        An error ΔK moves the log density by at most about |ΔK| Σ 1/noise, which sets the accuracy
        asked of K. Without noise variances it is exact to rounding.

        The second result is 0, or infinity where the length is too short for so many sites.
        """
        if kernel.resolution is None:
            return namespace(self.table, others).concatenate([self.table, others]), 0.0
        noise = np.zeros(1) if noise is None else noise
        return _choose(self.table, others, self.frame, *kernel.resolution, noise)

    def spread(self, values: Array) -> Array:
        """Return values by site, along the last axis, as values by row."""
        return values if self.index is None else values[..., self.index.astype("int64")]

    def sums(self, rows: Array, weights: Array) -> tuple[Array, Array]:
        """Return each row's weighted sums by site, and the sums of the weights."""
        return _sums(rows, weights, self.index, self.t)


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
) -> tuple[Matrix, float]:
    signal = 1.0
    for variance in noise:
        signal += amplitude**2 / variance
    tolerance = (
        _LOG_DENSITY_ERROR / signal if signal < _LOG_DENSITY_ERROR / _ROUNDING else _ROUNDING
    )
    needed = chebyshev.nodes_needed(min(length[0] / frame[1], 1e6), tolerance) + degree
    needed = needed if len(length) == 1 else np.inf
    dense_fits = len(sites) <= MOST_SITES
    in_basis = needed <= min(MOST_NODES, _WORTHWHILE * len(sites))
    count = int(needed) if in_basis else len(sites) if dense_fits else 1
    table = np.zeros((count + len(others), sites.shape[1]))
    if in_basis:
        roots = chebyshev.nodes(count)
        for i in range(count):
            table[i, 0] = frame[0] + frame[1] * roots[i]
    for i in range(count if in_basis else 0, len(table)):
        row = sites[i] if i < count else others[i - count]
        for j in range(len(row)):
            table[i, j] = row[j]
    return table, 0.0 if in_basis or dense_fits else np.inf


@_choose.pullback
def _(*_: Sequence) -> list:
    return [None] * 7


@routine
def _sums(rows: Matrix, weights: Vector, index: Vector, t: Vector) -> tuple[Matrix, Vector]:
    sums, totals = np.zeros((len(rows), len(t))), np.zeros(len(t))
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

"""Constraints gathered into one table of functionals, with repeats merged."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from kohmodels.discrepancy.constraints import Constraint
from kohmodels.kernels import Kernel
from kohmodels.kernels.functionals import AXIS, ORDER, functionals

# Shares of a functional's variance. They keep nearly dependent constraints invertible.
_EQUALITY_NUGGET, _BOUND_NUGGET = 1e-12, 1e-8

#: Points closer than this share of the inputs' range are one point.
SAME_POINT = 1e-9
MOST_BOUNDS = 100
_GAP_STEPS = np.arange(1, 8) / 8


@dataclass(frozen=True)
class _Fact:
    point: np.ndarray
    order: int
    axis: int
    lower: float
    upper: float
    sources: tuple[Constraint, ...]


@dataclass(frozen=True, eq=False)
class Knowledge:
    """Functionals of δ that are pinned to `values`, followed by those that lie between bounds."""

    table: np.ndarray
    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    labels: tuple[str, ...]  #: One for each bounded functional

    @classmethod
    def gather(
        cls,
        constraints: Sequence[Constraint],
        kernel: Kernel,
        inputs: Sequence[Hashable],
        centre: np.ndarray,
        spans: np.ndarray,
    ) -> "Knowledge":
        """Check the constraints against the kernel and each other. Points count from `centre`."""
        facts: list[_Fact] = []
        for constraint in constraints:
            try:
                kernel.require(constraint.order)
            except ValueError as error:
                raise ValueError(f"{constraint} cannot be used. {error}") from None
            points, axis = constraint.points(inputs), constraint.axis(inputs)
            for point, low, high in zip(points, *constraint.limits(len(points)), strict=True):
                _add(facts, _Fact(point, constraint.order, axis, low, high, (constraint,)), spans)

        pinned = [fact for fact in facts if fact.lower == fact.upper]
        bounded = [f for f in facts if f.lower < f.upper and np.isfinite([f.lower, f.upper]).any()]
        if len(bounded) > MOST_BOUNDS:
            raise ValueError(
                f"the constraints bound δ at {len(bounded)} points, and the limit is "
                f"{MOST_BOUNDS}. A smooth δ needs only a few points for each length scale"
            )
        bounded = _spread_out(bounded, spans)
        ordered = pinned + bounded
        table = functionals(
            np.reshape([fact.point for fact in ordered], (-1, len(inputs))) - centre,
            [fact.order for fact in ordered],
            [fact.axis for fact in ordered],
            [_EQUALITY_NUGGET] * len(pinned) + [_BOUND_NUGGET] * len(bounded),
        )
        return cls(
            table,
            np.array([fact.lower for fact in pinned]),
            np.array([fact.lower for fact in bounded]),
            np.array([fact.upper for fact in bounded]),
            tuple(_label(fact, inputs) for fact in bounded),
        )

    @property
    def signs_only(self) -> bool:
        """Whether every limit is zero, so that scaling δ changes no constraint's probability."""
        limits = np.concatenate([self.values, self.lower, self.upper])
        return not limits[np.isfinite(limits)].any()

    def gaps(self, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return functionals between neighbours with equal bounds, and the rows of those bounds.

        Neighbours are the ends of an edge in the shortest tree that joins all such points.
        """
        bounded = self.table[len(self.values) :]
        kinds = np.column_stack([bounded[:, [AXIS, ORDER]], self.lower, self.upper])
        tables, owners = [bounded[:0]], []
        for kind in np.unique(kinds, axis=0):
            rows = np.flatnonzero((kinds == kind).all(axis=1))
            distances = squareform(pdist(bounded[rows, :AXIS] / spans))
            for a, b in rows[np.transpose(minimum_spanning_tree(distances).nonzero())]:
                tables.append(bounded[a] + _GAP_STEPS[:, None] * (bounded[b] - bounded[a]))
                owners += [a] * len(_GAP_STEPS)
        return np.concatenate(tables), np.array(owners, dtype=int)

    def values_at(self, points: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which of the points have their value in the table, and in which row."""
        gaps = np.abs(points[:, None] - self.table[:, :AXIS])
        here, rows = np.nonzero((gaps <= SAME_POINT * spans).all(-1) & (self.table[:, ORDER] == 0))
        return here, rows


def _add(facts: list[_Fact], new: _Fact, spans: np.ndarray) -> None:
    for i, old in enumerate(facts):
        same_kind = (old.order, old.axis) == (new.order, new.axis)
        if same_kind and np.all(np.abs(old.point - new.point) <= SAME_POINT * spans):
            low, high = max(old.lower, new.lower), min(old.upper, new.upper)
            sources = old.sources + new.sources
            if low > high and not np.isclose(low, high, rtol=1e-12, atol=0):
                names = " and ".join(dict.fromkeys(map(repr, sources)))
                raise ValueError(f"contradictory constraints at {_place(new.point)}: {names}")
            facts[i] = replace(old, lower=min(low, high), upper=high, sources=sources)
            return
    facts.append(new)


def _spread_out(facts: list[_Fact], spans: np.ndarray) -> list[_Fact]:
    """Order so that each point is the farthest from those before it.

    Later points are then interpolated rather than extrapolated, and their bounds seldom bind.
    """
    left = sorted(facts, key=lambda fact: (-fact.order, fact.axis, *fact.point))
    ordered, nearest = [], np.full(len(left), np.inf)
    while left:
        index = int(np.argmax(nearest))
        ordered.append(left.pop(index))
        distances = [np.linalg.norm((fact.point - ordered[-1].point) / spans) for fact in left]
        nearest = np.minimum(np.delete(nearest, index), np.round(distances, 6))
    return ordered


def _label(fact: _Fact, inputs: Sequence[Hashable]) -> str:
    along = f" along {inputs[fact.axis]}" if fact.order and len(inputs) > 1 else ""
    return f"{('value', 'slope', 'curvature')[fact.order]}{along} at {_place(fact.point)}"


def _place(point: np.ndarray) -> str:
    return " ".join(f"{coordinate:.12g}" for coordinate in point)

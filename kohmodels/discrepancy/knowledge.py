"""Constraints gathered into one table of functionals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from kohmodels.discrepancy.constraints import Constraint
from kohmodels.discrepancy.facts import SAME_POINT, Fact, Facts
from kohmodels.discrepancy.intervals import add_intervals
from kohmodels.kernels.functionals import NUGGET, ORDER

# Shares of a functional's variance. They keep nearly dependent constraints invertible.
_EQUALITY_NUGGET, _BOUND_NUGGET = 1e-12, 1e-8

# An interval's points nearly fix each other, so their exact bounds would be walls to a sampler.
# They are blurred by this share of their posterior sd, and moved inward by this many blurs.
_BLUR, _MARGIN = 0.11, 2.0
_BAND_SDS = 8.0  # Two bounds confine a value, so its sd is taken as at most their gap over this.

MOST_BOUNDS, _MOST_POINTS = 100, 1000
_GAP_STEPS = np.arange(1, 8) / 8


class Constrained(NamedTuple):
    """Those among some points whose value is constrained."""

    points: np.ndarray
    rows: np.ndarray  #: Of their constraints in the table
    nearness: np.ndarray  #: The inverse-distance weight of each, at every point


@dataclass(frozen=True, eq=False)
class Knowledge:
    """Functionals of δ that are pinned to `values`, followed by those that lie between bounds.

    The values and the bounds are net of δ's prior mean.
    """

    table: np.ndarray
    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    offsets: np.ndarray  #: The prior mean of each bounded functional
    margins: np.ndarray  #: How far each is held from a sole bound, in units of its prior sd
    pinned: tuple[Fact, ...]
    bounded: tuple[Fact, ...]
    facts: Facts

    @classmethod
    def gather(cls, constraints: Sequence[Constraint], facts: Facts) -> "Knowledge":
        """Add the constraints to an empty list of facts, and tabulate those that matter."""
        inputs = facts.domain.inputs
        for constraint in constraints:
            try:
                facts.kernel.require(constraint.order)
            except ValueError as error:
                raise ValueError(f"{constraint} cannot be used. {error}") from None
            _check_count(constraint.points or 0)
            if constraint.between is None:
                points, axis = constraint.places(inputs), constraint.axis(inputs)
                if (count := len(facts.items) + len(points)) > _MOST_POINTS:
                    raise ValueError(
                        f"the constraints name {count} points, and the limit is {_MOST_POINTS}. "
                        "A smooth δ needs only a few points for each length scale"
                    )
                for point, low, high in zip(points, *constraint.limits(len(points)), strict=True):
                    facts.add(Fact(point, constraint.order, axis, low, high, (constraint,)))
        add_intervals(facts, [each for each in constraints if each.between is not None])

        kept = facts.informative()
        pinned = [fact for fact in kept if fact.lower == fact.upper]
        bounded = [f for f in kept if f.lower < f.upper and np.isfinite([f.lower, f.upper]).any()]
        _check_count(len(bounded))
        bounded = _spread_out(bounded, facts.domain.spans)
        pins, (lower, upper) = facts.table(pinned, _EQUALITY_NUGGET), _net_limits(facts, bounded)
        blur = np.zeros(len(bounded))
        if any(soft := [fact.stands_for_interval for fact in bounded]):
            left = facts.sketch.share_left(pins, table := facts.table(bounded))
            sd, gap = np.sqrt(np.diag(facts.kernel.block(table))), upper - lower
            blur = _BLUR * np.minimum(np.sqrt(np.maximum(left, 0)), gap / sd / _BAND_SDS) * soft
            inset = _MARGIN * blur * sd * np.isfinite(gap)
            lower, upper = lower + inset, upper - inset
        nuggets = np.maximum(blur**2, _BOUND_NUGGET)
        outward = [float(np.isinf(f.lower)) - float(np.isinf(f.upper)) for f in bounded]
        return cls(
            np.concatenate([pins, facts.table(bounded, nuggets)]),
            _net_limits(facts, pinned)[0],
            lower,
            upper,
            facts.means(bounded),
            _MARGIN * blur * outward,
            tuple(pinned),
            tuple(bounded),
            facts,
        )

    @property
    def labels(self) -> list[str]:
        """A name for each bounded functional."""
        inputs = self.facts.domain.inputs
        along = [f" along {inputs[f.axis]}" * bool(f.order and inputs[1:]) for f in self.bounded]
        return [
            f"{f.kind}{words} at {f.place}" for f, words in zip(self.bounded, along, strict=True)
        ]

    @property
    def signs_only(self) -> bool:
        """Whether every limit is zero, so that scaling δ changes no constraint's probability."""
        limits = np.concatenate([self.values, self.lower, self.upper])
        return not limits[np.isfinite(limits)].any()

    def gaps(self) -> tuple[list[Fact], np.ndarray, np.ndarray, np.ndarray]:
        """Return places between neighbours that share their bounds: facts, table and net limits.

        Neighbours are the ends of an edge in the shortest tree that joins all such points.
        """
        groups: dict[tuple, list[Fact]] = {}
        for fact in self.bounded:
            groups.setdefault((fact.order, fact.axis, fact.lower, fact.upper), []).append(fact)
        between = []
        for group in groups.values():
            points = np.array([fact.point for fact in group])
            tree = minimum_spanning_tree(squareform(pdist(points / self.facts.domain.spans)))
            for a, b in points[np.transpose(tree.nonzero())]:
                between += [replace(group[0], point=a + step * (b - a)) for step in _GAP_STEPS]
        return between, self.facts.table(between), *_net_limits(self.facts, between)

    def values_at(self, points: np.ndarray) -> Constrained:
        """Find the points whose value is in the table."""
        spans, table = self.facts.domain.spans, self.table
        rows = np.flatnonzero((table[:, ORDER] == 0) & (table[:, NUGGET] <= _BOUND_NUGGET))
        gaps = np.abs(points[:, None, : len(spans)] - table[rows, : len(spans)]) / spans
        here, which = np.nonzero((gaps <= SAME_POINT).all(axis=-1))
        nearness = 1 / ((gaps[:, which] ** 2).sum(axis=-1) + 1e-100)
        return Constrained(here, rows[which], nearness / nearness.sum(axis=1, keepdims=True))


def _net_limits(facts: Facts, some: Sequence[Fact]) -> tuple[np.ndarray, np.ndarray]:
    means = facts.means(some)
    return np.array([f.lower for f in some]) - means, np.array([f.upper for f in some]) - means


def _check_count(count: int) -> None:
    if count > MOST_BOUNDS:
        raise ValueError(
            f"the constraints bound δ at {count} points, and the limit is {MOST_BOUNDS}. A smooth "
            "δ needs only a few points for each length scale"
        )


def _spread_out(facts: list[Fact], spans: np.ndarray) -> list[Fact]:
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

"""Bounds over an interval, as bounds at a few points.

Between close points a smooth δ has little room to stray. The exception is beside a point where it
is pinned to the bound itself, and there the next derivative's sign and one more point close
the gap.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from kohmodels.discrepancy.constraints import Constraint
from kohmodels.discrepancy.facts import Fact, Facts

_PER_LENGTH = 3.0  # Points for each distance over which the bounded derivative changes.
_FEWEST, _MOST = 8, 40
_HIGHEST_ORDER = 4


def add_intervals(facts: Facts, constraints: Sequence[Constraint]) -> None:
    """Add the facts that stand for these constraints, after all those at points."""
    for constraint in constraints:
        _check(facts, constraint)
        for end in constraint.between:
            facts.add(_at(constraint, end))
    for constraint in constraints:
        _check_secants(facts, constraint)
    for constraint in constraints:
        start, stop = constraint.between
        stated = [f.point[0] for f in facts.items if f.order == constraint.order]
        stated = [x for x in stated if start <= x <= stop]
        count = constraint.points or _count(facts, constraint)
        grid, step = np.linspace(start, stop, count, retstep=True)
        apart = np.abs(grid[:, None] - stated).min(axis=1) > step / 4
        for x in [*stated, *grid[apart]]:
            facts.add(_at(constraint, x))
        for x in stated:
            sides = [1] * int(x < stop) + [-1] * int(x > start)
            for side in sides if _bound_next(facts, _at(constraint, x), sides) else ():
                facts.add(_at(constraint, np.clip(x + side * step / 2, start, stop)))


def _check(facts: Facts, constraint: Constraint) -> None:
    if len(inputs := facts.domain.inputs) > 1:
        raise ValueError(
            f"{constraint} needs a δ of one input, and this one has {list(inputs)}. Give the "
            "kernel inputs=, or bound δ at points with at="
        )
    constraint.axis(inputs)
    if constraint.order >= facts.kernel.smoothness:
        raise ValueError(
            f"{constraint} bounds the kernel's highest derivative, which is too rough: it crosses "
            "any bound between the points, however many there are. Use a smoother kernel"
        )


def _check_secants(facts: Facts, constraint: Constraint) -> None:
    """Between two points a derivative takes its mean value, which must then meet its bounds."""
    (start, stop), own = constraint.between, _at(constraint, 0.0)
    below = [f for f in facts.items if f.order == own.order - 1 and start <= f.point[0] <= stop]
    for a, b in combinations(sorted(below, key=lambda fact: fact.point[0]), 2):
        least, most = np.array([b.lower - a.upper, b.upper - a.lower]) / (b.point[0] - a.point[0])
        if least > own.upper or most < own.lower:
            raise ValueError(
                f"contradictory constraints from {a.place} to {b.place}: {a.names}, {b.names} and "
                f"{constraint}"
            )


def _at(constraint: Constraint, x: float) -> Fact:
    (low,), (high,) = constraint.limits(1)
    return Fact(np.array([x]), constraint.order, 0, low, high, (constraint,))


def _count(facts: Facts, constraint: Constraint) -> int:
    """The bounded derivative changes over about its sd divided by that of the next."""
    start, stop = constraint.between
    places = np.linspace(start, stop, _FEWEST)[:, None]
    own, following = (
        np.diag(facts.kernel.block(facts.domain.table(places, constraint.order + step))).max()
        for step in (0, 1)
    )
    lengths = (stop - start) * np.sqrt(following / own)
    return int(np.clip(np.ceil(_PER_LENGTH * lengths) + 1, _FEWEST, _MOST))


def _bound_next(facts: Facts, fact: Fact, sides: Sequence[int]) -> bool:
    """Tell whether δ is pinned to its bound. If so, the first free derivative must lead inside."""
    value = facts.pinned(fact)
    inward = 1 if value == fact.lower else -1 if value == fact.upper else 0
    highest = min(facts.kernel.smoothness, _HIGHEST_ORDER)
    for order, side in product(range(fact.order + 1, int(highest) + 1), sides if inward else ()):
        below = [replace(fact, order=k) for k in range(fact.order + 1, order)]
        if all(facts.pinned(each) == 0 for each in below):
            rising = inward * side ** (order - fact.order) > 0
            low, high = (0.0, np.inf) if rising else (-np.inf, 0.0)
            facts.add(replace(fact, order=order, lower=low, upper=high))
    return bool(inward)

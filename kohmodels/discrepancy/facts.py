"""Limits on single functionals of δ, merged and checked against each other and the kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kohmodels.discrepancy.constraints import Constraint
from kohmodels.discrepancy.domain import Domain
from kohmodels.discrepancy.sketch import Sketch
from kohmodels.kernels import Kernel

#: Points closer than this share of the inputs' range are one point.
SAME_POINT = 1e-9
_NO_VARIANCE = 1e-24  # As a share of δ's, over the inputs' range.
_SAME_CORRELATION = 1 - 1e-14


@dataclass(frozen=True)
class Fact:
    """Limits on one derivative of δ at one point. They are equal if it is pinned."""

    point: np.ndarray
    order: int
    axis: int
    lower: float
    upper: float
    sources: tuple[Constraint, ...]

    @property
    def place(self) -> str:
        return " ".join(f"{coordinate:.12g}" for coordinate in self.point)

    @property
    def kind(self) -> str:
        return ("value", "slope", "curvature", "third derivative", "fourth derivative")[self.order]

    @property
    def stands_for_interval(self) -> bool:
        return all(source.between is not None for source in self.sources)

    @property
    def names(self) -> str:
        return " and ".join(dict.fromkeys(map(repr, self.sources)))


@dataclass(frozen=True)
class Facts:
    """A growing list of facts about a process with this mean."""

    domain: Domain
    sketch: Sketch
    mean: Any
    items: list[Fact] = field(default_factory=list)

    @property
    def kernel(self) -> Kernel:
        """With typical numbers for its unknowns."""
        return self.sketch.kernel

    def add(self, new: Fact) -> None:
        """Add a fact, or narrow the one that is about the same functional."""
        if (i := self._position(new)) is None:
            self.items.append(new)
        else:
            self.items[i] = _both(self.items[i], new)

    def pinned(self, fact: Fact) -> float | None:
        """Return the value of this fact's functional, if the facts or the kernel fix it."""
        if (i := self._position(fact)) is not None and self.items[i].lower == self.items[i].upper:
            return self.items[i].lower
        return self.means([fact])[0] if self._fixed([fact])[0] else None

    def table(self, facts: Sequence[Fact], nugget: Any = 0) -> np.ndarray:
        return self.domain.table(*self._columns(facts), nugget)

    def means(self, facts: Sequence[Fact]) -> np.ndarray:
        return self.domain.derivatives(self.mean, *self._columns(facts))

    def informative(self) -> list[Fact]:
        """Return the facts that say more than the kernel does, refusing any that it contradicts."""
        facts, fixed = self.items, self._fixed(self.items)
        for fact, mean, is_fixed in zip(facts, self.means(facts), fixed, strict=True):
            if is_fixed and not np.isclose(np.clip(mean, fact.lower, fact.upper), mean, 1e-8, 0):
                raise ValueError(
                    f"{fact.names} cannot hold: the kernel fixes δ's {fact.kind} at {fact.place} "
                    f"to {mean:.6g}"
                )
        facts = [fact for fact, is_fixed in zip(facts, fixed, strict=True) if not is_fixed]
        return self._without_twins(facts) if len(facts) > 1 else facts

    def _without_twins(self, facts: list[Fact]) -> list[Fact]:
        """Merge functionals that the kernel makes equal but for their means, as a period apart."""
        covariance = self.kernel.block(self.table(facts))
        variance = np.diag(covariance)
        twins = covariance >= _SAME_CORRELATION * np.maximum.outer(variance, variance)
        merged: dict[int, Fact] = {}
        firsts, means = twins.argmax(axis=1), self.means(facts)
        shifts = means[firsts] - means
        shifts[shifts**2 <= _NO_VARIANCE * variance] = 0.0
        for fact, first, shift in zip(facts, firsts, shifts, strict=True):
            moved = replace(fact, lower=fact.lower + shift, upper=fact.upper + shift)
            merged[first] = _both(merged.get(first, moved), moved)
        return list(merged.values())

    def _fixed(self, facts: Sequence[Fact]) -> np.ndarray:
        """Tell which functionals have no variance, as at an integral's origin."""
        if not facts:
            return np.zeros(0, bool)
        domain = self.domain
        across = domain.centre + np.linspace(-0.5, 0.5, 5)[:, None] * domain.spans
        usual = self.kernel.block(domain.table(across)).max()
        units = np.array([domain.spans[fact.axis] ** (2 * fact.order) for fact in facts])
        return np.diag(self.kernel.block(self.table(facts))) * units <= _NO_VARIANCE * usual

    def _position(self, new: Fact) -> int | None:
        for i, old in enumerate(self.items):
            near = np.all(np.abs(old.point - new.point) <= SAME_POINT * self.domain.spans)
            if near and (old.order, old.axis) == (new.order, new.axis):
                return i
        return None

    def _columns(self, facts: Sequence[Fact]) -> tuple[np.ndarray, list[int], list[int]]:
        points = np.reshape([fact.point for fact in facts], (-1, len(self.domain.inputs)))
        return points, [fact.order for fact in facts], [fact.axis for fact in facts]


def _both(old: Fact, new: Fact) -> Fact:
    low, high = max(old.lower, new.lower), min(old.upper, new.upper)
    both = replace(old, lower=min(low, high), upper=high, sources=old.sources + new.sources)
    if low > high and not np.isclose(low, high, rtol=1e-12, atol=0):
        raise ValueError(f"contradictory constraints at {new.place}: {both.names}")
    return both

"""Orthonormal polynomials of independent standard variables, the germs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from kohmodels.graphs.routines import Array, namespace

#: A germ is standard normal, or uniform on [−1, 1].
HERMITE, LEGENDRE = "hermite", "legendre"


def are_normal(families: Sequence[str]) -> np.ndarray:
    """Tell which germs are normal, and not uniform."""
    return np.array([family == HERMITE for family in families], dtype=bool)


def polynomials(family: str, order: int, points: Array) -> Array:
    """Return ψ₀ … ψ_order at the points, along a new last axis.

    They obey b_(k+1) ψ_(k+1) = ξ ψ_k − b_k ψ_(k−1), where b_k is √k for Hermite's family and
    k / √(4k² − 1) for Legendre's.
    """
    xp, k = namespace(points), np.arange(1, order + 1)
    b = np.concatenate([[0], np.sqrt(k) if family == HERMITE else k / np.sqrt(4 * k**2 - 1)])
    values = [xp.zeros_like(points), xp.ones_like(points)]
    for degree in range(order):
        values.append((points * values[-1] - b[degree] * values[-2]) / b[degree + 1])
    return xp.stack(values[1:], axis=-1)


def multi_indices(dimension: int, degree: int) -> Iterator[np.ndarray]:
    """Yield every way to share a total degree among the germs."""
    for germs in combinations_with_replacement(range(dimension), degree):
        yield np.bincount(np.array(germs, dtype=int), minlength=dimension)


@dataclass(frozen=True, eq=False)
class Basis:
    """Products Ψ_k(ξ) = Π_j ψ_(degrees[k, j])(ξ_j), where E[Ψ_k Ψ_l] is 1 if k = l, else 0."""

    families: tuple[str, ...]
    degrees: np.ndarray  #: (terms, germs)

    @classmethod
    def total_degree(cls, families: Sequence[str], order: int) -> "Basis":
        """Return every term up to this order: the constant, the linear terms in turn, and so on."""
        rows = [row for degree in range(order + 1) for row in multi_indices(len(families), degree)]
        return cls(tuple(families), np.array(rows))

    @classmethod
    def linear(cls, families: Sequence[str]) -> "Basis":
        """Return each germ's linear term, and no constant."""
        return cls(tuple(families), np.eye(len(families), dtype=int))

    @property
    def labels(self) -> list[str]:
        """Each term's name: its degree in each germ."""
        return [" ".join(map(str, degrees)) for degrees in self.degrees]

    def __len__(self) -> int:
        return len(self.degrees)

    def __call__(self, germs: Array) -> Array:
        """Return the terms at (…, germs) points, as (…, terms). Takes arrays or tensors."""
        values = np.ones(len(self)) if self.families else np.ones((*germs.shape[:-1], len(self)))
        for j, (family, degrees) in enumerate(zip(self.families, self.degrees.T, strict=True)):
            values = polynomials(family, degrees.max(), germs[..., j])[..., degrees] * values
        return values

    def select(self, terms: np.ndarray | slice) -> "Basis":
        """Return some of the terms."""
        return Basis(self.families, self.degrees[terms])

"""What every embedding offers, before and after it joins a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt

from kohmodels.data import Inputs
from kohmodels.embeddings.links import SCALES, Link
from kohmodels.graphs.routines import Array
from kohmodels.graphs.trees import Tree, changed
from kohmodels.polynomials import HERMITE, Basis
from kohmodels.priors import check_scale
from kohmodels.quantiles import entry_names

if TYPE_CHECKING:
    from kohmodels.embeddings.setting import Setting


@dataclass(frozen=True, eq=False, init=False)
class Embedding(ABC):
    """Error in some of the simulator's parameters, Λ = λ + δ_α."""

    names: tuple[str, ...]
    spread: Any
    scale: str | None

    #: Whether the error differs from one x to another.
    varies: ClassVar[bool] = False

    def __init__(self, *names: str, spread: Any = None, scale: str | None = None) -> None:
        kind = type(self).__name__
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError(f"{kind} takes parameter names, as in {kind}('a', 'b'); got {names}")
        if scale is not None and scale not in SCALES:
            raise ValueError(f"scale must be one of {SCALES}, got {scale!r}")
        vars(self).update(names=names, spread=check_scale(spread, "spread"), scale=scale)

    @property
    def reach(self) -> float | None:
        """How many spreads either side of λ must stay in the prior's support; None for no limit."""
        return None

    @property
    def is_bounded(self) -> bool:
        """Whether the error never goes beyond that reach."""
        return self.reach is not None

    @abstractmethod
    def bind(self, setting: "Setting") -> Any:
        """Add α to the current model, and return the resulting perturbation."""


@dataclass(frozen=True)
class SpreadRange:
    """A first guess at each entry's sd, and the range that its prior allows."""

    guess: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Perturbation(Tree):
    """δ = diag(sd) · directions · Ψ(ξ), over the entries of some parameters.

    Ψ is orthonormal and has no constant, and each direction has unit length, so δ has mean zero
    and these standard deviations.
    """

    links: Mapping[str, Link]
    basis: Basis
    sd: Array
    directions: Array
    typical_directions: np.ndarray
    range: SpreadRange
    correlated: bool = False

    @property
    def families(self) -> tuple[str, ...]:
        return self.basis.families

    @property
    def labels(self) -> list[str]:
        return entry_labels(self.links)

    @property
    def players(self) -> dict[str, slice]:
        """The groups of entries whose errors are independent, each with its own germs."""
        if self.correlated:
            return {" + ".join(self.labels): slice(None)}
        return {label: slice(j, None, len(self.labels)) for j, label in enumerate(self.labels)}

    @property
    def is_correlated_normal(self) -> bool:
        return (
            self.correlated
            and len(self.basis) == len(self.families)
            and self.families[0] == HERMITE
        )

    @property
    def coefficients(self) -> Array:
        return self.sd[:, None] * self.directions

    @property
    def degree(self) -> float:
        """The polynomial degree of Λ in ξ."""
        linear = all(link.scale == "linear" for link in self.links.values())
        return self.basis.degrees.sum(axis=1).max() if linear else np.inf

    def apply(
        self, centres: Mapping[str, Array], germs: Array, x: Inputs, keep: Callable
    ) -> dict[str, Array]:
        """Return Λ for each row of germs. `keep` turns arrays of the data's size into tensors."""
        errors = by_parameter(self.basis(germs) @ self.coefficients.T, self.links)
        return {name: link.shift(centres[name], errors[name]) for name, link in self.links.items()}

    def example(self, values: Mapping[str, Any], x: Inputs) -> dict[str, np.ndarray]:
        """Return values of the shape that the simulator receives."""
        return {name: np.asarray(values[name], dtype=float) for name in self.links}

    def germ_at(self, centres: Mapping[str, Array], values: Mapping[str, Array]) -> Array | None:
        """Return the germ that gives these parameter values, if there is just one."""
        if len(self.basis) > len(self.families):
            return None
        gaps = [(g(values[name]) - g(centres[name])).ravel() for name, g in self.links.items()]
        terms = pt.linalg.solve_triangular(self.coefficients, pt.concatenate(gaps), lower=True)
        return terms / np.diag(self.basis(np.eye(len(self.families))))

    def coherent(self, x: Inputs) -> Self:
        """Return this with all the germs that curves at these points need, the old ones first."""
        return self

    def probe(self, sd: Array) -> Self:
        """Return a typical perturbation with this sd, free of the model's variables."""
        return changed(self, sd=sd, directions=self.typical_directions)


def by_parameter(entries: Array, links: Mapping[str, Link]) -> dict[str, Array]:
    """Split a last axis that holds some parameters' entries end to end.

    Unlike ``unflatten``, it keeps reshapes of scalars and vectors out of the sampler's graph.
    """
    result, start = {}, 0
    for name, link in links.items():
        shape, stop = link.lower.shape, start + link.lower.size
        part = entries[..., start:stop] if shape else entries[..., start]
        result[name] = part.reshape((*entries.shape[:-1], *shape)) if len(shape) > 1 else part
        start = stop
    return result


def entry_labels(links: Mapping[str, Link]) -> list[str]:
    """Return a name for each scalar entry of some parameters."""
    return [each for name, link in links.items() for each in entry_names(name, link.lower.shape)]

"""All of a model's embeddings, composed with the simulator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise, product
from typing import Any

import numpy as np
import pytensor.tensor as pt

from kohmodels.embeddings.base import Perturbation
from kohmodels.embeddings.categorical import Choice
from kohmodels.graphs.routines import Array, namespace
from kohmodels.graphs.trees import Tree, changed
from kohmodels.polynomials import HERMITE, Projection, are_normal
from kohmodels.simulators import Response


@dataclass(frozen=True)
class Embedded(Tree):
    """A map from one germ, and one choice of sub-model, to the simulator's arguments."""

    centres: Mapping[str, Any]  #: Every parameter: λ where it is embedded
    perturbations: tuple[Perturbation, ...]
    choices: tuple[Choice, ...]
    germ: Array = None  #: The model's variable, where Λ is sampled in place of λ

    @property
    def families(self) -> tuple[str, ...]:
        return tuple(family for each in self.perturbations for family in each.families)

    @property
    def germ_slices(self) -> list[slice]:
        """Where each perturbation's germs lie in the whole."""
        edges = np.cumsum([0, *(len(each.families) for each in self.perturbations)]).tolist()
        return [slice(*pair) for pair in pairwise(edges)]

    @property
    def options(self) -> list[dict[str, str]]:
        """Each combination of the categorical choices, by their labels. There is always one."""
        names = [choice.name for choice in self.choices]
        combinations = product(*(choice.options for choice in self.choices))
        return [dict(zip(names, labels, strict=True)) for labels in combinations]

    @property
    def weights(self) -> Array:
        """The probability of each combination, or None if there is no choice."""
        each = [choice.probabilities for choice in self.choices]
        return reduce(lambda a, b: (a[:, None] * b).ravel(), each) if each else None

    def moved(self, germs: Array, x: Any, keep: Callable = np.asarray) -> dict[str, Array]:
        """Return Λ for each row of germs."""
        moved: dict[str, Array] = {}
        for each, own in zip(self.perturbations, self.germ_slices, strict=True):
            moved |= each.apply(self.centres, germs[:, own], x, keep)
        return moved

    def realised(self, x: Any) -> dict[str, Array]:
        """Return this system's own Λ, where it is sampled in place of λ."""
        moved = {} if self.germ is None else self.moved(self.germ[None], x)
        return {name: values[0] for name, values in moved.items()}

    def coherent(self, x: Any) -> "Embedded":
        """Return this with all the germs that whole curves through these points need."""
        return changed(self, perturbations=tuple(p.coherent(x) for p in self.perturbations))

    def shared_with(self, earlier: "Embedded") -> np.ndarray:
        """Tell which germs were already there, before :meth:`coherent` added any."""
        pairs = zip(self.perturbations, earlier.perturbations, strict=True)
        shared = [j < len(old.families) for new, old in pairs for j in range(len(new.families))]
        return np.array(shared, dtype=bool)


@dataclass(frozen=True)
class Expansion(Tree):
    """The outputs' chaos coefficients: a (terms, outputs) array for each choice of sub-model."""

    coefficients: tuple[Array, ...]
    weights: Array

    @property
    def mean(self) -> Array:
        """μ = Σ aᵣ μᵣ."""
        return mixture([c[0] for c in self.coefficients], self.weights)

    @property
    def variance(self) -> Array:
        """Σ aᵣ σᵣ² + Σ aᵣ (μᵣ − μ)²."""
        return (self.factor**2).sum(axis=0)

    @property
    def factor(self) -> Array:
        """F, where Fᵀ F is the covariance of the outputs."""
        if self.weights is None:
            return self.coefficients[0][1:]
        xp, mean = namespace(self.weights, *self.coefficients), self.mean
        return xp.concatenate(
            [
                xp.sqrt(self.weights[r]) * rows
                for r, c in enumerate(self.coefficients)
                for rows in (c[:1] - mean, c[1:])
            ]
        )


@dataclass(frozen=True)
class Propagation:
    """The simulator's outputs at some points, as a function of the germ."""

    embedded: Embedded
    responses: tuple[Response, ...]  #: One for each combination of choices
    flatten: Callable[[list[Array]], Array]  #: Joins the outputs along their last axis
    keep: Callable = np.asarray  #: Turns arrays of the data's size into tensors

    @classmethod
    def of(
        cls, embedded: Embedded, response: Response, values: Mapping[str, Any], flatten: Callable
    ) -> "Propagation":
        """Trace the simulator for each choice. `values` are examples of the parameters."""
        example = {
            k: v for p in embedded.perturbations for k, v in p.example(values, response.x).items()
        }
        options = {choice.name: choice.options for choice in embedded.choices}
        responses = [
            response.varied(example, {name: options[name][label] for name, label in chosen.items()})
            for chosen in embedded.options
        ]
        if wrong := [each.size for each in responses if each.size != response.size]:
            raise ValueError(
                f"the simulator returns {response.size} value(s) at the parameters' centres, but "
                f"{wrong[0]} with the embedded error. A Field's parameter has a value at each "
                "point, so return one value for each point of x, or reduce them as np.mean does"
            )
        return cls(embedded, tuple(responses), flatten)

    @property
    def families(self) -> tuple[str, ...]:
        return self.embedded.families

    @cached_property
    def degree(self) -> float:
        """The outputs' polynomial degree in the germ; infinity if they are not polynomial."""
        perturbations = self.embedded.perturbations
        names = [name for each in perturbations for name in each.links]
        outer = max(1.0, *(response.degree(names) for response in self.responses))
        return outer * max([1, *(each.degree for each in perturbations)])

    def at(self, germs: Array) -> list[Array]:
        """Return, for each choice, the outputs at each row of germs, all in one graph."""
        embedded = self.embedded
        moved = embedded.moved(germs, self.responses[0].x, self.keep)
        return [
            self.flatten(response.over(embedded.centres, moved, germs.shape[0]))
            for response in self.responses
        ]

    def expand(self, projection: Projection) -> Expansion:
        """Project the outputs on the basis."""
        # Numba pastes small constants into its code, but cannot cache code with large ones.
        matrix = self.keep(projection.matrix) if projection.matrix.size > 1e4 else projection.matrix
        return Expansion(
            tuple(pt.dot(matrix, v) for v in self.at(projection.nodes)), self.embedded.weights
        )


@dataclass(frozen=True)
class Restricted(Propagation):
    """The outputs as a function of the normals η that the data leave free: ξ = offset + η L."""

    offset: Array = None
    loadings: Array = None
    count: int = 0

    @classmethod
    def given(
        cls, whole: Propagation, informed: np.ndarray, mean: Array, root: Array = None
    ) -> "Restricted":
        """The `informed` germs are `mean`, or N(mean, root · rootᵀ). The rest must be normal."""
        identity = np.eye(len(informed))
        loadings, count = identity[~informed], int((~informed).sum())
        if root is not None:
            loadings, count = pt.concatenate([root.T @ identity[informed], loadings]), len(informed)
        offset = pt.dot(mean, identity[informed])
        return cls(
            whole.embedded, whole.responses, whole.flatten, whole.keep, offset, loadings, count
        )

    @property
    def families(self) -> tuple[str, ...]:
        return (HERMITE,) * self.count

    def at(self, germs: Array) -> list[Array]:
        return super().at(self.offset + pt.dot(germs, self.loadings))


def mixture(values: Sequence[Array], weights: Array) -> Array:
    """Return Σ weights[r] × values[r], or the only value if there are no weights."""
    return values[0] if weights is None else sum(weights[r] * v for r, v in enumerate(values))


def germs_from(normals: Array, families: Sequence[str]) -> Array:
    """Turn standard normals, with the germs along the last axis, into germs of these families."""
    is_normal = are_normal(families)
    return (
        normals if is_normal.all() else pt.where(is_normal, normals, pt.erf(normals / np.sqrt(2)))
    )


def choose(values: Sequence[Array], weights: Array, normal: Array) -> Array:
    """Return one of the values, picked with these weights by a standard normal."""
    if weights is None:
        return values[0]
    level, edges = (1 + pt.erf(normal / np.sqrt(2))) / 2, pt.cumsum(weights)
    picked = values[0]
    for r, value in enumerate(values[1:]):
        picked = pt.where(level > edges[r], value, picked)
    return picked

"""An embedding's place in a model: its parameters, and priors that scale with the problem."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size

from kohmodels.embeddings.base import Embedding, SpreadRange, entry_labels
from kohmodels.embeddings.links import Link, room_of
from kohmodels.embeddings.sensitivity import errors_that_move, levels_off
from kohmodels.graphs.evaluation import evaluate
from kohmodels.graphs.routines import Array
from kohmodels.graphs.store import stored
from kohmodels.graphs.trees import Tree
from kohmodels.priors import Jeffreys, OnVariance, Prior, is_prior, register_scale
from kohmodels.problem import Problem


def links_of(embedding: Embedding, problem: Problem) -> dict[str, Link]:
    """Return the scale and the support of each of an embedding's parameters."""
    links = {}
    for name in embedding.names:
        if name in problem.unknowns:
            support = problem.unknowns[name].support
        elif (value := np.asarray(problem.fixed.get(name))).dtype.kind in "iuf":
            ends = (0.0, 1.0) if embedding.scale == "logit" else (-np.inf, np.inf)
            if not np.all((ends[0] < value) & (value < ends[1])) or (
                embedding.scale == "log" and not np.all(value)
            ):
                raise ValueError(f"{name!r} is fixed at {value}, which has no {embedding.scale}")
            support = (np.full(np.shape(value), ends[0]), np.full(np.shape(value), ends[1]))
        else:
            raise ValueError(
                f"cannot embed error in {name!r}: the parameters are {list(problem.priors)}"
            )
        links[name] = Link.choose(name, embedding.scale, support, embedding.reach is not None)
    return links


@dataclass(frozen=True)
class Cut(Tree):
    """A spread whose prior is cut off, and normalised, at room / reach, which moves with λ."""

    name: str
    dims: tuple[str]
    prior: Array
    reach: Array
    per_sd: float
    typical: np.ndarray
    cap: np.ndarray  #: A huge limit stands in for none, which would need another transform

    def dist(self, room: Array) -> Array:
        """Return the distribution, given the room that λ leaves."""
        return pm.Truncated.dist(self.prior, lower=0, upper=self._upper(room), shape=self.cap.shape)

    def logp(self, value: Array, room: Array) -> Array:
        """Return the log density of a value that fits in the room."""
        prior = change_dist_size(self.prior, self.cap.shape)
        mass = pm.logcdf(prior, self._upper(room), warn_rvs=False)
        return pm.logp(prior, value, warn_rvs=False) - mass

    def _upper(self, room: Array) -> Array:
        return pt.minimum(room / self.reach, self.cap)


@dataclass(frozen=True)
class Setting:
    """What an embedding needs in order to join the model that is being built."""

    embedding: Embedding
    problem: Problem
    centres: Mapping[str, Array]  #: λ
    size: Mapping[int, float]  #: How large each output's error may be
    alone: bool  #: Whether it is the model's only continuous embedding, or only categorical one
    only_error: bool  #: Whether nothing else, noise included, can explain a misfit
    sub_models: Sequence[Mapping[str, Any]]  #: The problem's own, then each Categorical's choices
    postpone: Callable[[Cut], None] | None = None  #: Takes over a cut spread, if λ comes later

    @cached_property
    def links(self) -> dict[str, Link]:
        return links_of(self.embedding, self.problem)

    @cached_property
    def labels(self) -> list[str]:
        return entry_labels(self.links)

    def name(self, what: str) -> str:
        """Return the name of one of the embedding's variables."""
        return f"embedding_{what}" if self.alone else f"embedding_{what}_{self.embedding.names[0]}"

    def dims(self, what: str, labels: list) -> tuple[str]:
        """Add a dimension of the embedding's own."""
        dim = what if self.alone else f"{what}_{self.embedding.names[0]}"
        pm.modelcontext(None).add_coord(dim, labels)
        return (dim,)

    def spread(
        self, what: str = "sd", per_sd: float = 1.0, reach: Array | None = None
    ) -> tuple[Array, SpreadRange]:
        """Add the spread, which is `per_sd` standard deviations. Return the sd and its range.

        With a `reach`, the spread's prior is cut so that λ ± reach × spread stays in the support.
        """
        spec, name = self.embedding.spread, self.name(what)
        if isinstance(spec, Jeffreys):
            self._require_proper()
        (scale, guess), (low, high) = per_sd * self.sensitivity, self.bulk
        low, high = (low, high) if spec is None else (low / per_sd, high / per_sd)
        default, dims = pm.HalfNormal.dist(stored(scale)), self.dims("embedded", self.labels)
        if not self.is_cut:
            spread = register_scale(name, spec, default, guess / np.sqrt(2 * len(guess)), dims)
            return spread / per_sd, SpreadRange(guess / per_sd, low, high)
        spread = self._add_cut(name, default if spec is None else spec, reach, per_sd, dims)
        most = evaluate([room_of(self.links, self.problem.best)])[0] / self.embedding.reach / per_sd
        return spread / per_sd, SpreadRange(guess / per_sd, *np.minimum([low, high], most))

    @property
    def is_cut(self) -> bool:
        """Whether the spread is inferred, and must fit in the room that λ leaves."""
        spec, limited = self.embedding.spread, any(g.is_limited for g in self.links.values())
        return limited and self.embedding.reach is not None and (spec is None or is_prior(spec))

    @cached_property
    def bulk(self) -> tuple[np.ndarray, np.ndarray]:
        """The range that holds nearly all of the spread's prior."""
        return _bulk(self.embedding.spread, self.sensitivity[0])

    @cached_property
    def sensitivity(self) -> np.ndarray:
        """Each entry's errors that move the output by `size`, and by the pilot's misfit."""
        units = self.size, self.problem.pilot.misfit
        found = [
            errors_that_move(self.problem, name, g, units, self.sub_models)
            for name, g in self.links.items()
        ]
        return np.concatenate(found).T

    def _require_proper(self) -> None:
        """Refuse a 1/α prior unless the likelihood vanishes at both of its ends."""
        if not (self.only_error and len(self.labels) == 1):
            raise ValueError(
                "a Jeffreys prior on the spread makes the posterior improper: the noise, another "
                "error or ABC's tolerance can explain the data, so the likelihood stays positive "
                "as the spread goes to 0. It is allowed only for one embedded parameter alone, "
                "with zero noise"
            )
        ((name, link),) = self.links.items()
        if levels_off(self.problem, name, link, self.sensitivity[0, 0]):
            raise ValueError(
                "a Jeffreys prior on the spread makes the posterior improper: the output stays "
                f"bounded however large the error in {name!r}, so the likelihood stays positive"
            )

    def _add_cut(self, name: str, spec: Any, reach: Array, per_sd: float, dims: tuple) -> Array:
        power = 2 if isinstance(spec, OnVariance) else 1
        dist, own = (spec.prior, f"{name}_squared") if power == 2 else (spec, name)
        if isinstance(dist, Jeffreys) or (prior := Prior(dist)).is_improper:
            raise ValueError(
                "a spread that must fit inside the parameter's bounds needs a proper prior"
            )
        low, high = prior.support
        if np.any(low > 0):
            raise ValueError(
                f"the spread's prior starts at {low}, and a λ near its own bound leaves less room "
                "than that. Use a prior that reaches down to 0, or a fixed spread"
            )
        cap = np.broadcast_to(np.minimum(high, 1e6 * prior.typical), len(self.labels))
        cut = Cut(own, dims, dist, reach**power, per_sd, prior.typical, cap)
        if self.postpone is not None:
            self.postpone(cut)
            return np.full(len(cap), np.nan)
        room: Array = room_of(self.links, self.centres)
        value = pm.modelcontext(None).register_rv(cut.dist(room**power), own, dims=dims)
        return value if power == 1 else pm.Deterministic(name, pt.sqrt(value), dims=dims)


def _bulk(spec: Any, default_scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the range that holds nearly all of a spread's prior."""
    if isinstance(spec, OnVariance):
        low, high = _bulk(spec.prior, default_scale)
        return np.sqrt(low), np.sqrt(high)
    if spec is None:
        ends: Any = 0, 3 * default_scale
    elif not is_prior(spec):
        ends = spec, spec
    elif isinstance(spec, Jeffreys) or (draws := Prior(spec).draws) is None:
        ends = 0, np.inf
    else:
        ends = draws.min(axis=0), draws.max(axis=0)
    if np.shape(ends[0]) not in ((), (1,), default_scale.shape):
        raise ValueError(f"spread needs one value, or {len(default_scale)}: one for each entry")
    low, high = (np.broadcast_to(end, default_scale.shape) for end in ends)
    return low, high

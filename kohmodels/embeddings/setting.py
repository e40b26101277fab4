"""An embedding's place in a model: its parameters, and priors that scale with the problem."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from kohmodels.embeddings.base import Embedding, SpreadRange, entry_labels
from kohmodels.embeddings.links import Link
from kohmodels.embeddings.sensitivity import errors_that_move
from kohmodels.graphs.evaluation import evaluate
from kohmodels.graphs.routines import Array
from kohmodels.graphs.store import stored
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
class Setting:
    """What an embedding needs in order to join the model that is being built."""

    embedding: Embedding
    problem: Problem
    centres: Mapping[str, Array]  #: λ
    size: Mapping[int, float]  #: How large each output's error may be
    alone: bool  #: Whether it is the model's only continuous embedding
    only_error: bool  #: Whether nothing else, noise included, can explain a misfit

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
        if isinstance(spec, Jeffreys) and not (self.only_error and len(self.labels) == 1):
            raise ValueError(
                "a Jeffreys prior on the spread makes the posterior improper: the noise or another "
                "error can explain the data, so the likelihood stays positive as the spread goes "
                "to 0. It is allowed only for one embedded parameter with zero noise"
            )
        scale, guess = per_sd * self.sensitivity
        default = pm.HalfNormal.dist(stored(scale))
        low, high = _bulk(spec, scale)
        room = (
            self._room(self.centres)
            if reach is not None and (spec is None or is_prior(spec))
            else None
        )
        dims = self.dims("embedded", self.labels)
        if room is None:
            spread = register_scale(name, spec, default, guess / np.sqrt(2 * len(guess)), dims)
        else:
            spread = _register_below(name, default if spec is None else spec, room / reach, dims)
            at_best = evaluate([self._room(self.problem.best)])[0] / self.embedding.reach
            low, high = np.minimum(low, at_best), np.minimum(high, at_best)
        return spread / per_sd, SpreadRange(guess / per_sd, low / per_sd, high / per_sd)

    @cached_property
    def sensitivity(self) -> np.ndarray:
        """Each entry's errors that move the output by `size`, and by the pilot's misfit."""
        units = self.size, self.problem.pilot.misfit
        found = [errors_that_move(self.problem, name, g, units) for name, g in self.links.items()]
        return np.concatenate(found).T

    def _room(self, centres: Mapping[str, Array]) -> Array | None:
        rooms = [(link.room(centres[name]), link) for name, link in self.links.items()]
        if all(room is None for room, _ in rooms):
            return None
        parts = [np.full(g.lower.size, np.inf) if r is None else r.ravel() for r, g in rooms]
        return pt.minimum(pt.concatenate(parts), 1e100)  # Infinity would spoil gradients.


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
    try:
        return np.broadcast_to(ends[0], default_scale.shape), np.broadcast_to(
            ends[1], default_scale.shape
        )
    except ValueError:
        raise ValueError(
            f"spread needs one value, or {len(default_scale)}: one for each entry"
        ) from None


def _register_below(name: str, spec: Any, most: Array, dims: tuple[str]) -> Array:
    """Add a spread whose prior is cut off, and normalised, at a limit that moves with λ."""
    if isinstance(spec, OnVariance):
        return pm.Deterministic(
            name, pt.sqrt(_register_below(f"{name}_squared", spec.prior, most**2, dims)), dims=dims
        )
    if isinstance(spec, Jeffreys) or (prior := Prior(spec)).is_improper:
        raise ValueError(
            "a spread that must fit inside the parameter's bounds needs a proper prior"
        )
    low, high = prior.support
    if np.any(low > 0):
        raise ValueError(
            f"the spread's prior starts at {low}, and a λ near its own bound leaves less room than "
            "that. Use a prior that reaches down to 0, or a fixed spread"
        )
    # A huge limit stands in for none, which would give the sampler another transform.
    upper = pt.minimum(most, np.minimum(high, 1e6 * prior.typical))
    return pm.Truncated(name, spec, lower=0, upper=upper, dims=dims)

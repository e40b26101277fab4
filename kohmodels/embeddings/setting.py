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
from kohmodels.graphs.evaluation import batched, evaluate
from kohmodels.graphs.routines import Array
from kohmodels.graphs.store import stored
from kohmodels.observed import observed_part
from kohmodels.priors import Jeffreys, OnVariance, Prior, is_prior, register_scale
from kohmodels.problem import Problem

_WIDEST_ON_LOG_SCALE = 1.0  # The default prior's scale; e times either way is a large error.
_STEPS = 2.0 ** np.arange(-24, 12.5, 0.5)


def links_of(embedding: Embedding, problem: Problem) -> dict[str, Link]:
    """Return the scale and the support of each of an embedding's parameters."""
    links = {}
    for name in embedding.names:
        if name in problem.unknowns:
            support = problem.unknowns[name].support
        elif np.asarray(value := problem.fixed.get(name)).dtype.kind in "iuf":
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
        room = self._room(self.centres) if reach is not None and is_prior(spec or default) else None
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
        """For each entry, the errors that move the output by `size` and by the best fit's misfit.

        They are found by trying errors of every magnitude, since a slope at λ may be zero, or
        say nothing of a simulator that saturates.
        """
        problem, data = self.problem, self.problem.data
        best = {name: np.asarray(problem.best[name], dtype=float) for name in self.links}
        response, counts = (
            problem.response.varied(best, {}),
            [len(rows) for rows in data.rows.values()],
        )
        units = [
            np.repeat([unit[k] for k in data.rows], counts)
            for unit in (self.size, problem.pilot.misfit)
        ]
        found = []
        for name, link in self.links.items():
            error = pt.tensor(shape=best[name].shape)
            outputs = response({**problem.best, name: link.shift(best[name], error)})
            simulate = batched([error], [observed_part(list(outputs.values()), data, np.asarray)])
            at_best = simulate(np.zeros((1, *best[name].shape)))[0][0]
            for index in np.ndindex(best[name].shape):
                direction = np.zeros(best[name].shape)
                direction[index] = 1
                steps = self._steps(name, link, index)
                found.append(
                    _steps_to_reach(
                        lambda s: simulate(s[:, *[None] * direction.ndim] * direction)[0] - at_best,
                        steps,
                        units,
                        name,
                    )
                )  # noqa: B023
        return np.transpose(found)

    def _steps(self, name: str, link: Link, index: tuple) -> np.ndarray:
        if link.scale != "linear":
            return _WIDEST_ON_LOG_SCALE * _STEPS[_STEPS <= 1]
        if name in self.problem.fixed:
            return np.geomspace(1e-12, 1e12, 120)
        prior, value = self.problem.unknowns[name], self.problem.best[name][index]
        if prior.draws is None:
            return _STEPS * max(abs(value), self.problem.pilot.width[name][index])
        # Errors far beyond both the prior's range and the parameter itself are not plausible.
        widest = max(abs(value), np.subtract(*np.quantile(prior.draws[:, *index], [0.98, 0.02])))
        return (
            widest * _STEPS[_STEPS <= 1]
            if widest < 2**12 * abs(value)
            else np.geomspace(1e-12 * widest, widest, 80)
        )

    def _room(self, centres: Mapping[str, Array]) -> Array | None:
        rooms = [(link.room(centres[name]), link) for name, link in self.links.items()]
        if all(room is None for room, _ in rooms):
            return None
        return pt.concatenate(
            [pt.ravel(np.full(g.lower.shape, np.inf) if r is None else r) for r, g in rooms]
        )


def _steps_to_reach(
    change: Any, steps: np.ndarray, units: list[np.ndarray], name: str
) -> list[float]:
    """Return, for each unit, the smallest step that changes the output by one unit in rms."""
    effects: list[np.ndarray] = []
    for step in steps:  # Upwards, so that the simulator sees no larger error than it must.
        changes = change(np.array([-step, step]))
        effect = np.array([np.sqrt(np.mean((changes / unit) ** 2)) for unit in units])
        if not np.isfinite(effect).all():
            break
        effects.append(effect)
        if effect.min() >= 1:
            break
    if not effects or not np.max(effects) > 0:
        raise ValueError(f"cannot embed error in {name!r}: changing it changes no observed output")
    found = []
    for effect in np.maximum.accumulate(effects).T:
        target = (
            1
            if effect[-1] >= 1
            else effect[-1] / 2
            if effect[-1] < 1.2 * effect[max(len(effect) - 3, 0)]
            else effect[-1]
        )
        first = int(np.argmax(effect >= target))
        found.append(
            np.interp(
                target,
                [effect[first - 1] if first else 0, effect[first]],
                [steps[first - 1] if first else 0, steps[first]],
            )
        )
    return found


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
    upper = pt.minimum(most, np.minimum(high, 1e3 * prior.typical))
    return pm.Truncated(name, spec, lower=0, upper=upper, dims=dims)

"""Priors as maps from the unit cube, and their entries as named columns."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size

from kohmodels.graphs.evaluation import UNCOMPILED, evaluate
from kohmodels.priors import Prior

#: A prior's reach ends at this quantile on either side. Designs span it, and surrogates should.
TAIL = 1e-3
_DRAWS = 2**17


def entry_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """Return a column name for each entry: "a" for a scalar, and "a[0]", "a[1]" for a vector."""
    return [f"{name}{list(index)}" if shape else name for index in np.ndindex(shape)]


def all_entry_names(priors: Mapping[str, Prior]) -> list[str]:
    """Return the column names of all these priors' entries."""
    return [entry for name, prior in priors.items() for entry in entry_names(name, prior.shape)]


def parse_entry(column: str) -> tuple[str, tuple[int, ...]]:
    """Return the name and the index that a column name stands for."""
    found = re.fullmatch(r"(.+)\[(\d+(?:, ?\d+)*)\]", column)
    return (found[1], tuple(map(int, found[2].split(",")))) if found else (column, ())


def from_entries(entries: Mapping[str, Any]) -> dict[str, Any]:
    """Gather columns such as "a[0]" and "a[1]" into arrays. Other columns stay as they are."""
    groups: dict[str, dict] = {}
    for column, value in entries.items():
        name, index = parse_entry(column)
        groups.setdefault(name, {})[index] = value
    return {
        name: group[()]
        if () in group
        else np.reshape([group[i] for i in sorted(group)], np.add(max(group), 1))
        for name, group in groups.items()
    }


def unflatten[K](points: Any, shapes: Mapping[K, tuple[int, ...]]) -> dict[K, Any]:
    """Split the last axis of some points among parameters of these shapes."""
    values, start = {}, 0
    for name, shape in shapes.items():
        stop = start + int(np.prod(shape))
        values[name] = points[..., start:stop].reshape((*points.shape[:-1], *shape))
        start = stop
    return values


def flatten(values: Iterable, leading: tuple[int, ...] = ()) -> np.ndarray:
    """Lay parameters' entries end to end, behind these leading axes."""
    return np.concatenate(
        [np.empty((*leading, 0)), *(np.reshape(v, (*leading, -1)) for v in values)], -1
    )


def quantiles(prior: Prior, levels: np.ndarray) -> np.ndarray:
    """Return each entry's marginal quantiles, at (rows, entries) or (rows, 1) levels."""
    levels = np.broadcast_to(levels, (len(levels), prior.typical.size))
    try:
        exact = pm.icdf(prior.dist, levels.reshape(-1, *prior.shape), warn_rvs=False)
        return evaluate([exact])[0].reshape(levels.shape).astype(float)
    except NotImplementedError:
        columns = zip(_many_draws(prior).T, levels.T, strict=True)
        return np.column_stack([np.quantile(draws, level) for draws, level in columns])


def from_unit_cube(priors: Mapping[str, Prior], cube: np.ndarray) -> np.ndarray:
    """Map (rows, entries) uniform points to the priors.

    A multivariate prior has no quantiles. Its draws are ranked by their first entry and picked by
    the first level, which keeps their dependence.
    """
    parts = unflatten(cube, {name: (prior.typical.size,) for name, prior in priors.items()})
    for name, prior in priors.items():
        if is_joint(prior):
            draws = _many_draws(prior)
            parts[name] = draws[draws[:, 0].argsort()[(parts[name][:, 0] * _DRAWS).astype(int)]]
        else:
            parts[name] = quantiles(prior, parts[name])
    return flatten(parts.values(), (len(cube),))


def reach(prior: Prior) -> np.ndarray:
    """Return the (2, entries) ends of a prior's bulk, or of its support if it is improper."""
    if prior.draws is None:
        return np.reshape(prior.support, (2, -1))
    return quantiles(prior, np.array([[TAIL], [1 - TAIL]]))


def is_joint(prior: Prior) -> bool:
    """Tell whether a prior's entries may depend on one another."""
    return prior.dist.owner.op.ndim_supp > 0


def require_proper(priors: Mapping[str, Prior], purpose: str) -> None:
    """Refuse priors that cannot be drawn from."""
    if not priors:
        raise ValueError(f"{purpose} needs at least one parameter with a prior, but all are fixed")
    if improper := [name for name, prior in priors.items() if prior.draws is None]:
        raise ValueError(
            f"{purpose} draws from the priors, but that of {improper[0]!r} is improper. "
            "Give it a range, as in pm.Uniform.dist(lower, upper)"
        )


def _many_draws(prior: Prior) -> np.ndarray:
    many = change_dist_size(prior.dist, _DRAWS, expand=True)
    return pm.draw(many, random_seed=0, mode=UNCOMPILED).reshape(_DRAWS, -1)

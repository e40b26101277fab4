"""The measurement noise: reading what the user states, and adding it to a model."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from kohmodels.data import Labels, Observations, aligned, is_table, numbers
from kohmodels.graphs.routines import Array
from kohmodels.graphs.store import stored
from kohmodels.priors import belongs_to_model, check_scale, is_prior, register_scale


def read_noise(
    noise: Any, outputs: Sequence[Hashable] | None, observed: np.ndarray, labels: Labels
) -> tuple:
    """Return each output's sd: an array of shape () or (n,), a prior, or None for the default.

    `observed` is an (n, k) mask of the places where a known sd must be given.
    """
    size, count = observed.shape
    if is_table(noise):
        if unknown := [name for name in noise if name not in (outputs or ())]:
            known = f"the outputs are {list(outputs)}" if outputs else "y is one vector"
            raise ValueError(f"noise names the output {unknown[0]!r}, but {known}")
        specs = [noise.get(name) for name in outputs or ()]
    elif noise is None or is_prior(noise) or callable(noise):
        return (check_scale(noise, "noise", zero=True),) * count
    else:
        values = numbers(aligned(noise, labels, "noise"), "noise")
        if count > 1 and values.shape == (size,) == (count,):
            raise ValueError(
                f"noise has {size} values: by point or by output? Give a dict by output"
            )
        by_output = count > 1 and values.shape in ((count,), (size, count))
        specs = list(values.T) if by_output else [values] * count
    return tuple(_one(spec, observed[:, k], labels) for k, spec in enumerate(specs))


def _one(spec: Any, observed: np.ndarray, labels: Labels) -> Any:
    if spec is None or is_prior(spec) or callable(spec):
        return check_scale(spec, "noise", zero=True)
    values = numbers(aligned(spec, labels, "noise"), "noise")
    if values.size == 1:
        values = values.reshape(())
    elif values.shape in (observed.shape, (*observed.shape, 1)):
        values = values.ravel()
    else:
        raise ValueError(f"noise has shape {values.shape}: give one sd, or {len(observed)} of them")
    lacking = np.isnan(values) & (observed if values.ndim else True)
    check_scale(values[(values < 0) | lacking].ravel()[:1], "noise", zero=True)
    return values


def register_noise(
    specs: Sequence,
    data: Observations,
    size: Mapping[int, float],
    start: Mapping[int, float],
    prefix: str = "",
) -> tuple[Array, ...]:
    """Return each output's sd: a model variable if it is inferred, and otherwise as given.

    The default prior is half-normal, with this size. An output that was never observed keeps
    its known sd, or None.
    """
    sds = [None if is_prior(spec) and not belongs_to_model(spec) else spec for spec in specs]
    unknown = [k for k in data.rows if sds[k] is None]
    if not unknown:
        return tuple(sds)
    dims = ("output",) if data.outputs else ()

    def add(name: str, outputs: list[int], dims: tuple[str, ...]) -> Array:
        scale, first = (np.array([v[k] for k in outputs]) for v in (size, start))
        scale, first = (scale, first) if dims else (scale[0], first[0, ...])
        return register_scale(
            prefix + name, specs[outputs[0]], pm.HalfNormal.dist(stored(scale)), first, dims
        )

    if len(unknown) == len(data.rows) and len({id(specs[k]) for k in unknown}) == 1:
        together = add("noise_sd", unknown, dims)
        for position, k in enumerate(unknown):
            sds[k] = together[position] if dims else together
        return tuple(sds)
    for k in unknown:
        sds[k] = add(f"noise_sd_{data.suffix(k)}", [k], ())
    each = [sds[k] if k in unknown else np.sqrt(np.nanmean(specs[k] ** 2)) for k in data.rows]
    pm.Deterministic(f"{prefix}noise_sd", pt.stack(each), dims=dims)
    return tuple(sds)


def noise_variance(sds: Sequence[Array], data: Observations) -> Array:
    """Return the noise variance of each observation."""
    parts = []
    for k, rows in data.rows.items():
        sd = sds[k]
        if isinstance(sd, np.ndarray):
            parts.append(stored(np.broadcast_to(sd, data.x.size)[rows] ** 2))
        else:
            parts.append(
                pt.full(stored(len(rows)).astype(int), sd**2) if sd.ndim == 0 else sd[rows] ** 2
            )
    return pt.concatenate(parts)


def typical_noise_variance(
    specs: Sequence, data: Observations, misfit: Mapping[int, float]
) -> np.ndarray:
    """Return each observation's noise variance if it is known, or else a tenth of the misfit's."""
    return np.concatenate(
        [
            np.broadcast_to(
                specs[k] ** 2 if isinstance(specs[k], np.ndarray) else misfit[k] ** 2 / 10,
                data.x.size,
            )[rows]
            for k, rows in data.rows.items()
        ]
    )

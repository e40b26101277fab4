"""How large an error in a parameter must be to matter, which scales its default prior.

Errors of every magnitude are tried, since the slope at λ may be zero, or say nothing of a
simulator that saturates.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt

from kohmodels.embeddings.links import Link
from kohmodels.graphs.evaluation import batched
from kohmodels.observed import observed_part
from kohmodels.problem import Problem

_WIDEST_ON_LOG_SCALE = 1.0  # A factor of e either way is already a large error.
_GROWTH = 2.0  # From one trial error to the next.


def errors_that_move(
    problem: Problem,
    name: str,
    link: Link,
    units: Sequence[Mapping[int, float]],
    sub_models: Sequence[Mapping[str, Any]],
) -> np.ndarray:
    """Return, for each entry and each unit of the outputs, the error that moves them by one rms.

    `sub_models` holds values of the categorical arguments. The first that an entry moves is used.
    """
    data, shape = problem.data, link.lower.shape
    counts = [len(rows) for rows in data.rows.values()]
    scales = np.array([np.repeat([unit[k] for k in data.rows], counts) for unit in units])

    @cache
    def effect_in(which: int) -> Callable:
        simulate = _with_error(problem, name, link, sub_models[which])
        (at_best,) = simulate(np.zeros((1, *shape)))

        def effect(errors: np.ndarray) -> np.ndarray:
            changes = simulate(np.stack([-errors, errors]))[0] - at_best
            return np.sqrt(np.mean((changes / scales[:, None]) ** 2, axis=(1, 2)))

        return effect

    found = []
    for index, direction in zip(np.ndindex(shape), np.eye(link.lower.size), strict=True):
        widest = _widest(problem, name, link, index)
        for which in range(len(sub_models)):
            steps, effects = _climb(effect_in(which), direction.reshape(shape), widest)
            if effects.any():
                break
        else:
            raise ValueError(f"cannot embed error in {name!r}: it changes no observed output")
        found.append([np.interp(_target(column), column, steps) for column in effects.T])
    return np.array(found)


def levels_off(problem: Problem, name: str, link: Link, large: float) -> bool:
    """Tell whether the outputs stay bounded as an error that is already large grows further."""
    errors = large * np.outer([0, -1e3, 1e3, -1e6, 1e6], np.ones(link.lower.size))
    (values,) = _with_error(problem, name, link, {})(errors.reshape(-1, *link.lower.shape))
    far, farther = np.abs(values[1:] - values[0]).reshape(2, -1).max(axis=1)
    return bool(farther < 1.2 * far)


def _with_error(problem: Problem, name: str, link: Link, choices: Mapping[str, Any]) -> Callable:
    """Return the observed outputs at the pilot's fit, as a function of a batch of errors."""
    best = np.asarray(problem.best[name], dtype=float)
    error = pt.tensor(shape=best.shape)
    outputs = problem.response.varied({name: best}, choices)(
        {**problem.best, name: link.shift(best, error)}
    )
    return batched([error], [observed_part(list(outputs.values()), problem.data, np.asarray)])


def _widest(problem: Problem, name: str, link: Link, index: tuple) -> float:
    """Errors beyond both the prior's range and the parameter's own size are not plausible."""
    if link.scale != "linear":
        return _WIDEST_ON_LOG_SCALE
    prior = problem.unknowns.get(name)
    if prior is None or prior.draws is None:
        return 1e15
    low, high = np.quantile(prior.draws[:, *index], [0.02, 0.98])
    return max(abs(problem.best[name][index]), high - low)


def _climb(effect: Callable, direction: np.ndarray, widest: float) -> tuple[np.ndarray, np.ndarray]:
    """Try ever larger errors, so that the simulator sees none larger than it must."""
    steps, effects, step = [0.0], [0 * effect(0 * direction)], widest * 1e-30
    while steps[-1] < widest and effects[-1].min() < 1:
        if not np.isfinite(found := effect(step * direction)).all():
            break
        steps.append(step)
        effects.append(np.maximum(found, effects[-1]))
        # Stride while even a cubic response could not reach one unit.
        step = min(widest, step * np.clip(max(found.max(), 1e-9) ** (-1 / 3), _GROWTH, None))
    return np.array(steps), np.array(effects)


def _target(effects: np.ndarray) -> float:
    """One unit, or what can be reached: all of it if it still grows, and half if it levels off."""
    if effects[-1] >= 1:
        return 1.0
    return effects[-1] / 2 if effects[-1] < 1.2 * effects[-2] else effects[-1]

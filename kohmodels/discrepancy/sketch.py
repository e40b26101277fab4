"""A kernel with numbers for its unknowns, for what must be decided before sampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import rvs_in_graph
from scipy.optimize import minimize

from kohmodels.gaussian.conditioning import condition
from kohmodels.graphs.evaluation import UNCOMPILED, evaluate
from kohmodels.graphs.routines import Array
from kohmodels.graphs.surgery import substitute
from kohmodels.graphs.trees import join, split
from kohmodels.kernels import Kernel

_MOST_ROWS, _TRIES, _PRIOR_DRAWS = 150, 60, 30
_NUDGE = 1 + np.pi / 100


@dataclass(frozen=True)
class Sketch:
    """A kernel of numbers, and roughly how the data inform it."""

    kernel: Kernel
    seen: np.ndarray | None = None  #: Observed functionals
    noise: float = 0.0  #: Their noise variance

    def share_left(self, pins: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Return the share of each functional's variance that the data and the pins leave."""
        seen = pins[:0] if self.seen is None else self.seen
        covariance = self.kernel.block(np.concatenate([seen, pins, table]))
        given = len(seen) + len(pins)
        if not given:
            return np.ones(len(table))
        noise = np.repeat([self.noise, 0.0], [len(seen), len(pins)])
        left = condition(np.zeros((1, given)), covariance, len(table), noise, brief=True).covariance
        return np.nan_to_num(left.diagonal() / covariance.diagonal()[given:])


def at_start(tensors: Sequence[Array]) -> list[np.ndarray]:
    """Return tensors of the current model where its samplers start."""
    model = pm.modelcontext(None).root
    start = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
    )
    replaced = substitute(tensors, dict(zip(model.free_RVs, start, strict=True)))
    return evaluate([tensor.copy() for tensor in replaced])


def typical(kernel: Kernel) -> Sketch:
    """Return the kernel near its priors' centres.

    At the centres themselves, an unknown period could divide the gap between two constraints, and
    they would be taken for one.
    """
    skeleton, tensors = split(kernel)
    nudged = [tensor * _NUDGE if rvs_in_graph(tensor) else tensor for tensor in tensors]
    return Sketch(join(skeleton, at_start(nudged)))


def drawn[T](tree: T, count: int, random_seed: Any) -> list[T]:
    """Return a tree with each of some prior draws in place of its tensors."""
    skeleton, tensors = split(tree)
    copies = [tensor.copy() for tensor in tensors]
    try:
        values = pm.draw(copies, count + 1, random_seed=random_seed, mode=UNCOMPILED)
    except NotImplementedError:
        raise ValueError("the kernel has an improper prior, which cannot be drawn from") from None
    return [join(skeleton, [each[i] for each in values]) for i in range(count)]


def roughest(kernel: Kernel, table: np.ndarray) -> Sketch:
    """Return the one of a few prior draws that changes the most between these functionals."""

    def roughness(each: Kernel) -> float:
        covariance = each.block(table)
        return -covariance.mean() / covariance.diagonal().mean()

    table = table[_some_rows(table)]
    return Sketch(max(drawn(kernel, _PRIOR_DRAWS, 0), key=roughness))


def fitted(kernel: Kernel, table: np.ndarray, residuals: Array) -> Sketch:
    """Return the kernel that roughly best explains the starting residuals at these functionals.

    Each unknown may move from its prior's centre by a factor with a standard log-normal penalty.
    """
    skeleton, tensors = split(kernel)
    *values, errors = at_start([*tensors, residuals])
    rows = _some_rows(table)
    table, errors, share = table[rows], errors[rows], len(rows) / len(table)
    free = np.array([bool(rvs_in_graph(tensor)) for tensor in tensors] + [True])

    def moved(z: np.ndarray) -> tuple[Kernel, float]:
        factors = np.ones(len(free))
        factors[free] = np.exp(z)
        numbers = [value * factor for value, factor in zip(values, factors, strict=False)]
        return join(skeleton, numbers), np.mean(errors**2) * factors[-1] ** 4

    def cost(z: np.ndarray) -> float:
        trial, noise = moved(z)
        solved = condition(errors[None], trial.block(table), 0, np.full(len(table), noise))
        return np.nan_to_num(solved.logdet + solved.gram[0, 0] + z @ z, nan=np.inf)

    tries = np.random.default_rng(0).normal(size=(_TRIES, free.sum()))
    start = min([np.zeros(free.sum()), *(1.5 * tries)], key=cost)
    if np.isinf(cost(start)):
        return typical(kernel)
    simplex = start + np.eye(len(start) + 1, len(start)) / 2
    options = {"initial_simplex": simplex, "xatol": 0.05, "fatol": 0.05}
    best, noise = moved(minimize(cost, start, method="Nelder-Mead", options=options).x)
    return Sketch(best, table, noise * share)


def _some_rows(table: np.ndarray) -> np.ndarray:
    return np.argsort(table[:, 0])[:: -(-len(table) // _MOST_ROWS)]

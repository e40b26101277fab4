"""Calibration on the log scale: log y = log f(x; θ) + δ(x) + ε, reported in y's own units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from kohmodels.graphs.routines import Array
from kohmodels.graphs.trees import Tree


@dataclass(frozen=True)
class Exponentiated(Tree):
    """The density of y, from that of log y: p(y) = p(log y) / y."""

    of_log: Any

    @property
    def independent(self) -> bool:
        return self.of_log.independent

    @property
    def normalised(self) -> bool:
        return getattr(self.of_log, "normalised", True)

    def pointwise(self, y: Array) -> Array:
        terms = self.of_log.pointwise(pt.log(y))
        return terms - pt.log(y) if self.normalised else terms

    def joint(self, y: Array) -> Array:
        return self.of_log.joint(pt.log(y)) - pt.log(y).sum()

    def left_out(self, log_y: Array) -> tuple[Array, Array]:
        """The checks work on the model's own scale."""
        return self.of_log.left_out(log_y)

    def draw(self, normals: Callable) -> Array:
        return pt.exp(self.of_log.draw(normals))


def matching_normal(mean: Array, variance: Array) -> tuple[Array, Array]:
    """Return the mean and the variance of log z, for the log-normal z that has these moments."""
    log_variance = pt.log1p(variance / mean**2)
    return pt.log(mean) - log_variance / 2, log_variance


def exponential_moments(
    mean: np.ndarray, variances: dict[str, np.ndarray]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the mean of eᶻ for a normal z, and its variance split in proportion to z's."""
    total = sum(map(np.nan_to_num, variances.values()))
    expected = np.exp(mean + total / 2)
    growth = np.divide(np.expm1(total), total, np.ones_like(expected), where=total > 0)
    return expected, {name: expected**2 * growth * each for name, each in variances.items()}

"""The density and cdf for many germs, by a kernel estimate on fixed quasi-random samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from scipy.stats import qmc

from kohmodels.densities.grids import TINY_VARIANCE, check_shapes
from kohmodels.graphs.routines import Array, Matrix, Vector, routine

_COUNTS = (256, 1024, 4096, 16384, 65536, 262144)
_NARROWING = 50.0  # c below: the least error on skewed functions of 3 to 12 germs.


@dataclass(frozen=True)
class Sample:
    """A mixture of normals, one a node, that keeps the mean m and the variance s² of f.

        p(y) = mean over q of N(y; m + a (f_q − m), variance + (1 − a²) s²)

    Such a kernel does not bias a normal density however wide it is, so its width follows how far
    f is from normal. With r the variance that a linear fit in the germ's normal scores leaves,
    T = s² + variance, and Q nodes, the kernel should hold the share H = (1 + c Q r / T)^(−2/5)
    of T. The noise supplies what it can of that:

        1 − a² = H² T / (H T + (1 − H) variance).

    A linear f of normal germs has r = 0 and a = 0, which is the exact normal density.
    """

    normal: tuple[bool, ...]
    level: int

    @cached_property
    def nodes(self) -> Matrix:
        """Antithetic Sobol points that have the germ's mean and covariance."""
        return self._germs(self._scores)

    def log_density(self, values: Array, y: Array, variance: Array) -> Array:
        """Return log p(y), for arrays or tensors."""
        mean, shrink, width = self._kernel(values, variance)
        return _log_mixture(values - mean, y - mean, shrink, width, len(self.nodes))[0]

    def cdf(self, values: Matrix, y: Vector, variance: Vector) -> Vector:
        """Return P(Y ≤ y)."""
        mean, shrink, width = self._kernel(values, variance)
        return special.ndtr((y - mean - shrink * (values - mean)) / np.sqrt(width)).mean(axis=0)

    def _kernel(self, values: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Return m, a and the kernel's variance."""
        count, mean = len(self.nodes), values.mean(axis=0)
        deviations = values - mean
        signal = (deviations**2).mean(axis=0)
        linear = ((deviations.T @ self._basis) ** 2).sum(axis=1) / count
        total = signal + variance + TINY_VARIANCE
        # The offset outweighs rounding, and keeps a's derivative finite.
        nonlinear = (signal - linear) / total + 1e-13
        share = (1 + _NARROWING * count * nonlinear) ** -0.4
        smoothed = share**2 / (share + (1 - share) * variance / total)
        return mean, (1 - smoothed) ** 0.5, variance + smoothed * signal + TINY_VARIANCE

    def _germs(self, scores: Matrix) -> Matrix:
        return np.where(self.normal, scores, special.erf(scores / np.sqrt(2)))

    @cached_property
    def _scores(self) -> Matrix:
        """The nodes as standard normals, where adjusting them cannot leave a uniform's range."""
        half = _COUNTS[self.level] // 2
        points = qmc.Sobol(len(self.normal), rng=self.level).random(half)
        scores = special.ndtri((np.floor(points * half) + 0.5) / half)
        for _ in range(50):
            germs = self._germs(scores) * np.where(self.normal, 1, np.sqrt(3))
            variances, directions = np.linalg.eigh(germs.T @ germs / half)
            if np.abs(variances - 1).max() < 1e-10:
                break
            scores = scores @ (directions / np.sqrt(variances)) @ directions.T
        return np.vstack([scores, -scores])

    @cached_property
    def _basis(self) -> Matrix:
        return np.linalg.qr(self._scores)[0]


@routine
def _log_mixture(
    deviations: Matrix, y: Vector, shrink: Vector, width: Vector, nodes: int
) -> tuple[Vector, Matrix, Vector, Vector, Vector]:
    """Return log mean_q N(y; shrink × deviations_q, width), and its gradients."""
    check_shapes(deviations, y, width, nodes)
    n = len(y)
    nearest, total, bar = np.empty(n), np.empty(n), np.empty((nodes, n))
    y_bar, shrink_bar, width_bar = np.empty(n), np.empty(n), np.empty(n)
    for i in range(n):
        nearest[i] = np.inf
        total[i] = y_bar[i] = shrink_bar[i] = width_bar[i] = 0.0
    for q in range(nodes):
        for i in range(n):
            nearest[i] = min(nearest[i], abs(y[i] - shrink[i] * deviations[q, i]))
    for q in range(nodes):
        for i in range(n):
            miss = y[i] - shrink[i] * deviations[q, i]
            rise = (abs(miss) - nearest[i]) * (abs(miss) + nearest[i]) / (2 * width[i])
            weight = 0.0 if rise > 36 else math.exp(-max(rise, 0.0))
            bar[q, i] = pull = weight * miss / width[i]
            total[i] += weight
            y_bar[i] -= pull
            shrink_bar[i] += pull * deviations[q, i]
            width_bar[i] += pull * miss
    for q in range(nodes):
        for i in range(n):
            bar[q, i] *= shrink[i] / total[i]
    log_p = np.empty(n)
    for i in range(n):
        y_bar[i] /= total[i]
        shrink_bar[i] /= total[i]
        width_bar[i] = (width_bar[i] / total[i] - 1) / (2 * width[i])
        normaliser = nodes * np.sqrt(2 * np.pi * width[i])
        log_p[i] = np.log(total[i] / normaliser) - nearest[i] ** 2 / (2 * width[i])
    return log_p, bar, y_bar, shrink_bar, width_bar


@_log_mixture.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    return [*(cotangents[0] * gradient for gradient in outputs[1:]), None]

"""The surrogates' correlation function, and its fit by marginal likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

from kohmodels.graphs.routines import Array, namespace

# Weak log-normal priors, which matter only where the runs say little. The runs span 2.
_LENGTH_SPREAD, _LENGTH_BOUNDS = 1.5, (0.02, 1e3)
_BEND_SPREAD, _MOST_BEND, _NO_BEND = 0.5, 3.0, 1e-6
_NUGGET, _NUGGET_SPREAD, _NUGGET_BOUNDS = 1e-6, 5.0, (1e-10, 10.0)


def profile(s: Array) -> Array:
    """Return Matérn's 5/2 correlation (1 + s + s²/3) e⁻ˢ, at s = √5 times the scaled distance."""
    return (1 + s * (1 + s / 3)) * namespace(s).exp(-s)


def warp(u: Array, lengths: np.ndarray, bends: np.ndarray) -> Array:
    """Return √5 (exp(κ u) − 1) / κ ℓ: with a bend κ, a function may vary faster at one end."""
    return namespace(u).expm1(bends * u) * (np.sqrt(5) / (bends * lengths))


@dataclass(frozen=True, eq=False)
class Matern:
    """ρ(x, x') ρ(θ, θ') with a length and a bend for each column, and a nugget."""

    lengths: np.ndarray
    bends: np.ndarray  #: Never exactly 0
    split: int  #: The number of inputs, which come before the parameters
    nugget: float  #: The further variance that only identical points share

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the correlations without the nugget. Points may hold the inputs alone."""
        result = np.ones((len(a), len(b)))
        for _, s in self._distances(a, b):
            result *= profile(s)
        return result

    def variance(self, points: np.ndarray) -> np.ndarray:
        return np.ones(len(points))

    def whitener(self, points: np.ndarray) -> np.ndarray:
        """Return L⁻¹, where L Lᵀ is the correlation of these points with its nugget."""
        matrix = self(points, points) + self.nugget * np.eye(len(points))
        return linalg.lapack.dtrtri(linalg.cholesky(matrix, lower=True), lower=True)[0]

    def warped(self, points: np.ndarray) -> np.ndarray:
        return warp(points, self.lengths[: points.shape[1]], self.bends[: points.shape[1]])

    def _distances(self, a: np.ndarray, b: np.ndarray) -> list[tuple[slice, np.ndarray]]:
        a, b = self.warped(a), self.warped(b)
        parts = (slice(self.split), slice(self.split, None))
        return [(part, cdist(a[:, part], b[:, part])) for part in parts if a[:, part].shape[1]]

    @classmethod
    def fitted(
        cls,
        points: np.ndarray,
        values: np.ndarray,
        split: int,
        *,
        length: float = 2.0,
        bent: bool = False,
        linked: np.ndarray | float = 1.0,
        start: "Matern | None" = None,
    ) -> "Matern":
        """Maximise the posterior density, given columns of values with a common free variance.

        `length` is the prior's median. Pairs of rows where `linked` is 0 are independent.
        """
        width = points.shape[1]
        mode = np.repeat([np.log(length), 0, np.log(_NUGGET)], [width, width, 1])
        spread = np.repeat([_LENGTH_SPREAD, _BEND_SPREAD, _NUGGET_SPREAD], [width, width, 1])

        def of(logs: np.ndarray) -> "Matern":
            bends = np.where(np.abs(logs[width:-1]) > _NO_BEND, logs[width:-1], _NO_BEND)
            return cls(np.exp(logs[:width]), bends, split, float(np.exp(logs[-1])))

        def cost(logs: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = of(logs).deviance(points, values, linked)
            z = (logs - mode) / spread
            # Per row, since the optimiser's first step is as long as the gradient.
            return (value + z @ z / 2) / len(points), (gradient + z / spread) / len(points)

        # A rough function and a smooth one with noise are separate optima.
        starts = [mode, mode + np.repeat(np.log([2, 1, 1e4]), [width, width, 1])]
        if start is not None:
            starts = [np.array([*np.log(start.lengths), *start.bends, np.log(start.nugget)])]
        limits = (
            np.log(_LENGTH_BOUNDS),
            np.array([-1, 1]) * _MOST_BEND * bent,
            np.log(_NUGGET_BOUNDS),
        )
        bounds = np.repeat(limits, [width, width, 1], axis=0)
        options = {"ftol": 1e-5, "maxfun": 80, "maxcor": 20}
        fits = [
            optimize.minimize(cost, s, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
            for s in starts
        ]
        return of(min(fits, key=lambda fit: fit.fun).x)

    def deviance(
        self, points: np.ndarray, values: np.ndarray, linked: np.ndarray | float = 1.0
    ) -> tuple[float, np.ndarray]:
        """Return ½ (nq log σ̂² + q log |K|), and its gradient in log ℓ, κ and log nugget."""
        distances, (rows, count) = self._distances(points, points), values.shape
        smooth = np.full((rows, rows), linked, dtype=float)
        for _, s in distances:
            smooth *= profile(s)
        factor = linalg.cholesky(smooth + self.nugget * np.eye(rows), True, check_finite=False)
        weights = linalg.cho_solve((factor, True), values, check_finite=False)
        variance = np.mean(weights * values) + 1e-300
        value = values.size * np.log(variance) / 2 + count * np.log(factor.diagonal()).sum()
        half = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        inverse = half + half.T - np.diag(half.diagonal())
        pull = (count * inverse - weights @ weights.T / variance) / 2
        by_nugget, slopes = self.nugget * np.trace(pull), np.zeros_like(points)
        pull *= smooth
        z = self.warped(points)
        for part, s in distances:  # The gradient in each warped coordinate.
            pairs = pull * (1 + s) / (3 + s * (3 + s))
            slopes[:, part] = 2 * (pairs @ z[:, part] - pairs.sum(axis=1)[:, None] * z[:, part])
        by_bend = (
            np.sqrt(5) * points * np.exp(self.bends * points) / self.lengths - z
        ) / self.bends
        return value, np.array([*(slopes * -z).sum(0), *(slopes * by_bend).sum(0), by_nugget])

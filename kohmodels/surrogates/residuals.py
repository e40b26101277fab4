"""How a regression's error at one setting is correlated along the inputs."""

from dataclasses import dataclass

import numpy as np

from kohmodels.surrogates.matern import Matern
from kohmodels.surrogates.table import Table

_MOST_ROWS, _MOST_POINTS, _MOST_SETTINGS, _TUNING_ROWS = 2000, 40, 100, 240


@dataclass(frozen=True, eq=False)
class Residuals:
    """The mean of e_s(x) e_s(x') over settings s, where e_s is the error when s is left out.

    Each e_s is known only at its own rows, and a Gaussian process fills in the rest. So the
    covariance has the errors' own shapes where runs are whole curves, and is the kernel's where
    each run is one point.
    """

    kernel: Matern
    amplitude: float  #: The kernel's variance
    points: np.ndarray
    correction: np.ndarray  #: The mean of the blocks α_s α_sᵀ − amplitude K_s⁻¹, as a root
    signs: np.ndarray

    @classmethod
    def of(
        cls, table: Table, errors: np.ndarray, length: float, rng: np.random.Generator
    ) -> "Residuals":
        """Fit to columns of errors with a mean square of about 1."""
        picked = rng.permutation(len(table.groups))[:_MOST_SETTINGS]
        groups = [rng.permutation(table.groups[s])[:_MOST_POINTS] for s in picked]
        groups = groups[: np.searchsorted(np.cumsum([len(g) for g in groups]), _MOST_ROWS) + 1]
        x, rows = table.points[:, : table.split], np.concatenate(groups)
        # A few points from each of many settings show the shapes better than a few whole curves.
        some = np.concatenate([g[: max(12, _TUNING_ROWS // len(groups))] for g in groups])
        some = some[:_TUNING_ROWS]
        linked = table.setting[some, None] == table.setting[some]
        kernel = Matern.fitted(x[some], errors[some], table.split, length=length, linked=linked)
        whiteners = [kernel.whitener(x[group]) for group in groups]
        whitened = [w @ errors[group] for w, group in zip(whiteners, groups, strict=True)]
        amplitude = float(np.mean(np.concatenate(whitened) ** 2)) or 1.0
        points, place = np.unique(x[rows], axis=0, return_inverse=True)
        places = np.split(place.ravel(), np.cumsum([len(group) for group in groups])[:-1])
        parts, signs = [], []
        for whitener, white, columns in zip(whiteners, whitened, places, strict=True):
            known = white.T @ whitener / np.sqrt(errors.shape[1])
            block = np.vstack([known, np.sqrt(amplitude) * whitener]) / np.sqrt(len(groups))
            parts.append(block @ (columns[:, None] == np.arange(len(points))))
            signs.append(np.repeat([1.0, -1.0], [len(known), len(whitener)]))
        root, sign = np.vstack(parts), np.concatenate(signs)
        halves = [np.linalg.qr(root[sign == s], mode="r") for s in (1, -1)]  # Fewer rows.
        sign = np.repeat([1.0, -1.0], [len(half) for half in halves])
        return cls(kernel, amplitude, points, np.vstack(halves), sign)

    @property
    def nugget(self) -> float:
        return self.amplitude * self.kernel.nugget

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        change = (self._features(a).T * self.signs) @ self._features(b)
        return self.amplitude * self.kernel(a, b) + change

    def variance(self, points: np.ndarray) -> np.ndarray:
        return self.amplitude + self.signs @ self._features(points) ** 2

    def _features(self, points: np.ndarray) -> np.ndarray:
        return self.correction @ self.kernel(self.points, points)

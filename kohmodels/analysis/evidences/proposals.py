"""Normal and Student distributions that resemble the posterior on the free scale."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special


@dataclass(frozen=True, eq=False)
class Proposal:
    """centre + root · z, where z is standard normal, or Student with this `freedom`."""

    centre: np.ndarray
    root: np.ndarray  #: Lower triangular
    freedom: float = np.inf

    @classmethod
    def fitted(cls, points: np.ndarray) -> "Proposal":
        """Match the mean and the covariance of some points, along the last axis."""
        points = points.reshape(-1, points.shape[-1])
        centre = points.mean(axis=0)
        proposal = cls.with_root(centre, (points - centre).T / np.sqrt(len(points) - 1))
        if not np.all(np.diag(proposal.root) > 1e-13 * np.abs(points).max(axis=0)):
            raise ValueError(
                "the draws do not vary in every direction, so the sampler was stuck. See km.check"
            )
        return proposal

    @classmethod
    def with_root(cls, centre: np.ndarray, root: np.ndarray) -> "Proposal":
        """Return N(centre, root · rootᵀ). Forming that product would lose a thin ridge's digits."""
        upper = np.linalg.qr(root.T, mode="r")
        return cls(centre, upper.T * np.sign(np.diag(upper)))

    @property
    def log_volume(self) -> float:
        """log |root|."""
        return float(np.log(np.diag(self.root)).sum())

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal((count, len(self.centre)))
        if np.isfinite(self.freedom):
            z /= np.sqrt(rng.chisquare(self.freedom, (count, 1)) / self.freedom)
        return self.centre + z @ self.root.T

    def log_density(self, points: np.ndarray) -> np.ndarray:
        size, nu = len(self.centre), self.freedom
        z = linalg.solve_triangular(
            self.root, (points - self.centre).reshape(-1, size).T, lower=True
        )
        squares = (z**2).sum(axis=0).reshape(points.shape[:-1])
        if np.isinf(nu):
            return -(squares + size * np.log(2 * np.pi)) / 2 - self.log_volume
        constant = special.gammaln((nu + size) / 2) - special.gammaln(nu / 2)
        constant -= size * np.log(nu * np.pi) / 2 + self.log_volume
        return constant - (nu + size) / 2 * np.log1p(squares / nu)

"""A regression whose evidence and posterior have closed forms, and fits made of given draws."""

from dataclasses import dataclass

import arviz as az
import numpy as np
import pymc as pm
from scipy import stats

SHAPE, SCALE = 3.0, 2.0


def fit_of(chains=2, stats=None, **draws):
    """A fit whose chains share out these draws."""
    groups = {"posterior": draws} | ({"sample_stats": stats} if stats else {})
    return az.from_dict(
        {
            group: {k: np.reshape(v, (chains, -1, *np.shape(v)[1:])) for k, v in values.items()}
            for group, values in groups.items()
        }
    )


@dataclass
class Regression:
    """y ~ N(Xβ, v), with β ~ N(0, v) and v inverse gamma. With one unknown, v is 1."""

    size: int
    count: int = 40

    def __post_init__(self):
        rng = np.random.default_rng(self.size)
        self.X = rng.normal(0.5, 1, (self.count, max(1, self.size - 1)))
        self.y = rng.normal(self.X @ rng.normal(size=self.X.shape[1]))
        self.gram = np.eye(self.count) + self.X @ self.X.T

    def model(self):
        with pm.Model() as model:
            sd = pm.InverseGamma("variance", SHAPE, SCALE) ** 0.5 if self.size > 1 else 1.0
            beta = pm.Normal("beta", 0, sd, shape=self.X.shape[1])
            pm.Normal("y", self.X @ beta, sd, observed=self.y)
        return model

    @property
    def log_evidence(self):
        if self.size == 1:
            return stats.multivariate_normal(cov=self.gram).logpdf(self.y)
        return stats.multivariate_t(shape=SCALE / SHAPE * self.gram, df=2 * SHAPE).logpdf(self.y)

    def fit(self, seed=0, draws=2000):
        rng = np.random.default_rng(seed)
        covariance = np.linalg.inv(np.eye(self.X.shape[1]) + self.X.T @ self.X)
        mean = covariance @ self.X.T @ self.y
        errors = rng.multivariate_normal(0 * mean, covariance, draws)
        if self.size == 1:
            return fit_of(beta=mean + errors)
        scale = SCALE + self.y @ np.linalg.solve(self.gram, self.y) / 2
        variance = scale / rng.gamma(SHAPE + self.count / 2, size=draws)
        return fit_of(variance=variance, beta=mean + errors * variance[:, None] ** 0.5)

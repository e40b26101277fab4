"""The Simple Machine of Brynjarsdóttir and O'Hagan (2014), with the paper's priors.

The work that a machine delivers is modelled as θx, for effort x. Friction, which the model
ignores, makes the truth θx / (1 + x/20).
"""

from typing import Any

import numpy as np
import pymc as pm

import kohmodels as km

THETA = 0.65
NOISE_SD = 0.01

#: What physics says of δ: no work without effort, no friction at rest, and losses that grow.
CONSTRAINTS = (
    km.Value(at=0, equals=0),
    km.Slope(at=0, equals=0),
    km.Slope(at=[0.5, 1.5], upper=0),
)


def simulator(x: np.ndarray, theta: Any) -> Any:
    """Return the work of a machine without friction."""
    return theta * x


def truth(x: Any) -> np.ndarray:
    """Return the work of the real machine, ζ(x)."""
    x = np.asarray(x, dtype=float)
    return THETA * x / (1 + x / 20)


def data(n: int = 61, seed: int = 20140609) -> tuple[np.ndarray, np.ndarray]:
    """Return n evenly spaced efforts from 0.2 to 4, and noisy measurements of the work."""
    x = np.linspace(0.2, 4, n)
    return x, truth(x) + NOISE_SD * np.random.default_rng(seed).standard_normal(n)


def noise_prior() -> Any:
    """Return the inverse gamma on the noise variance with mean 0.01² and mode 0.009²."""
    return km.on_variance(_inverse_gamma(mean=0.01**2, mode=0.009**2))


def kernel() -> km.kernels.SquaredExponential:
    """Return σ² exp(−(d/ψ)²), where σ² has mean 0.3² and mode 0.2², and ψ ~ gamma(5, 5) below 4."""
    length = pm.Truncated.dist(pm.Gamma.dist(5, 5 * np.sqrt(2)), lower=0, upper=4 / np.sqrt(2))
    return km.kernels.SquaredExponential(km.on_variance(_inverse_gamma(0.3**2, 0.2**2)), length)


def models(x: np.ndarray, y: np.ndarray) -> dict[str, pm.Model]:
    """Return the paper's three analyses. The first has the prior 1/σ² on the noise variance."""
    priors = {"theta": pm.Flat.dist()}
    problem = km.Problem(simulator, x, y, priors, noise_prior())
    return {
        "none": km.no_discrepancy(km.Problem(simulator, x, y, priors, km.Jeffreys())),
        "gp": km.gp_discrepancy(problem, kernel()),
        "constrained": km.gp_discrepancy(problem, kernel(), CONSTRAINTS),
    }


def _inverse_gamma(mean: float, mode: float) -> Any:
    shape = (mean + mode) / (mean - mode)
    return pm.InverseGamma.dist(shape, mean * (shape - 1))

"""The three demonstrations in the slides of Sargsyan et al. (2017) on embedded model error.

The slides give no priors, so these are wide normals. Each problem's noise sd is known.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm

import kohmodels as km


def step(x: Any) -> Any:
    """Return the truth of the exponential fit, tanh(3(x − 0.3))."""
    return np.tanh(3 * (x - 0.3))


def bend(x: Any) -> Any:
    """Return the truth of the polynomial fits, 6 + x² − (x + 1)^3.5 / 2."""
    return 6 + x**2 - 0.5 * (x + 1) ** 3.5


def two_decays(x: Any) -> Any:
    """Return the double exponential, exp(−x/2) + exp(−2x)."""
    return np.exp(-0.5 * x) + np.exp(-2 * x)


def exponential_fit(n: int = 50, seed: int = 0) -> km.Problem:
    """Return the fit of λ₂ exp(λ₁x) − 2 to `step` on [−1, 1], with noise of sd 0.1."""

    def simulator(x: Any, l1: Any, l2: Any) -> Any:
        return l2 * np.exp(l1 * x) - 2

    priors = {"l1": pm.Normal.dist(0, 2), "l2": pm.Normal.dist(0, 5)}
    return _problem(simulator, step, np.linspace(-1, 1, n), priors, 0.1, seed)


def polynomial_fit(degree: int, n: int = 50, noise: float = 0.5, seed: int = 0) -> km.Problem:
    """Return the fit of λ₀ + λ₁x + … to `bend` on [−1, 1].

    The slides' text gives the noise sd as 0.1, but their plots show 0.5.
    """
    priors = {f"l{k}": pm.Normal.dist(0, 10) for k in range(degree + 1)}
    return _problem(_polynomial, bend, np.linspace(-1, 1, n), priors, noise, seed)


def decay_fit(degree: int, n: int = 50, noise: float = 0.02, seed: int = 0) -> km.Problem:
    """Return the fit of exp(λ₀ + λ₁x + …) to `two_decays` on [0, 5]."""

    def simulator(x: Any, **coefficients: Any) -> Any:
        return np.exp(_polynomial(x, **coefficients))

    # Each term of the exponent has a like size at the middle of the range.
    priors = {f"l{k}": pm.Normal.dist(0, 2 / 2.5**k) for k in range(degree + 1)}
    return _problem(simulator, two_decays, np.linspace(0, 5, n), priors, noise, seed)


def _polynomial(x: Any, **coefficients: Any) -> Any:
    return sum(coefficients[f"l{k}"] * x**k for k in range(len(coefficients)))


def _problem(
    simulator: Callable, truth: Callable, x: np.ndarray, priors: dict, noise: float, seed: int
) -> km.Problem:
    y = truth(x) + noise * np.random.default_rng(seed).standard_normal(len(x))
    return km.Problem(simulator, x, y, priors, noise)

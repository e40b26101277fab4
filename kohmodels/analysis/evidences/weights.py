"""What every estimator returns, and the mean of importance weights with its diagnostics."""

from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy import special

FEWEST_EFFECTIVE = 100


class Estimate(NamedTuple):
    """A log evidence, its standard error (NaN if it has none) and the reasons to distrust it."""

    log: float
    error: float
    doubts: tuple[str, ...] = ()


def log_mean(log_weights: np.ndarray, heaviest: float = 0.7) -> Estimate:
    """Return log mean w, with the error sd(w) / (mean(w) √n).

    The weights are a vector of independent ones, or (chain, draw), when n is their effective
    number. They are doubted if the Pareto shape k of their tail exceeds `heaviest`: from 0.5 on
    they have no variance, and from 0.7 on their mean converges too slowly to use.
    """
    if not np.isfinite(log_weights).any():
        return Estimate(-np.inf, np.nan, ("the model has no density at any of the points tried",))
    log = float(special.logsumexp(log_weights) - np.log(log_weights.size))
    weights = np.exp(log_weights - log)
    count = effective_size(weights) if weights.ndim == 2 else weights.size
    doubts = []
    if (effective := weights.size / np.mean(weights**2)) < FEWEST_EFFECTIVE:
        doubts.append(f"the weights leave only {effective:.0f} effective draws of {weights.size}")
    if (shape := _pareto_shape(weights.ravel())) > heaviest:
        doubts.append(f"the weights are heavy-tailed (Pareto k = {shape:.2f}, above {heaviest})")
    return Estimate(log, float(weights.std() / np.sqrt(count)), tuple(doubts))


def effective_size(values: np.ndarray) -> float:
    """Return how many independent draws would give the mean of (chain, draw) values as well."""
    return min(float(array_stats.ess(values, method="mean")), values.size)


def _pareto_shape(weights: np.ndarray) -> float:
    # Weights this even need no test, and their tail may be too flat to fit.
    if weights.max() < 3 or np.count_nonzero(weights) < FEWEST_EFFECTIVE:
        return 0.0
    try:
        with np.errstate(all="ignore"):
            return float(array_stats.pareto_khat(weights[None], r_eff=1.0, tail="right"))
    except ValueError:  # The largest weights are all equal.
        return 0.0

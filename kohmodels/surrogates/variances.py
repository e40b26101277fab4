"""The variance of an emulator of many runs with no inputs, at the cost of a few.

Given n runs, the variance v(θ) = 1 + nugget − k_*ᵀ K⁻¹ k_* costs n² at every step of the sampler.
Given only the first few it is v₀ = 1 + nugget − b · b, where b is their whitened correlations with
θ. But the other runs cut v by far more in some regions than in others, so no multiple of v₀ will
do. The ratio is regressed instead: log(v / v₀) ≈ c + α log v₀ + a · b, between a floor and 0.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from kohmodels.graphs.routines import Matrix, Vector, routine
from kohmodels.surrogates.matern import Matern

_INSIDE, _OUTSIDE = 1000, 500  # Probes, in the runs' box and beyond one of its faces.
_REACH, _OUTSIDE_WEIGHT, _RIDGE = 4.0, 0.3, 1e-5


def regress(
    kernel: Matern, points: np.ndarray, whitener: np.ndarray, left_out: np.ndarray, few: int
) -> np.ndarray:
    """Return (floor, c, α, *a), given the runs' L⁻¹ and each one's variance when it is left out.

    The runs may fill only part of their box, and a prior may reach past it. So v is matched at
    probes as well.
    """
    at_probes = whitener @ kernel(points, _probes(points.shape[1]))
    b = np.hstack([whitener[:few, :few] @ kernel(points[:few], points[few:]), at_probes[:few]])

    def log_variance(whitened: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(1 - (whitened**2).sum(axis=0), 0) + kernel.nugget)

    rough = log_variance(b)
    ratios = np.concatenate([np.log(left_out[few:]), log_variance(at_probes)]) - rough
    terms, inside = np.column_stack([np.ones(len(rough)), rough, b.T]), len(rough) - _OUTSIDE
    weights = np.repeat([1, _OUTSIDE_WEIGHT], [inside, _OUTSIDE])
    matrix = np.vstack([terms * weights[:, None], np.sqrt(_RIDGE) * np.eye(few + 2)[1:]])
    found = np.linalg.lstsq(matrix, np.pad(ratios * weights, (0, few + 1)))[0]
    # The mean of a logarithm is too small: make the variance right on average.
    found[0] += special.logsumexp((ratios - terms @ found)[:inside], b=1 / inside)
    return np.append(min(np.quantile(ratios[:inside], 0.01), 0), found)


def _probes(width: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    probes = rng.uniform(-1, 1, (_INSIDE + _OUTSIDE, width))
    beyond = _INSIDE + np.arange(_OUTSIDE), np.arange(_OUTSIDE) % width
    probes[beyond] = np.sign(probes[beyond]) * _REACH ** np.abs(probes[beyond])
    return probes


@routine
def explained(
    correlations: Matrix,  # (G, few)
    whiteners: Matrix,  # (G few, few), each lower triangular
    coefficients: Matrix,  # (G, 3 + few)
    nuggets: Vector,
) -> tuple[Matrix, Matrix]:
    """Return each process's √(1 + nugget − v) as a column, and its slopes in the correlations."""
    groups, few = correlations.shape
    roots, slopes, b = np.zeros((groups, 1)), np.zeros((groups, few)), np.empty(few)
    for g in range(groups):
        floor, ratio, power, rough = coefficients[g, 0], coefficients[g, 1], coefficients[g, 2], 1.0
        for i in range(few):
            total = 0.0
            for k in range(i + 1):
                total += whiteners[g * few + i, k] * correlations[g, k]
            b[i] = total
            rough -= total**2
            ratio += coefficients[g, 3 + i] * total
        rough = max(rough, 0.0) + nuggets[g]
        ratio += power * np.log(rough)
        variance, free = rough * np.exp(min(max(ratio, floor), 0.0)), floor < ratio < 0
        if variance >= 1 + nuggets[g]:
            continue
        roots[g, 0] = np.sqrt(1 + nuggets[g] - variance)
        for i in range(few):
            pull = (1 + free * power) * b[i] / rough - free * coefficients[g, 3 + i] / 2
            for k in range(i + 1):
                slopes[g, k] += pull * (variance / roots[g, 0]) * whiteners[g * few + i, k]
    return roots, slopes


@explained.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    return [cotangents[0][:, 0, None] * outputs[1], None, None, None]

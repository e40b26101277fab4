"""The Rosenblatt map, which turns dependent samples into independent normal germs."""

import numpy as np
from scipy import special, stats

from kohmodels.polynomials.basis import HERMITE, Basis

_SAMPLES_A_TERM = 10


def rosenblatt(samples: np.ndarray) -> np.ndarray:
    """Return ξⱼ = Φ⁻¹(F(sⱼ | s₁ … sⱼ₋₁)) for each of the (count, d) samples.

    Each conditional distribution is estimated as a quadratic trend and a log-linear scale in the
    earlier germs, around a common shape read from the ranks. The trend is fitted to the values or
    to their normal scores, whichever it explains better. That holds up in more dimensions than a
    kernel density would.
    """
    germs, rng = np.empty_like(samples, dtype=float), np.random.default_rng(0)
    for j, column in enumerate(samples.T):
        rest = _normal_scores(column)
        if j and np.ptp(column):
            trend = basis_for(len(samples), j, 2)(germs[:, :j])
            forms = np.column_stack([rest, stats.zscore(column)])
            rest = min((forms - trend @ np.linalg.lstsq(trend, forms)[0]).T, key=np.std)
        if rest.std() < 1e-8 or _is_affine_in(samples[:, :j], column):
            rest = rng.normal(size=len(rest))  # It has no freedom left, so its germ must be idle.
        elif j:
            linear, size = trend[:, : j + 1], np.log(np.abs(rest) + rest.std() / 4)
            rest /= np.exp(linear @ np.linalg.lstsq(linear, size)[0])
        germs[:, j] = _normal_scores(rest)
    return germs


def basis_for(count: int, dimension: int, order: int) -> Basis:
    """Return the Hermite basis of this order, or of the highest that so many samples can fit."""
    while order > 1 and _SAMPLES_A_TERM * special.comb(dimension + order, order) > count:
        order -= 1
    return Basis.total_degree([HERMITE] * dimension, order)


def expand(samples: np.ndarray, values: np.ndarray, order: int) -> tuple[Basis, np.ndarray]:
    """Regress (count, m) values on the Hermite basis in the samples' Rosenblatt germs."""
    basis = basis_for(len(samples), samples.shape[1], order)
    return basis, np.linalg.lstsq(basis(rosenblatt(samples)), values)[0]


def _is_affine_in(others: np.ndarray, column: np.ndarray) -> bool:
    """As the last of some probabilities is, or an entry above a covariance's diagonal."""
    centred, target = others - others.mean(axis=0), column - column.mean()
    centred /= np.maximum(centred.std(axis=0), 1e-300)
    return bool(
        (target - centred @ np.linalg.lstsq(centred, target)[0]).std() <= 1e-9 * target.std()
    )


def _normal_scores(values: np.ndarray) -> np.ndarray:
    return special.ndtri((stats.rankdata(values) - 0.5) / len(values))

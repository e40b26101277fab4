"""Checks of each observation against its prediction from the others."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import special, stats

from kohmodels.analysis.checks.report import Finding
from kohmodels.analysis.fit import Fit
from kohmodels.likelihoods.base import has_density

_DRAWS, _FEWEST_DRAWS, _MOST_NUMBERS = 400, 50, 5e6
_TERMS = (1, 2, 4, 8, 16, 32, 64)
_MOST_PAIRED = 6  # Inputs
_FALSE_ALARMS = 0.01
_SMALLEST_SHARE = 0.02  # Of the residuals' variance. Enough data make any flaw significant.
#: For each interval's level, the coverages that are far from it.
_FAR = {0.9: (0.8, 0.99), 0.5: (0.3, 0.7)}


def misfit(fit: Fit) -> Iterator[Finding]:
    """Check the residuals and the leave-one-out intervals, which come from one pass."""
    calibration = fit.calibration
    if not has_density(calibration):
        return
    y = calibration.data.vector
    few = fit.thinned(int(np.clip(_MOST_NUMBERS / len(y), _FEWEST_DRAWS, _DRAWS)))
    found = [density.left_out(y) for density in few.each(calibration.density, 256 * len(y))]
    log_density, below = map(np.array, zip(*found, strict=True))
    yield from _structure(few, special.ndtri(np.clip(below.mean(axis=0), 1e-15, 1 - 1e-15)))
    # Weights 1 / p(yᵢ | y₋ᵢ, θ) take yᵢ out of θ's posterior. Truncation bounds their variance.
    weights = np.minimum(special.softmax(-log_density, axis=0), few.count**-0.5)
    yield from _coverage(fit, np.average(below, axis=0, weights=weights))


def _structure(fit: Fit, scores: np.ndarray) -> Iterator[Finding]:
    """Regress each output's normal scores on smooth functions of the inputs, with F tests.

    Fitted parameters and a δ only take smooth structure out, so the tests err towards silence.
    """
    data, expected = fit.calibration.data, _explained_by_embedding(fit)
    columns = {k: c for k, c in data.x.columns.items() if c.dtype.kind in "fb"}
    for name, rows, own in _outputs(fit):
        if expected[own].mean() > 0.5:
            continue
        bases = _bases({str(key): column[rows] for key, column in columns.items()})
        tests = [(*_f_test(basis, scores[own]), along) for along, basis in bases]
        p, share, along = min(tests, key=lambda test: (test[0], -test[1]), default=(1, 0, ""))
        if p * len(tests) * len(data.rows) < _FALSE_ALARMS and share > _SMALLEST_SHARE:
            has_process = any(process for _, process in fit.calibration.gaussian.segments)
            yield Finding(
                "residuals",
                name,
                share,
                f"The residuals of {name} have structure: a smooth function of {along} explains "
                f"{share:.0%} of them (p < {max(p * len(tests), 1e-16):.0e}). The parameters are "
                "likely to be biased, and their intervals too narrow.",
                "The discrepancy misses it: allow shorter lengths or more inputs, and question the "
                "constraints."
                if has_process
                else "A discrepancy is missing: try km.gp_discrepancy or km.embedded_error.",
            )


def _coverage(fit: Fit, levels: np.ndarray) -> Iterator[Finding]:
    """Compare central intervals with their claims: for each output, or else for all together."""
    groups = [(name, levels[own]) for name, _, own in _outputs(fit)]
    limit = _FALSE_ALARMS / len(_FAR) / len(groups)
    found = [each for group in groups if (each := _miscovered(*group, limit))]
    if not found and len(groups) > 1 and (pooled := _miscovered(fit.name, levels, limit)):
        found = [pooled]
    yield from found


def _miscovered(name: str, levels: np.ndarray, limit: float) -> Finding | None:
    for claim, (least, most) in _FAR.items():
        count = int((np.abs(levels - 0.5) < claim / 2).sum())
        share = count / len(levels)
        if not least <= share <= most and stats.binomtest(count, len(levels), claim).pvalue < limit:
            return Finding(
                "coverage",
                name,
                share,
                f"The {claim:.0%} leave-one-out intervals cover {share:.0%} of {name} ({count} of "
                f"{len(levels)}), so they are too {'narrow' if share < claim else 'wide'}.",
                "Infer the noise if it was stated, or add a source of model error."
                if share < claim
                else "See whether the noise is overstated, or a few outliers have inflated it.",
            )
    return None


def _outputs(fit: Fit) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each observed output's name, its rows of x, and its places in the vector."""
    data = fit.calibration.data
    for k, rows in data.rows.items():
        name = str(data.outputs[k]) if data.outputs else fit.name
        yield name, rows, data.positions // data.x.size == k


def _explained_by_embedding(fit: Fit) -> np.ndarray:
    """Return the share of each variance that is model error entered point by point.

    Such a likelihood leaves the simulator's misfit in the residuals on purpose.
    """
    gaussian = fit.calibration.gaussian
    own = [t.diagonal for t in gaussian.terms if t.name == "model_error" and not t.blocks]
    if not own or own[0] is None:
        return np.zeros(len(fit.calibration.data.vector))
    return fit.examples([own[0] / gaussian.diagonal])[0].mean(axis=0)


def _bases(columns: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield cosines of each input's ranks, and low products for pairs. Replicates share a rank."""
    low = {}
    for name, column in columns.items():
        distinct, rank = np.unique(column, return_inverse=True)
        usable = [k for k in _TERMS if k < min(len(distinct), len(column) / 2)]
        if usable:
            waves = np.cos(np.pi * np.outer((rank + 0.5) / len(distinct), range(usable[-1] + 1)))
            low[name] = waves[:, :3]
            yield from ((name, waves[:, : k + 1]) for k in usable)
    for a, b in combinations(low if len(low) <= _MOST_PAIRED else (), 2):
        products = (low[a][:, :, None] * low[b][:, None]).reshape(len(low[a]), -1)
        if 2 * products.shape[1] <= len(products):
            yield f"{a} and {b}", products


def _f_test(basis: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """Return the p-value of no dependence, and the share of the sum of squares explained."""
    coefficients, _, rank, _ = np.linalg.lstsq(basis, scores)
    share = min(np.sum((basis @ coefficients) ** 2) / max(scores @ scores, 1e-300), 1.0)
    return float(stats.beta.sf(share, rank / 2, (len(scores) - rank) / 2)), float(share)

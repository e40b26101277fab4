"""One quantity's posterior under several models."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy.stats import gaussian_kde

from kohmodels.analysis.chaos import scalar_draws
from kohmodels.plots.canvas import BLUE, SKY, TRUTH, Canvas, interval_levels, percent, plain

_RIDGE_HEIGHT, _RIDGE_POINTS, _TAIL = 0.75, 200, 0.001


def plot_parameter(
    fits: Mapping[Any, Any],
    name: str,
    *,
    truth: Any = None,
    ci_prob: float = 0.9,
    legend: bool = True,
    ax: Any = None,
) -> Any:
    """Draw a parameter's posterior density, mean and interval, in a row for each fit.

    Each density is scaled to its own peak, so that a narrow one does not flatten the rest.

    Parameters
    ----------
    fits
        By label: results of ``pm.sample``, or any Datasets of draws, such as ``km.predict``'s.
        One that lacks the parameter gets no row.
    name
        The variable, each of whose entries has a panel; or one entry, such as ``"a[0]"``.
    truth
        A value to mark, or one for each panel.
    ci_prob, legend, ax
        As in ``km.plot_prediction``.

    Returns
    -------
    matplotlib.axes.Axes
        Or an array of them, for several panels.
    """
    levels = interval_levels(ci_prob)
    if not isinstance(fits, Mapping) or isinstance(fits, xr.DataTree | xr.Dataset):
        raise TypeError("fits must be a dict from labels to fits, such as {'GP': idata}")
    posteriors = {label: _posterior(label, fit) for label, fit in fits.items()}
    rows = {label: found for label, p in posteriors.items() if (found := entries_of(p, name))}
    if not rows:
        known = dict.fromkeys(key for posterior in posteriors.values() for key in posterior)
        raise ValueError(f"no fit has {name!r}; they have {list(known)}")
    entries = list(dict.fromkeys(entry for found in rows.values() for entry in found))
    if np.size(truth) not in (1, len(entries)):
        raise ValueError(f"truth must be one number, or one for each of {entries}")

    canvas = Canvas.of(ax, len(entries), height=0.9 + 0.45 * len(rows))
    truths = np.broadcast_to(np.ravel(truth), len(entries))
    for axes, entry, value in zip(canvas.axes, entries, truths, strict=True):
        for row, found in enumerate(rows.values()):
            if entry in found:
                _ridge(axes, -row, found[entry], levels, f"Mean and {percent(ci_prob)} interval")
        if value is not None:
            axes.axvline(value, **TRUTH)
        axes.set_yticks(-np.arange(len(rows)), [plain(label) for label in rows])
        axes.set(xlabel=plain(entry), ylim=(0.7 - len(rows), 0.9))
        axes.locator_params(axis="x", nbins=5)
    return canvas.finish(legend)


def entries_of(posterior: xr.Dataset, name: str) -> dict[str, np.ndarray]:
    """Return the draws of each entry of a variable, or of the one entry that is named."""
    variables = [key for key in map(str, posterior) if name == key or name.startswith(f"{key}[")]
    if not variables:
        return {}
    labels, draws = scalar_draws(posterior, variables)
    entries = dict(zip(labels, draws.T, strict=True))
    if name in posterior:
        return {name: draws[:, 0]} if len(labels) == 1 else entries
    return {name: entries[name]} if name in entries else {}


def _posterior(label: Hashable, fit: Any) -> xr.Dataset:
    if isinstance(fit, xr.DataTree) and "posterior" in fit.children:
        fit = fit["posterior"].to_dataset()
    if not isinstance(fit, xr.Dataset):
        raise TypeError(
            f"fits[{label!r}] must be a result of pm.sample or a Dataset of draws, "
            f"got {type(fit).__name__}"
        )
    return fit.expand_dims([dim for dim in ("chain", "draw") if dim not in fit.dims])


def _ridge(ax: Axes, base: float, draws: np.ndarray, levels: list[float], label: str) -> None:
    if np.isnan(draws).any():  # A prediction that cannot be known
        return
    if np.ptp(draws) > 0:
        grid = np.linspace(np.quantile(draws, _TAIL), np.quantile(draws, 1 - _TAIL), _RIDGE_POINTS)
        density = gaussian_kde(draws)(grid)
        top = base + _RIDGE_HEIGHT * density / density.max()
        ax.fill_between(grid, base, top, facecolor=(SKY, 0.6), edgecolor=SKY)
    low, high = np.quantile(draws, levels)
    ax.plot([low, draws.mean(), high], [base] * 3, "o-", markevery=[1], color=BLUE, label=label)

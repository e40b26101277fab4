"""What guides the choice of a model: sensitivity, evidence and a surrogate's accuracy."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from kohmodels.data import Inputs
from kohmodels.plots.abscissa import panels
from kohmodels.plots.canvas import (
    BLUE,
    COLOURS,
    GREY,
    RED,
    SKY,
    Canvas,
    by_output,
    chosen_outputs,
    plain,
)
from kohmodels.surrogates.base import Surrogate

# Their counts and that of the colours share no factor, so thirty parameters have distinct styles.
_DASHES, _MARKERS = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1))), "osD^vPX"
_LINEAR_RANGE = 100  # Beyond it, a hopeless candidate would squeeze the others into one spot.
_MOST_SCATTERS = 6


def plot_sobol(
    indices: xr.Dataset,
    x: Any = None,
    *,
    along: Hashable | None = None,
    output: Any = None,
    legend: bool = True,
    ax: Any = None,
) -> Any:
    """Draw the result of ``km.sobol``.

    Bars show each parameter's first-order and total index, averaged over the points with the
    variance as their weight. Given `x`, the points of the indices, curves show the total indices
    along it instead. The other arguments and the result are those of ``km.plot_prediction``.
    """
    if not isinstance(indices, xr.Dataset) or not {"first", "total", "variance"} <= set(indices):
        raise TypeError(f"indices must be the result of km.sobol, got {type(indices).__name__}")
    names, size = [plain(name) for name in indices["parameter"].to_numpy()], indices.sizes["point"]
    if x is None and along is not None:
        raise ValueError("along names a column of x: give x, the points of the indices")
    if x is None and (size > 1 or indices.sizes.get("output", 1) <= _MOST_SCATTERS):
        parts = by_output(indices, None, output)
        canvas = Canvas.of(ax, len(parts), height=0.9 + 0.4 * len(names))
        for axes, (name, part) in zip(canvas.axes, parts.items(), strict=True):
            _bars(axes, part, names)
            axes.set_xlabel("Sobol index" + ("" if name is None else f" of {plain(name)}"))
        return canvas.finish(legend)

    points = Inputs(None, pd.RangeIndex(1)) if x is None else Inputs.read(x)
    if points.size != size:
        raise ValueError(f"x has {points.size} rows, but the indices are for {size} points")
    abscissa, parts = panels(indices, points, None, along, output)
    canvas = Canvas.of(ax, len(parts))
    for axes, (name, part) in zip(canvas.axes, parts.items(), strict=True):
        totals = part["total"].where(part["variance"] > 0).transpose("parameter", "point")
        for i, (label, total) in enumerate(zip(names, totals, strict=True)):
            dashes, colour = _DASHES[i % len(_DASHES)], COLOURS[i % len(COLOURS)]
            marker = None if abscissa.joined else _MARKERS[i % len(_MARKERS)]
            abscissa.line(axes, total, color=colour, linestyle=dashes, marker=marker, label=label)
        abscissa.annotate(axes)
        of = f" of {plain(name)}" if abscissa.label != "Output" and name is not None else ""
        axes.set(ylabel=f"Total Sobol index{of}", ylim=(-0.03, 1.03))
    return canvas.finish(legend)


def plot_evidence(table: pd.DataFrame, *, ax: Any = None) -> Axes:
    """Draw each candidate's log Bayes factor against the best, with two standard errors.

    `table` is from ``km.bayes_factors`` or ``km.rank_embeddings``. An estimate that its own
    diagnostics reject is marked as unreliable. Returns the axes.
    """
    needed = {"log_bayes_factor", "dse", "warning"}
    if not isinstance(table, pd.DataFrame) or not needed <= set(table):
        raise TypeError("table must be the result of km.bayes_factors or km.rank_embeddings")
    (axes,) = Canvas.of(ax, height=0.6 + 0.4 * len(table)).axes
    values, rows = table["log_bayes_factor"].to_numpy(), -np.arange(len(table))
    shown = np.where(np.isfinite(values), values, 0)
    colours = np.where(table["warning"], GREY, BLUE)
    axes.barh(rows, shown, 0.6, xerr=2 * table["dse"].where(np.isfinite(values)), color=colours)
    for row, value, doubted in zip(rows, values, table["warning"], strict=True):
        text = f"{value:.1f}".replace("-", "−") + (", unreliable" if doubted else "")
        text = "failed" if np.isnan(value) else text
        axes.annotate(
            text, (0, row), (6, 0), textcoords="offset points", va="center", annotation_clip=False
        )
    if shown.min() < -_LINEAR_RANGE:
        axes.set_xscale("symlog", linthresh=1)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda v, _: f"{v:g}".replace("-", "−")))
    axes.set_yticks(rows, [plain(label) for label in table.index])
    axes.set_xlim(None if shown.any() else -1, 0)
    axes.set_xlabel("Log Bayes factor against the best")
    return axes


def plot_surrogate(surrogate: Surrogate, *, output: Any = None, ax: Any = None) -> Any:
    """Draw a surrogate's predictions for settings that were left out, against the runs.

    More than six outputs get one panel instead, with each one's error as a share of its sd. The
    other arguments and the result are those of ``km.plot_prediction``.
    """
    if not isinstance(surrogate, Surrogate):
        raise TypeError(f"surrogate must be one of km.surrogates, got {type(surrogate).__name__}")
    names = chosen_outputs(list(surrogate.validation.index), output)
    relative = surrogate.validation["relative"]
    if len(names) > _MOST_SCATTERS:
        errors = xr.Dataset({"error": (("output", "point"), 100 * relative.to_numpy()[:, None])})
        errors = errors.assign_coords(output=list(relative.index))
        abscissa, parts = panels(errors, Inputs(None, pd.RangeIndex(1)), None, None, names)
        (axes,) = Canvas.of(ax).axes
        abscissa.band(axes, np.zeros(len(names)), parts["Value"]["error"], color=BLUE)
        abscissa.annotate(axes)
        axes.set(ylabel="Left-out error, % of the output's sd", ylim=(0, None))
        return axes
    canvas = Canvas.of(ax, len(names))
    for axes, name in zip(canvas.axes, names, strict=True):
        runs, predicted = (surrogate.left_out[key, name] for key in ("simulated", "predicted"))
        axes.plot(runs, predicted, ".", color=BLUE, markersize=3)
        axes.axline((runs.mean(), runs.mean()), slope=1, color=RED, linewidth=0.8)
        axes.set(xlabel=f"{plain(name)}, simulated", ylabel="Predicted when left out")
        axes.set_title(f"Error: {100 * relative[name]:.2g}% of the sd", fontsize="medium")
    return canvas.finish(legend=False)


def _bars(ax: Axes, indices: xr.Dataset, names: list[str]) -> None:
    means = indices[["first", "total"]].weighted(indices["variance"]).mean("point").fillna(0)
    rows = -np.arange(len(names))
    ax.barh(rows, means["total"], 0.7, color=SKY, label="Total")
    ax.barh(rows, means["first"], 0.35, color=BLUE, label="First order")
    ax.set_yticks(rows, names)
    ax.set_xlim(0, 1)

"""Draws of the model error."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib import colormaps
from matplotlib.colors import Normalize

from kohmodels import models
from kohmodels.analysis.fit import Fit
from kohmodels.analysis.prediction import predict
from kohmodels.analysis.priors import sample_discrepancy
from kohmodels.data import Inputs
from kohmodels.discrepancy import Discrepancy
from kohmodels.kernels import Kernel
from kohmodels.observed import Calibration, calibration_of
from kohmodels.plots.abscissa import panels
from kohmodels.plots.canvas import BLUE, Canvas, plain
from kohmodels.plots.constraints import mark_constraints
from kohmodels.plots.parameters import entries_of
from kohmodels.problem import Problem

_BINS = 40


def plot_discrepancy(
    model: pm.Model,
    idata: xr.DataTree,
    x: Any = None,
    *,
    draws: int = 50,
    along: Hashable | None = None,
    output: Any = None,
    legend: bool = True,
    ax: Any = None,
    random_seed: Any = 0,
    var_name: str | None = None,
) -> Any:
    """Draw curves of δ from its posterior, and mark its constraints.

    With embedded error, δ is what that error adds to the simulator. `draws` is the number of
    curves. The other arguments and the result are those of ``km.plot_prediction``.
    """
    fit = Fit.of(model, idata, var_name)
    chosen = _evenly(np.arange(fit.count), draws)
    result = _predicted(fit, chosen, x, random_seed)
    return _draw_curves(result, fit.calibration, x, "Posterior draws", along, output, legend, ax)


def plot_prior_discrepancy(
    problem: Problem,
    kernel: Kernel | Discrepancy | None = None,
    constraints: Sequence = (),
    x: Any = None,
    *,
    draws: int = 50,
    along: Hashable | None = None,
    output: Any = None,
    legend: bool = True,
    ax: Any = None,
    random_seed: Any = 0,
) -> Any:
    """Draw the curves of ``km.sample_discrepancy``, and mark the constraints. It needs no fit.

    The other arguments and the result are those of ``km.plot_prediction``.
    """
    curves = sample_discrepancy(
        problem, kernel, constraints, x, draws=draws, random_seed=random_seed
    )
    part = kernel if isinstance(kernel, Discrepancy) else Discrepancy(kernel, constraints)
    _, calibration = calibration_of(models.model(problem, part))
    result = xr.Dataset({"discrepancy": curves})
    return _draw_curves(result, calibration, x, "Prior draws", along, output, legend, ax)


def plot_confounding(
    model: pm.Model,
    idata: xr.DataTree,
    parameter: str,
    x: Any = None,
    *,
    draws: int = 100,
    along: Hashable | None = None,
    output: Hashable | None = None,
    ax: Any = None,
    random_seed: Any = 0,
) -> np.ndarray:
    """Draw a parameter's posterior, and curves of δ and of reality coloured by its value.

    Where δ's curves sort by colour and reality's do not, δ makes up for the parameter: the data
    cannot tell the two apart, and only the priors do.

    Parameters
    ----------
    parameter
        Its name, or that of one entry, such as ``"a[0]"``.
    draws
        The number of curves. They lie at evenly spaced quantiles of the parameter.
    x, along
        As in ``km.plot_prediction``.
    output
        The output to show, if there are several. The default is the first.
    ax
        Three axes. The default is a new figure.

    Returns
    -------
    numpy.ndarray
        The three axes.
    """
    fit = Fit.of(model, idata)
    entries = entries_of(fit.posterior, parameter)
    if len(entries) != 1:
        known = list(entries or fit.posterior.data_vars)
        raise ValueError(f"parameter must be one of {known}, got {parameter!r}")
    ((label, values),) = entries.items()
    # In order, the last colour would hide the others wherever the curves coincide.
    chosen = np.sort(_evenly(np.argsort(values), draws))
    result, data = _predicted(fit, chosen, x, random_seed), fit.calibration.data
    if "reality" not in result:
        raise ValueError("in a model of your own the simulator is known at the data only: omit x")
    abscissa, parts = panels(result, _inputs(fit.calibration, x), data.name, along, output)
    name, part = next(iter(parts.items()))

    canvas = Canvas.of(ax, 3, height=2.9)
    first, *others = canvas.axes
    norm, colours = Normalize(*np.quantile(values, [0.01, 0.99])), colormaps["viridis_r"]
    heights, edges = np.histogram(values, _BINS, density=True)
    middles = (edges[1:] + edges[:-1]) / 2
    first.bar(middles, heights, np.diff(edges), color=colours(norm(middles)))
    first.set(xlabel=plain(label), ylabel="Posterior density")
    for axes, key in zip(others, ("discrepancy", "reality"), strict=True):
        curves = part[key].transpose("draw", "point").to_numpy()
        abscissa.curves(axes, curves, array=values[chosen], cmap=colours, norm=norm)
        abscissa.annotate(axes)
    others[0].set_ylabel(_label(fit.calibration, name))
    others[1].set_ylabel(f"{plain(name)}: reality")
    return canvas.finish(legend=False)


def _draw_curves(
    result: xr.Dataset,
    calibration: Calibration,
    x: Any,
    label: str,
    along: Hashable | None,
    output: Any,
    legend: bool,
    ax: Any,
) -> Any:
    if output is None and "output" in result.dims:
        result = result.isel(output=result["discrepancy"].fillna(0).any(("draw", "point")))
    abscissa, parts = panels(result, _inputs(calibration, x), calibration.data.name, along, output)
    canvas = Canvas.of(ax, len(parts))
    for axes, (name, part) in zip(canvas.axes, parts.items(), strict=True):
        curves = part["discrepancy"].transpose("draw", "point").to_numpy()
        alpha = float(np.clip(3 / np.sqrt(len(curves)), 0.1, 1))
        abscissa.curves(axes, curves, color=BLUE, alpha=alpha, label=label)
        mark_constraints(axes, abscissa, calibration, name)
        abscissa.annotate(axes)
        axes.set_ylabel(_label(calibration, name))
    return canvas.finish(legend)


def _inputs(calibration: Calibration, x: Any) -> Inputs:
    return calibration.data.x if x is None else calibration.data.x.like(x)


def _evenly(items: np.ndarray, count: int) -> np.ndarray:
    if not isinstance(count, Integral) or count < 1:
        raise ValueError(f"draws must be a whole number, 1 or more, got {count!r}")
    count = min(count, len(items))
    return items[(2 * np.arange(count) + 1) * len(items) // (2 * count)]


def _predicted(fit: Fit, chosen: np.ndarray, x: Any, random_seed: Any) -> xr.Dataset:
    """Predict from some draws, which are counted with the chains end to end."""
    chains, draws = (xr.Variable("some", each) for each in np.unravel_index(chosen, fit.shape))
    some = fit.posterior.isel(chain=chains, draw=draws)
    some = some.drop_vars(["chain", "draw"], errors="ignore").rename(some="draw")
    idata = xr.DataTree.from_dict({"posterior": some})
    result = predict(fit.model, idata, x, random_seed=random_seed, var_name=fit.name)
    if not result["discrepancy"].fillna(0).any():
        raise ValueError("this model has no discrepancy or embedded error to draw at these points")
    if fit.calibration.data.measured:  # The constraints are on the log scale, so δ must be too.
        result["discrepancy"] = np.log(result["reality"] / result["simulator"])
    return result.isel(chain=0)


def _label(calibration: Calibration, name: Hashable) -> str:
    return f"{'log ' if calibration.data.measured else ''}{plain(name)}: discrepancy δ"

"""A prediction, and where its variance comes from."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.ticker import PercentFormatter

from kohmodels.analysis.fit import Fit
from kohmodels.analysis.forecast import Forecast
from kohmodels.analysis.prediction import labelled_by, predict, variance_budget
from kohmodels.data import Observations
from kohmodels.plots.abscissa import Abscissa, panels, varying
from kohmodels.plots.canvas import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    Canvas,
    interval_levels,
    percent,
    plain,
)

_BANDS = {"observation": ("Observation", "#D3E6F3"), "reality": ("Reality", "#84B9DB")}
_SOURCES = {
    "posterior": ("Posterior", BLUE),
    "model_error": ("Model error", ORANGE),
    "surrogate": ("Surrogate", GREEN),
    "noise": ("Noise", GREY),
}
_DRAWS = ("chain", "draw")
_MOST_VALUES, _FEWEST_DRAWS = 2_000_000, 400  # A picture of many points thins the draws.
_VISIBLE = 0.03  # As a share of a panel's height


def plot_prediction(
    model: pm.Model,
    idata: xr.DataTree,
    x: Any = None,
    y: Any = None,
    *,
    along: Hashable | None = None,
    output: Any = None,
    simulator: Callable | None = None,
    noise: Any = None,
    ci_prob: float = 0.9,
    legend: bool = True,
    ax: Any = None,
    random_seed: Any = 0,
    var_name: str | None = None,
) -> Any:
    """Draw the mean of ``km.predict``, with bands for reality and for a new observation.

    The fitted data are drawn too, unless x sets other values of an input that is not on the axis.
    So is the median of the simulator alone, where model error moves reality visibly away from it.

    Parameters
    ----------
    x, simulator, noise, var_name
        As in ``km.predict``.
    y
        Held-out measurements at x, to draw as well.
    along
        The input, or the name of x's index, that runs along the horizontal axis. By default it is
        the only input that varies, or else a dated or named index, or else the first input by which
        the rows are sorted. Points that follow no one path get a slot each, and are not joined.
    output
        The name of an output, or a list of them. By default each has a panel.
    ci_prob
        The probability of the equal-tailed bands.
    legend
        Whether to add one.
    ax
        The axes to draw on, one for each panel. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        Or an array of them, for several panels.
    """
    levels = interval_levels(ci_prob)
    forecast = Forecast.of(Fit.of(model, idata, var_name), x, simulator, noise)
    data = forecast.fit.calibration.data.measured or forecast.fit.calibration.data
    options: dict = {"simulator": simulator, "noise": noise, "var_name": var_name}
    step = forecast.fit.step(max(_FEWEST_DRAWS, _MOST_VALUES // int(np.prod(forecast.shape))))
    idata = idata.isel(draw=slice(None, None, step)) if step > 1 else idata
    result = predict(model, idata, x, random_seed=random_seed, **options)
    if "simulator" not in result:
        raise ValueError("in a model of your own the simulator is known at the data only: omit x")
    if x is None and simulator is None:
        result["data"] = _labelled(data, forecast)
    if y is not None:
        result["held_out"] = _labelled(Observations.read(forecast.x, y), forecast)
    abscissa, parts = panels(result, forecast.x, _name(forecast, simulator), along, output)
    beside = _data_beside(abscissa, forecast) if x is not None and simulator is None else None

    canvas = Canvas.of(ax, len(parts))
    for axes, (name, part) in zip(canvas.axes, parts.items(), strict=True):
        known = {key: values for key, values in part.items() if not values.isnull().all()}
        # A discrepancy says nothing of an output that was never observed.
        main = "reality" if "reality" in known else "simulator"
        bands = _BANDS if main == "reality" else {main: ("Simulator alone", GREY)}
        for key in (key for key in bands if key in known):
            label, colour = bands[key]
            ends = known[key].quantile(levels, _DRAWS, skipna=False).to_numpy()
            abscissa.band(axes, *ends, color=colour, label=f"{label}, {percent(ci_prob)}")
        abscissa.line(axes, known[main].mean(_DRAWS), color=BLUE, label="Mean")
        # Where the data leave the parameters loose, the simulator's tails would rule its mean.
        alone = known["simulator"].median(_DRAWS)
        if abs(alone - known[main].median(_DRAWS)).max() > _VISIBLE * axes.dataLim.height:
            abscissa.line(axes, alone, color=GREEN, linestyle="-.", label="Simulator alone")
        if "data" in known:
            axes.plot(abscissa.places, known["data"], "k.", markersize=4, label="Data")
        elif beside is not None:
            values = data.values[:, data.outputs.index(name) if data.outputs else 0]
            axes.plot(beside.places, values, "k.", markersize=4, label="Data")
        if "held_out" in known:
            axes.plot(abscissa.places, known["held_out"], "kx", markersize=4, label="Held out")
        abscissa.annotate(axes)
        axes.set_ylabel(plain(name))
    return canvas.finish(legend)


def plot_variance_budget(
    model: pm.Model,
    idata: xr.DataTree,
    x: Any = None,
    *,
    along: Hashable | None = None,
    output: Any = None,
    simulator: Callable | None = None,
    noise: Any = None,
    shares: bool = False,
    legend: bool = True,
    ax: Any = None,
    var_name: str | None = None,
) -> Any:
    """Stack the parts of ``km.variance_budget`` along x.

    With `shares`, each is divided by their total. The other arguments and the result are those of
    ``km.plot_prediction``.
    """
    forecast = Forecast.of(Fit.of(model, idata, var_name), x, simulator, noise)
    budget = variance_budget(model, idata, x, simulator=simulator, noise=noise, var_name=var_name)
    if "total" not in budget:
        raise ValueError("in a model of your own the simulator is known at the data only: omit x")
    abscissa, parts = panels(budget, forecast.x, _name(forecast, simulator), along, output)
    canvas = Canvas.of(ax, len(parts))
    for axes, (name, part) in zip(canvas.axes, parts.items(), strict=True):
        unit, top = part["total"].where(part["total"] > 0) if shares else 1, 0 * part["total"]
        for source, (label, colour) in _SOURCES.items():
            if source in part and (part[source] > 0).any():
                bottom, top = top, top + part[source].fillna(0) / unit
                abscissa.band(axes, bottom, top, color=colour, label=label)
        abscissa.annotate(axes)
        axes.margins(x=0)
        axes.set_ylim(0, 1 if shares else None)
        axes.set_ylabel(f"{'Share of the variance' if shares else 'Variance'} of {plain(name)}")
        if shares:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    return canvas.finish(legend)


def _name(forecast: Forecast, simulator: Callable | None) -> Hashable:
    """Return what a single output is called. Another quantity goes by its function's name."""
    if simulator is None:
        return forecast.fit.calibration.data.name
    name = getattr(simulator, "__name__", "")
    return name if name.isidentifier() else "Quantity"


def _labelled(data: Observations, forecast: Forecast) -> xr.DataArray:
    """Return measurements with the dims of a prediction."""
    outputs = forecast.outputs
    if data.outputs is None or (outputs is None and len(data.outputs) == 1):
        names = list(outputs or [None])[:1] if forecast.shape[0] == 1 else [None]
    else:
        names = list(data.outputs)
    if not set(names) <= set(outputs or [None]):
        raise ValueError(f"y must have columns among the outputs, {list(outputs or ['y'])}")
    values = np.full(forecast.shape, np.nan)
    values[[(outputs or (None,)).index(name) for name in names]] = data.values.T
    return labelled_by(forecast.index, outputs, {"y": values})["y"]


def _data_beside(abscissa: Abscissa, forecast: Forecast) -> Abscissa | None:
    """Return the fitted data's places, if they lie on the curves that are drawn."""
    theirs, column = forecast.fit.calibration.data.x, abscissa.column
    if not abscissa.joined or varying(theirs) != [column] or varying(forecast.x) != [column]:
        return None
    others = [name for name in forecast.x.columns if name != column and name in theirs.columns]
    same = all(forecast.x.columns[name][0] == theirs.columns[name][0] for name in others)
    return Abscissa.of(theirs, column) if same else None

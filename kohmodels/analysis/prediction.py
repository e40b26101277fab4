"""Predictions of the calibrated system, their variance, and their score on held-out data."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import special

from kohmodels.analysis.fit import Fit
from kohmodels.analysis.forecast import SOURCES, Forecast
from kohmodels.data import Observations, aligned, row_labels

_MOST_BYTES = 8e9


def predict(
    model: pm.Model,
    idata: xr.DataTree,
    x: Any = None,
    *,
    simulator: Callable | None = None,
    noise: Any = None,
    random_seed: Any = None,
    var_name: str | None = None,
) -> xr.Dataset:
    """Draw what this system does at x: one coherent curve for each posterior draw.

    ``pm.sample_posterior_predictive`` answers another question: it simulates a new system, with a
    new discrepancy.

    Parameters
    ----------
    x
        The points, in the form of the problem's x, which is the default.
    simulator
        Another quantity ``f(x, **parameters)``, of any length. Embedded error carries over to it.
        A GP discrepancy and the fitted noise do not.
    noise
        The measurement sd, where the fit's own does not apply.
    var_name
        The observed variable, in a model of your own that has several.

    Returns
    -------
    xarray.Dataset
        With dims ``(chain, draw, point[, output])``: `simulator`, `discrepancy`, `reality` (their
        sum) and `observation` (with noise). What cannot be known is left out, or NaN if it is
        known for other outputs.
    """
    forecast = Forecast.of(Fit.of(model, idata, var_name), x, simulator, noise)
    fit, rng = forecast.fit, np.random.default_rng(random_seed)
    names = ("simulator", "discrepancy", "reality", "observation")
    require_memory(forecast, len(names))
    draws = {name: np.empty((fit.count, *forecast.shape)) for name in names}
    for batch in forecast.batches(rng):
        reality = batch.reality
        draws["simulator"][batch.place] = batch.simulator + batch.errors["surrogate"]
        draws["discrepancy"][batch.place] = batch.errors["model_error"]
        draws["reality"][batch.place] = reality
        draws["observation"][batch.place] = rng.normal(reality, batch.noise_sd)
    if forecast.on_log_scale:
        draws = {name: np.exp(value, out=value) for name, value in draws.items()}
        draws["discrepancy"] = draws["reality"] - draws["simulator"]
    by_chain = {name: value.reshape(*fit.shape, *forecast.shape) for name, value in draws.items()}
    result = labelled(forecast, by_chain, ("chain", "draw"))
    return result.assign_coords(chain=fit.posterior["chain"], draw=fit.posterior["draw"])


def add_posterior_predictive(
    model: pm.Model, idata: xr.DataTree, *, random_seed: Any = None, var_name: str | None = None
) -> xr.DataTree:
    """Put :func:`predict`'s observations at the data's own points in ``posterior_predictive``.

    ArviZ's predictive checks, such as ``az.plot_ppc_dist``, look for them there. `idata` is
    changed in place, and returned.
    """
    fit = Fit.of(model, idata, var_name)
    drawn = predict(model, idata, random_seed=random_seed, var_name=var_name)["observation"]
    by_column = drawn.transpose("chain", "draw", ..., "point").to_numpy().reshape(*fit.shape, -1)
    positions, (dim,) = fit.calibration.data.positions, model.named_vars_to_dims[fit.name]
    coords = {"chain": drawn["chain"], "draw": drawn["draw"], dim: positions}
    values = xr.DataArray(by_column[..., positions], coords, ("chain", "draw", dim))
    group = idata.children.get("posterior_predictive", xr.DataTree()).to_dataset()
    idata["posterior_predictive"] = group.assign({fit.name: values})
    return idata


def variance_budget(
    model: pm.Model,
    idata: xr.DataTree,
    x: Any = None,
    *,
    simulator: Callable | None = None,
    noise: Any = None,
    var_name: str | None = None,
) -> xr.Dataset:
    """Split the variance of a new observation at each point by its source.

    With ζ for reality, Var y = Var E[ζ | parameters, y] + E Var[ζ | parameters, y] + E σ². The
    arguments are those of :func:`predict`.

    Returns
    -------
    xarray.Dataset
        Over ``(point[, output])``: the `mean`; the variances `posterior` (the first term),
        `model_error` and `surrogate` (the second) and `noise`; and their sum `total`. A share
        that cannot be known is left out, of the total too.
    """
    forecast = Forecast.of(Fit.of(model, idata, var_name), x, simulator, noise)
    reality, observed = _Moments(), _Moments()
    sums = {name: np.zeros(forecast.shape) for name in (*SOURCES[::-1], "noise", "sampled")}
    for batch in forecast.batches():
        means, variances = batch.moments(forecast.on_log_scale)
        sampled = sum(spread.sampled for spread in batch.spreads)
        if forecast.on_log_scale:  # Noise that is log-normal also lifts the mean.
            observed.add(means * np.exp(batch.noise_sd**2 / 2))
            sampled = sampled * means**2
        reality.add(means)
        for name, values in (variances | {"sampled": sampled}).items():
            sums[name] += np.broadcast_to(values, means.shape).sum(axis=0)
    budget = {name: total / reality.count for name, total in sums.items()}
    if forecast.on_log_scale:
        budget["noise"] += observed.variance - reality.variance
    # A sampled germ is model error, though the sampler treats it as a parameter.
    sampled = np.minimum(budget.pop("sampled"), reality.variance)
    budget = {"posterior": reality.variance - sampled} | budget
    budget["model_error"] += sampled
    total = np.nansum(list(budget.values()), axis=0)
    failed = np.isnan(reality.mean) & (forecast.response is not None)  # The simulator was NaN.
    budget = {k: np.where(failed, np.nan, v) for k, v in (budget | {"total": total}).items()}
    return labelled(forecast, {"mean": reality.mean} | budget)


class _Moments:
    """A running mean and variance over draws. Squares about the first draw keep their digits."""

    count, origin, first, second = 0, np.zeros(()), 0.0, 0.0

    def add(self, values: np.ndarray) -> None:
        self.origin = self.origin if self.count else values[0]
        self.count += len(values)
        self.first += (values - self.origin).sum(axis=0)
        self.second += ((values - self.origin) ** 2).sum(axis=0)

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.first / self.count

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self.second / self.count - (self.first / self.count) ** 2, 0)


def score(
    model: pm.Model,
    idata: xr.DataTree,
    x: Any,
    y: Any,
    *,
    noise: Any = None,
    var_name: str | None = None,
) -> xr.Dataset:
    """Judge the prediction of each held-out observation, on its own.

    Returns
    -------
    xarray.Dataset
        Over ``(point[, output])``: `log_density`, log p(y* | y), and `quantile`, P(Y* ≤ y* | y),
        which is uniform if the model is well calibrated. Both are NaN where y* is.
    """
    noise = noise if row_labels(x) is not None else aligned(noise, row_labels(y), "noise")
    forecast = Forecast.of(Fit.of(model, idata, var_name), x, None, noise)
    held_out = _held_out(forecast, y)
    log_jacobian = held_out if forecast.on_log_scale else 0.0
    log_total, quantile = np.full(forecast.shape, -np.inf), np.zeros(forecast.shape)
    for batch in forecast.batches(distribution=True):
        given = ~np.isnan(held_out)
        if np.isnan(batch.noise_sd[0, given]).any():
            raise ValueError("the fit's noise does not apply to these observations: give noise=")
        if np.isnan(batch.reality[0, given]).any():
            raise ValueError(
                "the fit cannot predict these observations: it never saw their like, or the "
                "simulator is NaN there"
            )
        if not (batch.noise_sd**2 + sum(batch.variances.values()))[:, given].all():
            raise ValueError("with no noise and no model error, y has no density: give noise=")
        log_density, below = batch.judge(held_out)
        with np.errstate(invalid="ignore"):
            log_total = np.logaddexp(log_total, special.logsumexp(log_density, axis=0))
        quantile += below.sum(axis=0)
    count = forecast.fit.count
    return labelled(
        forecast,
        {"log_density": log_total - np.log(count) - log_jacobian, "quantile": quantile / count},
    )


def _held_out(forecast: Forecast, y: Any) -> np.ndarray:
    """Return y as an (outputs, points) array, on the model's scale."""
    data = Observations.read(forecast.x, y)
    data = data.logarithms() if forecast.on_log_scale else data
    ours = forecast.fit.calibration.data
    if ours.outputs is None and data.values.shape[1] == 1:
        return data.values.T
    if data.outputs is None and len(ours.rows) > 1:
        raise ValueError(f"y must name its outputs, from {list(ours.outputs or ())}")
    values = np.full(forecast.shape, np.nan)
    names = data.outputs or ours.names(list(ours.rows))
    values[[ours.position(name, "y") for name in names]] = data.values.T
    return values


def require_memory(forecast: Forecast, arrays: int) -> None:
    """Refuse a result of this many arrays over draws and points, if it is too large."""
    require_bytes(forecast.fit.count, forecast.shape, arrays)


def require_bytes(draws: int, shape: tuple[int, int], arrays: int = 1) -> None:
    """Refuse arrays of this many draws and (outputs, points), if they are too large."""
    if (size := 8.0 * arrays * draws * np.prod(shape)) > _MOST_BYTES:
        raise ValueError(
            f"{draws} draws at {shape[1]} points take {size / 1e9:.0f} GB, and the "
            f"limit is {_MOST_BYTES / 1e9:.0f}. Use fewer points, km.variance_budget, or a "
            "thinned fit such as idata.sel(draw=slice(None, None, 10))"
        )


def labelled(
    forecast: Forecast, arrays: Mapping[str, np.ndarray], leading: tuple[str, ...] = ()
) -> xr.Dataset:
    """Label (…, outputs, points) arrays, leaving out those of which nothing is known."""
    return labelled_by(forecast.index, forecast.outputs, arrays, leading)


def labelled_by(
    index: pd.Index,
    outputs: tuple | None,
    arrays: Mapping[str, np.ndarray],
    leading: tuple[str, ...] = (),
) -> xr.Dataset:
    """Like :func:`labelled`, with these labels for the points and the outputs."""
    multi = isinstance(index, pd.MultiIndex)
    coords = (
        xr.Coordinates.from_pandas_multiindex(index, "point")
        if multi
        else {"point": index.rename("point")}
    )
    known = {name: value for name, value in arrays.items() if not np.isnan(value).all()}
    if not known:
        raise ValueError("the simulator returns NaN at every point of x")
    result = xr.Dataset({k: ((*leading, "output", "point"), v) for k, v in known.items()}, coords)
    if outputs is None:
        return result.isel(output=0)
    return result.assign_coords(output=list(outputs)).transpose(..., "point", "output")

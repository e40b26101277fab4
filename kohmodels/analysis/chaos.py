"""Chaos expansions that users can read: of the simulator's outputs, and of the posterior."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from kohmodels.analysis.fit import Fit
from kohmodels.analysis.forecast import Forecast
from kohmodels.analysis.prediction import labelled, require_memory
from kohmodels.embeddings.forms import check_order
from kohmodels.embeddings.propagation import Embedded, Expansion
from kohmodels.graphs.trees import join
from kohmodels.likelihoods.base import Propagated
from kohmodels.polynomials import Projection
from kohmodels.polynomials.rosenblatt import expand


@dataclass(frozen=True)
class OutputChaos:
    """The outputs' expansion in the embedding's germ, for each posterior draw."""

    forecast: Forecast
    embedded: Embedded
    projection: Projection
    expansion: Expansion

    @classmethod
    def of(cls, forecast: Forecast) -> "OutputChaos | None":
        """Return None for a model with no embedded error."""
        for error in forecast.fit.calibration.errors:
            if isinstance(error, Propagated):
                query = forecast.query()
                propagation = error.propagation(query)
                projection = error.projection_at(query, propagation)
                expansion = propagation.expand(projection)
                return cls(forecast, propagation.embedded, projection, expansion)
        return None

    def batches(self, fit: Fit, extra: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
        """Yield (draws, choices, terms, outputs) coefficients, their weights, and the extra."""
        nodes, terms = len(self.projection.nodes), len(self.projection.basis)
        width = nodes * max(terms, int(np.prod(self.forecast.shape))) * len(self.embedded.options)
        for _, skeleton, values in fit.batches((self.expansion, extra), width=int(width)):
            expansion, more = join(skeleton, values)
            coefficients = np.stack(expansion.coefficients, axis=1)
            ones = np.ones(coefficients.shape[:2])
            yield coefficients, ones if expansion.weights is None else expansion.weights, more


def chaos_coefficients(
    model: pm.Model, idata: xr.DataTree, x: Any = None, *, simulator: Callable | None = None
) -> xr.DataArray:
    """Return the coefficients in f(x; Λ(ξ)) = Σₖ cₖ(x) Ψₖ(ξ), for each posterior draw.

    The basis is orthonormal, so c₀ is the mean and the other squares sum to the variance. The dims
    are ``(chain, draw[, choice], term, point[, output])``, and a term's label lists its degree in
    each germ. `x` and `simulator` are as in :func:`predict`.
    """
    forecast = Forecast.of(Fit.of(model, idata), x, simulator, None)
    if (chaos := OutputChaos.of(forecast)) is None:
        raise ValueError("the model has no embedded error, so its outputs have no chaos expansion")
    fit, options, basis = forecast.fit, chaos.embedded.options, chaos.projection.basis
    require_memory(forecast, len(options) * len(basis))
    values = np.concatenate([coefficients for coefficients, *_ in chaos.batches(fit)])
    values = values.reshape(*fit.shape, len(options), len(basis), *forecast.shape)
    result = labelled(forecast, {"coefficient": values}, ("chain", "draw", "choice", "term"))
    result = result.assign_coords(
        chain=fit.posterior["chain"], draw=fit.posterior["draw"], term=basis.labels
    )
    if not chaos.embedded.choices:
        return result["coefficient"].isel(choice=0)
    return result["coefficient"].assign_coords(
        choice=[", ".join(each.values()) for each in options]
    )


def posterior_chaos(
    idata: xr.DataTree, var_names: Sequence[str], *, order: int = 3
) -> xr.DataArray:
    """Return the posterior's own Hermite expansion, with dims ``(term, parameter)``.

    The Rosenblatt map gives each draw an independent normal germ for each scalar parameter, in the
    order named, and the parameters are regressed on the orthonormal basis in those germs. The
    order is lowered if there are fewer than ten draws for each term.
    """
    posterior = idata["posterior"].to_dataset()
    labels, samples = scalar_draws(
        posterior, [var_names] if isinstance(var_names, str) else var_names
    )
    basis, coefficients = expand(samples, samples, check_order(order))
    return xr.DataArray(
        coefficients, {"term": basis.labels, "parameter": labels}, name="coefficient"
    )


def scalar_draws(posterior: xr.Dataset, names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return a label and a column of draws for each entry of these variables."""
    labels, columns = [], []
    for name in names:
        if name not in posterior:
            raise ValueError(f"the posterior has no {name!r}; it has {list(posterior.data_vars)}")
        variable = posterior[name].transpose("chain", "draw", ...)
        for index in np.ndindex(variable.shape[2:]):
            places = [
                str(variable[dim].values[i])
                for dim, i in zip(variable.dims[2:], index, strict=True)
            ]
            labels.append(f"{name}[{', '.join(places)}]" if index else name)
            columns.append(variable.values[:, :, *index].ravel())
    return labels, np.column_stack(columns)

"""Which parameter each part of a prediction's variance comes from."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from kohmodels.analysis.chaos import OutputChaos, scalar_draws
from kohmodels.analysis.fit import Fit
from kohmodels.analysis.forecast import Forecast
from kohmodels.analysis.prediction import labelled
from kohmodels.embeddings.base import Perturbation
from kohmodels.polynomials import Projection
from kohmodels.polynomials.rosenblatt import expand
from kohmodels.polynomials.shapley import independent_shares, orderings, rotated, sequential_shares

_ROTATION_BUDGET = (
    2e10  # Multiplications. Beyond it, the shares' proportions come from fewer draws.
)


def attribute_variance(
    model: pm.Model, idata: xr.DataTree, x: Any = None, *, simulator: Callable | None = None
) -> xr.Dataset:
    """Split the variance at each point among the parameters, by Shapley shares.

    These do not depend on the order of the names. `x` and `simulator` are as in :func:`predict`.

    Returns
    -------
    xarray.Dataset
        `posterior`, over ``(parameter, point[, output])``, sums to the variance of the predictive
        mean over the posterior, and is found through the posterior's own chaos expansion.
        For embedded error, `model_error`, over ``(embedded, point[, output])``, sums to the
        variance that a new germ gives the simulator. In it a categorical parameter has the
        variance between its choices' means, and the others share the variance within choices.
    """
    forecast = Forecast.of(Fit.of(model, idata), x, simulator, None)
    result = xr.Dataset()
    if forecast.fit.model.free_RVs:
        result["posterior"] = _shares(forecast, "parameter", *_posterior_shares(forecast))
    if (chaos := OutputChaos.of(forecast)) is not None:
        result["model_error"] = _shares(forecast, "embedded", *_embedded_shares(chaos))
    return result


def _shares(forecast: Forecast, dim: str, labels: list[str], shares: np.ndarray) -> xr.DataArray:
    arrays = {"share": shares.reshape(len(labels), *forecast.shape)}
    return labelled(forecast, arrays, (dim,))["share"].assign_coords({dim: labels})


def _posterior_shares(forecast: Forecast) -> tuple[list[str], np.ndarray]:
    fit = forecast.fit
    labels, samples = scalar_draws(
        fit.posterior, [variable.name for variable in fit.model.free_RVs]
    )
    if fit.count < 20 * (len(labels) + 1):
        raise ValueError(f"{fit.count} draws are too few to tell {len(labels)} parameters apart")
    means = np.concatenate([batch.mean for batch in forecast.batches()]).reshape(fit.count, -1)
    shares, turn = np.zeros((len(labels), means.shape[1])), np.arange(len(labels))
    for order in orderings(labels):
        basis, coefficients = expand(samples[:, order], means - means.mean(axis=0), 3)
        shares[order] += sequential_shares(basis, turn) @ coefficients**2
    return labels, _scaled(shares, means.var(axis=0))


def _embedded_shares(chaos: OutputChaos) -> tuple[list[str], np.ndarray]:
    embedded, fit = chaos.embedded, chaos.forecast.fit
    groups = [
        (label, perturbation, np.arange(len(embedded.families))[own][germs])
        for perturbation, own in zip(embedded.perturbations, embedded.germ_slices, strict=True)
        for label, germs in perturbation.players.items()
    ]
    by_term = independent_shares(chaos.projection.basis, [germs for *_, germs in groups])
    within, between = 0.0, 0.0
    for coefficients, weights, _ in chaos.batches(fit):
        within += by_term @ np.einsum("sr,srkn->kn", weights, coefficients**2) / fit.count
        means = coefficients[:, :, 0]
        gaps = means - np.einsum("sr,srn->sn", weights, means)[:, None]
        between += np.einsum("sr,srn->n", weights, gaps**2) / fit.count

    labels, shares = [], []
    for (label, perturbation, germs), share in zip(groups, np.atleast_2d(within), strict=False):
        if perturbation.is_correlated_normal:
            labels += perturbation.labels
            part = by_term[[name for name, *_ in groups].index(label)]
            shares += list(_scaled(_correlated_shares(chaos, perturbation, germs, part), share))
        else:
            labels.append(label)
            shares.append(share)
    if embedded.choices:
        labels.append(" + ".join(choice.name for choice in embedded.choices))
        shares.append(between)
    return labels, np.array(shares)


def _correlated_shares(
    chaos: OutputChaos, perturbation: Perturbation, germs: np.ndarray, part: np.ndarray
) -> np.ndarray:
    """Split the part of each term that falls to a correlated Gaussian embedding.

    For each order of its parameters, rotate the germs to make A triangular in that order. Learning
    the parameters in turn is then learning the germs in turn.
    """
    basis = chaos.projection.basis
    exact = Projection.smallest(basis.families, chaos.projection.order)
    orders, size = list(orderings(perturbation.labels)), np.prod(chaos.forecast.shape)
    cost = len(orders) * len(basis) * (len(exact.nodes) * (len(basis) + 50) + len(basis) * size)
    fit = chaos.forecast.fit.thinned(max(50, int(_ROTATION_BUDGET / cost)))
    shares = np.zeros((len(germs), size))
    for coefficients, weights, factors in chaos.batches(fit, perturbation.directions):
        for order in orders:
            rotations, _ = np.linalg.qr(factors[:, order].transpose(0, 2, 1))
            for choice, weight in zip(coefficients.transpose(1, 0, 2, 3), weights.T, strict=True):
                squares = np.einsum(
                    "s,skn->kn", weight, rotated(choice, exact, germs, rotations) ** 2
                )
                shares[order] += (sequential_shares(basis, germs) * part) @ squares
    return shares


def _scaled(shares: np.ndarray, total: np.ndarray) -> np.ndarray:
    return shares * total / np.maximum(shares.sum(axis=0), 1e-300)

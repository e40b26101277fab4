"""Which parameter each part of a prediction's variance comes from."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from kohmodels.analysis.chaos import OutputChaos, scalar_draws
from kohmodels.analysis.fit import Fit
from kohmodels.analysis.forecast import Forecast
from kohmodels.analysis.prediction import labelled
from kohmodels.embeddings.base import Perturbation
from kohmodels.embeddings.categorical import Choice
from kohmodels.polynomials import Projection
from kohmodels.polynomials.rosenblatt import expand
from kohmodels.polynomials.shapley import independent_shares, orderings, rotated, sequential_shares

# In multiplications. Beyond it, the shares' proportions come from fewer draws.
_ROTATION_BUDGET = 2e10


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
    size = np.prod(chaos.forecast.shape)
    within, between = np.zeros((len(groups), size)), np.zeros((len(embedded.choices), size))
    for coefficients, weights, _ in chaos.batches(fit):
        within += by_term @ np.einsum("sr,srkn->kn", weights, coefficients**2) / fit.count
        between += _choice_shares(embedded.choices, coefficients[:, :, 0], weights) / fit.count

    labels, shares = [], []
    for (label, perturbation, germs), part, share in zip(groups, by_term, within, strict=True):
        if perturbation.is_correlated_normal:
            labels += perturbation.labels
            shares += list(_scaled(_correlated_shares(chaos, perturbation, germs, part), share))
        else:
            labels.append(label)
            shares.append(share)
    return labels + [choice.name for choice in embedded.choices], np.array([*shares, *between])


def _choice_shares(choices: Sequence[Choice], means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Split the variance between (draws, combinations, outputs) means, summed over the draws."""
    shape = len(means), *(len(choice.options) for choice in choices), -1
    gaps = (means - np.einsum("sr,srn->sn", weights, means)[:, None]).reshape(shape)
    weights = weights.reshape(shape)

    def explained(unknown: np.ndarray) -> np.ndarray:
        sums, mass = (a.sum(axis=tuple(1 + unknown)) for a in (weights * gaps, weights))
        return (sums**2 / np.maximum(mass, 1e-300)).reshape(-1, means.shape[-1]).sum(axis=0)

    shares = np.zeros((len(choices), means.shape[-1]))
    orders = list(orderings([choice.name for choice in choices])) if choices else []
    for order in orders:
        gains = np.diff([explained(order[k:]) for k in range(len(order) + 1)], axis=0)
        shares[order] += gains / len(orders)
    return shares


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

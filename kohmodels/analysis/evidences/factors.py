"""Bayes factors and posterior probabilities of models that were fitted to the same data."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from kohmodels.analysis.evidences.estimation import Evidence, evidence, sorted_observations
from kohmodels.analysis.evidences.requirements import require_evidence


def bayes_factors(
    models: Mapping[Hashable, Any],
    fits: Mapping[Hashable, xr.DataTree] | None = None,
    *,
    prior: Mapping[Hashable, float] | None = None,
    method: str = "bridge",
    random_seed: Any = None,
) -> pd.DataFrame:
    """Compare models by their evidence: P(Mₖ | y) ∝ P(Mₖ) p(y | Mₖ).

    Parameters
    ----------
    models
        By name: a ``pm.Model``, a pair ``(model, idata)``, or a result of ``km.evidence``.
    fits
        The results of ``pm.sample``, under the same names.
    prior
        Each model's prior probability, up to a factor. By default they are equal.

    Returns
    -------
    pandas.DataFrame
        A row for each model, the highest evidence first: its `rank` from 0, `log_evidence` and
        standard error `se`; its `log_bayes_factor` against the first, with the error `dse`, and
        the `bayes_factor` itself; its posterior `probability`; and a `warning` where the
        estimate's own diagnostics reject it.
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError(f"models must be a dict from names to models, got {models!r}")
    if fits is not None and not (isinstance(fits, Mapping) and set(fits) <= set(models)):
        raise ValueError(f"fits must be a dict with the models' names, {list(models)}")
    entries = {name: _entry(name, each, (fits or {}).get(name)) for name, each in models.items()}
    _require_same_observations(entries)
    weights = _prior_weights(prior, list(models))
    seeds = np.random.default_rng(random_seed).spawn(len(entries))
    found = {}
    for (name, entry), seed in zip(entries.items(), seeds, strict=True):
        try:
            known = isinstance(entry, Evidence)
            found[name] = entry if known else evidence(*entry, method=method, random_seed=seed)
        except ValueError as error:
            raise ValueError(f"model {name!r}: {error}") from error
    return comparison(found, weights)


def comparison(found: Mapping[Hashable, Evidence], weights: Any = 1.0) -> pd.DataFrame:
    """Return the table of :func:`bayes_factors`, given prior weights in the same order."""
    log, error = np.array([(each.log, each.error) for each in found.values()]).T
    order = np.argsort(-log, kind="stable")  # NaN goes last.
    best, rank = order[0], np.argsort(order)
    with np.errstate(divide="ignore"):
        probability = special.softmax(np.where(np.isnan(log), -np.inf, log) + np.log(weights))
    columns = {
        "rank": rank,
        "log_evidence": log,
        "se": error,
        "log_bayes_factor": log - log[best],
        "dse": np.where(rank == 0, 0.0, np.hypot(error, error[best])),
        "bayes_factor": np.exp(log - log[best]),
        "probability": probability,
        "warning": [not each.reliable for each in found.values()],
    }
    return pd.DataFrame(columns, pd.Index(list(found), tupleize_cols=False)).iloc[order]


def _entry(name: Hashable, given: Any, fit: xr.DataTree | None) -> Any:
    """Return an evidence, or a model that has one together with its fit."""
    if isinstance(given, Evidence):
        return given
    if isinstance(given, xr.DataTree):
        raise TypeError("a fit does not hold its model's density: call bayes_factors(models, fits)")
    model, fit = given if isinstance(given, tuple | list) and len(given) == 2 else (given, fit)
    try:
        require_evidence(model)
    except (TypeError, ValueError) as error:
        raise type(error)(f"model {name!r}: {error}") from None
    return model, fit


def _require_same_observations(entries: Mapping[Hashable, Any]) -> None:
    (first, ours), *others = (
        (name, each.observations if isinstance(each, Evidence) else sorted_observations(each[0]))
        for name, each in entries.items()
    )
    for name, theirs in others:
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=1e-12, atol=0):
            raise ValueError(
                f"{first!r} and {name!r} were fitted to different observations ({len(ours)} and "
                f"{len(theirs)} values). Evidences compare only for the same y, in the same units"
            )


def _prior_weights(prior: Mapping[Hashable, float] | None, names: list) -> np.ndarray:
    if prior is None:
        return np.ones(len(names))
    if not isinstance(prior, Mapping) or set(prior) != set(names):
        raise ValueError(f"prior must be a dict with a probability for each of {names}")
    weights = np.array([prior[name] for name in names], dtype=float)
    if not (np.all(np.isfinite(weights) & (weights >= 0)) and weights.any()):
        raise ValueError(f"prior must hold probabilities, not all 0; got {dict(prior)}")
    return weights

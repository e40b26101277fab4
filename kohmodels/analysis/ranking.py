"""Where to embed the error: a model is fitted for each candidate, and ranked by its evidence."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from kohmodels import models
from kohmodels.analysis.evidences import Evidence, EvidenceWarning, evidence
from kohmodels.analysis.evidences.estimation import estimator_named
from kohmodels.analysis.evidences.factors import comparison
from kohmodels.analysis.fit import Draws
from kohmodels.analysis.mixing import Mixing
from kohmodels.analysis.sensitivity import sobol
from kohmodels.designs.executors import read_executor, run_all
from kohmodels.embeddings import Embedding, Gaussian
from kohmodels.likelihoods import Likelihood
from kohmodels.problem import Problem
from kohmodels.quantiles import parse_entry, require_proper
from kohmodels.simulators.failures import described

_SOBOL_SAMPLES = 1024  # Enough for two digits, and a black box pays for each.


def rank_embeddings(
    problem: Problem,
    candidates: Sequence | Mapping | None = None,
    *,
    likelihood: Likelihood | None = None,
    order: int | None = None,
    method: str = "bridge",
    executor: Any = None,
    progressbar: bool = True,
    random_seed: Any = None,
    **sample_options: Any,
) -> pd.DataFrame:
    """Fit ``km.embedded_error`` for each candidate, and rank them by their evidence.

    Parameters
    ----------
    candidates
        A list, or a dict by label. Each is a parameter's name, a tuple of names, an embedding or a
        list of embeddings; ``()`` is no model error. By default each unknown is tried alone. Names
        get a Gaussian error, on the log or logit scale if their prior has one bound or two.
    likelihood, order
        As in ``km.embedded_error``.
    method
        As in ``km.evidence``.
    executor
        A ``concurrent.futures`` executor or a Dask client. By default the fits go one by one.
    sample_options
        For ``pm.sample``. The default is two chains on one core.

    Returns
    -------
    pandas.DataFrame
        The columns of ``km.bayes_factors``; `sobol_total`, the total index averaged over the
        observations by variance (for a set, the sum, which is an upper bound); the worst `r_hat`
        and `ess`; the `divergences`; and a `note` of any doubt or failure. A candidate that fails
        comes last, with NaN.
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a km.Problem, got {type(problem).__name__}")
    require_proper(problem.unknowns, "a ranking by evidence")
    estimator_named(method)
    if isinstance(likelihood, Likelihood) and not likelihood.normalised:
        name = type(likelihood).__name__
        raise ValueError(f"{name} is not a density of y, so it has no evidence to rank")
    chosen, executor = _read_candidates(problem, candidates), read_executor(executor)
    options = {"chains": 2, "cores": 1, "progressbar": False, "quiet": True} | sample_options
    seeds = np.random.default_rng(random_seed).integers(2**31, size=len(chosen)).tolist()
    jobs = {
        label: _Job(problem, parts, likelihood, order, method, seed, options)
        for (label, parts), seed in zip(chosen.items(), seeds, strict=True)
    }
    indices = _total_indices(problem)
    done: dict[Any, tuple[Evidence, dict]] = {}
    failed = run_all(jobs, executor, done.__setitem__, "Candidates", progressbar)
    for label, error in failed.items():
        reason = described(error)
        if len(failed) == len(jobs):
            raise ValueError(f"every candidate failed, {label!r} with {reason}") from error
        done[label] = Evidence(np.nan, np.nan, method, (reason,), np.empty(0)), {}
    table = comparison({label: done[label][0] for label in jobs})
    totals = [sum(indices.get(n, np.nan) for p in chosen[k] for n in p.names) for k in table.index]
    table.insert(1, "sobol_total", np.minimum(totals, 1.0))
    table = table.join(pd.DataFrame([done[label][1] for label in table.index], table.index))
    table.loc[list(failed), "probability"] = np.nan
    table["note"] = ["; ".join(done[label][0].doubts) for label in table.index]
    if doubted := [f"{label!r} ({note})" for label, note in table["note"].items() if note]:
        message = f"these candidates failed or are unreliable: {', '.join(doubted)}"
        warnings.warn(message, EvidenceWarning, stacklevel=2)
    return table.rename_axis("embedded")


@dataclass(frozen=True)
class _Job:
    problem: Problem
    parts: tuple[Embedding, ...]
    likelihood: Likelihood | None
    order: int | None
    method: str
    seed: int
    options: dict

    def __call__(self) -> tuple[Evidence, dict]:
        settings: dict = {"likelihood": self.likelihood, "order": self.order} if self.parts else {}
        model = models.model(self.problem, *self.parts, **settings)
        idata = pm.sample(model=model, random_seed=self.seed, **self.options)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", EvidenceWarning)  # The table reports it, by name.
            found = evidence(model, idata, method=self.method, random_seed=self.seed)
        mixing = Mixing.of(Draws.read(model, idata), idata)
        return found, {
            "r_hat": mixing.r_hat.max(),
            "ess": mixing.ess().min(),
            "divergences": mixing.count("diverging"),
        }


def _read_candidates(problem: Problem, candidates: Any) -> dict[Any, tuple[Embedding, ...]]:
    candidates = list(problem.unknowns) if candidates is None else candidates
    candidates = [candidates] if isinstance(candidates, str | Embedding) else candidates
    if isinstance(candidates, Mapping):
        chosen = {label: _embeddings(problem, each) for label, each in candidates.items()}
    else:
        parts = [_embeddings(problem, each) for each in candidates]
        labels = [", ".join(n for part in each for n in part.names) or "none" for each in parts]
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise ValueError(f"two candidates embed {repeated[0]!r}: give a dict, to label them")
        chosen = dict(zip(labels, parts, strict=True))
    if not chosen:
        raise ValueError("candidates is empty: leave it out to try each parameter alone")
    return chosen


def _embeddings(problem: Problem, candidate: Any) -> tuple[Embedding, ...]:
    """Return a candidate's embeddings. Names on one scale share one, so they may correlate."""
    items = list(candidate) if isinstance(candidate, list | tuple | set) else [candidate]
    by_scale: dict[str, list[str]] = {}
    for name in sorted(items) if isinstance(candidate, set) else items:
        if isinstance(name, Embedding):
            continue
        if not isinstance(name, str) or name not in problem.priors:
            raise ValueError(
                f"a candidate must be an embedding, or names among {list(problem.priors)}; "
                f"got {name!r}"
            )
        support = problem.unknowns[name].support if name in problem.unknowns else ()
        bounds = sum(bool(np.isfinite(end).all()) for end in support)
        by_scale.setdefault(("linear", "log", "logit")[bounds], []).append(name)
    given = [item for item in items if isinstance(item, Embedding)]
    return (*given, *(Gaussian(*names, scale=scale) for scale, names in by_scale.items()))


def _total_indices(problem: Problem) -> dict[str, float]:
    """Return each parameter's share of the variance at the observations, outputs counting alike."""
    try:
        found = sobol(problem, samples=_SOBOL_SAMPLES)
    except ValueError as error:
        warnings.warn(f"the table has no Sobol indices: {error}", UserWarning, stacklevel=3)
        return {}
    seen = ~np.isnan(problem.data.values)
    variance = found["variance"].to_numpy().reshape(seen.shape) * seen
    weights = variance / np.maximum(variance.sum(axis=0), 1e-300)
    totals = found["total"].to_numpy().reshape(-1, weights.size) @ weights.ravel()
    names = [parse_entry(entry)[0] for entry in found["parameter"].to_numpy()]
    return pd.Series(totals / max(weights.sum(), 1.0)).groupby(np.array(names)).sum().to_dict()

"""Adding a set of embeddings to a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from kohmodels.embeddings.base import Embedding
from kohmodels.embeddings.categorical import Categorical
from kohmodels.embeddings.propagation import Embedded
from kohmodels.embeddings.setting import Setting, links_of
from kohmodels.graphs.evaluation import evaluate
from kohmodels.priors import Prior, is_prior
from kohmodels.problem import Problem


def bind_embeddings(
    embeddings: Sequence[Embedding],
    problem: Problem,
    parameters: Mapping[str, Any],
    size: Mapping[int, float],
    only_error: bool,
) -> Embedded:
    """Add each embedding's α to the current model, with `embedding_sd` and `embedding_cov`."""
    names = [name for embedding in embeddings for name in embedding.names]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{repeated[0]!r} is embedded twice")
    centres = {**problem.fixed, **parameters}

    def bind(group: list[Embedding]) -> tuple:
        alone, only = len(group) == 1, only_error and len(embeddings) == 1
        return tuple(
            each.bind(Setting(each, problem, centres, size, alone, only)) for each in group
        )

    perturbations = bind([each for each in embeddings if not isinstance(each, Categorical)])
    choices = bind([each for each in embeddings if isinstance(each, Categorical)])
    if perturbations:
        model, labels = pm.modelcontext(None), [label for p in perturbations for label in p.labels]
        model.add_coords({"embedded": labels, "embedded_2": labels})
        if "embedding_sd" not in model.named_vars:
            pm.Deterministic(
                "embedding_sd", pt.concatenate([p.sd for p in perturbations]), dims="embedded"
            )
        blocks = [p.coefficients @ p.coefficients.T for p in perturbations]
        covariance = pt.linalg.block_diag(*blocks) if len(blocks) > 1 else blocks[0]
        pm.Deterministic("embedding_cov", covariance, dims=("embedded", "embedded_2"))
    return Embedded(centres, perturbations, choices)


def priors_with_room(embeddings: Sequence[Embedding], problem: Problem) -> dict[str, Prior]:
    """Return the priors of those λ that must leave room for an error of fixed, bounded width."""
    cut = {}
    for embedding in embeddings:
        if embedding.reach is None or embedding.spread is None or is_prior(embedding.spread):
            continue
        links = links_of(embedding, problem)
        sizes = [link.lower.size for link in links.values()]
        margins = embedding.reach * np.resize(embedding.spread, sum(sizes))
        for (name, link), margin in zip(
            links.items(), np.split(margins, np.cumsum(sizes)), strict=False
        ):
            if name not in problem.unknowns or link.room(problem.best[name]) is None:
                continue
            margin = margin.reshape(link.lower.shape)
            inward = -margin if link.scale == "log" and np.all(link.upper <= 0) else margin
            lower, upper = evaluate(
                [
                    pt.as_tensor(link.shift(link.lower, inward)),
                    pt.as_tensor(link.shift(link.upper, -inward)),
                ]
            )
            if not np.all(lower < upper):
                raise ValueError(
                    f"a spread of {embedding.spread} does not fit inside the prior of {name!r}"
                )
            prior = problem.unknowns[name]
            if prior.is_improper:
                raise ValueError(
                    f"a fixed spread must be cut from a proper prior, and {name!r} has none"
                )
            cut[name] = Prior(pm.Truncated.dist(prior.dist, lower=lower, upper=upper))
    return cut

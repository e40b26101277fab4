"""Adding a set of embeddings to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from kohmodels.embeddings import centres
from kohmodels.embeddings.base import Embedding, Perturbation, by_parameter
from kohmodels.embeddings.categorical import Categorical
from kohmodels.embeddings.propagation import Embedded
from kohmodels.embeddings.setting import Cut, Setting
from kohmodels.graphs.evaluation import evaluate
from kohmodels.graphs.trees import changed
from kohmodels.priors import Prior, is_prior
from kohmodels.problem import Problem

_NEAR_ZERO, _ROUNDING = 1e-2, 1e-12


@dataclass(frozen=True)
class Binding:
    """A model's embeddings, and what they ask of the parameters that they act on."""

    embeddings: Sequence[Embedding]
    problem: Problem
    size: Mapping[int, float]  #: How large each output's error may be
    only_error: bool  #: Whether nothing else, noise included, can explain a misfit
    shares_germ: bool  #: Whether all the observations share one germ
    samples_germ: bool  #: Whether that germ is a variable of the model

    def __post_init__(self) -> None:
        names = [name for embedding in self.embeddings for name in embedding.names]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{repeated[0]!r} is embedded twice")

    @cached_property
    def cut_priors(self) -> dict[str, Prior]:
        """The priors of those λ that must leave room for an error of fixed, bounded width."""
        return {k: v for setting in self._continuous for k, v in _with_room(setting).items()}

    @cached_property
    def late(self) -> list[str]:
        """The parameters that :meth:`bind` adds, since their coordinates depend on the spread."""
        return [
            name
            for setting in self._continuous
            if self._realises or (self.shares_germ and not setting.is_cut)
            for name in setting.links
            if centres.is_elementwise(self.problem.unknowns.get(name))
        ]

    def bind(self, parameters: Mapping[str, Any]) -> Embedded:
        """Add each α and the late λ to the current model, given the other parameters."""
        known = {**self.problem.fixed, **parameters}
        embedded = self._realised(known) if self._realises else self._centred(known)
        if embedded.perturbations:
            _report(embedded.perturbations)
        choices = [each.embedding.bind(each) for each in self._settings(categorical=True)]
        if self.only_error and not choices:
            _require_misfit(self.problem, embedded.perturbations)
        return changed(embedded, choices=tuple(choices))

    def _centred(self, known: dict[str, Any]) -> Embedded:
        found = [each.embedding.bind(changed(each, centres=known)) for each in self._continuous]
        for each in found:
            for name, sd in by_parameter(each.sd, each.links).items():
                if name in self.late:
                    known[name] = centres.register_widened(
                        name, self._priors[name], each.links[name], sd, self.problem
                    )
        return Embedded(known, tuple(found), ())

    def _realised(self, known: dict[str, Any]) -> Embedded:
        cuts: list[list[Cut]] = [[] for _ in self._continuous]
        drafts = [
            each.embedding.bind(changed(each, postpone=cut.append))
            for each, cut in zip(self._continuous, cuts, strict=True)
        ]
        draft, found = Embedded(known, tuple(drafts), ()), []
        germ = centres.register_germ(draft.families)
        for each, own, cut in zip(drafts, draft.germ_slices, cuts, strict=True):
            finished, added = centres.register_realised(
                each, germ[own], next(iter(cut), None), self._priors, self.problem
            )
            found.append(finished)
            known |= added
        return replace(draft, perturbations=tuple(found), germ=germ)

    @cached_property
    def _realises(self) -> bool:
        settings = self._continuous
        return self.samples_germ and bool(settings) and all(map(centres.can_realise, settings))

    @cached_property
    def _continuous(self) -> list[Setting]:
        return self._settings(categorical=False)

    @property
    def _priors(self) -> dict[str, Prior]:
        return {**self.problem.unknowns, **self.cut_priors}

    def _settings(self, *, categorical: bool) -> list[Setting]:
        group = [each for each in self.embeddings if isinstance(each, Categorical) == categorical]
        only = self.only_error and len(self.embeddings) == 1
        discrete = [each for each in self.embeddings if isinstance(each, Categorical)]
        sub_models = [{}, *({e.names[0]: c} for e in discrete for c in e.choices.values())]
        alone = len(group) == 1
        return [Setting(e, self.problem, {}, self.size, alone, only, sub_models) for e in group]


def _report(perturbations: Sequence[Perturbation]) -> None:
    """Add `embedding_sd` and `embedding_cov`, over all the embedded entries."""
    model, labels = pm.modelcontext(None), [label for p in perturbations for label in p.labels]
    model.add_coords({"embedded": labels, "embedded_2": labels})
    if "embedding_sd" not in model.named_vars:
        sds = pt.concatenate([p.sd for p in perturbations])
        pm.Deterministic("embedding_sd", sds, dims="embedded")
    blocks = [p.coefficients @ p.coefficients.T for p in perturbations]
    covariance = pt.linalg.block_diag(*blocks) if len(blocks) > 1 else blocks[0]
    pm.Deterministic("embedding_cov", covariance, dims=("embedded", "embedded_2"))


def _require_misfit(problem: Problem, perturbations: Sequence[Perturbation]) -> None:
    """With no noise and an exact fit, the likelihood grows as α^(−n) while the spreads α vanish.

    That outweighs the shrinking room for the unknowns and the spreads, unless they outnumber n.
    """
    y, ranges = problem.data.vector, [each.range for each in perturbations]
    count = sum(prior.typical.size for prior in problem.unknowns.values())
    can_vanish = bool(ranges) and all(np.all(r.low <= r.high * _NEAR_ZERO) for r in ranges)
    if not can_vanish or len(y) < count + sum(len(r.low) for r in ranges):
        return
    fitted = np.concatenate(list(problem.response.at(problem.best).values()))
    if np.abs(fitted[problem.data.positions] - y).max() <= _ROUNDING * np.abs(y).max():
        raise ValueError(
            "the noise is zero and the simulator matches y exactly, so the likelihood is "
            "degenerate: it grows without bound as the embedded error vanishes. Give y some "
            "noise, or fix the spread"
        )


def _with_room(setting: Setting) -> dict[str, Prior]:
    embedding, unknowns, cut = setting.embedding, setting.problem.unknowns, {}
    if embedding.reach is None or embedding.spread is None or is_prior(embedding.spread):
        return {}
    for name, margin in by_parameter(embedding.reach * setting.bulk[1], setting.links).items():
        link = setting.links[name]
        if name not in unknowns or not link.is_limited:
            continue
        inward = -margin if link.scale == "log" and np.all(link.upper <= 0) else margin
        ends = link.shift(link.lower, inward), link.shift(link.upper, -inward)
        lower, upper = evaluate([pt.as_tensor(end) for end in ends])
        if not np.all(lower < upper):
            raise ValueError(
                f"a spread of {embedding.spread} does not fit inside the prior of {name!r}"
            )
        if unknowns[name].is_improper:
            raise ValueError(
                f"a fixed spread must be cut from a proper prior, and {name!r} has none"
            )
        # PyMC cannot truncate twice, and these bounds make any earlier ones idle.
        cut[name] = Prior(pm.Truncated.dist(unknowns[name].untruncated, lower, upper))
    return cut

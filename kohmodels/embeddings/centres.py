"""Coordinates for λ when all the observations share one germ.

The data then pin down Λ = λ + δ, which confines λ to a funnel: within a few sds of Λ, however
small the sd. NUTS diverges in its neck. So λ joins the model after the spread, on a scale that
widens with it, or, where the germ is sampled, Λ is sampled in its place. Neither changes the joint
distribution.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size

from kohmodels.embeddings.base import Perturbation, by_parameter
from kohmodels.embeddings.carried import register_carried
from kohmodels.embeddings.links import Link, room_of
from kohmodels.embeddings.setting import Cut, Setting
from kohmodels.gaussian.truncated import TruncatedMvNormal
from kohmodels.graphs.evaluation import evaluate
from kohmodels.graphs.routines import Array
from kohmodels.graphs.store import stored
from kohmodels.graphs.trees import Tree, changed
from kohmodels.polynomials import are_normal
from kohmodels.priors import OnVariance, Prior, Standardised
from kohmodels.problem import Problem

_FLAT = 1e12  # A normal of this variance is uniform on [−1, 1], to twelve digits.
_WIDEST_SPREAD = 12.0  # In sds of λ's prior.


def can_realise(setting: Setting) -> bool:
    """Tell whether Λ is one value in the support of λ's prior, which leaves the germ free.

    A prior far narrower than the spread pins Λ − δ too, and then λ is the better coordinate.
    """
    embedding, unknowns = setting.embedding, setting.problem.unknowns
    if embedding.varies or not all(is_elementwise(unknowns.get(n)) for n in embedding.names):
        return False
    if setting.is_cut and isinstance(embedding.spread, OnVariance):
        return False
    if room_of(setting.links, setting.problem.best) is not None and not embedding.is_bounded:
        return False
    widths = [_prior_sd(unknowns[name], link).ravel() for name, link in setting.links.items()]
    return bool(np.all(setting.bulk[1] <= _WIDEST_SPREAD * np.concatenate(widths)))


def is_elementwise(prior: Prior | None) -> bool:
    """Tell whether a parameter is unknown, with a density and a transform for each entry."""
    return prior is not None and prior.dist.owner.op.ndim_supp == 0


def register_widened(
    name: str, prior: Prior, link: Link, sd: Array, problem: Problem
) -> pt.TensorVariable:
    """Add λ, which samplers see in units of what the data, the error and its prior leave it."""
    best, width = problem.best[name], problem.pilot.width[name]
    if prior is not problem.unknowns[name]:
        best = evaluate([prior.from_free(pt.as_tensor(prior.free_near(best)))])[0]
    centre = evaluate([prior.to_free(best)])[0]
    moved = evaluate([link(prior.from_free(pt.as_tensor(centre + width / 100))) - link(best)])[0]
    error = sd * _kept(np.abs(width / 100 / moved))
    if prior.draws is not None:
        error /= pt.sqrt(1 + (error / _kept(_prior_sd(prior, prior.to_free))) ** 2)
    frame = pt.stack([_kept(centre), pt.sqrt(_kept(width / 3) ** 2 + error**2)])
    draft = _copy(prior)
    return register_carried(name, draft, _Centre(draft, frame))


def register_realised(
    perturbation: Perturbation,
    germ: Array,
    cut: Cut | None,
    priors: Mapping[str, Prior],
    problem: Problem,
) -> tuple[Perturbation, dict[str, Array]]:
    """Add Λ, and any spread that waits on it. Return the finished perturbation, and λ."""
    links, pilot = dict(perturbation.links), problem.pilot
    drafts = {name: _copy(priors[name]) for name in links}
    unit = pt.dot(perturbation.directions, perturbation.basis(germ))
    spread = perturbation.sd if cut is None else cut.dist(room_of(links, drafts))
    unit = unit if cut is None else unit / cut.per_sd
    realised = {}
    for name, error in by_parameter(spread * unit, links).items():
        frame = _kept(np.stack([pilot.centre[name], pilot.width[name]]))
        given = (drafts[name], links[name], error) if cut is None else None
        realised[name] = register_carried(
            f"embedding_realised_{name}",
            links[name].shift(drafts[name], error),
            _Realised(_copy(problem.unknowns[name]), frame, given),
        )
    if cut is not None:
        law = _CutSpread(cut, links, drafts, realised, unit)
        spread = register_carried(cut.name, spread, law, cut.dims)
        perturbation = changed(perturbation, sd=spread / cut.per_sd)
    return perturbation, {
        name: pm.Deterministic(name, links[name].shift(realised[name], -error))
        for name, error in by_parameter(spread * unit, links).items()
    }


def register_germ(families: Sequence[str], guide: tuple | None = None) -> Array:
    """Add the germ. Samplers see it whitened against the guide, a mean and a covariance."""
    count, is_normal = len(families), are_normal(families)
    pm.modelcontext(None).add_coord("germ", np.arange(count))
    if guide is None and is_normal.all():
        return pm.Normal("embedding_germ", shape=count, dims="germ")
    end = np.where(is_normal, np.inf, 1.0)
    return TruncatedMvNormal(
        "embedding_germ",
        np.zeros(count),
        np.diag(np.where(is_normal, 1.0, _FLAT)),
        -end,
        end,
        log_mass=(~is_normal).sum() * np.log(2 / np.sqrt(2 * np.pi * _FLAT)),
        guide=guide or (np.zeros(count), np.eye(count)),
        shape=count,
        dims="germ",
    )


@dataclass(frozen=True)
class _Centre(Tree):
    """A prior, seen by samplers on its free scale in a frame: a centre and a width."""

    prior: Array
    frame: Array

    def logp(self, value: Array) -> Array:
        return pm.logp(self.prior, value, warn_rvs=False)

    def start(self) -> Array:
        return Prior(self.prior).from_free(self.frame[0])

    def forward(self, value: Array) -> Array:
        return Standardised().forward(value, self.prior, self.frame)

    def backward(self, free: Array) -> Array:
        return Standardised().backward(free, self.prior, self.frame)

    def log_jac_det(self, free: Array) -> Array:
        return Standardised().log_jac_det(free, self.prior, self.frame)


@dataclass(frozen=True)
class _Realised(_Centre):
    """Λ given δ. If δ is not yet known, the spread that comes later holds Λ's density."""

    given: tuple[Array, Link, Array] | None  #: λ's prior, the link and δ

    def logp(self, value: Array) -> Array:
        return pt.zeros_like(value) if self.given is None else _log_density(value, *self.given)


@dataclass(frozen=True)
class _CutSpread(Tree):
    """A spread α that keeps λ ± reach × α in the support, where g(λ) = g(Λ) − α × unit.

    Its log density is that of Λ and α together: log p(λ) |dλ/dΛ| p(α | λ).
    """

    cut: Cut
    links: dict[str, Link]
    priors: dict[str, Array]
    realised: dict[str, Array]
    unit: Array

    def logp(self, value: Array) -> Array:
        errors, centres, terms = by_parameter(value * self.unit, self.links), {}, []
        for name, link in self.links.items():
            centres[name] = link.shift(self.realised[name], -errors[name])
            terms.append(_log_density(self.realised[name], self.priors[name], link, errors[name]))
        of_spread = self.cut.logp(value, room_of(self.links, centres))
        return pt.concatenate([term.ravel() for term in terms]) + of_spread

    def start(self) -> Array:
        return pt.minimum(self.cut.typical, self._most / 2)

    def forward(self, value: Array) -> Array:
        return pt.log(value) - pt.log(self._most - value)

    def backward(self, free: Array) -> Array:
        return self._most * pt.sigmoid(free)

    def log_jac_det(self, free: Array) -> Array:
        return pt.log(self._most) - pt.softplus(free) - pt.softplus(-free)

    @property
    def _most(self) -> Array:
        gaps = [link.gaps(self.realised[name]) for name, link in self.links.items()]
        below, above = (pt.concatenate([gap[side].ravel() for gap in gaps]) for side in (0, 1))
        most = pt.minimum(
            below / (self.cut.reach + self.unit), above / (self.cut.reach - self.unit)
        )
        return pt.minimum(most, self.cut.cap)


def _log_density(realised: Array, prior: Array, link: Link, error: Array) -> Array:
    """Return log p(Λ | δ) = log p(λ) + log |g'(Λ) / g'(λ)|."""
    centre = link.shift(realised, -error)
    return (
        pm.logp(prior, centre, warn_rvs=False) + link.log_slope(realised) - link.log_slope(centre)
    )


def _prior_sd(prior: Prior, scale: Any) -> np.ndarray:
    """Return half the range of the prior's middle 68%, on another scale."""
    if prior.draws is None:
        return np.full(prior.shape, np.inf)
    ends = np.quantile(prior.draws, [0.16, 0.84], axis=0)
    crosses_zero = isinstance(scale, Link) and scale.scale == "log" and ends.prod(axis=0) < 0
    low, high = evaluate([scale(pt.as_tensor(end)) for end in ends])
    return np.where(crosses_zero, np.inf, np.abs(high - low) / 2)


def _copy(prior: Prior) -> Array:
    return change_dist_size(prior.dist, (), expand=True)


def _kept(values: np.ndarray) -> Array:
    return pt.specify_shape(stored(values), np.shape(values))

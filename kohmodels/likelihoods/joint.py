"""Likelihoods in which all the observations share one germ, which the data then inform."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from kohmodels.embeddings.propagation import Propagation, choose, mixture
from kohmodels.gaussian.terms import Gaussian, Term, factor_posterior, solve_diagonal
from kohmodels.gaussian.truncated import TruncatedMvNormal
from kohmodels.graphs.routines import Array
from kohmodels.graphs.trees import Tree, changed
from kohmodels.likelihoods.base import Likelihood, Propagated, Situation
from kohmodels.observed import Query, Spread
from kohmodels.polynomials import HERMITE

_STEP = 1e-4  # In the germ, for slopes that only guide the sampler.
_FLAT = 1e12  # A normal of this variance is uniform on [−1, 1], to twelve digits.


@dataclass(frozen=True)
class JointGaussian(Likelihood):
    """The observations are jointly normal: N(y; μ, Cᵀ C + diag(s²)).

    C holds the outputs' chaos coefficients, so the cost is linear in the number of observations.
    Predictions are conditioned on the data, like those of a discrepancy.
    """

    shares_germ = True

    def bind(self, situation: Situation) -> Propagated:
        _require_noise(self, situation)
        expansion = situation.propagation.expand(situation.projection)
        term = Term("model_error", expansion.mean, factor=expansion.factor)
        return _Conditioned(
            situation.propagation.embedded, situation.order, situation.projection, term
        )


@dataclass(frozen=True)
class _Conditioned(Propagated):
    def spread(self, query: Query) -> Spread:
        assert self.projection is not None
        expansion = self.propagation(query).expand(self.projection)
        mean, factor = query.shaped(expansion.mean) - query.centre, query.shaped(expansion.factor)
        cost = len(self.projection.nodes) * len(expansion.coefficients)
        return Spread("model_error", mean, sample=mean, factor=factor, evaluations=cost)


@dataclass(frozen=True)
class Joint(Likelihood):
    """The true likelihood, ∫ Πᵢ N(yᵢ; f(xᵢ; Λ(ξ)), sᵢ²) p(ξ) dξ.

    No fixed rule resolves so sharp an integrand, so the germ is sampled, as `embedding_germ`. A
    categorical choice is summed out.
    """

    shares_germ = True

    def bind(self, situation: Situation) -> Propagated:
        _require_noise(self, situation)
        propagation = situation.propagation
        embedded = propagation.embedded
        if embedded.choices and (situation.with_discrepancy or not situation.others.independent):
            raise ValueError(
                "Joint sums over a Categorical's choices only when the other errors are "
                "independent. With a discrepancy or a surrogate, use JointGaussian"
            )
        guided = propagation.families and not (embedded.choices or situation.with_discrepancy)
        guide = _guide(situation) if guided else None
        germ = _register_germ(propagation.families, guide)
        curves = tuple(values[0] for values in propagation.at(germ[None]))
        weights = embedded.weights
        if weights is not None:
            mixed = _Mixture(curves, weights, situation.others)
            weights = pt.special.softmax(
                mixed.by_choice(situation.y).sum(axis=1) + pt.log(weights), axis=0
            )
        term = Term("model_error", mixture(curves, embedded.weights))
        covariance = None if guide is None else guide[1]
        return _Latent(embedded, situation.order, None, term, germ, curves, weights, covariance)


@dataclass(frozen=True)
class _Latent(Propagated):
    germ: Array
    curves: tuple[Array, ...]
    weights: Array  #: Of the choices, given the germ and the data
    covariance: Array  #: Of the germ, given the parameters and the data, to first order

    def density(self, whole: Gaussian) -> Any:
        if self.weights is None:
            return whole
        return _Mixture(self.curves, self.embedded.weights, changed(whole, terms=whole.terms[:-1]))

    def spread(self, query: Query) -> Spread:
        propagation = self.propagation(query)
        curves = [query.shaped(v[0]) - query.centre for v in propagation.at(self.germ[None])]
        if query.normals is not None:
            return Spread("model_error", sample=choose(curves, self.weights, query.normals(())))
        mean = mixture(curves, self.weights)
        variance = mixture([(curve - mean) ** 2 for curve in curves], self.weights)
        if self.covariance is None:
            return Spread("model_error", mean, variance, evaluations=len(curves))
        _, slopes = _linearise(propagation, self.germ)
        sampled = query.shaped((slopes * (self.covariance @ slopes)).sum(axis=0))
        return Spread(
            "model_error",
            mean,
            variance,
            sampled=sampled,
            evaluations=len(propagation.families) + 2,
        )


@dataclass(frozen=True)
class _Mixture(Tree):
    """One choice of sub-model for all the observations, with independent noise."""

    curves: tuple[Array, ...]
    weights: Array
    noise: Gaussian
    independent = False

    def by_choice(self, y: Array) -> Array:
        return pm.logp(
            pm.Normal.dist(pt.stack(self.curves), pt.sqrt(self.noise.diagonal)), y, warn_rvs=False
        )

    def joint(self, y: Array) -> Array:
        return pt.logsumexp(self.by_choice(y).sum(axis=1) + pt.log(self.weights))

    def pointwise(self, y: Array) -> Array:
        terms = self.by_choice(y)
        without = terms.sum(axis=1, keepdims=True) - terms + pt.log(self.weights)[:, None]
        return disconnected_grad(self.joint(y) - pt.logsumexp(without, axis=0))

    def draw(self, normals: Callable) -> Array:
        curve = choose(self.curves, self.weights, normals(()))
        return curve + pt.sqrt(self.noise.diagonal) * normals(curve.shape)


def _require_noise(likelihood: Likelihood, situation: Situation) -> None:
    if situation.noiseless.any():
        raise ValueError(
            f"{type(likelihood).__name__} is degenerate with zero noise: a few germs cannot pass "
            "the simulator through every observation. Use MarginalGaussian, Marginal or ABC"
        )


def _register_germ(families: tuple[str, ...], guide: tuple | None) -> Array:
    if not families:
        return pt.zeros(0)
    is_normal = np.array([family == HERMITE for family in families])
    end = np.where(is_normal, np.inf, 1.0)
    pm.modelcontext(None).add_coord("germ", np.arange(len(families)))
    return TruncatedMvNormal(
        "embedding_germ",
        np.zeros(len(families)),
        np.diag(np.where(is_normal, 1.0, _FLAT)),
        -end,
        end,
        log_mass=(~is_normal).sum() * np.log(2 / np.sqrt(2 * np.pi * _FLAT)),
        guide=guide or (np.zeros(len(families)), np.diag(_germ_sd(families) ** 2)),
        shape=len(families),
        dims="germ",
    )


def _guide(situation: Situation) -> tuple[Array, Array]:
    """Return the germ's mean and covariance given the data, by Gauss-Newton steps.

    The data pin down λ + δ, so without this the germ and λ lie on a thin, curved ridge. The steps
    start at the germ that gives the pilot's fit, from where one is enough.
    """
    propagation, count = situation.propagation, len(situation.propagation.families)
    embedded, sd = propagation.embedded, _germ_sd(propagation.families)
    starts = [each.germ_at(embedded.centres, situation.best) for each in embedded.perturbations]
    pairs = zip(starts, embedded.perturbations, strict=True)
    germ = pt.concatenate(
        [pt.zeros(len(p.families)) if start is None else start for start, p in pairs]
    )
    steps = 1 if propagation.degree == 1 or all(start is not None for start in starts) else 3
    for _ in range(steps):
        values, slopes = _linearise(propagation, germ)
        term = Term("model_error", values - germ @ slopes, factor=sd[:, None] * slopes)
        linear = Gaussian((*situation.others.terms, term))
        latent = factor_posterior(
            solve_diagonal(linear.residuals(situation.y), linear.diagonal).gram
        )
        germ = sd * latent.mean[-count:]
    return germ, np.outer(sd, sd) * latent.covariance[-count:, -count:]


def _linearise(propagation: Propagation, germ: Array) -> tuple[Array, Array]:
    count = len(propagation.families)
    (values,) = propagation.at(germ + _STEP * np.eye(count + 1)[:, 1:])
    return values[0], (values[1:] - values[0]) / _STEP


def _germ_sd(families: tuple[str, ...]) -> np.ndarray:
    return np.array([1.0 if family == HERMITE else np.sqrt(1 / 3) for family in families])

"""Likelihoods in which all the observations share one germ, which the data then inform."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from scipy import special

from kohmodels.embeddings.accuracy import MOMENT_TOLERANCE, moments_of, projection_for
from kohmodels.embeddings.centres import register_germ
from kohmodels.embeddings.propagation import Expansion, Propagation, Restricted, choose, mixture
from kohmodels.gaussian.terms import Gaussian, Term, normal_scores
from kohmodels.graphs.routines import Array
from kohmodels.graphs.trees import Tree, changed
from kohmodels.likelihoods.base import Likelihood, Propagated, Situation
from kohmodels.observed import Query, Spread
from kohmodels.polynomials import Projection, are_normal

_STEP = 1e-4  # In the germ, for slopes that only guide the sampler.


@dataclass(frozen=True)
class JointGaussian(Likelihood):
    """The observations are jointly normal: N(y; μ, Cᵀ C + diag(s²)).

    C holds the outputs' chaos coefficients, so the cost is linear in the number of observations.
    Predictions are conditioned on the data, like those of a discrepancy.
    """

    shares_germ = True

    def bind(self, situation: Situation) -> Propagated:
        _require_noise(self, situation)
        propagation, examples, noise = situation.propagation, situation.examples, situation.noise
        # Given the data, a term of the expansion counts against the noise, not the whole variance.
        _, variance = examples(lambda each: moments_of(each, situation.projection))
        share = np.clip(noise.mean() / (noise.mean() + variance.mean()), 1e-6, 1)
        rule = projection_for(
            propagation, situation.order, examples, noise, MOMENT_TOLERANCE * share
        )
        expansion = propagation.expand(rule)
        term = Term("model_error", expansion.mean, factor=expansion.factor)
        is_normal = are_normal(propagation.families).all() and not propagation.embedded.choices
        alone = situation.others.independent and not situation.with_discrepancy
        is_exact = propagation.degree == 1 and is_normal and alone
        exact = Gaussian((*situation.others.terms, term)) if is_exact else None
        return _Conditioned(propagation.embedded, situation.order, rule, term, exact, situation.y)


@dataclass(frozen=True)
class _Conditioned(Propagated):
    exact: Gaussian | None  #: The observations, if their factor's normals are the germs themselves
    y: Array

    shares_germ = True

    def spread(self, query: Query) -> Spread:
        """The data inform the fit's own terms. Any others needed here stay as they were a priori.

        Those are a Field's new germs, and the higher orders of a more nonlinear quantity.
        """
        assert self.projection is not None
        propagation = self.propagation(query)
        shared = propagation.embedded.shared_with(self.embedded)
        if self.exact is not None and propagation.degree > 1:
            germ = self.exact.latent(self.y)
            root = pt.linalg.cholesky(germ.covariance)
            return self._over_germs(query, Restricted.given(propagation, shared, germ.mean, root))
        rule = self.projection_at(query, propagation)
        rule = self.projection if shared.all() and self.projection.order > rule.order else rule
        expansion, degrees = propagation.expand(rule), rule.basis.degrees
        mean = query.shaped(expansion.mean) - query.centre
        cost = len(rule.nodes) * len(expansion.coefficients)
        if np.array_equal(degrees, self.projection.basis.degrees):
            factor = query.shaped(expansion.factor)
            return Spread("model_error", mean, sample=mean, factor=factor, evaluations=cost)

        def factor_of(terms: np.ndarray) -> Array:
            chosen = tuple(pt.dot(terms, c) for c in expansion.coefficients)
            return Expansion(chosen, expansion.weights).factor

        matches = (self.projection.basis.degrees[:, None] == degrees[:, shared]).all(axis=2)
        matches &= ~degrees[:, ~shared].any(axis=1)
        factor, is_new = query.shaped(factor_of(1.0 * matches)), ~matches.any(axis=0)
        # The first row is an expansion's mean, and this part has none.
        rest = factor_of(np.vstack([np.zeros(len(degrees)), np.eye(len(degrees))[is_new]]))
        rows = len(expansion.coefficients) * (is_new.sum() + bool(self.embedded.choices))
        drawn = 0.0 if query.normals is None else query.shaped(query.normals((int(rows),)) @ rest)
        variance = query.shaped((rest**2).sum(axis=0))
        return Spread("model_error", mean, variance, mean + drawn, factor, evaluations=cost)


@dataclass(frozen=True)
class Joint(Likelihood):
    """The true likelihood, ∫ Πᵢ N(yᵢ; f(xᵢ; Λ(ξ)), sᵢ²) p(ξ) dξ.

    No fixed rule resolves so sharp an integrand, so the germ is sampled, as `embedding_germ`. A
    categorical choice is summed out. Where it suits the sampler, this system's own Λ is sampled
    too, as `embedding_realised_<name>`, and λ follows from the two.
    """

    shares_germ = samples_germ = True

    def bind(self, situation: Situation) -> Propagated:
        _require_noise(self, situation)
        propagation = situation.propagation
        embedded = propagation.embedded
        if embedded.choices and (situation.with_discrepancy or not situation.others.independent):
            raise ValueError(
                "Joint sums over a Categorical's choices only when the other errors are "
                "independent. With a discrepancy or a surrogate, use JointGaussian"
            )
        germ, covariance = _germ(situation)
        curves = tuple(values[0] for values in propagation.at(germ[None]))
        weights = embedded.weights
        if weights is not None:
            mixed = _Mixture(curves, weights, situation.others)
            weights = pt.special.softmax(
                mixed.by_choice(situation.y).sum(axis=1) + pt.log(weights), axis=0
            )
        term = Term("model_error", mixture(curves, embedded.weights))
        return _Latent(embedded, situation.order, None, term, germ, curves, weights, covariance)


@dataclass(frozen=True)
class _Latent(Propagated):
    germ: Array
    curves: tuple[Array, ...]
    weights: Array  #: Of the choices, given the germ and the data
    covariance: Array  #: Of the germ, given the parameters and the data, to first order

    shares_germ = True

    def density(self, whole: Gaussian) -> Any:
        if self.weights is None:
            return whole
        return _Mixture(self.curves, self.embedded.weights, changed(whole, terms=whole.terms[:-1]))

    def spread(self, query: Query) -> Spread:
        """A Field may need more germs at the new points, of which the data say nothing."""
        whole = self.propagation(query)
        shared = whole.embedded.shared_with(self.embedded)
        rest = Restricted.given(whole, shared, self.germ)
        count = len(rest.families)
        if query.normals is not None:
            curves = rest.at(query.normals((1, count)) if count else np.empty((1, 0)))
            curve = choose(curves, self.weights, query.normals(()))
            return Spread("model_error", sample=query.shaped(curve[0]) - query.centre)
        rule = self.projection_at(query, rest) if count else Projection.linear(())
        expansion = changed(rest.expand(rule), weights=self.weights)
        mean, variance = (
            query.shaped(expansion.mean) - query.centre,
            query.shaped(expansion.variance),
        )
        cost = (len(rule.nodes) + len(shared) + 1) * len(rest.responses)
        if self.covariance is None:
            return Spread("model_error", mean, variance, evaluations=cost)
        _, slopes = _linearise(whole, rest.offset, self.weights)
        slopes = slopes[np.flatnonzero(shared)]
        sampled = query.shaped((slopes * (self.covariance @ slopes)).sum(axis=0))
        return Spread("model_error", mean, variance, sampled=sampled, evaluations=cost)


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

    def left_out(self, y: Array) -> tuple[Array, Array]:
        terms, below = normal_scores(y - np.stack(self.curves), self.noise.diagonal)
        without = terms.sum(axis=1, keepdims=True) - terms + np.log(self.weights)[:, None]
        weights = special.log_softmax(without, axis=0)
        return special.logsumexp(weights + terms, axis=0), (np.exp(weights) * below).sum(axis=0)

    def draw(self, normals: Callable) -> Array:
        curve = choose(self.curves, self.weights, normals(()))
        return curve + pt.sqrt(self.noise.diagonal) * normals(curve.shape)


def _require_noise(likelihood: Likelihood, situation: Situation) -> None:
    if situation.noiseless.any():
        raise ValueError(
            f"{type(likelihood).__name__} is degenerate with zero noise: a few germs cannot pass "
            "the simulator through every observation. Use MarginalGaussian, Marginal or ABC"
        )


def _germ(situation: Situation) -> tuple[Array, Array]:
    """Return the germ, and its covariance given the parameters and the data, if that is known."""
    embedded = situation.propagation.embedded
    if not embedded.families:
        return pt.zeros(0), None
    if situation.with_discrepancy:
        return register_germ(embedded.families) if embedded.germ is None else embedded.germ, None
    if embedded.germ is not None:
        return embedded.germ, _gauss_newton(situation, embedded.germ)[1]
    guide = _guide(situation)
    return register_germ(embedded.families, guide), guide[1]


def _guide(situation: Situation) -> tuple[Array, Array]:
    """Return the germ's mean and covariance given the data, by Gauss-Newton steps.

    The data pin down λ + δ, so without this the germ and λ lie on a thin, curved ridge. The steps
    start at the germ that gives the pilot's fit, from where one is enough.
    """
    propagation, embedded = situation.propagation, situation.propagation.embedded
    starts = [each.germ_at(embedded.centres, situation.best) for each in embedded.perturbations]
    pairs = zip(starts, embedded.perturbations, strict=True)
    germ = pt.concatenate(
        [pt.zeros(len(p.families)) if start is None else start for start, p in pairs]
    )
    steps = 1 if propagation.degree == 1 or all(start is not None for start in starts) else 3
    for _ in range(steps):
        germ, covariance = _gauss_newton(situation, germ)
    return germ, covariance


def _gauss_newton(situation: Situation, germ: Array) -> tuple[Array, Array]:
    """Return the germ's mean and covariance given the data, were the simulator linear about it."""
    propagation = situation.propagation
    sd = np.where(are_normal(propagation.families), 1.0, np.sqrt(1 / 3))
    values, slopes = _linearise(propagation, germ, propagation.embedded.weights)
    term = Term("model_error", values - germ @ slopes, factor=sd[:, None] * slopes)
    latent = Gaussian((*situation.others.terms, term)).latent(situation.y)
    own = slice(-len(sd), None)
    return sd * latent.mean[own], np.outer(sd, sd) * latent.covariance[own, own]


def _linearise(propagation: Propagation, germ: Array, weights: Array) -> tuple[Array, Array]:
    count = len(propagation.families)
    values = mixture(propagation.at(germ + _STEP * np.eye(count + 1)[:, 1:]), weights)
    return values[0], (values[1:] - values[0]) / _STEP

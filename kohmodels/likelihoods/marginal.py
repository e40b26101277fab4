"""The product of each observation's true density."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special

from kohmodels.data import Observations
from kohmodels.densities import Pushforward
from kohmodels.embeddings.accuracy import settle
from kohmodels.embeddings.propagation import Expansion, choose, germs_from, mixture
from kohmodels.gaussian.conditioning import log_density
from kohmodels.gaussian.terms import Gaussian
from kohmodels.graphs.routines import Array, namespace
from kohmodels.graphs.trees import Tree, changed
from kohmodels.likelihoods.base import Likelihood, Propagated, Situation, require_variance
from kohmodels.likelihoods.moments import marginal_moments, refuse_discrepancy
from kohmodels.observed import Query, Spread
from kohmodels.polynomials import Basis

# The mean change in an observation's log density at which refining stops.
_INTEGRATION_TOLERANCE, _KERNEL_TOLERANCE = 2e-4, 1e-2
_NOTICEABLE = 10 * _KERNEL_TOLERANCE
_KERNEL_LEVELS = 3  # A kernel estimate converges too slowly to repay more samples.


@dataclass(frozen=True)
class Marginal(Likelihood):
    """Πᵢ ∫ N(yᵢ; f(xᵢ; Λ(ξ)), sᵢ²) p(ξ) dξ, which sees skewed and bounded errors as they are.

    For one or two germs the integral is computed, and beyond that estimated by a kernel density.
    Either is refined until it settles.
    """

    def bind(self, situation: Situation) -> Propagated:
        refuse_discrepancy(self, situation)
        if not situation.propagation.families and situation.noiseless.any():
            raise ValueError("with zero noise, a choice of sub-models alone has no density")
        require_variance(situation)
        propagation = situation.propagation
        rule = _rule(situation) if propagation.families else None
        values = propagation.at(_nodes(rule))
        law = Law(rule, tuple(values), propagation.embedded.weights)
        return _Exact(*marginal_moments(situation), law, propagation.expand(situation.projection))


@dataclass(frozen=True)
class Law(Tree):
    """The distribution of each output over the germ and the choices, blurred by normal noise."""

    rule: Pushforward | None
    values: tuple[Array, ...]  #: For each choice, (nodes, outputs)
    weights: Array

    def log_density(self, y: Array, variance: Array) -> Array:
        xp = namespace(y, *self.values)
        each = [
            log_density(xp.log(variance), (y - values[0]) ** 2 / variance, 1)
            if self.rule is None
            else self.rule.log_density(values, y, variance)
            for values in self.values
        ]
        if self.weights is None:
            return each[0]
        terms = xp.stack(each) + xp.log(self.weights)[:, None]
        return (special if xp is np else pt).logsumexp(terms, axis=0)

    def of_draw(self, draw: int, outputs: np.ndarray) -> "Law":
        """Pick one draw and some outputs from a law whose arrays have a leading axis of draws."""
        weights = None if self.weights is None else self.weights[draw]
        return Law(self.rule, tuple(v[draw][:, outputs] for v in self.values), weights)

    def cdf(self, y: np.ndarray, variance: np.ndarray) -> np.ndarray:
        each = [
            special.ndtr((y - values[0]) / np.sqrt(variance))
            if self.rule is None
            else self.rule.cdf(values, y, variance)
            for values in self.values
        ]
        return mixture(each, self.weights)


@dataclass(frozen=True)
class _Exact(Propagated):
    law: Law
    expansion: Expansion

    def density(self, whole: Gaussian) -> Any:
        assert self.projection is not None
        others = changed(whole, terms=whole.terms[:-1])
        return _Density(self.law, others.marginal_variance, self.expansion, self.projection.basis)

    def coarseness(
        self, query: Query, data: Observations, noise: Array
    ) -> tuple[float, str] | None:
        if (rule := self.law.rule) is None:
            return None
        # The finest level can only be judged by the one below it.
        level = rule.level + 1 if rule.level < Pushforward.MAX_LEVEL else rule.level - 1
        propagation, found = self.propagation(query), []
        for each in (rule, Pushforward(rule.families, level)):
            values = tuple(v[:, data.positions] for v in propagation.at(each.nodes))
            law = Law(each, values, self.law.weights)
            found += query.examples([law.log_density(pt.as_tensor(data.vector), noise)])
        error = float(np.abs(found[0] - found[1]).mean())
        words = f"another rule changes an observation's log density by {error:.2g} on average"
        return None if error <= _NOTICEABLE else (error, words)

    def spread(self, query: Query) -> Spread:
        spread = super().spread(query)
        if not query.distribution:
            return spread
        nodes = _nodes(self.law.rule)
        errors = [
            v - (query.centre + spread.mean).ravel() for v in self.propagation(query).at(nodes)
        ]
        cost = spread.evaluations + len(nodes) * len(errors)
        return changed(spread, law=changed(self.law, values=tuple(errors)), evaluations=cost)


@dataclass(frozen=True)
class _Density(Tree):
    law: Law
    noise: Array
    expansion: Expansion
    basis: Basis
    independent = True

    def pointwise(self, y: Array) -> Array:
        return self.law.log_density(y, self.noise)

    def left_out(self, y: Array) -> tuple[Array, Array]:
        return self.pointwise(y), self.law.cdf(y, self.noise)

    def draw(self, normals: Callable) -> Array:
        """Give each observation a germ of its own, through the expansion."""
        size, families = self.noise.shape[0], self.basis.families
        terms = (
            self.basis(germs_from(normals((size, len(families))), families)).T if families else 1
        )
        curves = [(c * terms).sum(axis=0) for c in self.expansion.coefficients]
        return choose(curves, self.law.weights, normals((size,))) + pt.sqrt(self.noise) * normals(
            (size,)
        )


def _nodes(rule: Pushforward | None) -> np.ndarray:
    """With only choices there is no germ, and one run of each."""
    return np.empty((1, 0)) if rule is None else rule.nodes


def _rule(situation: Situation) -> Pushforward:
    families = situation.propagation.families

    def log_densities(rule: Pushforward) -> list[np.ndarray]:
        found = situation.examples(lambda each: each.at(rule.nodes))
        return [
            rule.log_density(v, situation.observations, situation.noise) for f in found for v in f
        ]

    def error(coarse: list[np.ndarray], fine: list[np.ndarray]) -> float:
        # Observations that a trial spread cannot reach say nothing of the posterior's accuracy.
        counted = np.array(fine) > np.median(fine) - 8
        return float(np.abs(np.subtract(coarse, fine))[counted].mean())

    integrated = len(families) <= 2
    tolerance = _INTEGRATION_TOLERANCE if integrated else _KERNEL_TOLERANCE
    levels = Pushforward.MAX_LEVEL if integrated else _KERNEL_LEVELS
    rules = (Pushforward(families, level) for level in range(levels + 1))
    return settle(rules, log_densities, error, tolerance, "integration", noticeable=_NOTICEABLE)

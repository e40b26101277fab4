"""One output's discrepancy, integrated out: data, constraints and targets in one covariance.

With k the constrained functionals, p(y | k) = p(y) p(k | y) / p(k). So the large factorisation
ignores the constraints, and they cost only small ones.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kohmodels.discrepancy.domain import Domain
from kohmodels.discrepancy.knowledge import Constrained, Knowledge
from kohmodels.discrepancy.sites import MOST_SITES, Sites
from kohmodels.gaussian.boxes import draw_in_box
from kohmodels.gaussian.conditioning import Basis, Conditioned, condition
from kohmodels.gaussian.terms import Solved, factor_posterior
from kohmodels.graphs.routines import Array, namespace
from kohmodels.graphs.trees import Tree, changed
from kohmodels.kernels import Kernel
from kohmodels.kernels.functionals import AXIS


@dataclass(frozen=True)
class Targets:
    """Points at which to predict δ."""

    sites: Sites
    constrained: Constrained
    mean: np.ndarray  #: δ's prior mean


@dataclass(frozen=True)
class Process(Tree):
    """δ less its prior mean, at the observed points, given its constrained functionals."""

    kernel: Kernel
    sites: Sites
    frame: Domain
    knowledge: Knowledge
    table: Array  #: The constrained functionals
    known: Array = None  #: Their values: pinned, then sampled between their bounds

    def solve(self, residuals: Array, diagonal: Array) -> Solved:
        """Solve with δ's covariance plus a diagonal."""
        merged = _Merged.of(self.sites, residuals, diagonal)
        data = self._given_data(merged, self.table, len(self.knowledge.table))
        count = residuals.shape[0]
        if self.known is None:
            return merged.by_row(Solved(data.logdet, data.gram, data.weights, data.precision))
        after, logdet, gram = self._given_known(data)
        links = data.weights[count:]
        weights = data.weights[:count] - after.weights @ links
        precision = data.precision + (links * (after.node_precision @ links)).sum(axis=0)
        return merged.by_row(Solved(logdet, gram, weights, precision))

    def bounded_prior(self) -> tuple[Array, Array]:
        """Return the mean and the covariance of the bounded functionals, given the pinned ones."""
        return given_pins(self.kernel.block(self.table), self.pins, len(self.knowledge.lower))

    def margins(self, shares: Array) -> Array:
        """Return these shares of the bounded functionals' prior sds."""
        variance = self.kernel.block(self.table).diagonal()[len(self.knowledge.values) :]
        return shares * variance**0.5

    def bounded_posterior(
        self, residuals: Array, diagonal: Array, with_factor: bool
    ) -> tuple[Array, Array]:
        """Return the same given the data too, as if there were no bounds."""
        merged = _Merged.of(self.sites, residuals, diagonal)
        data = self._given_data(merged, self.table, len(self.knowledge.table))
        pinned, centre, covariance = len(self.knowledge.values), data.shift[0], data.covariance
        if with_factor:
            latent, loadings = factor_posterior(data.gram + merged.scatter), data.shift[1:]
            centre = centre - latent.mean @ loadings
            covariance = covariance + loadings.T @ latent.covariance @ loadings
        offsets = None if self.pins is None else self.pins - centre[:pinned]
        shift, covariance = given_pins(covariance, offsets, len(self.knowledge.lower))
        return centre[pinned:] + shift, covariance

    @property
    def pins(self) -> Array:
        return self.known[: len(self.knowledge.values)] if len(self.knowledge.values) else None

    def prior(self, table: Array) -> tuple[Array, Array]:
        """Return the mean and the covariance of some functionals, given the constrained ones."""
        everything = namespace(self.table, table).concatenate([self.table, table])
        return given_pins(self.kernel.block(everything), self.known, table.shape[0])

    def draw(self, normals: Callable) -> Array:
        """Return a new δ at the observed points."""
        table, basis, _ = self.sites.standing_for(self.kernel, self.table[:0])
        mean, covariance = self.prior(table)
        scale = self.kernel.variance(table[:, :AXIS])
        return self.sites.spread(basis.draw(mean, covariance, scale, normals(mean.shape)))

    def targets(self, points: np.ndarray) -> Targets:
        """Prepare (n, d) points in the frame for :meth:`posterior`."""
        places = points[:, : len(self.frame.inputs)] + self.frame.centre
        mean = self.frame.derivatives(self.knowledge.facts.mean, places)
        return Targets(Sites.of(points), self.knowledge.values_at(points), mean)

    def prior_curve(self, targets: Targets, rng: np.random.Generator) -> np.ndarray:
        """Draw the bounded functionals from their prior, then δ. For NumPy values only."""
        knowledge, process = self.knowledge, self
        if len(knowledge.lower):
            margins = self.margins(knowledge.margins)
            box = *self.bounded_prior(), knowledge.lower - margins, knowledge.upper - margins
            (bounded,) = draw_in_box(rng.integers(2**53, size=1), *box)
            process = changed(self, known=np.concatenate([knowledge.values, bounded]))
        table, basis, scale = self._standing_for(targets)
        mean, covariance = process.prior(table)
        prior = Posterior(
            np.zeros((1, 1)), mean[None], covariance, basis, scale, targets, process.known
        )
        return prior.draw(np.ones(1), rng)

    def posterior(self, residuals: Array, diagonal: Array, targets: Targets) -> "Posterior":
        """Condition δ at the targets on each row of residuals. For NumPy values only."""
        table, basis, scale = self._standing_for(targets)
        return Posterior(*self.given(residuals, diagonal, table), basis, scale, targets, self.known)

    def _standing_for(self, targets: Targets) -> tuple[np.ndarray, Basis, np.ndarray]:
        """Return the functionals that stand for the targets, their basis and their variances."""
        table, basis, too_many = targets.sites.standing_for(self.kernel, self.table[:0])
        if too_many or len(table) > MOST_SITES:
            raise ValueError(
                f"one curve through {len(targets.sites.t)} distinct points needs a dense "
                f"covariance, and the limit is {MOST_SITES}. Predict at fewer points"
            )
        return table, basis, self.kernel.variance(table[:, :AXIS])

    def given(self, residuals: Array, diagonal: Array, table: Array) -> tuple[Array, Array, Array]:
        """Return the Gram matrix, and some functionals' means (a row a residual) and covariance."""
        merged = _Merged.of(self.sites, residuals, diagonal)
        kept = np.concatenate([self.table, table])
        data = self._given_data(merged, kept, len(kept), brief=True)
        if np.isposinf(data.logdet):
            raise ValueError("a draw's length is too short for so many points, and has no density")
        gram, means, covariance = data.gram, data.shift, data.covariance
        if self.known is not None:
            after, _, gram = self._given_known(data, len(table))
            means, covariance = means[:, len(self.known) :] + after.shift, after.covariance
        return gram + merged.scatter, means, covariance

    def _given_data(
        self, merged: "_Merged", kept: Array, count: int, brief: bool = False
    ) -> Conditioned:
        """Condition the kept functionals on the data."""
        seen = merged.residuals, merged.diagonal
        return self.sites.condition(self.kernel, *seen, kept, count, brief)

    def _given_known(self, data: Conditioned, others: int = 0) -> tuple[Conditioned, Array, Array]:
        """Condition on the constrained values too. Return y's log determinant and Gram matrix."""
        first = namespace(data.gram).eye(data.gram.shape[0], 1)
        offsets = first * self.known - data.shift[:, : len(self.knowledge.table)]
        after = condition(offsets, data.covariance, others)
        before = condition(self.known[None], self.kernel.block(self.table), 0)
        gram = data.gram + after.gram - first * first.T * before.gram[0, 0]
        return after, data.logdet + after.logdet - before.logdet, gram


def given_pins(covariance: Array, values: Array, others: Array) -> tuple[Array, Array]:
    """Return the moments of the last entries of a centred normal, given the first ones, if any."""
    if values is None:
        return namespace(covariance).zeros(others), covariance
    given = condition(values[None], covariance, others)
    return given.shift[0], given.covariance


@dataclass(frozen=True)
class Posterior:
    """δ at some targets, given residuals r − Fᵀw: the first row less a mix of the others."""

    gram: np.ndarray
    means: np.ndarray  #: A row for r and for each row of F, at the functionals that stand in
    covariance: np.ndarray
    basis: Basis
    scale: np.ndarray
    targets: Targets
    known: np.ndarray | None

    def marginals(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's mean at the targets, and the variance."""
        sites, constrained = self.targets.sites, self.targets.constrained
        means, variance = map(sites.spread, self.basis.moments(self.means, self.covariance))
        if self.known is not None:
            here = constrained.points
            means[:, here], variance[here] = 0.0, 0.0
            means[0, here] = self.known[constrained.rows]
        means[0] += self.targets.mean
        return means, np.maximum(variance, 0)

    def draw(self, mix: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one curve, for this mix (1, −w) of the rows."""
        sites, (here, rows, nearness) = self.targets.sites, self.targets.constrained
        normals = rng.standard_normal(len(self.scale))
        curve = sites.spread(
            self.basis.draw(mix @ self.means, self.covariance, self.scale, normals)
        )
        if self.known is not None:
            # The nuggets leave the constrained values only nearly met. Shift the curve smoothly.
            curve += nearness @ (self.known[rows] - curve[here])
            curve[here] = self.known[rows]
        return curve + self.targets.mean


@dataclass(frozen=True)
class _Merged:
    """Replicates as their precision-weighted means, which are all that δ is seen through."""

    sites: Sites
    residuals: Array
    diagonal: Array
    row_diagonal: Array = None
    deviations: Array = None  #: Of each row from its site's mean

    @classmethod
    def of(cls, sites: Sites, residuals: Array, diagonal: Array) -> "_Merged":
        if sites.index is None:
            return cls(sites, residuals, diagonal)
        # Broadcasting the diagonal here would be rewritten in y's density but not in the
        # potential, and the two copies of the factorisation would no longer merge.
        sums, precision = sites.sums(residuals, 1 / diagonal)
        variance = 1 / precision
        means = sums * variance
        return cls(sites, means, variance, diagonal, residuals - sites.spread(means))

    @property
    def scatter(self) -> Array:
        """The part of the Gram matrix that lies within sites."""
        if self.deviations is None:
            return 0.0
        return (self.deviations / self.row_diagonal) @ self.deviations.T

    def by_row(self, by_site: Solved) -> Solved:
        if self.deviations is None:
            return by_site
        log, spread = namespace(self.diagonal).log, self.sites.spread
        share = spread(self.diagonal) / self.row_diagonal
        return Solved(
            by_site.logdet + log(self.row_diagonal).sum() - log(self.diagonal).sum(),
            by_site.gram + self.scatter,
            self.deviations / self.row_diagonal + share * spread(by_site.weights),
            (1 - share) / self.row_diagonal + share**2 * spread(by_site.precision),
        )

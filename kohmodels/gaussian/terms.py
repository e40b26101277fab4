"""A Gaussian vector as a sum of named terms: its density, leave-one-out terms and draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Protocol

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from scipy import special

from kohmodels.gaussian.conditioning import condition, log_density
from kohmodels.graphs.routines import Array, RoutineOp, Vector, namespace, routine
from kohmodels.graphs.trees import Tree, changed


class Solved(NamedTuple):
    """A covariance C applied to some residual vectors, the rows of R."""

    logdet: Array  #: log |C|
    gram: Array  #: R C⁻¹ Rᵀ
    weights: Array  #: R C⁻¹
    precision: Array  #: The diagonal of C⁻¹


class Block(Protocol):
    """A dense covariance on one segment of the vector, which knows how best to solve itself."""

    def solve(self, residuals: Array, diagonal: Array) -> Solved:
        """Solve with this block plus a diagonal. A mean, if any, comes off the first row only."""

    def draw(self, normals: Callable) -> Array:
        """Return a draw of the segment, given a source of standard normals of any shape."""


@dataclass(frozen=True)
class Term(Tree):
    """One source's share of the vector: a mean, and a covariance diag(d) + Fᵀ F + blocks."""

    name: str
    mean: Array = None
    diagonal: Array = None
    factor: Array = None  #: F, with a row for each independent standard normal
    blocks: tuple[Block | None, ...] = ()  #: One for each segment

    def scaled(self, by: Array) -> "Term":
        """Return the term with each entry multiplied. It must have no blocks."""
        powers = {"mean": 1, "diagonal": 2, "factor": 1}
        given = {k: getattr(self, k) for k in powers if getattr(self, k) is not None}
        return changed(self, **{k: value * by ** powers[k] for k, value in given.items()})


@dataclass(frozen=True)
class Gaussian(Tree):
    """The sum of independent terms. Segments (one for each output) are split at `cuts`."""

    terms: tuple[Term, ...]
    cuts: tuple[int, ...] = ()

    @property
    def mean(self) -> Array:
        return reduce(add, self._given("mean"))

    @property
    def diagonal(self) -> Array:
        return reduce(add, self._given("diagonal"))

    @property
    def factor(self) -> Array:
        factors = self._given("factor")
        return namespace(*factors).concatenate(factors) if factors else None

    @property
    def marginal_variance(self) -> Array:
        """The variance of each entry, apart from any blocks."""
        factor = self.factor
        return self.diagonal if factor is None else self.diagonal + (factor**2).sum(axis=0)

    @property
    def segments(self) -> list[tuple[slice, Any]]:
        """Each segment's place in the vector, with its block if it has one."""
        blocks = next((term.blocks for term in self.terms if term.blocks), None)
        if blocks is None:
            return [(slice(None), None)]
        edges = zip((None, *self.cuts), (*self.cuts, None), blocks, strict=True)
        return [(slice(start, stop), block) for start, stop, block in edges]

    @property
    def independent(self) -> bool:
        return not any(term.blocks or term.factor is not None for term in self.terms)

    def residuals(self, y: Array) -> Array:
        """Return y less its mean, followed by the rows of the factor, which are solved with it."""
        residual, factor = (y - self.mean)[None], self.factor
        return residual if factor is None else namespace(residual).concatenate([residual, factor])

    def joint(self, y: Array) -> Array:
        """Return log p(y)."""
        solved = self._solve(y)
        return log_density(solved.logdet, solved.gram[0, 0], y.shape[0])

    def pointwise(self, y: Array) -> Array:
        """Return log p(yᵢ | y₋ᵢ) = log N(gᵢ/Qᵢᵢ; 0, 1/Qᵢᵢ), with Q = C⁻¹ and g = Q (y − mean)."""
        if self.independent:
            return log_density(pt.log(self.diagonal), (y - self.mean) ** 2 / self.diagonal, 1)
        solved = self._solve(y)
        terms = log_density(-pt.log(solved.precision), solved.weights[0] ** 2 / solved.precision, 1)
        # The sampler's density subtracts their sum again, so they must be finite and flat.
        return _Flat(_finite)(terms)

    def left_out(self, y: Array) -> tuple[Array, Array]:
        """Return log p(yᵢ | y₋ᵢ) and P(Yᵢ ≤ yᵢ | y₋ᵢ). For NumPy values only."""
        solved = self._solve(y)
        return normal_scores(solved.weights[0] / solved.precision, 1 / solved.precision)

    def latent(self, y: Array) -> "Latent":
        """Return the factor's normals, given y."""
        return factor_posterior(self._solve_without_factor(y).gram)

    def draw(self, normals: Callable) -> Array:
        """Return a draw of the vector, given a source of standard normals of any shape."""
        total = self.mean + pt.sqrt(self.diagonal) * normals(self.mean.shape)
        if (factor := self.factor) is not None:
            total += normals(factor.shape[:1]) @ factor
        for rows, block in self.segments:
            if block is not None:
                total = total[rows].inc(block.draw(normals))
        return total

    def _given(self, field: str) -> list:
        return [value for term in self.terms if (value := getattr(term, field)) is not None]

    def _solve_without_factor(self, y: Array) -> Solved:
        residuals, diagonal = self.residuals(y), self.diagonal
        parts = [
            (solve_diagonal if block is None else block.solve)(residuals[:, rows], diagonal[rows])
            for rows, block in self.segments
        ]
        logdet, gram = (reduce(add, [part[i] for part in parts]) for i in (0, 1))
        xp = namespace(residuals, diagonal, gram)
        weights, precision = (xp.concatenate([part[i] for part in parts], -1) for i in (2, 3))
        return Solved(logdet, gram, weights, precision)

    def _solve(self, y: Array) -> Solved:
        logdet, gram, weights, precision = self._solve_without_factor(y)
        if self.factor is None:
            return Solved(logdet, gram, weights, precision)
        latent = factor_posterior(gram)
        return Solved(
            logdet + latent.logdet,
            gram[:1, :1] - latent.explained,
            weights[:1] - latent.mean @ weights[1:],
            precision - (weights[1:] * (latent.covariance @ weights[1:])).sum(axis=0),
        )


@routine
def _finite(values: Vector) -> Vector:
    result = np.empty(len(values))
    for i in range(len(values)):
        result[i] = values[i] if np.isfinite(values[i]) else 0.0
    return result


class _Flat(RoutineOp):
    """Passes no gradient. nutpie's rewrites drop ``disconnected_grad`` before it differentiates."""

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[False]]

    def pullback(self, *_: Sequence) -> list:
        return [DisconnectedType()()]


def normal_scores(errors: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log density and the distribution function of centred normals."""
    z = errors / np.sqrt(variance)
    return log_density(np.log(variance), z**2, 1), special.ndtr(z)


def solve_diagonal(residuals: Array, diagonal: Array) -> Solved:
    """Solve with a diagonal covariance."""
    weights = residuals / diagonal
    logdet = namespace(diagonal).log(diagonal).sum()
    return Solved(logdet, weights @ residuals.T, weights, 1 / diagonal)


class Latent(NamedTuple):
    """The standard normals behind a factor, given y."""

    mean: Array
    covariance: Array
    logdet: Array  #: What the factor adds to log |C|
    explained: Array  #: What it takes from rᵀ C⁻¹ r


def factor_posterior(gram: Array) -> Latent:
    """Apply Woodbury's identity to the Gram matrix of [r; F] under the rest of the covariance."""
    xp, count = namespace(gram), gram.shape[0] - 1
    one = xp.eye(count)
    # Bordering the precision by the identity yields its inverse, with a gradient.
    rows = xp.concatenate([gram[1:, 1:] + one, one], axis=1), xp.eye(count, 2 * count)
    solved = condition(gram[:1, 1:], xp.concatenate(rows), count)
    return Latent(solved.shift[0], -solved.covariance, solved.logdet, solved.gram)


def cuts_between(sizes: Sequence[int]) -> tuple[int, ...]:
    """Return where segments of these sizes meet."""
    return tuple(np.cumsum(sizes)[:-1].tolist())

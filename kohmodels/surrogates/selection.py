"""Least squares on a polynomial basis, and the choice of its terms by leave-one-out error."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from math import comb

import numpy as np
from scipy import linalg

from kohmodels.polynomials import LEGENDRE, Basis
from kohmodels.surrogates.table import Table

MOST_TERMS = 20_000
_SEARCHED_TERMS, _HIGHEST_ORDER, _INNER_FOLDS = 3000, 16, 5
_PATIENCE, _MOST_POINTS = 2, 48  # Orders without a gain; rows of one setting to judge by.
_HANDICAP = 0.8  # For each degree: among many high terms, some resemble the residual by chance.
_MOST_PURSUED, _MOST_TARGETS = 150, 12
_GAIN = 0.9  # More terms must cut the score to this share.
_EXACT, _DEPENDENT = 1e-24, 1e-8


@dataclass(frozen=True)
class LeastSquares:
    """A fit on the matrix Ψ = Q R of the terms at the runs."""

    table: Table
    q: np.ndarray
    inverse: np.ndarray  #: R⁻¹

    @classmethod
    def of(cls, table: Table, matrix: np.ndarray) -> "LeastSquares":
        q, r = np.linalg.qr(matrix)
        return cls(table, q, linalg.solve_triangular(r, np.eye(len(r))))

    @property
    def coefficients(self) -> np.ndarray:
        return self.inverse @ (self.q.T @ self.table.values)

    def left_out(self, power: float = 1.0) -> np.ndarray:
        """Return each row's error when its setting g is left out: (I − Q_g Q_gᵀ)⁻¹ r_g.

        That holds the coefficients' error too, which is large at the edge of the runs. With a
        power of ½ in place of 1, what is left has the variance of the residual alone.
        """
        errors = self.table.values - self.q @ (self.q.T @ self.table.values)
        if len(self.table.groups) == len(errors):
            return errors / np.maximum(1 - (self.q**2).sum(axis=1, keepdims=True), 1e-12) ** power
        for rows in self.table.groups:
            axes, singular, _ = np.linalg.svd(self.q[rows], full_matrices=False)
            gains = np.maximum(1 - singular**2, 1e-12) ** -power - 1
            errors[rows] += (axes * gains) @ (axes.T @ errors[rows])
        return errors


@dataclass(frozen=True)
class Recipe:
    """How to choose terms for a table: all up to some degrees, or the best few of them."""

    order: int
    in_theta: int  #: The highest total degree in the parameters alone
    count: int | None = None

    def candidates(self, table: Table) -> Basis:
        basis = _all_terms(table.points.shape[1], self.order)
        # A column with m levels shows nothing beyond degree m − 1.
        levels = np.array([len(np.unique(column)) for column in table.points.T])
        low = basis.degrees[:, table.split :].sum(axis=1) <= self.in_theta
        return basis.select(low & (basis.degrees < levels).all(axis=1))

    def terms(self, table: Table) -> Basis:
        basis = self.candidates(table)
        matrix = basis(table.points)
        terms = (
            np.arange(len(basis)) if self.count is None else _ranked(basis, matrix, table.values)
        )
        return basis.select(_independent(matrix, terms[: len(matrix) - 1])[: self.count])


def choose(table: Table, order: int | None, rng: np.random.Generator) -> Recipe:
    """Return the best recipe of this order, or of any order."""
    if max(map(len, table.groups)) > _MOST_POINTS:
        table = table.rows(
            np.concatenate([rng.permutation(g)[:_MOST_POINTS] for g in table.groups])
        )
    width, folds = table.points.shape[1], list(table.folds(rng, _INNER_FOLDS))
    best, lowest, waited = Recipe(1, 1), np.inf, 0
    for degree in range(1, _HIGHEST_ORDER + 1) if order is None else [order]:
        if order is None and degree > 1 and comb(width + degree, degree) > _SEARCHED_TERMS:
            break
        waited += 1
        # A wavy function gains only from high orders, so a rough fit is no reason to stop.
        if (waited > _PATIENCE and lowest < 0.01) or lowest < 100 * _EXACT:
            break
        for recipe, score in _scored(table, degree, folds if waited <= 2 * _PATIENCE else []):
            if score < _GAIN * lowest:
                best, lowest, waited = recipe, score, 0
    return best


def _scored(table: Table, order: int, folds: list[np.ndarray]) -> Iterator[tuple[Recipe, float]]:
    def crowding(recipe: Recipe) -> float:
        """Terms per row, or terms in θ per setting if that is more."""
        degrees = recipe.candidates(table).degrees
        in_theta = len(np.unique(degrees[:, table.split :], axis=0))
        return max(len(degrees) / len(table.points), in_theta / len(table.groups))

    whole = Recipe(order, order)
    roomy = crowding(whole) <= 0.5
    # Runs that are whole curves can bear a higher degree in x than in θ.
    curves = len(table.groups) < len(table.points) and table.split and not roomy
    dense = (Recipe(order, d) for d in (range(order, 0, -1) if curves else [order]))
    for recipe in list(islice((each for each in dense if crowding(each) < 1), 2))[::-1]:
        errors = LeastSquares.of(table, recipe.terms(table)(table.points)).left_out()
        # Near saturation that error is so noisy that the least of several would mislead.
        yield recipe, _score(errors) / np.sqrt(1 - crowding(recipe))
    if folds and not roomy:
        yield from _sparse(table, whole, folds)


def _sparse(table: Table, whole: Recipe, folds: list[np.ndarray]) -> Iterator[tuple[Recipe, float]]:
    """Score each number of terms on settings that had no part in ranking them."""
    basis = whole.candidates(table)
    matrix = basis(table.points)
    counts = np.unique(np.geomspace(2, min(matrix.shape), 30).round().astype(int))
    errors, most = np.empty((len(counts), *table.values.shape)), 0
    for held in folds:
        seen = table.rows(~held)
        terms = _independent(matrix[~held], _ranked(basis, matrix[~held], seen.values))
        fit, most = LeastSquares.of(seen, matrix[~held][:, terms]), max(most, len(terms))
        left, right = matrix[held][:, terms] @ fit.inverse, fit.q.T @ seen.values
        errors[:, held] = [table.values[held] - left[:, :k] @ right[:k] for k in counts]
    for count, each in zip(counts[: np.searchsorted(counts, most) + 1], errors, strict=False):
        yield replace(whole, count=int(count)), _score(each)


@lru_cache(32)
def _all_terms(width: int, order: int) -> Basis:
    return Basis.total_degree([LEGENDRE] * width, order)


def _score(errors: np.ndarray) -> float:
    """Return the outputs' geometric mean of the mean square, so that none outweighs the others."""
    return np.exp(np.log(np.maximum(np.mean(errors**2, axis=0), _EXACT)).mean())


def _independent(matrix: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Drop the terms that the runs cannot tell from earlier ones."""
    sizes = np.abs(np.linalg.qr(matrix[:, terms], mode="r").diagonal())
    return terms[sizes > _DEPENDENT * sizes[0]]


def _ranked(basis: Basis, matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the constant, then terms in the order that orthogonal matching pursuit takes them."""
    from sklearn.linear_model import orthogonal_mp

    if values.shape[1] > _MOST_TARGETS:
        values = np.linalg.svd(values, full_matrices=False)[0][:, :_MOST_TARGETS]
    centred = matrix[:, 1:] - matrix[:, 1:].mean(axis=0)
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-8)
    centred *= _HANDICAP ** (basis.degrees[1:].sum(axis=1) - 1.0)
    steps = max(1, min(_MOST_PURSUED, 2 * len(matrix) // 3, centred.shape[1]))
    entry = np.full(centred.shape[1], np.inf)
    for target in values.T if centred.shape[1] else ():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*prematurely")  # It stops at an exact fit.
            path = orthogonal_mp(
                centred, target - target.mean(), n_nonzero_coefs=steps, return_path=True
            )
        taken = path.reshape(len(entry), -1) != 0
        if taken.size:
            entry = np.minimum(entry, np.where(taken.any(axis=1), taken.argmax(axis=1), np.inf))
    order = np.argsort(entry, kind="stable")
    return np.append(0, 1 + order[np.isfinite(entry[order])])[: max(2, 2 * len(matrix) // 3)]

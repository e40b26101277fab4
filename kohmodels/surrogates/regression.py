"""The polynomial surrogate."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import comb
from numbers import Integral
from operator import mul
from typing import Any

import numpy as np
import pandas as pd

from kohmodels.graphs.routines import Array
from kohmodels.polynomials import LEGENDRE, Basis
from kohmodels.polynomials.basis import polynomials
from kohmodels.simulators import Response
from kohmodels.surrogates.base import Surrogate, is_entry
from kohmodels.surrogates.errors import Errors, Process, covariance_root
from kohmodels.surrogates.matern import Matern
from kohmodels.surrogates.residuals import Residuals
from kohmodels.surrogates.selection import MOST_TERMS, LeastSquares, choose
from kohmodels.surrogates.table import Table

_MANY = 100  # With more settings, the choice among a few recipes cannot flatter the validation.
_MOST_PROCESSES = 8  # More outputs than this share one pattern of error along the inputs.


def polynomial(
    runs: pd.DataFrame,
    *,
    parameters: str | Sequence[str],
    outputs: Hashable | Sequence[Hashable],
    inputs: Hashable | Sequence[Hashable] = (),
    order: int | None = None,
    random_seed: Any = 0,
) -> "Polynomial":
    """Regress a table of runs on Legendre polynomials over the box that they span.

    Where the terms are too many for the runs, orthogonal matching pursuit picks some. The error
    that enters the likelihood is the coefficients' sandwich covariance plus the residuals'
    covariance along x. Both come from left-out settings, as does the correlation between outputs.

    Parameters
    ----------
    runs
        A row for each run, or for each run and point.
    parameters, outputs, inputs
        The names of its columns.
    order
        The highest total degree. By default it is chosen by leave-one-out error.
    random_seed
        For the folds of the validation.
    """
    table, rng = Table.read(runs, parameters, outputs, inputs), np.random.default_rng(random_seed)
    if order is not None:
        if not isinstance(order, Integral) or order < 1:
            raise ValueError(f"order must be a whole number, 1 or more, or None; got {order!r}")
        if (count := comb(table.points.shape[1] + order, order)) > MOST_TERMS:
            raise ValueError(f"order {order} has {count} terms, and the limit is {MOST_TERMS}")
    recipe = choose(table, order, rng)
    basis = recipe.terms(table)
    fit = LeastSquares.of(table, basis(table.points))
    errors, residuals = np.empty((2, *table.values.shape))
    for held in table.folds(rng):  # Terms that were chosen with a setting's help would flatter it.
        seen = table.rows(~held)
        refit = LeastSquares.of(table, recipe.terms(seen)(table.points))
        residuals[held] = refit.left_out(0.5)[held]
        if len(table.groups) <= _MANY and (blind := choose(seen, order, rng)) != recipe:
            refit = LeastSquares.of(table, blind.terms(seen)(table.points))
        errors[held] = refit.left_out()[held]
    coefficients = fit.coefficients * table.scale
    coefficients[0] += table.centre
    return Polynomial(
        table.columns,
        table.validation(errors),
        table.left_out(errors),
        _errors(fit, basis, residuals, rng),
        basis=basis,
        coefficients=coefficients,
    )


def _errors(
    fit: LeastSquares, basis: Basis, residuals: np.ndarray, rng: np.random.Generator
) -> Errors:
    table, count = fit.table, residuals.shape[1]
    size = np.sqrt(np.mean(residuals**2, axis=0))
    standard = residuals / np.where(size > 0, size, 1)
    separate = table.split and count <= _MOST_PROCESSES
    members = np.eye(count, dtype=bool) if separate else np.ones((1, count), dtype=bool)
    length = 2 / (1 + basis.degrees[:, : table.split].sum(axis=1).max())
    processes: list[Process] = [
        Residuals.of(table, standard[:, outputs], length, rng)
        if table.split
        else Matern(np.empty(0), np.empty(0), 0, 1e-10)
        for outputs in members
    ]
    roots = []
    for outputs in members:
        # Residuals e in the rows g of one setting move the coefficients by R⁻¹ Q_gᵀ e.
        moves = np.vstack([standard[rows][:, outputs].T @ fit.q[rows] for rows in table.groups])
        roots.append(np.linalg.qr(moves, mode="r") @ fit.inverse.T / np.sqrt(outputs.sum()))
    copies, independent = covariance_root(residuals * table.scale, len(table.groups))
    kinds = np.unique(basis.degrees[:, table.split :], axis=0, return_inverse=True)[1].ravel()
    mix = copies * members[:, None]
    return Errors(tuple(processes), np.array(roots), kinds, 1.0, mix, independent)


@dataclass(frozen=True, eq=False, repr=False)
class Polynomial(Surrogate):
    """f(x; θ) = Σ_k coefficients[k] Ψ_k(x, θ), with each column scaled to [−1, 1]."""

    basis: Basis
    coefficients: np.ndarray  #: (terms, outputs)

    @property
    def order(self) -> int:
        """The highest total degree among the terms."""
        return int(self.basis.degrees.sum(axis=1).max())

    @property
    def work(self) -> int:
        return self.basis.degrees.size

    def degree(self, names: Sequence[str]) -> float:
        chosen = [is_entry(column, names) for column in self.columns.parameters]
        return int(self._degrees[:, chosen].sum(axis=1).max())

    def expansion(self, points: np.ndarray) -> tuple[Callable, np.ndarray]:
        degrees, summed = self._in_theta(points)
        return lambda theta: _terms(degrees, theta, np.asarray)[None], summed[None]

    def input_features(self, points: np.ndarray) -> np.ndarray:
        split = points.shape[1]
        terms = Basis(self.basis.families[:split], self.basis.degrees[:, :split])(points)
        return np.broadcast_to(terms, (len(self.errors.processes), *terms.shape))

    def parameter_features(self, theta: Array, keep: Callable) -> Array:
        return np.ones((len(self.errors.processes), 1)) * _terms(self._degrees, theta, keep)

    def indices(
        self, response: Response, nodes: Mapping[str, np.ndarray], weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each variance is a quadratic form in the coefficients, whatever the priors are."""
        points, places = self.places(response)
        degrees, summed = self._in_theta(points)
        # The constant adds no variance, and would cost digits.
        coefficients = summed[:, places[0], places[1]] * degrees.any(axis=1)[:, None, None]
        values, means, seconds = self.entries(response.fixed) | {**nodes}, {}, {}
        for column, own in zip(self.columns.parameters, degrees.T, strict=True):
            scaled = self.columns.scaled(values[column] + 0 * weights, [column])
            terms = polynomials(LEGENDRE, self.order, scaled)[:, own]
            means[column], seconds[column] = weights @ terms, (terms.T * weights) @ terms

        def moment(kept: set[str]) -> np.ndarray:
            """Return E[E[f | these parameters]²]."""
            form = np.ones((len(degrees), len(degrees)))
            for column, mean in means.items():
                form *= seconds[column] if column in kept else np.outer(mean, mean)
            return (coefficients * np.tensordot(form, coefficients, 1)).sum(axis=0)

        none, whole = moment(set()), moment(set(means))
        first = np.array([moment({entry}) - none for entry in nodes])
        total = np.array([whole - moment(set(means) - {entry}) for entry in nodes])
        varies = whole - none > 1e-22 * self.coefficients[0, places[0]] ** 2 + 1e-14 * whole
        shares = np.clip(np.array([first, total]) / np.where(varies, whole - none, np.inf), 0, 1)
        return shares[0], shares[1], (whole - none) * varies

    @property
    def _degrees(self) -> np.ndarray:
        return self.basis.degrees[:, len(self.columns.inputs) :]

    def _in_theta(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct terms in θ, and their (terms, outputs, points) coefficients."""
        degrees, term = np.unique(self._degrees, axis=0, return_inverse=True)
        summed = np.zeros((len(degrees), self.coefficients.shape[1], len(points)))
        at_inputs = self.input_features(points)[0].T
        np.add.at(summed, term.ravel(), self.coefficients[:, :, None] * at_inputs[:, None])
        return degrees, summed


def _terms(degrees: np.ndarray, theta: Array, keep: Callable) -> Array:
    """Return Π_j ψ_(degrees[k, j])(θ_j), in a graph that grows with neither j nor k."""
    order, width = max(int(degrees.max()), 1), degrees.shape[1]
    # Powers keep the graph shallow, where the recurrence would add nodes for every degree.
    series = np.zeros((order + 1, order + 1))
    for k in range(order + 1):
        series[: k + 1, k] = np.sqrt(2 * k + 1) * np.polynomial.legendre.leg2poly([0] * k + [1])
    powers = theta[:, None] ** np.arange(1.0, order + 1)
    table = (powers @ series[1:] + series[0]).reshape((width * (order + 1),))
    # A term has at most `order` factors other than ψ₀ = 1, so those come first and suffice.
    columns = np.argsort(-degrees, axis=1, kind="stable")[:, : min(order, width)]
    places = columns * (order + 1) + np.take_along_axis(degrees, columns, axis=1)
    used = places[:, : max(1, np.count_nonzero(degrees, axis=1).max())].T
    return reduce(mul, (table[keep(place).astype("int64")] for place in used))

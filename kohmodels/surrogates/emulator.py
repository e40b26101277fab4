"""The Gaussian process emulator of Kennedy and O'Hagan."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from kohmodels.graphs.routines import Array
from kohmodels.surrogates.base import Surrogate
from kohmodels.surrogates.correlations import correlations
from kohmodels.surrogates.errors import Errors, covariance_root
from kohmodels.surrogates.matern import Matern
from kohmodels.surrogates.pivots import pivots
from kohmodels.surrogates.table import Table
from kohmodels.surrogates.variances import explained, regress

_MOST_PROCESSES, _TRUNCATED_SHARE = 16, 1e-5
_MOST_ROWS = 2000  # That the mean is conditioned on.
_TUNING_ROWS = (200, 1000)  # That the lengths are first sought on, and then refined on.
# The covariance costs (rows)² a process at every step of the sampler, so it uses fewer rows.
_COVARIANCE_ROWS, _COVARIANCE_NUMBERS = 300, 90_000
_REGRESSION_ROWS, _ROWS_PER_PARAMETER = 48, 4  # Fewer suffice where the variance is regressed.
_SETTINGS_PER_BEND, _MOST_RAISED = 10, 4.0
_SETTINGS_PER_LENGTH = 30  # With more, tuning the lengths cannot flatter the validation.


def gaussian_process(
    runs: pd.DataFrame,
    *,
    parameters: str | Sequence[str],
    outputs: Hashable | Sequence[Hashable],
    inputs: Hashable | Sequence[Hashable] = (),
    components: int | None = None,
    random_seed: Any = 0,
) -> "Emulator":
    """Emulate a table of runs by Gaussian processes, whose covariance at θ enters the likelihood.

    Each output, or each principal component, has the correlation ρ(x, x') ρ(θ, θ') + nugget, with
    Matérn's 5/2 function and a length for each column. Given ten settings a column, each is also
    warped, so that the function may vary faster at one end of it. These are fitted to the runs
    alone, and then held fixed. The variances, and the correlation between outputs, are those that
    the errors of left-out settings show.

    Parameters
    ----------
    runs
        A row for each run, or for each run and point.
    parameters, outputs, inputs
        The names of its columns.
    components
        How many principal components to emulate. By default, up to 16 outputs have a process each,
        and more go through at most 16 components. What these miss is part of the error.
    random_seed
        For the folds of the validation, and the subsets of a large table.
    """
    table, rng = Table.read(runs, parameters, outputs, inputs), np.random.default_rng(random_seed)
    table = table.rows(rng.permutation(len(table.points)))
    axes, truncation = _components(table, components, rng)
    kernels = [_tuned(table, axis) for axis in axes]
    few = min(_COVARIANCE_ROWS, int(np.sqrt(_COVARIANCE_NUMBERS / len(axes))))
    if _is_regressed(table, few):
        few = min(few, max(_REGRESSION_ROWS, _ROWS_PER_PARAMETER * table.points.shape[1]))
    order = _informative_first(table, kernels, few)[:_MOST_ROWS]
    fit = table.rows(order)
    processes = [_Conditioned.of(fit, *pair, few) for pair in zip(axes, kernels, strict=True)]
    errors, sds = (np.column_stack([getattr(p, k) for p in processes]) for k in ("error", "sd"))
    if len(table.groups) < _SETTINGS_PER_LENGTH * table.points.shape[1]:
        for held in table.folds(rng, 5):
            for c, (axis, kernel) in enumerate(zip(axes, kernels, strict=True)):
                blind = _Conditioned.of(fit, axis, _tuned(table.rows(~held), axis, kernel), few)
                rows = held[order]
                errors[rows, c], sds[rows, c] = blind.error[rows], blind.sd[rows]

    standard = errors / sds
    if len(fit.groups) < len(errors):
        # The size of whole curves' errors says little of their shapes, which are what inform θ.
        # So their variance is raised towards what the process itself expects.
        expected = np.array([process.expected for process in processes])
        standard *= np.sqrt(
            np.clip(expected / (np.mean(standard**2, axis=0) + 1e-300), 1, _MOST_RAISED)
        )
    copies, _ = covariance_root(standard, len(fit.groups))
    mix, independent = copies.T[:, :, None] * axes[:, None], np.zeros(axes.shape[1])
    roots, missed = [process.whitener for process in processes], errors @ axes
    if truncation is not None:  # One more process, of which the runs say nothing.
        extra, independent = covariance_root(truncation, len(table.groups))
        mix = np.pad(mix, [(0, 1), (0, len(extra)), (0, 0)])
        mix[-1, len(copies) :] = extra
        kernels, roots = [*kernels, replace(kernels[-1], nugget=1e-6)], [*roots, 0 * roots[0]]
        missed += truncation[order]
    regression = None
    if _is_regressed(table, few):  # Each process has one feature, which `explained` gives.
        found = np.zeros((len(kernels), 3 + few))  # The truncation keeps its prior variance.
        found[: len(processes)] = [process.regression for process in processes]
        regression, roots = (np.vstack(roots), found), [np.ones((1, 1))] * len(roots)
    sizes = mix * table.scale, independent * table.scale**2
    return Emulator(
        table.columns,
        table.validation(missed),
        fit.left_out(missed),
        Errors(tuple(kernels), np.array(roots), fit.setting[: len(roots[0])], -1.0, *sizes),
        kernels=tuple(kernels),
        runs=fit.points,
        weights=np.array([process.weights for process in processes]),
        axes=axes * table.scale,
        centre=table.centre,
        regression=regression,
    )


def _is_regressed(table: Table, few: int) -> bool:
    """Tell whether the first few rows stand for all through :mod:`variances`."""
    return not table.split and len(table.points) > few


@dataclass(frozen=True, eq=False, repr=False)
class Emulator(Surrogate):
    """f(x; θ) = centre + Σ_c axes[c] Σ_r weights[c, r] ρ_c(x, x_r) ρ_c(θ, θ_r)."""

    kernels: tuple[Matern, ...]
    runs: np.ndarray
    weights: np.ndarray
    axes: np.ndarray
    centre: np.ndarray
    regression: tuple[np.ndarray, np.ndarray] | None = None  #: Its whiteners and coefficients

    @property
    def work(self) -> int:
        return self.weights.size

    def expansion(self, points: np.ndarray) -> tuple[Callable, np.ndarray]:
        split, kernels = len(self.columns.inputs), self.kernels[: len(self.weights)]
        settings, setting = np.unique(self.runs[:, split:], axis=0, return_inverse=True)
        summed = np.zeros((len(kernels), len(settings), len(points)))
        for total, kernel, weights in zip(summed, kernels, self.weights, strict=True):
            at_inputs = kernel(self.runs[:, :split], points)
            np.add.at(total, setting.ravel(), weights[:, None] * at_inputs)
        return partial(correlations, kernels, settings), summed[:, :, None]

    def combined(self, components: Array) -> Array:
        return self.axes.T @ components + self.centre[:, None]

    def input_features(self, points: np.ndarray) -> np.ndarray:
        runs = self.runs[: self.errors.root.shape[2], : points.shape[1]]
        return np.array([kernel(points, runs) for kernel in self.kernels])

    def parameter_features(self, theta: Array, keep: Callable) -> Array:
        if self.regression is None:
            runs = self.runs[: self.errors.root.shape[2], len(self.columns.inputs) :]
            return correlations(self.kernels, runs, theta, keep)
        whiteners, coefficients = self.regression
        near = correlations(self.kernels, self.runs[: whiteners.shape[1]], theta, keep)
        nuggets = np.array([kernel.nugget for kernel in self.kernels])
        return explained(near, keep(whiteners), keep(coefficients), keep(nuggets))[0]


@dataclass(frozen=True)
class _Conditioned:
    """One process given the runs, and how it predicts each setting without that setting."""

    weights: np.ndarray
    whitener: np.ndarray  #: Of the first few rows, which the covariance is conditioned on
    error: np.ndarray
    sd: np.ndarray  #: Of that error, for a process of unit variance, as the likelihood will have it
    expected: float  #: The mean of (error / sd)², if the process were exactly right
    regression: np.ndarray | None  #: From the first few rows to the variance given all

    @classmethod
    def of(cls, table: Table, axis: np.ndarray, kernel: Matern, few: int) -> "_Conditioned":
        """With Q = K⁻¹, leaving out the rows g leaves the error Q_gg⁻¹ (Q y)_g."""
        whole = kernel.whitener(table.points)
        weights, small = whole.T @ (whole @ (table.values @ axis)), whole[:few, :few].copy()
        seen = small @ kernel(table.points[:few], table.points)
        error, variance = np.empty(len(weights)), 1 + kernel.nugget - (seen**2).sum(axis=0)
        exact = np.empty(len(weights))
        for rows in table.groups:
            root = np.linalg.inv(np.linalg.qr(whole[:, rows], mode="r"))
            error[rows], exact[rows] = root @ (root.T @ weights[rows]), (root**2).sum(axis=1)
            if (rows < few).any():  # Give back the variance that these rows explained.
                directions = np.linalg.qr(small[:, rows[rows < few]])[0]
                variance[rows] += ((directions.T @ seen[:, rows]) ** 2).sum(axis=0)
        variance, regression = np.maximum(variance, kernel.nugget), None
        if _is_regressed(table, few):
            variance, regression = exact, regress(kernel, table.points, whole, exact, few)
        expected = np.mean(weights * (table.values @ axis)) * np.mean(exact / variance)
        return cls(weights, small, error, np.sqrt(variance), float(expected), regression)


def _tuned(table: Table, axis: np.ndarray, start: Matern | None = None) -> Matern:
    """Fit a kernel to the first rows, which are in random order."""
    values, counts = table.values @ axis[:, None], np.minimum(_TUNING_ROWS, len(table.points))
    bent = len(table.groups) >= _SETTINGS_PER_BEND * table.points.shape[1]
    for count in np.unique(counts if start is None else counts[-1]):
        start = Matern.fitted(
            table.points[:count], values[:count], table.split, bent=bent, start=start
        )
    assert start is not None
    return start


def _informative_first(table: Table, kernels: Sequence[Matern], few: int) -> np.ndarray:
    """Order the rows so that the first few say the most about the rest."""
    points, everything = table.points, np.arange(len(table.points))
    if len(points) <= few:
        return everything

    def column(i: int) -> np.ndarray:
        return np.mean([kernel(points, points[i : i + 1])[:, 0] for kernel in kernels], axis=0)

    first = pivots(column, np.ones(len(points)), few, 1e-12)
    return np.concatenate([first, np.setdiff1d(everything, first)])


def _components(
    table: Table, count: int | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return orthonormal axes over the outputs, and what such axes miss of left-out settings."""
    size = table.values.shape[1]
    most = min(size, len(table.points) - 1, 2 * _MOST_PROCESSES)
    if count is None and size <= _MOST_PROCESSES:
        return np.eye(size), None
    if count is not None and not (isinstance(count, Integral) and 1 <= count <= most):
        raise ValueError(f"components must be a whole number from 1 to {most}, got {count!r}")
    _, singular, axes = np.linalg.svd(table.values, full_matrices=False)
    if count is None:
        beyond = np.cumsum(singular[::-1] ** 2)[::-1]
        needed = np.count_nonzero(beyond > _TRUNCATED_SHARE * beyond[0])
        count = max(1, min(int(needed), most, _MOST_PROCESSES))
    missed = table.values.copy()
    for held in table.folds(rng):
        blind = np.linalg.svd(table.values[~held], full_matrices=False)[2][:count]
        missed[held] -= missed[held] @ blind.T @ blind
    return axes[:count], missed

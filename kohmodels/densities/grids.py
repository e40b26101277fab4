"""The density and cdf for one or two germs, by integrating an interpolant of f on a grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from kohmodels.densities import axes, lines, planes
from kohmodels.graphs.routines import Array, Matrix, Vector, helper, routine

# By number of germs, then level. Knot counts are odd, since the cdf needs a knot at 0. Everything
# tightens with the level, so that no source of error cancels from a comparison of two.
_NORMAL_KNOTS = {1: (17, 27, 41, 61, 91, 137), 2: (11, 15, 21, 29, 41, 57)}
_UNIFORM_KNOTS = {1: (9, 15, 23, 35, 53, 81), 2: (7, 11, 15, 21, 29, 41)}
_REACH = {1: (5.0, 5.5, 5.8, 6.0, 6.2, 6.4), 2: (4.2, 4.6, 5.0, 5.4, 5.7, 6.0)}
_DEPTH = {1: (18.0, 19.0, 20.0, 21.0, 22.0, 23.0), 2: (14.0, 15.0, 16.0, 17.5, 19.0, 20.5)}
_FLOOR = (2e-5, 1e-5, 5e-6, 2.5e-6, 1.2e-6, 6e-7)  # The least noise sd, over f's spread.

TINY_VARIANCE = 1e-120  # Stands in for 0 when f is constant too.


@dataclass(frozen=True)
class Grid:
    """Knots that are evenly spaced in a normal germ, and Chebyshev points in a uniform one."""

    normal: tuple[bool, ...]
    level: int

    @cached_property
    def nodes(self) -> Matrix:
        """The knots' tensor product, with the last germ varying fastest."""
        mesh = np.meshgrid(*self._knots, indexing="ij")
        return np.column_stack([coordinate.ravel() for coordinate in mesh])

    def log_density(self, values: Array, y: Array, variance: Array) -> Array:
        """Return log p(y), for arrays or tensors."""
        return self._integrate(values, y, variance, with_cdf=False)[0]

    def cdf(self, values: Matrix, y: Vector, variance: Vector) -> Vector:
        """Return P(Y ≤ y)."""
        return np.clip(self._integrate(values, y, variance, with_cdf=True)[1], 0, 1)

    def _integrate(self, values: Array, y: Array, variance: Array, with_cdf: bool) -> Sequence:
        germs = len(self.normal)
        over_germs = _over_one_germ if germs == 1 else _over_two_germs
        settings = _FLOOR[self.level], _DEPTH[germs][self.level], int(with_cdf)
        return over_germs(values, y, variance, self._weights, *settings, *self._axes)

    @cached_property
    def _knots(self) -> list[Vector]:
        germs, level = len(self.normal), self.level
        even = _REACH[germs][level] * np.linspace(-1, 1, _NORMAL_KNOTS[germs][level])
        chebyshev = np.sin(np.pi / 2 * np.linspace(-1, 1, _UNIFORM_KNOTS[germs][level]))
        return [even if normal else chebyshev for normal in self.normal]

    @cached_property
    def _axes(self) -> list[Matrix]:
        return list(map(axes.tabulate, self._knots, self.normal))

    @cached_property
    def _weights(self) -> Vector:
        """Rough probabilities of the nodes, for measuring f's spread."""
        factors = [
            np.gradient(knots) * np.exp(-(knots**2) / 2 * normal)
            for knots, normal in zip(self._knots, self.normal, strict=True)
        ]
        weights = reduce(np.multiply.outer, factors).ravel()
        return weights / weights.sum()


@helper
def _standardise(
    f: Vector, y: float, variance: float, weights: Vector, floor: float, z: Vector
) -> tuple[float, float]:
    """Write z = (f − y) / sd, and return f's spread and the floored sd, NaN for bad input."""
    spread, middle = 0.0, f[len(f) // 2]
    for q in range(len(f)):
        spread += weights[q] * abs(f[q] - middle)
    sd = math.sqrt(math.hypot(variance, (floor * spread) ** 2 + TINY_VARIANCE))
    for q in range(len(f)):
        z[q] = (f[q] - y) / sd
    return spread, sd if variance >= 0 and np.isfinite(sd + y) else np.nan


@helper
def _standardise_adjoint(
    z: Vector, variance: float, weights: Vector, floor: float, spread: float, sd: float, bar: Vector
) -> tuple[float, float]:
    """Turn bar from ∂ log I / ∂z into ∂ log(I / sd) / ∂f, and return those in y and variance."""
    middle, shift, by_log_sd = len(z) // 2, 0.0, -1.0
    for q in range(len(z)):
        shift, by_log_sd = shift + bar[q], by_log_sd - bar[q] * z[q]
    by_spread = by_log_sd * (floor * spread / sd) ** 3 * floor / sd
    by_middle = 0.0
    for q in range(len(z)):
        through_floor = by_spread * weights[q] * np.sign(z[q] - z[middle])
        bar[q], by_middle = bar[q] / sd + through_floor, by_middle - through_floor
    bar[middle] += by_middle
    return -shift / sd, by_log_sd * (variance / sd**2) / (2 * sd**2)


@helper
def check_shapes(values: Matrix, y: Vector, variance: Vector, nodes: int) -> None:
    """Raise unless the shapes agree: compiled loops would read out of bounds."""
    if len(values) != nodes or len(y) != values.shape[1] or len(variance) != len(y):
        raise ValueError("values must have shape (nodes, n), and y and variance shape (n,)")


@routine
def _over_one_germ(
    values: Matrix,
    y: Vector,
    variance: Vector,
    weights: Vector,
    floor: float,
    depth: float,
    with_cdf: int,
    axis: Matrix,
) -> tuple[Vector, Vector, Matrix, Vector, Vector]:
    """Return log p, the cdf (if asked), and the gradients of log p, one row an observation."""
    check_shapes(values, y, variance, len(weights))
    nodes, n = values.shape
    log_p, cdf, y_bar, variance_bar = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    z, bar = np.empty(nodes), np.empty((n, nodes))
    for i in range(n):
        spread, sd = _standardise(values[:, i], y[i], variance[i], weights, floor, z)
        log_mass = cdf[i] = np.nan
        if not np.isnan(sd):
            log_mass, cdf[i] = lines.integrate_line(axis, z, depth, with_cdf > 0, bar[i])
        log_p[i] = log_mass - np.log(sd)
        y_bar[i], variance_bar[i] = _standardise_adjoint(
            z, variance[i], weights, floor, spread, sd, bar[i]
        )
    return log_p, cdf, bar, y_bar, variance_bar


@helper
def _first_moves_more(z: Vector, weights: Vector, first: Matrix, second: Matrix) -> bool:
    """Tell whether z's mean absolute slope, per sd of the germ, is larger along the first."""
    rows, columns = axes.cell_count(first), axes.cell_count(second)
    down = across = 0.0
    for j in range(rows):
        for k in range(columns):
            q = j * (columns + 1) + k
            below = q + columns + 1
            down += (weights[q] + weights[below]) * abs(z[below] - z[q]) / first[j, axes.HALF]
            across += (weights[q] + weights[q + 1]) * abs(z[q + 1] - z[q]) / second[k, axes.HALF]
    down *= 1.0 if axes.is_normal(first) else 3**-0.5
    across *= 1.0 if axes.is_normal(second) else 3**-0.5
    return down > across


@routine
def _over_two_germs(
    values: Matrix,
    y: Vector,
    variance: Vector,
    weights: Vector,
    floor: float,
    depth: float,
    with_cdf: int,
    first: Matrix,
    second: Matrix,
) -> tuple[Vector, Vector, Matrix, Vector, Vector]:
    """Return log p, the cdf (if asked), and the gradients of log p, one row an observation."""
    check_shapes(values, y, variance, len(weights))
    nodes, n = values.shape
    rows, columns = axes.cell_count(first) + 1, axes.cell_count(second) + 1
    log_p, cdf, y_bar, variance_bar = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    z, bar, panels = np.empty(nodes), np.empty((n, nodes)), planes.workspace(max(rows, columns))
    for i in range(n):
        spread, sd = _standardise(values[:, i], y[i], variance[i], weights, floor, z)
        swap = _first_moves_more(z, weights, first, second)
        outer, inner = (second, first) if swap else (first, second)
        shape, steps = ((columns, rows), (1, columns)) if swap else ((rows, columns), (columns, 1))
        plane, plane_bar = np.empty(shape), np.empty(shape)
        for j in range(shape[0]):
            for k in range(shape[1]):
                plane[j, k], plane_bar[j, k] = z[j * steps[0] + k * steps[1]], 0.0
        log_mass = cdf[i] = np.nan
        if not np.isnan(sd):
            log_mass, cdf[i] = planes.integrate_plane(
                outer, inner, plane, 1 + spread / sd, depth, with_cdf > 0, panels, plane_bar
            )
        for j in range(shape[0]):
            for k in range(shape[1]):
                bar[i, j * steps[0] + k * steps[1]] = plane_bar[j, k]
        log_p[i] = log_mass - np.log(sd)
        y_bar[i], variance_bar[i] = _standardise_adjoint(
            z, variance[i], weights, floor, spread, sd, bar[i]
        )
    return log_p, cdf, bar, y_bar, variance_bar


@_over_one_germ.pullback
@_over_two_germs.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    values_bar, y_bar, variance_bar = outputs[2:]
    gradients = [cotangents[0] * bar for bar in (values_bar.T, y_bar, variance_bar)]
    return gradients + [None] * (len(inputs) - 3)

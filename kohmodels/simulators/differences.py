"""Finite differences whose steps suit each parameter's size and bounds, and the solver's noise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import comb

import numpy as np

from kohmodels.priors import Prior
from kohmodels.quantiles import flatten

FINEST, _COARSEST = 1e-7, 1e-2
_PROBE_SPACING, _PROBE_ORDER, _PROBE_POINTS = 1e-3, 4, 7


@dataclass(frozen=True, eq=False)
class Steps:
    """Forward differences with the step h = r clip(|θ|, √r w, w), for a prior of width w.

    One-sided differences are enough: their error changes NUTS's efficiency, never its target.
    """

    lower: np.ndarray
    upper: np.ndarray
    width: np.ndarray  #: Infinite for an improper prior
    relative: float  #: r

    @classmethod
    def of(
        cls, priors: Mapping[str, Prior], shapes: Mapping[str, tuple[int, ...]], relative: float
    ) -> "Steps":
        """Return the steps for arguments of these shapes, which need not all have priors."""
        limits = [(_limits(priors.get(name)), shape) for name, shape in shapes.items()]
        lower, upper, width = (
            flatten(np.broadcast_to(each[i], shape) for each, shape in limits) for i in range(3)
        )
        return cls(lower, upper, width, relative)

    def at(self, points: np.ndarray, reach: int = 1) -> np.ndarray:
        """Return the steps, pointing backward where `reach` of them would cross an upper bound."""
        least = np.sqrt(self.relative) * np.where(np.isinf(self.width), 1, self.width)
        steps = self.relative * np.clip(np.abs(points), least, self.width)
        steps = np.maximum(steps, 64 * np.spacing(np.abs(points)))
        return np.where(points + reach * steps < self.upper, steps, -steps)

    def slopes(
        self, function: Callable, points: np.ndarray, values: np.ndarray, group: np.ndarray
    ) -> np.ndarray:
        """Return (rows, p, size) slopes. Where a step fails, the opposite one is tried.

        Entries with the same number in `group` move together, in one call.
        """
        slopes, steps = np.full((*points.shape, values.shape[1]), np.nan), self.at(points)
        members = np.unique(group)[:, None] == group
        back = points - steps
        for ends in (
            points + steps,
            np.where((back > self.lower) & (back < self.upper), back, np.nan),
        ):
            rows, groups = np.nonzero(np.isnan(slopes[..., 0]) @ members.T)
            if len(rows):
                moved = np.where(members[groups], ends[rows], points[rows])
                changes = function(moved) - values[rows]
                calls, entries = np.nonzero(members[groups])
                taken = (ends - points)[rows[calls], entries, None]
                slopes[rows[calls], entries] = changes[calls] / taken
        return slopes

    def tuned(self, function: Callable, point: np.ndarray) -> "Steps":
        """Return steps with r = 2 √ε, where ε is the noise over the change across θ's size.

        Solvers' tolerances and printed digits make such noise. High differences along a short
        line cancel the smooth part and leave it.
        """
        probe = replace(self, relative=_PROBE_SPACING).at(point, _PROBE_POINTS)
        uneven = np.linspace(1, 0.6, len(point))  # Equal steps could cancel, as in a / b.
        probe = (point + probe * uneven) - point  # Whole ulps, or rounding would pass for noise.
        values = function(point + np.arange(_PROBE_POINTS)[:, None] * probe)
        high = np.diff(values, _PROBE_ORDER, axis=0)
        noise = np.sqrt(np.mean(high**2, axis=0) / comb(2 * _PROBE_ORDER, _PROBE_ORDER))
        change = np.ptp(values, axis=0) / (_PROBE_SPACING * (_PROBE_POINTS - 1))
        if np.isnan(values).any():
            return replace(self, relative=np.sqrt(FINEST * _COARSEST))
        ratio = np.linalg.norm(noise) / np.linalg.norm(change) if change.any() else 1.0
        return replace(self, relative=float(np.clip(2 * np.sqrt(ratio), FINEST, _COARSEST)))


def _limits(prior: Prior | None) -> tuple:
    if prior is None or prior.draws is None:
        return *((-np.inf, np.inf) if prior is None else prior.support), np.inf
    return *prior.support, np.ptp(np.quantile(prior.draws, [0.05, 0.95], axis=0), axis=0)

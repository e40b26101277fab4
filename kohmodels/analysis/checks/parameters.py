"""Checks of what the data said about each parameter."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from kohmodels.analysis.checks.report import Finding
from kohmodels.analysis.fit import OURS, Draws, Fit
from kohmodels.graphs.trees import split
from kohmodels.observed import calibrations_of
from kohmodels.priors import Prior, stated_prior
from kohmodels.quantiles import entry_names, is_joint, quantiles

_LEVELS = np.array([0.1, 0.5, 0.9])
_UNMOVED_WIDTH, _UNMOVED_CENTRE = 0.85, 0.15  # As shares of the prior's width.
# Of the distance from a bound. A half-normal has mean / sd = 1.32 and q₅ / q₅₀ = 0.09.
_PILED_MEAN, _PILED_EDGE = 1.35, 0.15
_CONFOUNDED = 1.7
_DRAWS, _MOST_NAMED = 400, 4
_OF_ERRORS = (*OURS, "_whitened")  # Parts of the names that we give to an error's variables.


@dataclass(frozen=True, eq=False)
class Unknown:
    """One entry of a variable whose prior depends on no other."""

    name: str
    variable: str
    draws: np.ndarray  #: (chain, draw)
    support: np.ndarray
    prior: np.ndarray  #: Its 10%, 50% and 90% points, or NaN if it cannot be drawn from
    is_nuisance: bool  #: Whether it describes an error. Those may well stay vague, or be zero.

    @classmethod
    def all_of(cls, draws: Draws) -> list["Unknown"]:
        problems = [each.problem for each in calibrations_of(draws.model).values() if each.problem]
        # An embedding may sample a parameter in other coordinates, so the problem has its prior.
        stated = {name: prior for each in problems for name, prior in each.unknowns.items()}
        found: list[Unknown] = []
        for name, prior in (_independent_priors(draws.model) | stated).items():
            is_nuisance = name not in stated and any(part in name for part in _OF_ERRORS)
            # A correlation or a probability may well lie at a bound, which no user can move.
            is_exempt = is_nuisance and (is_joint(prior) or "embedding_dependence" in name)
            if name in draws.posterior and not is_exempt:
                found += cls._entries(name, prior, draws.posterior[name].to_numpy(), is_nuisance)
        return [each for each in found if np.ptp(each.draws)]

    @classmethod
    def _entries(
        cls, variable: str, prior: Prior, values: np.ndarray, is_nuisance: bool
    ) -> Iterator["Unknown"]:
        names = entry_names(variable, values.shape[2:])
        points = np.full((len(_LEVELS), len(names)), np.nan)
        points = points if prior.is_improper else quantiles(prior, _LEVELS[:, None])
        values, support = values.reshape(*values.shape[:2], -1), np.reshape(prior.support, (2, -1))
        for j, name in enumerate(names):
            yield cls(name, variable, values[..., j], support[:, j], points[:, j], is_nuisance)

    @property
    def prior_width(self) -> float:
        return self.prior[2] - self.prior[0]


def _independent_priors(model: pm.Model) -> dict[str, Prior]:
    """A variable's coordinates may depend on other variables, though its stated prior does not."""
    free, priors = set(model.free_RVs), {v.name: stated_prior(v) for v in model.free_RVs}
    return {
        name: Prior(prior)
        for name, prior in priors.items()
        if prior.dtype.startswith("float") and not free & set(ancestors(prior.owner.inputs))
    }


def by_variable(check: Callable, unknowns: Sequence[Unknown]) -> Iterator[Finding]:
    """Run a check on each entry, and report a variable once however many entries it has."""
    for _, entries in groupby(unknowns, lambda each: each.variable):
        if found := [finding for entry in entries for finding in check(entry)]:
            others = [finding.subject for finding in found[1:]]
            more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
            also = f" Likewise {', '.join(others[:_MOST_NAMED])}{more}." if others else ""
            yield replace(found[0], message=found[0].message + also)


def uninformed(unknown: Unknown) -> Iterator[Finding]:
    """The posterior is as wide as the prior, and in the same place."""
    low, middle, high = np.quantile(unknown.draws, _LEVELS)
    width = (high - low) / unknown.prior_width
    shift = abs(middle - unknown.prior[1]) / unknown.prior_width
    if width > _UNMOVED_WIDTH and shift < _UNMOVED_CENTRE and not unknown.is_nuisance:
        yield Finding(
            "uninformed",
            unknown.name,
            float(width),
            f"The data did not inform {unknown.name}: its posterior is {width:.0%} as wide as its "
            "prior, and in the same place.",
            "Do not report it as calibrated. Fix it, or measure where it matters: see km.sobol.",
        )


def piled(unknown: Unknown) -> Iterator[Finding]:
    """The posterior peaks at a bound, and the data rather than the prior put it there."""
    for side, bound in zip(("lower", "upper"), unknown.support, strict=True):
        if np.isinf(bound) or (unknown.is_nuisance and bound <= 0):
            continue
        distances = np.abs(unknown.draws - bound)
        edge, middle = np.quantile(distances, [0.05, 0.5])
        peaks = distances.mean() < _PILED_MEAN * distances.std() and edge <= _PILED_EDGE * middle
        if peaks and not middle > abs(unknown.prior[1] - bound) / 2:
            yield Finding(
                "piled",
                unknown.name,
                float(middle),
                f"{unknown.name} is piled against its prior's {side} bound, {bound:.4g}: half the "
                f"draws lie within {middle:.2g} of it.",
                "Widen the prior. If the bound is physical, the parameter may be making up for an "
                "error in the simulator, so add a discrepancy.",
            )


def confounded(fit: Fit, unknowns: Sequence[Unknown]) -> Iterator[Finding]:
    """δ leaves a parameter vaguer than one typical observation would, if there were no δ.

    With J = ∂f/∂θ and s the simulator's own misfit, a fit without δ has the precision JᵀJ / s².
    δ inflates that sd by a factor that grows as √n even under good constraints, so the factor is
    judged against √n. The correlation of θ and δ cannot tell: it is near −1 in either case.
    """
    gaussian, data = fit.calibration.gaussian, fit.calibration.data
    if not any(process for _, process in gaussian.segments):
        return
    # A centre λ that follows from other variables is upstream of nothing, so ask the problem too.
    used = {variable.name for variable in ancestors(split(gaussian.mean)[1])}
    used |= set(fit.calibration.parameters)
    unknowns = [each for each in unknowns if each.variable in used and not each.is_nuisance]
    if not unknowns:
        return
    count = max(_DRAWS, 10 * len(unknowns))
    few, step = fit.thinned(count), fit.step(count)
    wanted = gaussian.mean, gaussian.marginal_variance
    means, variances = map(np.array, zip(*few.each(wanted, len(data.vector)), strict=True))
    sds = np.array([each.draws.std() for each in unknowns])
    theta = np.column_stack([each.draws[:, ::step].ravel() for each in unknowns]) / sds
    # Regressing on the draws gives J over the posterior's range, with no further simulator call.
    slopes = np.linalg.lstsq(theta - theta.mean(axis=0), means - means.mean(axis=0))[0].T
    scale = np.sqrt(variances.mean(axis=0))
    errors = (data.vector - means) / scale
    closest, slopes = errors[(errors**2).sum(axis=1).argmin()], slopes / scale[:, None]
    left = closest - slopes @ np.linalg.lstsq(slopes, closest)[0]
    output = data.positions // data.x.size
    misfit = np.maximum(np.bincount(output, left**2)[output] / np.bincount(output)[output], 1)
    information = (slopes / misfit[:, None]).T @ slopes
    widths = np.array([each.prior_width for each in unknowns]) / 2.56  # A normal's sd.
    of_priors = np.diag(np.nan_to_num((sds / widths) ** 2) + 1e-12)
    inflation, excess = (
        1 / np.sqrt(np.diag(np.linalg.inv(information / n + of_priors)))
        for n in (1, len(data.vector))
    )
    for unknown, sd, factor, ratio in zip(unknowns, sds, inflation, excess, strict=True):
        if ratio > _CONFOUNDED:
            yield Finding(
                "confounded",
                unknown.name,
                float(factor),
                f"{unknown.name} is confounded with the discrepancy, which inflates its sd "
                f"{factor:.0f} times, to {sd:.2g}. Its value rests on the prior of δ, and more "
                "data of this kind will not change that.",
                "If its physical value matters, state what you know of δ with km.Value and "
                "km.Slope. Predictions among the data are not affected.",
            )

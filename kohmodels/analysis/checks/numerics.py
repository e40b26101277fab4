"""Checks that the model's approximations hold where the posterior ended up."""

from collections.abc import Iterator

import numpy as np
import pytensor.tensor as pt
from scipy import special

from kohmodels.analysis.checks.report import Finding
from kohmodels.analysis.fit import Fit
from kohmodels.analysis.forecast import Forecast
from kohmodels.discrepancy import sites
from kohmodels.embeddings.propagation import germs_from
from kohmodels.gaussian.terms import Gaussian
from kohmodels.likelihoods.base import Propagated
from kohmodels.simulators import BlackBox
from kohmodels.surrogates import Surrogate

_NOTABLE = 0.05  # A share of the posterior.
_NEAR_SHORTEST = 1.1
_LIKELY_VIOLATION = 0.1
_DRAWS = 200


def failed_calls(fit: Fit) -> Iterator[Finding]:
    box = fit.calibration.problem and fit.calibration.problem.simulator
    if isinstance(box, BlackBox) and (count := len(box.failures)):
        yield Finding(
            "failed_calls",
            "simulator",
            count,
            f"The simulator failed in {count} call(s), first {next(iter(box.failures))}. Such "
            "points were rejected, which cuts the posterior off there.",
            "If problem.simulator.failures lists values near the posterior, mend the simulator. "
            "Otherwise narrow the priors to leave them out.",
        )


def surrogate_range(fit: Fit) -> Iterator[Finding]:
    surrogate = fit.calibration.problem and fit.calibration.problem.simulator
    if not isinstance(surrogate, Surrogate):
        return
    names = [name for name in fit.calibration.parameters if name in fit.posterior]
    draws = {name: np.moveaxis(fit.of_variable(fit.model[name]), 0, -1) for name in names}
    for name, values in surrogate.entries(draws | _embedded_draws(fit)).items():
        if (share := float(surrogate.columns.outside(name, values).mean())) > _NOTABLE:
            lower, upper = surrogate.ranges.loc[name]
            yield Finding(
                "surrogate_range",
                name,
                share,
                f"{share:.0%} of the draws of {name} lie outside the surrogate's runs, which cover "
                f"{lower:.4g} to {upper:.4g}. Its error there was never validated.",
                f"Add runs around {np.median(values):.4g}, and fit the surrogate again.",
            )


def _embedded_draws(fit: Fit) -> dict[str, np.ndarray]:
    """Return draws of Λ, with their axes last. It may leave the runs though λ does not."""
    draws = {}
    for error in fit.calibration.errors:
        if isinstance(error, Propagated) and (families := error.embedded.families):
            normals = np.random.default_rng(0).standard_normal((_DRAWS, len(families)))
            germs = germs_from(pt.as_tensor(normals), families)
            moved = error.embedded.moved(germs, fit.calibration.data.x)
            for name, values in zip(moved, fit.examples(list(moved.values())), strict=True):
                draws[name] = np.moveaxis(values, (0, 1), (-2, -1))
    return draws


def quadrature(fit: Fit) -> Iterator[Finding]:
    """The rule was chosen before sampling, on a guess at the posterior."""
    calibration = fit.calibration
    others = Gaussian(tuple(t for t in calibration.gaussian.terms if t.name != "model_error"))
    for error in calibration.errors:
        if not isinstance(error, Propagated):
            continue
        query = Forecast.of(fit, None, None, None).query()
        if found := error.coarseness(query, calibration.data, others.marginal_variance):
            yield Finding(
                "quadrature",
                "embedding",
                found[0],
                f"The quadrature is too coarse for the posterior reached: {found[1]}.",
                "Raise order=, embed fewer parameters, or narrow the prior of the spread.",
            )


def shortest_length(fit: Fit) -> Iterator[Finding]:
    """With too many points for a dense covariance, shorter lengths than the basis's are cut off."""
    for _, process in fit.calibration.gaussian.segments:
        if process is None or process.kernel.resolution is None:
            continue
        inputs, where = process.sites.t.ndim, process.sites
        shares = process.kernel.resolution[1][:inputs] / (2 * where.frame[inputs:])
        wanted = shares.min(), where.t.shape[0]
        lengths, counts = np.transpose(list(fit.thinned(_DRAWS).each(wanted)))
        shortest = sites.shortest_length(inputs)
        share = float(np.mean(lengths < _NEAR_SHORTEST * shortest))
        if counts[0] > sites.MOST_SITES and share > _NOTABLE:
            yield Finding(
                "shortest_length",
                "discrepancy_length",
                share,
                f"The discrepancy's length is piled against {shortest:.3g} of the inputs' range, "
                f"the shortest that the basis resolves for {counts[0]:.0f} distinct points: "
                f"{share:.0%} of the draws are within a tenth of it.",
                f"Round x to at most {sites.MOST_SITES} distinct values, which lifts the limit.",
            )


def between_constraints(fit: Fit) -> Iterator[Finding]:
    """Bounds hold at their points only, though those who state several mean the stretch between."""
    gaussian, y = fit.calibration.gaussian, fit.calibration.data.vector
    for index, (_, process) in enumerate(gaussian.segments):
        if process is None:
            continue
        gaps, table, lower, upper = process.knowledge.gaps()
        if not len(table):
            continue
        moments = [_moments(each, index, y, table) for each in fit.thinned(_DRAWS).each(gaussian)]
        mean, sd = np.swapaxes(moments, 0, 1)
        chances = (special.ndtr((lower - mean) / sd) + special.ndtr((mean - upper) / sd)).mean(0)
        if (chance := float(chances.max())) > _LIKELY_VIOLATION:
            worst = gaps[chances.argmax()]
            what, place = worst.kind, ", ".join(f"{value:.4g}" for value in worst.point)
            yield Finding(
                "constraint",
                what,
                chance,
                f"The constraint on the discrepancy's {what} fails between its points: at {place}, "
                f"with probability {chance:.0%}.",
                "If it should hold there too, use between=. If it fails even so, raise points=, "
                "rule out short lengths in the kernel's prior, or use an Integrated kernel.",
            )


def _moments(gaussian: Gaussian, index: int, y: np.ndarray, table: np.ndarray) -> tuple:
    """Return the mean and the sd of some functionals of one segment's δ, given the data."""
    rows, process = gaussian.segments[index]
    seen = gaussian.residuals(y)[:, rows], gaussian.diagonal[rows]
    _, means, covariance = process.given(*seen, table)
    mean, variance = means[0], np.diag(covariance)
    if gaussian.factor is not None:
        latent = gaussian.latent(y)
        mean = mean - latent.mean @ means[1:]
        variance = variance + (means[1:] * (latent.covariance @ means[1:])).sum(axis=0)
    return mean, np.sqrt(np.maximum(variance, 1e-300))

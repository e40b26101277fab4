"""The public face of the estimators."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from kohmodels.analysis.evidences.averages import harmonic, importance, monte_carlo
from kohmodels.analysis.evidences.bridge import bridge
from kohmodels.analysis.evidences.integrand import Integrand
from kohmodels.analysis.evidences.laplace import laplace
from kohmodels.analysis.evidences.requirements import doubts_of_priors, require_evidence
from kohmodels.analysis.evidences.tempering import smc
from kohmodels.analysis.evidences.weights import FEWEST_EFFECTIVE, Estimate
from kohmodels.analysis.fit import Draws, observations_of
from kohmodels.analysis.mixing import Mixing
from kohmodels.graphs.evaluation import evaluate
from kohmodels.quantiles import flatten

_METHODS: dict[str, Callable[..., Estimate]] = {
    each.__name__: each for each in (bridge, laplace, harmonic, monte_carlo, importance, smc)
}
_FROM_THE_PRIOR = (monte_carlo, smc)
_LARGEST_R_HAT = 1.05


class EvidenceWarning(UserWarning):
    """An estimate's own diagnostics reject it."""


@dataclass(frozen=True, repr=False)
class Evidence:
    """An estimate of p(y) = ∫ p(y | θ) p(θ) dθ."""

    log: float
    error: float  #: The standard error of `log`, or NaN for a method that has none
    method: str
    doubts: tuple[str, ...]  #: Why its own diagnostics reject it, if they do
    observations: np.ndarray = field(compare=False)  #: The values of y, sorted

    @property
    def reliable(self) -> bool:
        return not self.doubts

    def __repr__(self) -> str:
        error = "with no standard error" if np.isnan(self.error) else f"± {self.error:.2g}"
        doubts = f", unreliable: {'; '.join(self.doubts)}" if self.doubts else ""
        return f"log evidence {self.log:.3f} {error} ({self.method}){doubts}"


def evidence(
    model: pm.Model,
    idata: xr.DataTree | None = None,
    *,
    method: str = "bridge",
    random_seed: Any = None,
    draws: int | None = None,
) -> Evidence:
    """Estimate the evidence p(y) of any PyMC model with continuous parameters and proper priors.

    Potentials count as likelihood. An estimate that its own diagnostics reject draws an
    ``EvidenceWarning``, and lists the reasons as `doubts`.

    Parameters
    ----------
    idata
        The result of ``pm.sample``. ``"bridge"`` and ``"harmonic"`` need it, ``"laplace"`` and
        ``"importance"`` start from it, and ``"monte_carlo"`` and ``"smc"`` do not use it.
    method
        ``"bridge"``, ``"laplace"``, ``"harmonic"``, ``"monte_carlo"``, ``"importance"`` or
        ``"smc"``.
    draws
        How many new points the method draws; for ``"smc"``, the particles in each of four runs.
    """
    estimator = estimator_named(method)
    if draws is not None and not (isinstance(draws, Integral) and draws >= FEWEST_EFFECTIVE):
        raise ValueError(f"draws must be a whole number, {FEWEST_EFFECTIVE} or more; got {draws!r}")
    require_evidence(model)
    fit = None if idata is None else Draws.read(model, idata)
    integrand = Integrand(model, fit)
    if not model.free_RVs:
        estimate = Estimate(float(evaluate([model.logp()])[0]), 0.0)
    else:
        options: dict = {} if draws is None else {"draws": int(draws)}
        estimate = estimator(integrand, np.random.default_rng(random_seed), **options)
    doubts = estimate.doubts + doubts_of_priors(model)
    if (
        fit is not None
        and idata is not None
        and model.free_RVs
        and estimator not in _FROM_THE_PRIOR
    ):
        doubts += _doubts_of_fit(integrand, Mixing.of(fit, idata))
    result = Evidence(estimate.log, estimate.error, method, doubts, sorted_observations(model))
    if doubts:
        warnings.warn(repr(result), EvidenceWarning, stacklevel=2)
    return result


def estimator_named(method: str) -> Callable[..., Estimate]:
    if not isinstance(method, str) or method not in _METHODS:
        raise ValueError(f"method must be one of {list(_METHODS)}, got {method!r}")
    return _METHODS[method]


def sorted_observations(model: pm.Model) -> np.ndarray:
    """Return all the observed values, in an order that neither names nor rows affect."""
    return np.sort(flatten(observations_of(model).values()))


def _doubts_of_fit(integrand: Integrand, mixing: Mixing) -> tuple[str, ...]:
    doubts = []
    if not mixing.r_hat.max() <= _LARGEST_R_HAT:
        doubts.append(f"the chains have not converged (R-hat {mixing.r_hat.max():.2f})")
    # Names and shapes cannot show that a prior was changed after sampling, but densities do.
    if (theirs := mixing.log_density) is not None:
        gaps = integrand.posterior.joint - theirs
        if np.median(np.abs(gaps - np.median(gaps))) > 1e-2:
            doubts.append("the sampler recorded other densities, so the fit is another model's")
    return tuple(doubts)

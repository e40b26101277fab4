"""Transitional MCMC: particles pass from the prior to the posterior, by ``pm.sample_smc``."""

import numpy as np
import pymc as pm

from kohmodels.analysis.evidences.integrand import Integrand
from kohmodels.analysis.evidences.weights import Estimate, log_mean
from kohmodels.simulators.failures import probing

_RUNS = 4
_WIDEST_SPREAD = 0.5  # Beyond this sd between runs, their logarithms are biased too.


def smc(integrand: Integrand, rng: np.random.Generator, draws: int = 2000) -> Estimate:
    """Z = Πₜ E[L^(βₜ₊₁ − βₜ)] over the tempered posteriors, averaged over independent runs."""
    # Left to itself, PyMC would start every particle at a variable's `initval`.
    points = integrand(integrand.prior_draws(_RUNS * draws, rng))
    possible = np.isfinite(points.joint)
    if not possible.any():
        return log_mean(points.joint)
    # It cannot weigh a NaN either, so it starts from the prior's possible part.
    order = np.resize(np.flatnonzero(possible), (_RUNS, draws))
    with probing(), np.errstate(all="ignore"):
        trace = pm.sample_smc(
            draws,
            start=[integrand.by_name(points.free[rows]) for rows in order],
            model=integrand.model,
            chains=_RUNS,
            cores=1,
            random_seed=rng,
            progressbar=False,
            compute_convergence_checks=False,
            return_inferencedata=False,
        )
    logs = np.array([stages[-1] for stages in trace.report.log_marginal_likelihood], dtype=float)
    share, spread = possible.mean(), logs.std(ddof=1)
    error = np.sqrt(spread**2 / _RUNS + (1 - share) / possible.sum())
    doubts = () if spread <= _WIDEST_SPREAD else (f"its runs disagree, with sd {spread:.2g}",)
    return Estimate(log_mean(logs).log + float(np.log(share)), float(error), doubts)

"""Running the checks that apply to a model."""

import numpy as np
import pymc as pm
import xarray as xr

from kohmodels.analysis.checks import convergence, numerics, parameters, residuals
from kohmodels.analysis.checks.report import Report
from kohmodels.analysis.fit import Draws, Fit
from kohmodels.analysis.mixing import Mixing
from kohmodels.observed import calibrations_of
from kohmodels.simulators.failures import probing

_OF_SAMPLER = (convergence.mixed, convergence.divergences, convergence.tree_depth)
_OF_NUMERICS = (
    numerics.failed_calls,
    numerics.surrogate_range,
    numerics.quadrature,
    numerics.shortest_length,
)


def check(model: pm.Model, idata: xr.DataTree) -> Report:
    """Look for reasons not to trust a fit, and say what to try next.

    Any PyMC model is checked for convergence, and for parameters that the data did not inform or
    that pile against a bound. One of ours is also checked for structure in its residuals, the
    coverage of its leave-one-out intervals, confounding with δ, failed simulator calls, a
    surrogate's range, coarse quadrature, unresolved lengths and constraints that fail between
    their points. Chains that disagree describe no posterior, so the checks of one are then skipped.

    Returns
    -------
    Report
        Printable. Its list `findings` is empty when nothing is wrong.
    """
    calibrations, draws = calibrations_of(model), Draws.read(model, idata)
    fits = [Fit(model, draws.posterior, name, each) for name, each in calibrations.items()]
    mixing = Mixing.of(draws, idata)
    with probing(), np.errstate(all="ignore"):
        findings = [found for each in _OF_SAMPLER if mixing.names for found in each(mixing)]
        findings += [found for fit in fits for each in _OF_NUMERICS for found in each(fit)]
        if not convergence.is_broken(mixing):
            unknowns = parameters.Unknown.all_of(draws)
            for each in (parameters.uninformed, parameters.piled):
                findings += parameters.by_variable(each, unknowns)
            for fit in fits:
                findings += parameters.confounded(fit, unknowns)
                findings += residuals.misfit(fit)
                findings += numerics.between_constraints(fit)
    return Report(findings)

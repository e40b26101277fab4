"""What a model needs in order to have an evidence."""

import numpy as np
import pymc as pm
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.multivariate import ICARRV
from pymc.distributions.simulator import SimulatorRV
from pymc.distributions.transforms import _default_transform
from pytensor.graph.traversal import ancestors

from kohmodels.graphs.evaluation import UNCOMPILED
from kohmodels.likelihoods.base import has_density
from kohmodels.observed import calibrations_of

_TRIALS = 200


def require_evidence(model: pm.Model) -> None:
    """Refuse a model whose evidence is undefined, or is not an integral over real numbers."""
    by_moments = [name for name, each in calibrations_of(model).items() if not has_density(each)]
    simulated = [y.name for y in model.observed_RVs if isinstance(y.owner.op, SimulatorRV)]
    if found := by_moments + simulated:
        raise ValueError(
            f"{found[0]!r} has an ABC likelihood, or another that is not a density of the "
            "observations, so there is no evidence. Use another likelihood, or compare on held-out "
            "data by km.score"
        )
    if discrete := [v.name for v in model.free_RVs if not v.dtype.startswith("float")]:
        raise ValueError(
            f"the evidence needs continuous parameters, but {discrete[0]!r} is discrete. Sum it "
            "out, as pm.Mixture does"
        )
    for variable in model.free_RVs:
        others = [v for v in model.free_RVs if v is not variable]
        for part in set(ancestors([variable], blockers=others)) - set(others):
            if part.owner and isinstance(part.owner.op, FlatRV | HalfFlatRV | ICARRV):
                raise ValueError(
                    f"the prior of {variable.name!r} is improper ({part.owner.op._print_name[0]}), "
                    "so the evidence is defined only up to an arbitrary factor. Give it a proper "
                    "prior, whose width you can defend: the evidence depends on it"
                )


def doubts_of_priors(model: pm.Model) -> tuple[str, ...]:
    """Name each prior that a transform cuts down: PyMC does not normalise what is left."""
    doubts = []
    for variable in model.free_RVs:
        transform = model.rvs_to_transforms[variable]
        default = _default_transform(variable.owner.op, variable)
        if type(transform) is type(default) or not type(transform).__module__.startswith("pymc."):
            continue
        try:
            with np.errstate(all="ignore"):
                free = transform.forward(variable, *variable.owner.inputs)
                draws = pm.draw(free, _TRIALS, random_seed=0, mode=UNCOMPILED)
        except NotImplementedError:
            continue
        if lost := np.isnan(draws).reshape(_TRIALS, -1).any(axis=1).mean():
            doubts.append(
                f"the transform of {variable.name!r} leaves out about {lost:.0%} of its prior, "
                "which is not made up for (for k ordered values of one prior, add log k!)"
            )
    return tuple(doubts)

"""Kennedy and O'Hagan's factor ρ on the simulator: reality is ρ f(x; θ) + δ(x)."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size

from kohmodels.data import Observations
from kohmodels.discrepancy.assembly import Assembly
from kohmodels.gaussian.terms import Term
from kohmodels.graphs.routines import Array
from kohmodels.graphs.store import stored
from kohmodels.graphs.trees import Tree
from kohmodels.observed import Spread
from kohmodels.priors import Prior, is_prior, register


def checked_rho(spec: Any) -> Any:
    """Return a prior or a number for ρ, after checking it."""
    if spec is None:
        return None
    if isinstance(spec, Real | np.ndarray) and not isinstance(spec, bool):
        value = np.asarray(spec)
        if value.ndim or value.dtype.kind not in "iuf" or not np.isfinite(value):
            raise ValueError(f"rho must be one finite number, or a scalar prior; got {spec!r}")
        return float(value)
    if Prior.checked(spec, "rho").shape != ():
        raise ValueError("rho must be a scalar prior. Each output gets its own ρ from it")
    return spec


@dataclass(frozen=True)
class Multiplier(Tree):
    """ρ for each output. On the log scale, it adds log ρ."""

    rho: Array
    on_log_scale: bool

    @classmethod
    def register(cls, spec: Any, assembly: Assembly) -> "Multiplier":
        """Add ρ to the current model if it is unknown. It is 1 for outputs without a δ."""
        outputs, dims = assembly.outputs, assembly.output_dims
        on_log_scale = assembly.data.measured is not None
        if on_log_scale and (Prior(spec).support[0] < 0 if is_prior(spec) else spec <= 0):
            raise ValueError("on the log scale rho must be positive: try pm.LogNormal.dist(0, 0.2)")
        if is_prior(spec):
            shape = (len(outputs),) * len(dims)
            one = np.full(shape, Prior(spec).free_near(np.ones(())))
            dist = change_dist_size(spec, shape)
            spec = register(f"{assembly.name}_rho", dist, dims=dims or None, centre=one, width=0.1)
        return cls(pt.ones(assembly.data.values.shape[1])[outputs].set(spec), on_log_scale)

    def on_terms(self, terms: tuple[Term, ...], data: Observations) -> tuple[Term, ...]:
        """Apply it to the terms of the simulator and of its errors."""
        rho = self.rho[stored(data.positions // data.x.size).astype("int64")]
        if self.on_log_scale:
            return Term("multiplier", pt.log(rho)), *terms
        return tuple(term.scaled(rho) for term in terms)

    def on_spreads(self, spreads: tuple[Spread, ...], simulator: Array) -> tuple[Spread, ...]:
        """Return the errors at new points, where (ρ − 1) f counts as discrepancy."""
        rho = self.rho[:, None]
        if self.on_log_scale:
            return *spreads, Spread("model_error", pt.log(rho), sample=pt.log(rho))
        excess = (rho - 1) * simulator
        return *(each.scaled(rho) for each in spreads), Spread("model_error", excess, sample=excess)

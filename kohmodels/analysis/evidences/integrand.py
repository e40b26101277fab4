"""What the evidence integrates: prior × likelihood, on the scale that samplers move on."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.transforms import CircularTransform
from pytensor.conditional import ifelse
from pytensor.graph import graph_replace

from kohmodels.analysis.fit import Draws
from kohmodels.graphs.evaluation import evaluate
from kohmodels.quantiles import flatten, unflatten
from kohmodels.simulators.failures import probing

_FEWEST_DRAWS = 20


class Points(NamedTuple):
    """Points on the free scale, along the last axis, with their log densities."""

    free: np.ndarray
    prior: np.ndarray  #: With the Jacobian of the transforms
    likelihood: np.ndarray  #: With any potentials

    @property
    def joint(self) -> np.ndarray:
        return self.prior + self.likelihood


@dataclass(frozen=True, eq=False)
class Integrand:
    """A model that has an evidence, with its posterior draws if there are any."""

    model: pm.Model
    draws: Draws | None

    def __call__(self, free: np.ndarray) -> Points:
        """Evaluate (rows, size) points. Wherever the model fails, it has no density."""
        return self._evaluate(free, np.broadcast_to(self._example, (len(free), self._width)), False)

    @cached_property
    def posterior(self) -> Points:
        """The draws, as (chain, draw, …) arrays."""
        if (draws := self.draws) is None:
            raise ValueError(
                "this method needs posterior draws: pass the result of pm.sample as idata, or "
                "use method='smc', 'laplace', 'importance' or 'monte_carlo', which need none"
            )
        if draws.shape[1] < 8 or draws.count < max(_FEWEST_DRAWS, 2 * self.size + 4):
            raise ValueError(
                f"{draws.shape[0]} chain(s) of {draws.shape[1]} draws are too few for the "
                f"evidence of {self.size} unknowns. Use at least {max(1000, 20 * self.size)}"
            )
        values = flatten(map(draws.of_variable, self.model.free_RVs), (draws.count,))
        points = self._evaluate(np.zeros((draws.count, self.size)), values, True)
        usable = np.isfinite(points.joint) & np.isfinite(points.free).all(axis=1)
        if usable.mean() < 0.99:
            raise ValueError(
                f"the model has no density at {1 - usable.mean():.0%} of the fit's draws. Either "
                "the fit is another model's, or its draws have rounded onto a prior's bound"
            )
        # The odd draw that rounds onto a bound repeats the one before, as a rejection would.
        kept = np.maximum.accumulate(np.where(usable, np.arange(draws.count), usable.argmax()))
        return Points(*(a[kept].reshape(*draws.shape, *a.shape[1:]) for a in points))

    def prior_draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (count, size) draws from the prior, on the free scale."""
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.filterwarnings("ignore", "The effect of Potentials")
            try:
                return np.asarray(pm.draw(self._forward, count, random_seed=rng))
            except NotImplementedError as error:
                raise ValueError(
                    f"this method draws from the priors, and PyMC cannot ({error}). "
                    "Use method='bridge'"
                ) from None

    @property
    def start(self) -> np.ndarray:
        """Where samplers start."""
        return flatten(self._starts[1].values())

    @property
    def size(self) -> int:
        return len(self.start)

    def by_name(self, free: np.ndarray) -> dict[str, np.ndarray]:
        """Split points among the sampler's variables."""
        return unflatten(free, {name: value.shape for name, value in self._starts[1].items()})

    @cached_property
    def _starts(self) -> list[dict[str, np.ndarray]]:
        """Each variable's starting value, on its own scale and then on the free one."""
        model, found = self.model, []
        for free in (False, True):
            values = make_initial_point_expression(
                free_rvs=model.free_RVs,
                rvs_to_transforms=model.rvs_to_transforms,
                initval_strategies=model.rvs_to_initial_values,
                return_transformed=free,
            )
            with probing():
                found.append(dict(zip(map(str, model.value_vars), evaluate(values), strict=True)))
        return found

    @property
    def _example(self) -> np.ndarray:
        return flatten(self._starts[0].values())

    @property
    def _width(self) -> int:
        return len(self._example)

    @cached_property
    def _forward(self) -> pt.TensorVariable:
        """The free coordinates of the model's variables. A transform may depend on other ones."""
        pairs = [(v, self.model.rvs_to_transforms[v]) for v in self.model.free_RVs]
        free = [v if t is None else t.forward(v, *v.owner.inputs) for v, t in pairs]
        return pt.concatenate([value.ravel().astype("float64") for value in free])

    @cached_property
    def _function(self) -> Callable:
        """One compiled function serves points on either scale, since compiling is the cost."""
        model, given = self.model, pt.scalar(dtype="bool")
        free, values = pt.vector(dtype="float64"), pt.vector(dtype="float64")

        def parts(vector: pt.TensorVariable, variables: list, examples: dict) -> dict:
            split = unflatten(vector, {name: value.shape for name, value in examples.items()})
            pairs = zip(variables, split.values(), strict=True)
            return {v: v.type.filter_variable(part.astype(v.dtype)) for v, part in pairs}

        forward = graph_replace(self._forward, parts(values, model.free_RVs, self._starts[0]))
        point = ifelse(
            given, pt.specify_shape(forward, self.size), pt.specify_shape(free, self.size)
        )
        terms = model.logp(model.free_RVs + model.observed_RVs + model.potentials, sum=False)
        sums, count = [term.sum() for term in terms], len(model.free_RVs)
        for variable in model.free_RVs:
            # An angle's density repeats for ever on the free scale, and one turn is its support.
            if isinstance(model.rvs_to_transforms[variable], CircularTransform):
                inside = pt.all(pt.abs(model.rvs_to_values[variable]) <= np.pi)
                sums[0] += pt.switch(inside, 0.0, -np.inf)
        densities = pt.stack([pt.add(0.0, *sums[:count]), pt.add(0.0, 0.0, *sums[count:])])
        densities = graph_replace(densities, parts(point, model.value_vars, self._starts[1]))
        return pm.compile(
            [free, values, given], pt.concatenate([point, densities]), trust_input=True
        )

    def _evaluate(self, free: np.ndarray, values: np.ndarray, given: bool) -> Points:
        function, flag = self._function, np.array(given)
        free, values = (np.array(a, dtype=float, order="C") for a in (free, values))
        results = np.full((len(free), self.size + 2), np.nan)
        with probing(), np.errstate(all="ignore"):
            for row in np.flatnonzero(np.isfinite(free).all(axis=1)):
                try:
                    results[row] = function(free[row], values[row], flag)
                except np.linalg.LinAlgError:  # Samplers reject such points too.
                    continue
        densities = np.where(np.isfinite(results[:, -2:]), results[:, -2:], -np.inf)
        return Points(results[:, :-2], *densities.T)

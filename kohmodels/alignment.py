"""Coordinates in which the posterior is nearly round. They change no density.

Embedded spreads are correlated with each other and with the parameters, which the samplers'
diagonal mass matrix cannot undo. So each variable is seen through its regression on those before
it, under a Laplace approximation. A poor approximation costs speed and nothing else.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.distributions.transforms import _default_transform
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import CircularTransform, Transform
from pymc.model.fgraph import fgraph_from_model, model_free_rv, model_from_fgraph
from pytensor.gradient import NullTypeGradError
from pytensor.graph.traversal import ancestors
from scipy.optimize import minimize

from kohmodels.gaussian.shear import frame_of, shear, unshear
from kohmodels.graphs.evaluation import UNCOMPILED, batched, evaluate
from kohmodels.graphs.routines import Array
from kohmodels.graphs.store import STORE, stored
from kohmodels.graphs.surgery import substitute
from kohmodels.priors import Prior, StartedRV, Stretched, stated_prior
from kohmodels.quantiles import flatten, unflatten

_FEWEST, _MOST = 4, 60  # Unknowns. Fewer mix well as they are, and more make the fit slow.
_DRAWS_AN_UNKNOWN = 40
_STEP = 1e-4  # For the curvature, in coordinates that are already of about unit scale.
_START_WIDTH = 2.0  # In posterior sds: wide enough for R-hat to mean something.
_KNEE = 0.3  # In posterior sds. A sharper one is a wall, and a softer one leaves a long tail.


def aligned(model: pm.Model) -> pm.Model:
    """Return the same model in better coordinates, or as it is if none are found."""
    members = [_Member.of(model, v) for v in model.free_RVs if _can_align(model, v)]
    # An improper variable cannot be drawn, so no proper one may come after it.
    members.sort(key=lambda member: member.prior.is_improper)
    size = sum(member.prior.typical.size for member in members)
    if not _FEWEST <= size <= _MOST or (points := _laplace_draws(model)) is None:
        return model
    seen = [member.seen(member.variable, member.prior) for member in members]
    draws = batched(model.value_vars, model.replace_rvs_by_values(seen))(*points)
    if not all(np.isfinite(each).all() and np.ptp(each, axis=0).all() for each in draws):
        return model
    with model:
        frames = [
            stored(frame_of(own, draws[:k], _KNEE * member.is_sd, _START_WIDTH))
            for k, (member, own) in enumerate(zip(members, draws, strict=True))
        ]
    return _rebuilt(model, members, frames)


@dataclass(frozen=True)
class _Member:
    variable: Array
    prior: Prior
    is_sd: bool  #: Whether it is an sd under a default prior, which lets it come near zero

    @classmethod
    def of(cls, model: pm.Model, variable: Array) -> "_Member":
        is_sd = isinstance(model.rvs_to_transforms[variable], Stretched)
        return cls(variable, Prior(stated_prior(variable)), is_sd)

    def seen(self, value: Array, prior: Prior) -> Array:
        """Return the vector that later variables are regressed on."""
        return (value if self.is_sd else prior.to_free(value)).ravel()


def _can_align(model: pm.Model, variable: Array) -> bool:
    """Leave out what has a geometry of its own: simplexes, angles, and priors with parents."""
    parents = set(ancestors(variable.owner.inputs)) & set(model.free_RVs)
    is_angle = isinstance(_own_transform(stated_prior(variable)), CircularTransform)
    return variable.owner.op.ndim_supp == 0 and not parents and not is_angle


def _own_transform(dist: Array) -> Transform | None:
    return _default_transform(dist.owner.op, dist)


def _laplace_draws(model: pm.Model) -> list[np.ndarray] | None:
    """Return some draws of each of the sampler's variables, if the density has a clear peak."""
    start = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=True,
    )
    values = dict(zip(map(str, model.value_vars), evaluate(start), strict=True))
    shapes, cost = {name: value.shape for name, value in values.items()}, -model.logp()
    try:
        outputs = [cost, *pt.grad(cost, model.value_vars)]
    except (NotImplementedError, NullTypeGradError):  # PyMC samples such a model by slices.
        return None
    function = pytensor.function(model.value_vars, outputs, mode=UNCOMPILED)

    def cost_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            value, *slopes = function(*unflatten(point, shapes).values())
        except np.linalg.LinAlgError:  # Samplers reject such points too.
            return np.inf, np.zeros(len(point))
        return (value, flatten(slopes)) if np.isfinite(value) else (np.inf, np.zeros(len(point)))

    with np.errstate(all="ignore"):
        found = _peak(cost_and_slope, flatten(values.values()))
    if found is None:
        return None
    peak, root = found
    normals = np.random.default_rng(0).normal(size=(_DRAWS_AN_UNKNOWN * len(peak), len(peak)))
    normals = np.linalg.qr(normals - normals.mean(axis=0))[0] * np.sqrt(len(normals))
    return list(unflatten(peak + normals @ root.T, shapes).values())


def _peak(cost_and_slope: Callable, start: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the least cost's place, and a square root of the inverse curvature there."""
    options = {"gtol": 1e-2, "maxiter": 100}
    best = minimize(cost_and_slope, start, jac=True, method="BFGS", options=options)
    slopes = np.array([cost_and_slope(best.x + step)[1] for step in _STEP * np.eye(len(start))])
    curvature = (slopes - best.jac) / _STEP
    if not np.isfinite(curvature).all():
        return None
    sizes, axes = np.linalg.eigh((curvature + curvature.T) / 2)
    root = axes / np.sqrt(sizes)
    return (best.x, root) if np.linalg.norm(best.jac @ root) < 1 else None


def _rebuilt(model: pm.Model, members: Sequence[_Member], frames: Sequence[Array]) -> pm.Model:
    graph, twins = fgraph_from_model(model, inlined_views=True)
    frames = substitute(frames, {model[STORE]: twins[model[STORE]]})
    seen: list[Array] = []
    for member, frame in zip(members, frames, strict=True):
        old, name = twins[member.variable], member.variable.name
        dist = stated_prior(old.owner.inputs[0])
        inputs = [dist, frame, pt.concatenate(seen) if seen else pt.zeros(0)]
        inner = [each.type() for each in inputs]
        op = AlignedRV(inner, [inner[0].copy()], ndim_supp=0)
        op._print_name = dist.owner.op._print_name
        op.transform = Aligned(member.prior.shape, member.is_sd)
        value = pt.tensor(f"{name}_{Aligned.name}__", dtype=dist.dtype, shape=member.prior.shape)
        new = model_free_rv(op(*inputs), value, op.transform, name, *old.owner.op.dims)
        graph.replace(old, new, import_missing=True)
        seen.append(member.seen(new, Prior(dist)))
    return model_from_fgraph(graph, mutate_fgraph=True)


@dataclass(frozen=True)
class Aligned(Transform):
    """A :func:`shear`, followed by the prior's own transform unless the variable is an sd."""

    shape: tuple[int, ...]
    is_sd: bool
    name = "aligned"

    def forward(self, value: Array, dist: Array, frame: Array, earlier: Array) -> Array:
        free = pt.as_tensor(value) if self.is_sd else Prior(dist).to_free(value)
        return unshear(free.ravel(), frame, earlier).reshape(self.shape)

    def backward(self, value: Array, dist: Array, frame: Array, earlier: Array) -> Array:
        free, _ = self._sheared(value, frame, earlier)
        return free if self.is_sd else Prior(dist).from_free(free)

    def log_jac_det(self, value: Array, dist: Array, frame: Array, earlier: Array) -> Array:
        free, total = self._sheared(value, frame, earlier)
        if not self.is_sd and (transform := _own_transform(dist)) is not None:
            total += transform.log_jac_det(free, *dist.owner.inputs)
        return total

    def _sheared(self, value: Array, frame: Array, earlier: Array) -> list[Array]:
        results = shear(pt.as_tensor(value).ravel(), frame, earlier)
        return [each.reshape(self.shape) for each in results]


class AlignedRV(StartedRV):
    """A prior whose other inputs, a frame and the earlier variables, only serve its transform."""

    transform: Aligned


@_logprob.register(AlignedRV)
def _(op: AlignedRV, values: Sequence, dist: Array, *_: Any, **__: Any) -> Array:
    return pm.logp(dist, values[0], warn_rvs=False)


@_support_point.register(AlignedRV)
def _(op: AlignedRV, rv: Array, *inputs: Array) -> Array:
    return op.transform.backward(pt.zeros(op.transform.shape), *inputs)

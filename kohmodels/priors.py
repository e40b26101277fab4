"""Priors: checking them, and adding them to a model on a scale that samplers start well on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import HalfFlatRV, TruncatedNormalRV
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point, support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import CircularTransform, Transform
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from kohmodels.gaussian.stretch import stretch, unstretch
from kohmodels.graphs.evaluation import UNCOMPILED, evaluate
from kohmodels.graphs.store import stored


@dataclass(frozen=True)
class Jeffreys:
    """The improper prior p(σ) ∝ 1/σ on a standard deviation, which is 1/σ² on the variance."""


@dataclass(frozen=True, eq=False)
class OnVariance:
    """A prior that is stated on the square of a standard deviation."""

    prior: Any


def on_variance(prior: Any) -> OnVariance | Jeffreys:
    """State the prior of a standard deviation on its square, as in σ² ~ inverse gamma."""
    return prior if isinstance(prior, Jeffreys) else OnVariance(prior)


def is_distribution(value: Any) -> bool:
    """Tell whether a value is a PyMC random variable, in a model or not."""
    owner = value.owner if isinstance(value, Variable) else None
    return owner is not None and isinstance(owner.op, RandomVariable | SymbolicRandomVariable)


def is_prior(value: Any) -> bool:
    """Tell whether a value describes an unknown, as opposed to a known number or array."""
    return isinstance(value, Variable | Jeffreys | OnVariance)


@dataclass(frozen=True, eq=False)
class Prior:
    """A checked, continuous ``pm.X.dist()``. Its *free* scale is the one that samplers move on."""

    dist: TensorVariable

    @classmethod
    def checked(cls, dist: Any, what: str) -> "Prior":
        """Refuse anything but a continuous distribution that belongs to no model."""
        if not is_distribution(dist):
            raise TypeError(
                f"{what} must be a distribution such as pm.Normal.dist(0, 1), or a number; got "
                f"{dist!r}. For a function of a distribution, use pm.CustomDist.dist(dist=...)"
            )
        if named := [v.name for v in ancestors([dist]) if is_distribution(v) and v.name]:
            raise ValueError(
                f"{what} uses {named[0]!r}, a variable of another model. "
                "Write pm.Normal.dist(0, 1) in place of pm.Normal('name', 0, 1)"
            )
        if not dist.dtype.startswith("float"):
            raise ValueError(f"{what} is discrete, and NUTS needs a continuous prior")
        if isinstance(dist.owner.op, CensoredRV):
            raise ValueError(f"{what} has mass on its bounds, which NUTS misses: use pm.Truncated")
        prior = cls(dist)
        if rvs_in_graph(pm.logp(dist, dist.type(), warn_rvs=False)):
            raise ValueError(
                f"{what} has a distribution among its parameters. For a hierarchy, make that one "
                "a parameter of the simulator, or put km.Discrepancy in a model of your own"
            )
        if not np.isfinite(prior.typical).all():
            raise ValueError(f"{what} has invalid parameters: some are NaN or infinite")
        lower, upper = prior.support
        if not np.all(lower < upper):
            raise ValueError(f"{what} has its lower bound {lower} above its upper bound {upper}")
        try:
            draws = prior.draws
        except ValueError as error:
            reason = str(error).splitlines()[0]
            raise ValueError(f"{what} has invalid parameters: {reason}") from None
        if draws is not None and not np.isfinite(draws).any(axis=0).all():
            raise ValueError(f"{what} is infinitely wide. Give a finite scale, or pm.Flat.dist()")
        # A multivariate prior may fix some entries, as on a correlation matrix's diagonal.
        some = np.all if dist.owner.op.ndim_supp else np.any
        if draws is not None and some((draws == prior.typical).all(axis=0)):
            raise ValueError(f"{what} has no spread. To hold a value fixed, give it as a number")
        return prior

    @cached_property
    def typical(self) -> np.ndarray:
        """A value in the bulk of the prior."""
        return evaluate([support_point(self.dist)])[0].astype(float)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.typical.shape

    @cached_property
    def free_shape(self) -> tuple[int, ...]:
        return evaluate([self.to_free(pt.ones(self.shape))])[0].shape

    @cached_property
    def draws(self) -> np.ndarray | None:
        """Some fixed draws, or None for an improper prior."""
        try:
            many = change_dist_size(self.dist, 256, expand=True)
            return pm.draw(many, random_seed=0, mode=UNCOMPILED)
        except NotImplementedError:
            return None

    @property
    def is_improper(self) -> bool:
        return self.draws is None

    @cached_property
    def support(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of each entry."""
        if isinstance(_default_transform(self.dist.owner.op, self.dist), CircularTransform):
            return np.full(self.shape, -np.pi), np.full(self.shape, np.pi)
        if self.dist.owner.op.ndim_supp > 0:
            simplex = self.free_shape != self.shape
            return np.full(self.shape, 0 if simplex else -np.inf), np.full(
                self.shape, 1 if simplex else np.inf
            )
        ends = [self.from_free(pt.full(self.shape, end)) for end in (-np.inf, np.inf)]
        low, high = evaluate(ends)
        # A variable bounded only above falls as its free coordinate rises.
        bounds = np.where(np.isinf(high), np.sort([low, high], axis=0), [low, high])
        low, high = bounds[0, ...], bounds[1, ...]
        if not isinstance(self.dist.owner.op, TruncatedRV):
            return low, high
        own = Prior(self.untruncated).support  # PyMC's transform knows only the stated bounds.
        return np.maximum(low, own[0]), np.minimum(high, own[1])

    @property
    def untruncated(self) -> TensorVariable:
        """The distribution before any truncation."""
        node, op = self.dist.owner, self.dist.owner.op
        if isinstance(op, TruncatedRV):
            return op.base_rv_op.make_node(*node.inputs[:-2]).default_output()
        if isinstance(op, TruncatedNormalRV):
            return pm.Normal.dist(*op.dist_params(node)[:2], size=op.size_param(node))
        return self.dist

    def to_free(self, value: Any) -> TensorVariable:
        transform = _default_transform(self.dist.owner.op, self.dist)
        value = pt.as_tensor(value)
        return value if transform is None else transform.forward(value, *self.dist.owner.inputs)

    def free_near(self, value: np.ndarray) -> np.ndarray:
        """Return the free coordinates of a value, pulled into the prior's bulk if it is outside."""
        if self.draws is not None:
            value = np.clip(value, self.draws.min(0), self.draws.max(0))
        return evaluate([self.to_free(value)])[0]

    def from_free(self, free: TensorVariable) -> TensorVariable:
        transform = _default_transform(self.dist.owner.op, self.dist)
        return free if transform is None else transform.backward(free, *self.dist.owner.inputs)


class StartedRV(SymbolicRandomVariable):
    """A prior with a chosen starting point, which ``initval`` cannot give without breaking SMC.

    Its inputs are the prior and a frame: the centre and the width of the start, on the free scale.
    """

    name = "started"

    def dist_params(self, node: Any) -> Sequence:
        prior = node.inputs[0].owner
        return prior.op.dist_params(prior)


@_logprob.register(StartedRV)
def _(op: StartedRV, values: Sequence, dist: TensorVariable, frame: Any, **_: Any) -> Any:
    return pm.logp(dist, values[0], warn_rvs=False)


@_support_point.register(StartedRV)
def _(op: StartedRV, rv: TensorVariable, dist: TensorVariable, frame: TensorVariable) -> Any:
    return Prior(dist).from_free(frame[0])


class Standardised(Transform):
    """The prior's own transform, then (free − centre) / width: samplers jitter by about 1."""

    name = "standardised"

    def forward(self, value: Any, dist: TensorVariable, frame: TensorVariable) -> TensorVariable:
        return (Prior(dist).to_free(value) - frame[0]) / frame[1]

    def backward(self, value: Any, dist: TensorVariable, frame: TensorVariable) -> TensorVariable:
        return Prior(dist).from_free(frame[0] + frame[1] * value)

    def log_jac_det(self, value: Any, dist: TensorVariable, frame: TensorVariable) -> Any:
        # Not op.ndim_supp: by now a CustomDist has been inlined into ops that have none.
        batch = pm.logp(dist, dist.type(), warn_rvs=False).ndim
        total = pt.log(frame[1]).sum(axis=tuple(range(batch, dist.ndim)))
        if (transform := _default_transform(dist.owner.op, dist)) is not None:
            total += transform.log_jac_det(frame[0] + frame[1] * value, *dist.owner.inputs)
        return total


class Stretched(Transform):
    """Sees an sd as −m log Φ(−u), where m is its start.

    Where the data allow an sd of zero, its logarithm has a long tail that NUTS crosses slowly. On
    this scale that tail is normal. It suits priors whose upper tail is light.
    """

    name = "stretched"

    def forward(self, value: Any, dist: TensorVariable, frame: TensorVariable) -> TensorVariable:
        return self._each(unstretch, value / pt.exp(frame[0]))

    def backward(self, value: Any, dist: TensorVariable, frame: TensorVariable) -> TensorVariable:
        return pt.exp(frame[0]) * self._each(lambda u: stretch(u)[0], value)

    def log_jac_det(self, value: Any, dist: TensorVariable, frame: TensorVariable) -> Any:
        return frame[0] + self._each(lambda u: stretch(u)[1], value)

    @staticmethod
    def _each(function: Callable, value: Any) -> TensorVariable:
        value = pt.as_tensor(value)
        return function(value.ravel()).reshape(value.type.shape)


class JeffreysRV(HalfFlatRV):
    name = "jeffreys"
    _print_name = ("Jeffreys", r"\operatorname{Jeffreys}")


@_logprob.register(JeffreysRV)
def _(op: JeffreysRV, values: Sequence, *_: Any, **__: Any) -> TensorVariable:
    return pt.switch(values[0] > 0, -pt.log(values[0]), -np.inf)


def stated_prior(variable: TensorVariable) -> TensorVariable:
    """Return a model's variable as the distribution that was stated for it, without its start."""
    return variable.owner.inputs[0] if isinstance(variable.owner.op, StartedRV) else variable


def register(
    name: str,
    dist: TensorVariable,
    *,
    dims: Sequence[str] | None = None,
    centre: ArrayLike | None = None,
    width: ArrayLike = 1.0,
    transform: type[Transform] = Standardised,
) -> TensorVariable:
    """Add a copy of a distribution to the current model, to start within `width` of `centre`."""
    model = pm.modelcontext(None)
    if model.name_for(name) in model.named_vars:
        raise ValueError(f"the name {name!r} is taken by another of the model's variables")
    dist = change_dist_size(dist, (), expand=True)
    if centre is None:
        return model.register_rv(dist, name, dims=dims)
    values = np.stack(np.broadcast_arrays(centre, width))
    frame = stored(values)
    inner = [dist.type(), pt.tensor(shape=values.shape)]
    op = StartedRV(inner, [inner[0].copy()], ndim_supp=dist.owner.op.ndim_supp)
    op._print_name = dist.owner.op._print_name
    started = op(dist, pt.specify_shape(frame, values.shape))
    return model.register_rv(started, name, dims=dims, default_transform=transform())


def check_scale(spec: Any, what: str, *, zero: bool = False) -> Any:
    """Return a standard deviation or a length, known or not, after checking that it is positive."""
    if spec is None or isinstance(spec, Jeffreys) or belongs_to_model(spec):
        return spec
    if isinstance(spec, OnVariance):
        inner = check_scale(spec.prior, f"the variance in {what}", zero=zero)
        return spec if is_prior(inner) else np.sqrt(inner)
    if isinstance(spec, Variable):
        if np.any(Prior.checked(spec, f"the prior of {what}").support[0] < 0):
            raise ValueError(
                f"the prior of {what} allows negative values. "
                "Use one such as pm.HalfNormal.dist or pm.LogNormal.dist"
            )
        return spec
    try:
        values = np.array(spec, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"{what} must be a number or a pm.X.dist() prior, got {spec!r}") from None
    if not np.all(np.isfinite(values) & ((values >= 0) if zero else (values > 0))):
        raise ValueError(
            f"{what} must be finite and {'0 or more' if zero else 'positive'}, got {spec}"
        )
    return values


def register_scale(
    name: str, spec: Any, default: TensorVariable, start: np.ndarray, dims: Sequence[str] = ()
) -> TensorVariable:
    """Return a checked scale as a tensor of the shape of `start`, adding it if it is unknown.

    The default prior, and an improper one, start at `start`; any other at its own centre.
    """
    shape, where = start.shape, tuple(dims) or None
    if isinstance(spec, OnVariance):
        variance = register_scale(f"{name}_squared", spec.prior, default, start**2, dims)
        return pm.Deterministic(name, pt.sqrt(variance), dims=where)
    if spec is None or isinstance(spec, Jeffreys):
        rng = pt.random.shared_rng(seed=None)
        jeffreys = JeffreysRV()(size=shape, rng=rng, return_next_rng=True)[1]
        dist = change_dist_size(default, shape) if spec is None else jeffreys
        transform = Stretched if spec is None else Standardised
        return register(name, dist, centre=np.log(start), dims=where, transform=transform)
    if belongs_to_model(spec):
        return pt.broadcast_to(spec, shape).astype("float64")
    # Checked again, since it may have passed as a variable of some enclosing model.
    prior = Prior.checked(spec, f"the prior of {name}") if is_prior(spec) else None
    given = spec.shape if prior is None else prior.shape
    if given != shape[len(shape) - len(given) :] and np.prod(given) != 1:
        each = f", or shape {shape} over {list(dims)}" if shape else ""
        raise ValueError(f"{name} has shape {given}, but needs one value{each}")
    if prior is None:
        return stored(np.broadcast_to(spec.squeeze() if spec.size == 1 else spec, shape))
    centre = np.log(start) if prior.draws is None else None
    return register(name, change_dist_size(spec, shape), centre=centre, dims=where)


def belongs_to_model(spec: Any) -> bool:
    """Tell whether a tensor is built on the variables of the model being written, if any."""
    model = pm.Model.get_context(error_if_none=False)
    if model is None or not isinstance(spec, Variable) or (is_distribution(spec) and not spec.name):
        return False
    own = model.root.basic_RVs
    return all(v in own for v in ancestors([spec], blockers=own) if is_distribution(v))

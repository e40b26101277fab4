"""A variable whose forward draws and whose density are given apart.

PyMC draws variables in the order in which it transforms them. This lets a group be drawn in the
order of its priors, from drafts that belong to no model, and be sampled in another.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import pymc as pm
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform

from kohmodels.graphs.routines import Array
from kohmodels.graphs.trees import join, split


class Law(Protocol):
    """A tree with the variable's share of the log density, and its map to the real line."""

    def logp(self, value: Array) -> Array: ...
    def start(self) -> Array: ...
    def forward(self, value: Array) -> Array: ...
    def backward(self, free: Array) -> Array: ...
    def log_jac_det(self, free: Array) -> Array: ...


class CarriedRV(SymbolicRandomVariable):
    """Its inputs are the draft, which it returns, and the tensors of its law."""

    name = "carried"
    _print_name = ("Embedded", r"\operatorname{Embedded}")
    skeleton: Law

    def dist_params(self, node: Any) -> Sequence:
        return []


@_logprob.register(CarriedRV)
def _(op: CarriedRV, values: Sequence, draft: Array, *tensors: Array, **_: Any) -> Array:
    return join(op.skeleton, tensors).logp(values[0])


@_support_point.register(CarriedRV)
def _(op: CarriedRV, rv: Array, draft: Array, *tensors: Array) -> Array:
    return join(op.skeleton, tensors).start()


class _ByLaw(Transform):
    name = "free"

    def __init__(self, skeleton: Law) -> None:
        self.skeleton = skeleton

    def forward(self, value: Array, draft: Array, *tensors: Array) -> Array:
        return join(self.skeleton, tensors).forward(value)

    def backward(self, value: Array, draft: Array, *tensors: Array) -> Array:
        return join(self.skeleton, tensors).backward(value)

    def log_jac_det(self, value: Array, draft: Array, *tensors: Array) -> Array:
        return join(self.skeleton, tensors).log_jac_det(value)


def register_carried(name: str, draft: Array, law: Law, dims: Sequence[str] | None = None) -> Array:
    """Add a variable to the current model that is drawn as the draft, and sampled by the law."""
    skeleton, tensors = split(law)
    inner = [tensor.type() for tensor in (draft, *tensors)]
    op = CarriedRV(inner, [inner[0].copy()], ndim_supp=0)
    op.skeleton = skeleton
    return pm.modelcontext(None).register_rv(
        op(draft, *tensors), name, dims=dims, default_transform=_ByLaw(skeleton)
    )

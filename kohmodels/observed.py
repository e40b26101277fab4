"""The observed variable of a model, which also carries what the analyses need to know.

ArviZ wants a leave-one-out term for each observation, and the sampler wants the joint density. So
y's own log density is the vector of those terms, and where observations are dependent a potential
holds the joint density less their sum. The total is exact, and the compiler cancels the terms.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.logprob.abstract import _logprob
from pytensor.gradient import DisconnectedGrad
from pytensor.graph import Apply, FunctionGraph, node_rewriter
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize

from kohmodels.data import Observations
from kohmodels.gaussian.terms import Gaussian
from kohmodels.graphs.routines import Array
from kohmodels.graphs.trees import Tree, changed, join, split
from kohmodels.problem import Problem
from kohmodels.simulators import Response


class Density(Protocol):
    """The distribution of the observations, given the model's other variables."""

    @property
    def independent(self) -> bool:
        """Whether the pointwise terms sum to the joint density."""

    def pointwise(self, y: Array) -> Array:
        """Return log p(yᵢ | y₋ᵢ) for each i."""

    def joint(self, y: Array) -> Array:
        """Return log p(y)."""

    def left_out(self, y: Array) -> tuple[Array, Array]:
        """Return log p(yᵢ | y₋ᵢ) and P(Yᵢ ≤ yᵢ | y₋ᵢ). For NumPy values only."""

    def draw(self, normals: Callable) -> Array:
        """Return new observations, given a source of standard normals of any shape."""


@dataclass(frozen=True)
class Query:
    """A request for a source's error at new points."""

    response: Response
    centre: Array  #: The simulator there, as (outputs, points)
    values: Mapping[str, Any]  #: Example values of the parameters
    normals: Callable | None  #: The source of randomness if a draw is wanted, not moments
    distribution: bool  #: Whether more than moments is wanted
    examples: Callable  #: Evaluates a list of tensors on a few posterior draws
    other: bool = False  #: Whether it is a quantity other than the one observed

    def shaped(self, flat: Array) -> Array:
        """Split a last axis that holds the outputs end to end."""
        shape = len(self.response.outputs), self.response.size
        return pt.as_tensor(flat).reshape((*flat.shape[:-1], *shape))


@dataclass(frozen=True)
class Spread(Tree):
    """One source's error at new points. Arrays end in (outputs, points)."""

    source: str  #: Its share of the variance budget
    mean: Array = 0.0
    variance: Array = 0.0  #: Of the part that the data say nothing about
    sample: Array = 0.0  #: A draw of that part, mean included
    factor: Array = None  #: The loadings on normals that are shared with the observations
    sampled: Array = 0.0  #: The variance that lies in the mean's changes from draw to draw
    law: Any = None  #: The distribution about the mean, where it is known and not normal
    evaluations: int = 1  #: How often it runs the simulator

    def scaled(self, by: Array) -> "Spread":
        """Return the spread of the error times this."""
        powers = {"mean": 1, "variance": 2, "sample": 1, "factor": 1, "sampled": 2}
        given = {k: getattr(self, k) for k in powers if getattr(self, k) is not None}
        return changed(self, **{k: value * by ** powers[k] for k, value in given.items()})


@dataclass(frozen=True)
class Calibration(Tree):
    """Everything that a model says about its observations."""

    data: Observations
    density: Any
    gaussian: Gaussian  #: The sum of the terms, which is the density unless a likelihood says not
    noise: tuple  #: Each output's sd, or None where nothing is known of it
    problem: Problem | None = None
    parameters: Mapping[str, Array] = field(default_factory=dict)
    multiplier: Any = None  #: ρ, if the simulator has such a factor
    fitted: tuple | None = None  #: In a user's own model, which has no problem: the mean at x
    errors: tuple = ()  #: Each has a method ``spread(query)``, in the order of the terms


class ObservedRV(SymbolicRandomVariable):
    """Takes a calibration's tensors as inputs, so a copied or altered model keeps them right."""

    name = "calibration"
    _print_name = ("Calibration", r"\operatorname{Calibration}")
    skeleton: Calibration
    label: str

    def dist_params(self, node: Any) -> Sequence:
        return [pt.add(*[tensor.sum() for tensor in node.inputs[1:]], 0)]


@_logprob.register(ObservedRV)
def _(op: ObservedRV, values: Sequence, rng: Any, *tensors: TensorVariable, **_: Any) -> Array:
    density = join(op.skeleton, tensors).density
    terms = density.pointwise(values[0])
    return _rejecting_nan(terms) if density.independent else _Terms(op.label, taken=False)(terms)


class _Terms(DisconnectedGrad):
    """Marks a variable's leave-one-out terms: its own, or those that the potential takes away."""

    __props__ = ("label", "taken")

    def __init__(self, label: str, taken: bool) -> None:
        self.label, self.taken = label, taken


@register_canonicalize
@node_rewriter([_Terms])
def _cancel_terms(fgraph: FunctionGraph, node: Apply) -> dict | None:
    """PyMC rewrites the two copies differently, so the compiler alone may not see them as equal."""
    pair = [
        n for n in fgraph.apply_nodes if isinstance(n.op, _Terms) and n.op.label == node.op.label
    ]
    users = [user for each in pair for user, _ in fgraph.clients[each.outputs[0]]]
    summed = len(users) == 2 and all(isinstance(user.op, Sum) for user in users)
    if not summed or sorted(each.op.taken for each in pair) != [False, True]:
        return None
    return {user.outputs[0]: pt.zeros((), user.outputs[0].dtype) for user in users}


def _rejecting_nan(log_density: Array) -> Array:
    """Give no density to points where the simulator fails."""
    return pt.switch(pt.isnan(log_density), -float("inf"), log_density)


def observe(name: str, calibration: Calibration, values: TensorVariable) -> TensorVariable:
    """Add the observed variable to the current model."""
    model, rng = pm.modelcontext(None), pt.random.shared_rng(seed=None)
    skeleton, tensors = split(calibration)
    inner, rngs = [tensor.type() for tensor in tensors], [rng]

    def normals(shape: Sequence) -> TensorVariable:
        following, drawn = pt.random.normal(size=shape, rng=rngs[-1], return_next_rng=True)
        rngs.append(following)
        return drawn

    drawn = join(skeleton, inner).density.draw(normals)
    op = ObservedRV([rng, *inner], [rngs[-1], drawn], ndim_supp=1)
    op.skeleton, op.label = skeleton, name
    dim = "observation" if name == "y" else f"{name}_observation"
    model.add_coord(dim, calibration.data.positions)
    y = model.register_rv(op(rng, *tensors)[1], name, observed=values, dims=(dim,))
    if not calibration.density.independent:
        joint = calibration.density.joint(y)
        terms = _Terms(name, taken=True)(calibration.density.pointwise(y))
        rest = _rejecting_nan(joint) - terms.sum()
        pm.Potential(f"{name}_dependence", rest)
    return y


def calibrations_of(model: pm.Model) -> dict[str, Calibration]:
    """Return a model's calibrations, by observed variable. A plain PyMC model has none."""
    if not isinstance(model, pm.model.BaseModel):
        raise TypeError(f"model must be the pm.Model that was sampled, got {type(model).__name__}")
    found = [y for y in model.observed_RVs if isinstance(y.owner.op, ObservedRV)]
    return {y.name: join(y.owner.op.skeleton, y.owner.inputs[1:]) for y in found}


def calibration_of(model: pm.Model, var_name: str | None = None) -> tuple[str, Calibration]:
    """Return the name of a model's observed variable, and its calibration."""
    found = calibrations_of(model)
    if not found:
        raise ValueError("the model has no observations from a kohmodels factory or part")
    if var_name not in found and (var_name is not None or len(found) > 1):
        raise ValueError(f"var_name must be one of the observed variables {list(found)}")
    name = var_name or next(iter(found))
    return name, found[name]


def observed_part(outputs: Sequence[Array], data: Observations, keep: Callable) -> Array:
    """Return each output's values at its observed rows, as one vector along the last axis.

    `keep` turns an array of the data's size into a tensor.
    """
    parts = [
        outputs[k] if len(rows) == data.x.size else outputs[k][..., keep(rows).astype("int64")]
        for k, rows in data.rows.items()
    ]
    return pt.concatenate(parts, axis=-1)

"""The polynomial degree of a graph, read from its structure."""

from collections.abc import Sequence

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import basic, elemwise, extra_ops, math, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

_LINEAR = (
    ps.Add, ps.Sub, ps.Neg, ps.Identity, ps.Second, elemwise.DimShuffle, math.Sum,
    basic.Alloc, basic.Join, basic.MakeVector, Reshape, SpecifyShape,
    subtensor.Subtensor, subtensor.AdvancedSubtensor,
    subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor,
)  # fmt: skip


def polynomial_degree(outputs: Sequence[Variable], inputs: Sequence[Variable]) -> float:
    """Return a bound on the outputs' total degree in the inputs: infinity if there is none.

    Values could not tell this, since max(θ, 0) is linear wherever it has been tried.
    """
    degrees: dict[Variable, float] = dict.fromkeys(inputs, 1)
    for node in toposort(outputs):
        given = [degrees.get(variable, 0) for variable in node.inputs]
        if any(given):
            degrees.update(dict.fromkeys(node.outputs, _degree(node, given)))
    return max(degrees.get(output, 0) for output in outputs)


def _degree(node: Apply, given: list[float]) -> float:
    op = node.op.scalar_op if isinstance(node.op, elemwise.Elemwise) else node.op
    op = op.core_op if isinstance(op, Blockwise) else op
    if isinstance(op, Shape | Shape_i):
        return 0
    if isinstance(op, _LINEAR) or (isinstance(op, extra_ops.CumOp) and op.mode == "add"):
        return max(given)
    if isinstance(op, ps.Mul | math.Dot):
        return sum(given)
    if isinstance(op, ps.Sqr):
        return 2 * given[0]
    if (isinstance(op, ps.TrueDiv) and not given[1]) or (
        isinstance(op, ps.Switch) and not given[0]
    ):
        return max(given)
    if isinstance(op, ps.Pow):
        power = node.inputs[1]
        while power.owner and isinstance(power.owner.op, elemwise.DimShuffle):
            power = power.owner.inputs[0]
        if isinstance(power, Constant) and np.all((power.data >= 1) & (power.data % 1 == 0)):
            return given[0] * float(power.data.max())
    return np.inf

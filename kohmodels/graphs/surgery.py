"""Rebuilding a graph on other inputs."""

from collections.abc import Mapping, Sequence

import pytensor.tensor as pt
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort

from kohmodels.graphs.store import stored

# Shorter constants may be shapes, which must stay constant.
_SHORTEST_DATA, _LARGE = 5, 64


def substitute(outputs: Sequence[Variable], replacements: Mapping) -> list[Variable]:
    """Return the outputs with some inputs replaced, by tensors whose static shapes may differ."""
    new = dict(replacements)
    for node in toposort(outputs, blockers=list(replacements)):
        if any(variable in new for variable in node.inputs):
            inputs = [new.get(variable, variable) for variable in node.inputs]
            twin = node.clone_with_new_inputs(inputs, strict=False)
            new.update(zip(node.outputs, twin.outputs, strict=True))
    return [new.get(output, output) for output in outputs]


def with_data_stored(outputs: Sequence[Variable], size: int) -> list[Variable]:
    """Move every constant that is large, or has an axis of this size, into the store."""
    replacements = {}
    for variable in graph_inputs(outputs):
        is_array = isinstance(variable, Constant) and isinstance(variable, pt.TensorVariable)
        if is_array and (
            variable.data.size >= _LARGE or (size in variable.type.shape and size >= _SHORTEST_DATA)
        ):
            units = [axis for axis, unit in enumerate(variable.broadcastable) if unit]
            moved = stored(variable.data).astype(variable.dtype)
            replacements[variable] = pt.specify_broadcastable(moved, *units)
    return substitute(outputs, replacements)

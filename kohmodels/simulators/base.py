"""What the rest of the library asks of a simulator: its outputs at some points, as a graph."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kohmodels.data import Inputs
from kohmodels.graphs.evaluation import evaluate
from kohmodels.graphs.surgery import substitute, with_data_stored


class Simulator(ABC):
    """A function f(x; θ)."""

    @abstractmethod
    def graph(self, x: Inputs, parameters: Mapping[str, Any]) -> Any:
        """Return a tensor, or a dict of them by output. Unknown parameters come as tensors."""

    def check_names(self, names: list[str]) -> None:  # noqa: B027
        """Refuse parameters that this simulator does not take, or the lack of one that it needs."""

    def verify(self, x: Inputs, response: "Response", values: Mapping[str, Any]) -> None:  # noqa: B027
        """Refuse a graph that does not do what the user meant, at these parameter values."""


@dataclass(frozen=True, eq=False)
class Response:
    """A simulator at fixed points, as a function of placeholders for the unknown parameters."""

    placeholders: Mapping[str, TensorVariable]
    outputs: Mapping[Hashable, TensorVariable]  #: Vectors; a single unnamed one has the key None
    size: int

    @classmethod
    def of(
        cls,
        simulator: Simulator,
        x: Inputs,
        example: Mapping[str, np.ndarray],
        fixed: Mapping[str, Any],
        *,
        any_size: bool = False,
    ) -> "Response":
        """Build the graph, and check its shape at example values of the unknown parameters."""
        placeholders = {k: pt.tensor(k, dtype="float64", shape=v.shape) for k, v in example.items()}
        result = simulator.graph(x, {**fixed, **placeholders})
        tensors = dict(result) if isinstance(result, Mapping) else {None: result}
        values = cls(placeholders, tensors, x.size).at(example)
        shapes = {name: value.shape for name, value in values.items()}
        size = max(shape[0] if shape else 1 for shape in shapes.values()) if any_size else x.size
        if x.given is None and size == 1 and len(shapes.get(None, ())) == 1:
            tensors, shapes = {None: tensors[None][None]}, {None: (1, *shapes[None])}
        if len(shape := shapes.get(None, ())) == 2 and shape[0] == size and shape[1] > 1:
            if shape[1] == size and getattr(x.given, "shape", None) == (size, 1):
                raise ValueError(_wrong_shape(None, shape, size))
            tensors = {k: tensors[None][:, k] for k in range(shape[1])}
            shapes = dict.fromkeys(tensors, (size,))
        outputs = {name: _vector(name, tensors[name], shapes[name], size) for name in tensors}
        return cls(placeholders, outputs, size)

    def __call__(self, parameters: Mapping[str, Any]) -> dict[Hashable, TensorVariable]:
        """Return the outputs as functions of these tensors."""
        new = {old: pt.as_tensor(parameters[name]) for name, old in self.placeholders.items()}
        return dict(zip(self.outputs, substitute(list(self.outputs.values()), new), strict=True))

    def at(self, values: Mapping[str, Any]) -> dict[Hashable, np.ndarray]:
        """Return the outputs at these parameter values."""
        try:
            return dict(zip(self.outputs, evaluate(list(self(values).values())), strict=True))
        except (ValueError, IndexError, AssertionError) as error:
            reason = str(error).splitlines()[0]
            raise ValueError(f"the simulator fails at {dict(values)}: {reason}") from None

    def stored(self) -> "Response":
        """Return this response with its data in the current model's store."""
        outputs = with_data_stored(list(self.outputs.values()), self.size)
        return Response(self.placeholders, dict(zip(self.outputs, outputs, strict=True)), self.size)


def _vector(name: Hashable, tensor: TensorVariable, shape: tuple, size: int) -> TensorVariable:
    tensor = tensor.astype("float64")
    if shape == ():
        return tensor + np.zeros(size)
    if shape not in ((size,), (size, 1)):
        raise ValueError(_wrong_shape(name, shape, size))
    return tensor if shape == (size,) else tensor[:, 0]


def _wrong_shape(name: Hashable, shape: tuple, size: int) -> str:
    which = "output" if name is None else f"output {name!r}"
    return (
        f"the simulator's {which} has shape {shape}, but there are {size} points. Return shape "
        f"({size},), or for several outputs ({size}, k) or a dict of vectors"
    )

"""What the rest of the library asks of a simulator: its outputs at some points, as a graph."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import vectorize_graph
from pytensor.tensor import TensorVariable

from kohmodels.data import Inputs, Observations
from kohmodels.graphs.degree import polynomial_degree
from kohmodels.graphs.evaluation import evaluate
from kohmodels.graphs.surgery import substitute, with_data_stored
from kohmodels.priors import Prior


class Simulator(ABC):
    """A function f(x; θ)."""

    @abstractmethod
    def graph(self, x: Inputs, parameters: Mapping[str, Any]) -> Any:
        """Return a tensor, or a dict of them by output. Unknown parameters come as tensors."""

    @property
    def resolution(self) -> float | None:
        """The finest relative step that it resolves, if it is costly and inexact, else None."""
        return None

    @property
    def work(self) -> int:
        """About how many numbers its graph holds for one evaluation, besides the outputs."""
        return 0

    def given(
        self,
        x: Inputs,
        unknowns: Mapping[str, Prior],
        fixed: Mapping[str, Any],
        data: Observations | None = None,
    ) -> "Simulator":
        """Return this simulator made ready for a problem's priors and data."""
        return self

    def degree(self, names: Sequence[str]) -> float:
        """Return its total degree in these parameters, if it knows itself to be a polynomial."""
        return np.inf

    def typical_error(self, response: "Response") -> np.ndarray:
        """Return how far each output may be from that of the simulator that this stands for."""
        return np.zeros(len(response.outputs))

    def indices(
        self, response: "Response", nodes: Mapping[str, np.ndarray], weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """Return the first and total Sobol indices and the variance, if they have a closed form.

        `nodes` and `weights` are a quadrature rule for each unknown entry's prior.
        """
        return None

    def accepted(self, names: list[str]) -> list[str]:
        """Return those of the parameters that this simulator takes."""
        return names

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
    simulator: Simulator
    x: Inputs
    example: Mapping[str, np.ndarray]
    fixed: Mapping[str, Any]
    plain: "Response | None" = None  #: If the outputs are logarithms, what they were taken of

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
        raw = cls(placeholders, tensors, x.size, simulator, x, example, fixed)
        shapes = {name: value.shape for name, value in raw.at(example).items()}
        size = max(shape[0] if shape else 1 for shape in shapes.values()) if any_size else x.size
        if x.given is None and size == 1 and len(shapes.get(None, ())) == 1:
            tensors, shapes = {None: tensors[None][None]}, {None: (1, *shapes[None])}
        if len(shape := shapes.get(None, ())) == 2 and shape[0] == size and shape[1] > 1:
            if shape[1] == size and getattr(x.given, "shape", None) == (size, 1):
                raise ValueError(_wrong_shape(None, shape, size))
            tensors = {k: tensors[None][:, k] for k in range(shape[1])}
            shapes = dict.fromkeys(tensors, (size,))
        outputs = {name: _vector(name, tensors[name], shapes[name], size) for name in tensors}
        return replace(raw, outputs=outputs, size=size)

    def varied(self, example: Mapping[str, np.ndarray], fixed: Mapping[str, Any]) -> "Response":
        """Return this with some arguments unknown, like these examples, and others fixed."""
        names = self.simulator.accepted([*example, *fixed])
        example, fixed = ({k: v for k, v in d.items() if k in names} for d in (example, fixed))
        same = all(
            k in self.example and v.shape == self.example[k].shape for k, v in example.items()
        )
        if same and not fixed:
            return self
        arguments = {**self.example, **example}, {**self.fixed, **fixed}
        other = Response.of(self.simulator, self.x, *arguments, any_size=self.size != self.x.size)
        return other.like(self)

    def like(self, other: "Response") -> "Response":
        """Return this with another's order of outputs, and on its scale."""
        ordered = self.in_order(list(other.outputs))
        return ordered if other.plain is None else ordered.logarithms()

    def logarithms(self) -> "Response":
        """Return this on the log scale. Where an output is not positive, the model fails."""
        return replace(self, outputs={k: pt.log(v) for k, v in self.outputs.items()}, plain=self)

    def degree(self, names: Sequence[str]) -> float:
        """Return a bound on the outputs' total degree in these parameters, or infinity."""
        inputs = [tensor for name, tensor in self.placeholders.items() if name in names]
        read = polynomial_degree(list(self.outputs.values()), inputs)
        return read if self.plain else min(read, self.simulator.degree(names))

    def in_order(self, names: Sequence[Hashable]) -> "Response":
        """Return this with its outputs in the given order."""
        if missing := [name for name in names if name not in self.outputs]:
            raise ValueError(f"the simulator must always return the output {missing[0]!r}")
        return replace(self, outputs={name: self.outputs[name] for name in names})

    def over(self, parameters: Mapping[str, Any], moved: Mapping[str, Any], count: Any) -> list:
        """Return (count, size) outputs, where each moved parameter has a leading axis of cases."""
        cases = {old: moved[name] for name, old in self.placeholders.items() if name in moved}
        rest = {
            old: pt.as_tensor(parameters[k])
            for k, old in self.placeholders.items()
            if k not in moved
        }
        outputs = substitute(vectorize_graph(list(self.outputs.values()), cases), rest)
        return [v if v.ndim == 2 else pt.broadcast_to(v, (count, v.shape[0])) for v in outputs]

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
        outputs = with_data_stored(list(self.outputs.values()), self.x.size)
        return replace(self, outputs=dict(zip(self.outputs, outputs, strict=True)))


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

"""A kernel's unknowns: checking them, and adding them to a model with defaults from the data."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from kohmodels.graphs.store import stored
from kohmodels.priors import Jeffreys, OnVariance, check_scale, is_distribution, register_scale

_LENGTH_SPREAD = 0.8  # The log sd of a default length.


@dataclass(frozen=True)
class Scales:
    """What a kernel needs to know of the data, to choose default priors and name its unknowns."""

    name: str  #: The prefix of the model's variables
    inputs: tuple[Hashable, ...]
    centre: np.ndarray  #: Of each input. Points count from it.
    spans: np.ndarray  #: The range of each input
    size: np.ndarray  #: How large the process may be: a number, or one for each output
    start: np.ndarray  #: A first guess at its size, of the same shape
    output_dims: tuple[str, ...]
    #: For each function that scales a process: its column in the points, and its rms in the data
    weights: Sequence[tuple[Callable, int, float]] = ()
    length_share: float = 0.5  #: A default length's median, as a share of the span
    has_amplitude: bool = True  #: If not, another factor carries it, and the default is `size`

    @property
    def outputs(self) -> list[tuple[int, ...]]:
        """The index of each output in an unknown."""
        return list(np.ndindex(self.size.shape))

    def axes(self, inputs: Sequence[Hashable] | None) -> list[int]:
        """Return the positions of a kernel's inputs."""
        return [self.inputs.index(name) for name in inputs or self.inputs]

    def axis(self, inputs: Sequence[Hashable] | None, kernel: str) -> int:
        """Return the position of the input of a kernel that takes only one."""
        if len(axes := self.axes(inputs)) > 1:
            raise ValueError(
                f"{kernel} takes one input: name it with inputs=, from {list(self.inputs)}"
            )
        return axes[0]

    def times(self, factor: float) -> "Scales":
        """Return the scales of a process that is this many times as large."""
        return replace(self, size=factor * self.size, start=factor * self.start)

    def amplitude(self, spec: Any) -> TensorVariable:
        """Add an amplitude for each output. The default is half-normal, with the size as scale."""
        spec = np.asarray(self.size) if spec is None and not self.has_amplitude else spec
        default = pm.HalfNormal.dist(stored(self.size))
        return register_scale(f"{self.name}_amplitude", spec, default, self.start, self.output_dims)

    def length(
        self, spec: Any, median: Any, inputs: Sequence[Hashable] = (), label: str = "length"
    ) -> TensorVariable:
        """Add a length for each output, and each of several inputs. The default is log-normal."""
        dims = self.output_dims
        if len(inputs) > 1:
            dims += ("input" if self.name == "discrepancy" else f"{self.name}_input",)
            pm.modelcontext(None).add_coord(dims[-1], inputs)
        default = pm.LogNormal.dist(stored(np.log(median)), _LENGTH_SPREAD)
        start = np.broadcast_to(median, self.size.shape + np.shape(median))
        return register_scale(f"{self.name}_{label}", spec, default, start, dims)


def checked(spec: Any, name: str) -> Any:
    """Return an amplitude, a length or a period, after checking it."""
    if isinstance(spec, Jeffreys):
        raise ValueError(
            f"a Jeffreys prior on a kernel's {name} makes the posterior improper, since the data "
            "cannot rule out its extremes. Use a proper prior, or the default"
        )
    if callable(spec) and not isinstance(spec, Variable):
        raise TypeError(
            f"a kernel's {name} is a number or a prior. For an amplitude that varies with x, use "
            "km.kernels.Scaled(function, kernel)"
        )
    return check_scale(spec, f"the kernel's {name}")


def stated(spec: Any, default: float | None = None) -> TensorVariable:
    """Return an unknown as ``pm.gp`` takes it: a number, or a variable of the user's model."""
    spec = default if spec is None else spec
    if spec is None or isinstance(spec, OnVariance) or (is_distribution(spec) and not spec.name):
        raise TypeError(
            "as a pm.gp covariance, a kernel takes numbers or the model's own variables for its "
            f"amplitude and length, not priors or defaults; got {spec!r}"
        )
    return pt.as_tensor(spec)


def one_column(points: TensorVariable) -> TensorVariable:
    """Refuse the points of ``pm.gp`` if they have several inputs."""
    if points.type.shape[1] not in (1, None):
        raise ValueError("this kernel takes one input: give its column's number as inputs=")
    return points

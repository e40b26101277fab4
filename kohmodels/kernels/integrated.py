"""Processes that start at an origin and keep their trend: integrals, and the random walk."""

import math
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
from pytensor.tensor import TensorVariable

from kohmodels.graphs.routines import Array
from kohmodels.graphs.store import stored
from kohmodels.graphs.trees import changed
from kohmodels.kernels import lines
from kohmodels.kernels.base import Kernel, as_names
from kohmodels.kernels.scales import Scales, checked, one_column, stated
from kohmodels.kernels.stationary import SquaredExponential, Stationary

_FAR = 10.0  # In spans.
_LENGTH_SHARE = 0.7  # Of the span. A derivative is taken to vary more slowly than δ itself would.


@dataclass(frozen=True, eq=False)
class Integrated(Kernel):
    """δ's slope or curvature is the Gaussian process g, so δ keeps its trend beyond the data.

    With `order` p and `origin` o, δ(x) = ∫ₒˣ (x − s)ᵖ⁻¹ g(s) ds. So δ(o) = 0, and for order 2
    δ′(o) = 0 too.

    Parameters
    ----------
    kernel
        That of g: a squared exponential (the default) or a Matérn, of one input. Its amplitude is
        in the units of the derivative. By default it is half-normal with scale p! S / Rᵖ: a
        constant g of that size takes δ to the usual default scale S at the farthest data point, R
        from the origin. The default length is log-normal about 0.7 of the input's range.
    order
        1 or 2.
    origin
        Where the simulator is known to be right, in the input's units.
    inputs
        The name of the one column that it depends on, unless `kernel` gives it.
    """

    kernel: Any = None
    order: int = 2
    origin: Any = 0.0
    _: KW_ONLY
    inputs: Any = None

    # Set by bind.
    axis: int = field(default=0, init=False, repr=False)
    start: float = field(default=0.0, init=False, repr=False)  #: The origin, as a number
    growth: Array = field(default=1.0, init=False, repr=False)  #: Rᵖ / p!

    def __post_init__(self) -> None:
        kernel = SquaredExponential() if self.kernel is None else self.kernel
        if not isinstance(kernel, Stationary):
            raise TypeError(
                "Integrated takes a SquaredExponential, Matern52 or Matern32, got "
                f"{kernel!r}. The integral of a sum is the sum of Integrated kernels"
            )
        if isinstance(self.order, bool) or self.order not in (1, 2):
            raise ValueError(f"order must be 1 or 2, got {self.order!r}")
        if self.inputs is not None:
            if kernel.inputs not in (None, as_names(self.inputs)):
                raise ValueError(f"inputs is {self.inputs!r}, but the kernel's are {kernel.inputs}")
            kernel = replace(kernel, inputs=self.inputs)
        self.__dict__.update(
            kernel=kernel,
            order=int(self.order),
            origin=_number(self.origin),
            inputs=kernel.inputs,
            smoothness=kernel.smoothness + self.order,
        )

    def bind(self, scales: Scales) -> tuple[Self, ...]:
        axis = scales.axis(self.inputs, "Integrated")
        origin, reach = _from_origin(self.origin, scales, axis)
        growth = reach**self.order / math.factorial(self.order)
        bound = self.kernel.bind(replace(scales.times(1 / growth), length_share=_LENGTH_SHARE))
        place = {"axis": axis, "start": origin, "origin": stored(origin), "growth": stored(growth)}
        return tuple(changed(self, kernel=kernel, **place) for kernel in bound)

    def stated(self, points: TensorVariable) -> Self:
        return changed(self, kernel=self.kernel.stated(one_column(points)))

    def block(self, rows: Array, columns: Array | None = None) -> Array:
        inner, axis = self.kernel, self.axis
        settings = inner.length[axis], self.origin, inner.profile, self.order
        return inner.amplitude**2 * lines.block(lines.integrated, rows, columns, axis, *settings)

    @property
    def states_amplitude(self) -> bool:
        return self.kernel.states_amplitude

    @property
    def resolution(self) -> tuple[Array, Array, int] | None:
        if self.kernel.resolution is None:
            return None
        return self.kernel.amplitude * self.growth, self.kernel.length, self.order

    def is_resolved_above(self, shortest: Array) -> bool:
        return self.kernel.is_resolved_above(shortest)

    @property
    def shape_length(self) -> tuple[Array, Callable[[float], Kernel]]:
        length, inner = self.kernel.shape_length
        return length, lambda ell: changed(self, kernel=inner(ell), origin=self.start)


@dataclass(frozen=True, eq=False)
class RandomWalk(Kernel):
    """δ has independent increments from δ(origin) = 0: k = a² min(|x − o|, |x' − o|) on one side.

    It has no slope, and beyond the data it stays level while its variance grows.

    Parameters
    ----------
    amplitude
        The sd a of δ's change over one unit of x: a number or a prior. The default is half-normal,
        and takes δ to the usual default scale at the farthest data point.
    origin
        Where the simulator is known to be right, in the input's units.
    inputs
        The name of the one column that it depends on.
    """

    amplitude: Any = None
    _: KW_ONLY
    origin: Any = 0.0
    inputs: Any = None

    axis: int = field(default=0, init=False, repr=False)
    smoothness = 0

    def __post_init__(self) -> None:
        amplitude, origin = checked(self.amplitude, "amplitude"), _number(self.origin)
        self.__dict__.update(amplitude=amplitude, origin=origin, inputs=as_names(self.inputs))

    def bind(self, scales: Scales) -> tuple[Self, ...]:
        axis = scales.axis(self.inputs, "RandomWalk")
        origin, reach = _from_origin(self.origin, scales, axis)
        amplitude, origin = scales.times(reach**-0.5).amplitude(self.amplitude), stored(origin)
        return tuple(
            changed(self, amplitude=amplitude[k], axis=axis, origin=origin) for k in scales.outputs
        )

    def stated(self, points: TensorVariable) -> Self:
        one_column(points)
        return changed(self, amplitude=stated(self.amplitude, 1.0))

    def block(self, rows: Array, columns: Array | None = None) -> Array:
        settings = self.axis, 1.0, self.origin, lines.WHITE, 1
        return self.amplitude**2 * lines.block(lines.integrated, rows, columns, *settings)


def _from_origin(origin: float, scales: Scales, axis: int) -> tuple[Any, float]:
    """Return the origin as points count, and the distance to the farthest observation."""
    offset = origin - scales.centre[axis]
    if abs(offset) > _FAR * scales.spans[axis]:
        warnings.warn(
            f"the kernel's origin is {origin:g}, far from the data near {scales.centre[axis]:g}, "
            "so it says next to nothing of δ there. Set origin= to where the simulator is right",
            UserWarning,
            stacklevel=2,
        )
    return offset, abs(offset) + scales.spans[axis] / 2


def _number(origin: Any) -> float:
    if not isinstance(origin, int | float | np.number) or not np.isfinite(origin):
        raise TypeError(f"origin must be one finite number, got {origin!r}")
    return float(origin)

"""A process that repeats."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

from pytensor.tensor import TensorVariable

from kohmodels.graphs.routines import Array
from kohmodels.graphs.trees import changed
from kohmodels.kernels import lines
from kohmodels.kernels.base import Kernel, as_names
from kohmodels.kernels.scales import Scales, checked, one_column, stated

_MEDIAN_LENGTH = 0.5


@dataclass(frozen=True, eq=False)
class Periodic(Kernel):
    """k(x, x') = a² exp(−sin²(π (x − x') / T) / 2ℓ²), as in ``pm.gp.cov.Periodic``.

    Parameters
    ----------
    amplitude
        The sd a of the process, as for the other kernels.
    length
        ℓ, which has no units: δ changes over about ℓ T / π. The default is log-normal about 0.5,
        with a log sd of 0.8.
    period
        T, in the input's units: a number, or a prior narrow enough to leave one mode.
    inputs
        The name of the one column that it depends on.
    """

    amplitude: Any = None
    length: Any = None
    _: KW_ONLY
    period: Any = None
    inputs: Any = None

    axis: int = field(default=0, init=False, repr=False)
    smoothness = float("inf")

    def __post_init__(self) -> None:
        if self.period is None:
            raise TypeError("Periodic needs period=, in the input's units: 12 for months, say")
        for name in ("amplitude", "length", "period"):
            self.__dict__[name] = checked(getattr(self, name), name)
        self.__dict__["inputs"] = as_names(self.inputs)

    def bind(self, scales: Scales) -> tuple[Self, ...]:
        axis = scales.axis(self.inputs, "Periodic")
        amplitude = scales.amplitude(self.amplitude)
        length = scales.length(self.length, _MEDIAN_LENGTH)
        period = scales.length(self.period, scales.spans[axis], label="period")
        return tuple(
            changed(self, amplitude=amplitude[k], length=length[k], period=period[k], axis=axis)
            for k in scales.outputs
        )

    def stated(self, points: TensorVariable) -> Self:
        one_column(points)
        length, period = stated(self.length), stated(self.period)
        amplitude = stated(self.amplitude, 1.0)
        return changed(self, amplitude=amplitude, length=length, period=period)

    def block(self, rows: Array, columns: Array | None = None) -> Array:
        settings = self.axis, self.length, self.period
        return self.amplitude**2 * lines.block(lines.periodic, rows, columns, *settings)

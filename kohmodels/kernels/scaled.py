"""A process whose amplitude varies with x."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Self

from kohmodels.graphs.routines import Array, namespace
from kohmodels.graphs.trees import changed
from kohmodels.kernels.base import Kernel
from kohmodels.kernels.functionals import ORDER
from kohmodels.kernels.leibniz import product
from kohmodels.kernels.scales import Scales
from kohmodels.kernels.stationary import SquaredExponential

#: A point carries each scaling function's derivatives of the orders below this, as extra columns.
WEIGHT_ORDERS = 4


@dataclass(frozen=True, eq=False)
class Scaled(Kernel):
    """δ(x) = s(x) g(x), so k(x, x') = s(x) s(x') k_g(x, x').

    Parameters
    ----------
    function
        s, as any Python function of x in the form that the simulator receives. It may use only
        the inputs that δ depends on. Constraints on derivatives need it smooth near their points.
    kernel
        That of g, by default a squared exponential. Its default amplitude is divided by the root
        mean square of s in the data, so the units of s do not matter.
    """

    function: Callable
    kernel: Any = None

    column: int = field(default=0, init=False, repr=False)  #: Of s in the points. Set by bind.

    def __post_init__(self) -> None:
        kernel = SquaredExponential() if self.kernel is None else self.kernel
        if isinstance(self.function, Kernel) or not callable(self.function):
            raise TypeError(f"Scaled takes a function of x first, got {self.function!r}")
        if not isinstance(kernel, Kernel):
            raise TypeError(f"Scaled takes one of km.kernels second, got {kernel!r}")
        smoothness = min(kernel.smoothness, WEIGHT_ORDERS - 1)
        self.__dict__.update(kernel=kernel, inputs=kernel.inputs, smoothness=smoothness)

    def bind(self, scales: Scales) -> tuple[Self, ...]:
        column, size = next(rest for weight, *rest in scales.weights if weight is self.function)
        bound = self.kernel.bind(scales.times(1 / size))
        return tuple(changed(self, kernel=kernel, column=column) for kernel in bound)

    def block(self, rows: Array, columns: Array | None = None) -> Array:
        return product(self.kernel.block, self._outer, rows, columns)

    @property
    def named_inputs(self) -> tuple[Hashable, ...]:
        return self.kernel.named_inputs

    @property
    def weights(self) -> tuple[Callable, ...]:
        return (self.function, *self.kernel.weights)

    @property
    def states_amplitude(self) -> bool:
        return self.kernel.states_amplitude

    def require(self, order: int) -> None:
        self.kernel.require(order)

    def _outer(self, rows: Array, columns: Array | None) -> Array:
        """The block of s(x) s(x')."""
        left = self._derivatives(rows)
        return left[:, None] * (left if columns is None else self._derivatives(columns))

    def _derivatives(self, table: Array) -> Array:
        columns = self.column + table[:, ORDER].astype("int64")
        return table[namespace(table).arange(table.shape[0]), columns]

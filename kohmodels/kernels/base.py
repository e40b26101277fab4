"""What every kernel offers, and the sums and products of kernels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add, mul
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kohmodels.data import listed
from kohmodels.graphs.routines import Array, namespace
from kohmodels.graphs.trees import Tree, changed
from kohmodels.kernels.algebra import Combinable
from kohmodels.kernels.functionals import functionals
from kohmodels.kernels.leibniz import product
from kohmodels.kernels.scales import Scales


def as_names(inputs: Hashable | Sequence | None) -> tuple | None:
    """Return one column name, or several, as a tuple."""
    if inputs is None:
        return None
    names = listed(np.asarray(inputs, dtype=object).tolist())
    if not names or len(set(names)) < len(names):
        raise ValueError(f"inputs must name one or more distinct columns, got {inputs!r}")
    return names


class Kernel(Tree, Combinable, ABC):
    """A covariance function whose parameters are priors until :meth:`bind` makes them tensors."""

    #: The columns of x that the process depends on; None for all of them.
    inputs: tuple[Hashable, ...] | None

    #: How many times the process can be differentiated.
    smoothness: float

    @abstractmethod
    def bind(self, scales: Scales) -> tuple[Self, ...]:
        """Add the unknowns to the current model, and return a kernel of tensors for each output."""

    @abstractmethod
    def block(self, rows: Array, columns: Array | None = None) -> Array:
        """Return the covariance of two tables of functionals, or of one with itself."""

    def variance(self, points: Array) -> Array:
        """Return the variance of the process at each of the (n, d) points."""
        return self.block(functionals(points)).diagonal()

    def __add__(self, other: Any) -> Any:
        if isinstance(other, int) and other == 0:  # Where Python's sum() starts.
            return self
        return Sum.of(self, other) if isinstance(other, Kernel) else super().__add__(other)

    def __mul__(self, other: Any) -> Any:
        return Product.of(self, other) if isinstance(other, Kernel) else super().__mul__(other)

    @property
    def named_inputs(self) -> tuple[Hashable, ...]:
        """The columns that it, or any part of it, asks for by name."""
        return self.inputs or ()

    @property
    def weights(self) -> tuple[Callable, ...]:
        """The user's functions of x that scale it, or any part of it."""
        return ()

    @property
    def states_amplitude(self) -> bool:
        """Whether its size is given, rather than left to a default."""
        return getattr(self, "amplitude", 1) is not None

    @property
    def resolution(self) -> tuple[Array, Array, int] | None:
        """A process that is as hard to interpolate, if any is.

        That is a squared exponential of this amplitude and length, times a polynomial of this
        degree.
        """
        return None

    @property
    def factors(self) -> tuple["Kernel", "Kernel"] | None:
        """If it is smooth, and on two inputs the product of a kernel of each: those kernels."""
        return None

    def is_resolved_above(self, shortest: Array) -> bool:
        """Tell whether a basis that resolves this length will do for nearly all of the prior."""
        return False

    @property
    def shape_length(self) -> tuple[Array, Callable[[float], "Kernel"]] | None:
        """If one length fixes its correlations: that length, and the kernel for any other."""
        return None

    def require(self, order: int) -> None:
        """Refuse a derivative that the process lacks."""
        if order > self.smoothness:
            raise ValueError(
                f"{type(self).__name__} has no derivative of order {order}: its draws can be "
                f"differentiated {self.smoothness} time(s). Use a smoother kernel"
            )

    def full(
        self,
        X: Any,
        Xs: Any = None,
        *,
        orders: tuple[int, int] = (0, 0),
        along: tuple[int, int] = (0, 0),
    ) -> TensorVariable:
        """Return Cov(∂ᵐf(X), ∂ⁿf(Xs)) for `orders` (m, n), each `along` one of the inputs."""
        if not set(orders) <= {0, 1, 2}:
            raise ValueError(f"orders must be 0, 1 or 2, got {orders}")
        self.require(max(orders))
        points = self._points(X)
        inputs = len(self.inputs or ()) or points.type.shape[1] or np.inf
        if not all(0 <= axis < inputs for axis in along):
            raise ValueError(f"along must number the kernel's inputs from 0, got {along}")
        rows, kernel = functionals(points, orders[0], along[0]), self.stated(points)
        if Xs is None and orders == (0, 0):
            return kernel.block(rows)
        return kernel.block(
            rows, functionals(self._points(X if Xs is None else Xs), orders[1], along[1])
        )

    def diag(self, X: Any) -> TensorVariable:
        """Return the variance at each row of X."""
        points = self._points(X)
        return self.stated(points).variance(points)

    def stated(self, points: TensorVariable) -> Self:
        """Return what :meth:`bind` would, for use in ``pm.gp`` at these points."""
        raise TypeError(f"{type(self).__name__} cannot be a pm.gp covariance")

    def _points(self, X: Any) -> TensorVariable:
        X = pt.as_tensor(X).astype("float64")
        if X.ndim != 2:
            raise ValueError(f"X must have shape (points, inputs), got {X.ndim} dimension(s)")
        if self.inputs is None:
            return X
        if not all(isinstance(column, int) for column in self.inputs):
            raise TypeError(f"in pm.gp, inputs must be column numbers, got {self.inputs}")
        return X[:, list(self.inputs)]


@dataclass(frozen=True, eq=False)
class _Several(Kernel):
    """Kernels that are combined. Part k names its variables ``discrepancy_k_…``, from 1."""

    parts: tuple[Kernel, ...]

    @classmethod
    def of(cls, *kernels: Kernel) -> Self:
        groups = [kernel.parts if isinstance(kernel, cls) else (kernel,) for kernel in kernels]
        return cls(tuple(part for group in groups for part in group))

    @property
    def inputs(self) -> tuple[Hashable, ...] | None:  # type: ignore[override]
        return self.named_inputs if all(part.inputs for part in self.parts) else None

    @property
    def named_inputs(self) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys(name for part in self.parts for name in part.named_inputs))

    @property
    def smoothness(self) -> float:  # type: ignore[override]
        return min(part.smoothness for part in self.parts)

    @property
    def weights(self) -> tuple[Callable, ...]:
        return tuple(weight for part in self.parts for weight in part.weights)

    def require(self, order: int) -> None:
        for part in self.parts:
            part.require(order)

    def _bind(self, scales: Sequence[Scales]) -> tuple[Self, ...]:
        bound = [
            part.bind(replace(each, name=f"{each.name}_{number}"))
            for number, (part, each) in enumerate(zip(self.parts, scales, strict=True), 1)
        ]
        return tuple(changed(self, parts=parts) for parts in zip(*bound, strict=True))


class Sum(_Several):
    """k₁ + k₂: the sum of independent processes."""

    def bind(self, scales: Scales) -> tuple[Self, ...]:
        return self._bind([replace(scales, has_amplitude=True)] * len(self.parts))

    def block(self, rows: Array, columns: Array | None = None) -> Array:
        return reduce(add, [part.block(rows, columns) for part in self.parts])

    @property
    def states_amplitude(self) -> bool:
        return all(part.states_amplitude for part in self.parts)

    @property
    def resolution(self) -> tuple[Array, Array, int] | None:
        each = [part.resolution for part in self.parts]
        if any(resolution is None for resolution in each):
            return None
        amplitudes, lengths, degrees = zip(*each, strict=True)  # type: ignore[arg-type]
        return reduce(add, amplitudes), reduce(namespace(*lengths).minimum, lengths), max(degrees)

    def is_resolved_above(self, shortest: Array) -> bool:
        return all(part.is_resolved_above(shortest) for part in self.parts)

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:  # type: ignore[override]
        return reduce(add, [part.full(X, Xs) for part in self.parts])

    def diag(self, X: Any) -> TensorVariable:
        return reduce(add, [part.diag(X) for part in self.parts])


class Product(_Several):
    """k₁ k₂. Only the product of the amplitudes matters, so at most one takes the default."""

    def bind(self, scales: Scales) -> tuple[Self, ...]:
        # A sum needs its amplitudes to weigh its own parts, so it carries the size if any does.
        carrier = max(range(len(self.parts)), key=lambda k: isinstance(self.parts[k], Sum))
        wanted = scales.has_amplitude and not self.states_amplitude
        one = np.ones_like(scales.size)
        each = [replace(scales, size=one, start=one, has_amplitude=False)] * len(self.parts)
        each[carrier] = scales if wanted else each[carrier]
        return self._bind(each)

    def block(self, rows: Array, columns: Array | None = None) -> Array:
        first, *rest = self.parts
        others = rest[0] if len(rest) == 1 else Product(tuple(rest))
        return product(first.block, others.block, rows, columns)

    @property
    def states_amplitude(self) -> bool:
        return any(part.states_amplitude for part in self.parts)

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:  # type: ignore[override]
        return reduce(mul, [part.full(X, Xs) for part in self.parts])

    def diag(self, X: Any) -> TensorVariable:
        return reduce(mul, [part.diag(X) for part in self.parts])

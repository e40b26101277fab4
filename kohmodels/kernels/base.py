"""What every kernel offers."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kohmodels.data import listed
from kohmodels.graphs.routines import Array
from kohmodels.graphs.trees import Tree
from kohmodels.kernels.algebra import Combinable
from kohmodels.kernels.functionals import functionals


def as_names(inputs: Hashable | Sequence | None) -> tuple | None:
    """Return one column name, or several, as a tuple."""
    if inputs is None:
        return None
    names = listed(np.asarray(inputs, dtype=object).tolist())
    if not names or len(set(names)) < len(names):
        raise ValueError(f"inputs must name one or more distinct columns, got {inputs!r}")
    return names


@dataclass(frozen=True)
class Scales:
    """What a kernel needs to know of the data, to choose default priors and name its unknowns."""

    name: str  #: The prefix of the model's variables
    spans: np.ndarray  #: The range of each input
    size: np.ndarray  #: How large the process may be: a number, or one for each output
    start: np.ndarray  #: A first guess at its size, of the same shape
    output_dims: tuple[str, ...]
    input_dims: tuple[str, ...]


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

    @abstractmethod
    def variance(self, points: Array) -> Array:
        """Return the variance of the process at each of the (n, d) points."""

    @property
    def resolution(self) -> tuple[Array, Array] | None:
        """The amplitude and length of a squared exponential as hard to interpolate, if any is."""
        return None

    def is_resolved_above(self, shortest: float) -> bool:
        """Tell whether a basis that resolves this length will do for nearly all of the prior."""
        return False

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
        rows = functionals(points, orders[0], along[0])
        if Xs is None and orders == (0, 0):
            return self.block(rows)
        return self.block(
            rows, functionals(self._points(X if Xs is None else Xs), orders[1], along[1])
        )

    def diag(self, X: Any) -> TensorVariable:
        """Return the variance at each row of X."""
        return self.variance(self._points(X))

    def _points(self, X: Any) -> TensorVariable:
        X = pt.as_tensor(X).astype("float64")
        if X.ndim != 2:
            raise ValueError(f"X must have shape (points, inputs), got {X.ndim} dimension(s)")
        if self.inputs is None:
            return X
        if not all(isinstance(column, int) for column in self.inputs):
            raise TypeError(f"in pm.gp, inputs must be column numbers, got {self.inputs}")
        return X[:, list(self.inputs)]

"""Kernels combined with numbers, tensors and other covariances, for use in ``pm.gp``.

PyMC's own need a factor that declares its number of inputs, and our kernels take that from X.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable


class Combinable(pm.gp.cov.BaseCovariance):
    """A covariance function that combines with others, with numbers and with tensors."""

    __array_ufunc__ = None  # Makes a NumPy value on the left defer to these operators.

    def __add__(self, other: Any) -> "Combined":
        return Combined(operator.add, self, other)

    def __mul__(self, other: Any) -> "Combined":
        return Combined(operator.mul, self, other)

    def __pow__(self, other: Any) -> "Combined":
        return Combined(operator.pow, self, other)


@dataclass(frozen=True, eq=False)
class Combined(Combinable):
    """An operation on a covariance function and another operand, entry by entry."""

    operation: Callable
    kernel: Combinable
    other: Any

    def full(self, X: Any, Xs: Any = None) -> TensorVariable:
        other = self.other(X, Xs) if callable(self.other) else self.other
        return self.operation(self.kernel(X, Xs), other)

    def diag(self, X: Any) -> TensorVariable:
        other = self.other(X, diag=True) if callable(self.other) else pt.as_tensor(self.other)
        return self.operation(self.kernel.diag(X), pt.diag(other) if other.ndim == 2 else other)

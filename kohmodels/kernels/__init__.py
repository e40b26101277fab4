"""Priors on the shape of a discrepancy. Each is also a ``pm.gp.cov`` covariance function."""

from kohmodels.kernels.base import Kernel
from kohmodels.kernels.stationary import Matern32, Matern52, SquaredExponential

__all__ = ["Kernel", "Matern32", "Matern52", "SquaredExponential"]

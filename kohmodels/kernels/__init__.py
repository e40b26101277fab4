"""Priors on the shape of a discrepancy, which can be added and multiplied.

Each but ``Scaled`` is also a ``pm.gp.cov`` covariance function.
"""

from kohmodels.kernels.base import Kernel
from kohmodels.kernels.integrated import Integrated, RandomWalk
from kohmodels.kernels.periodic import Periodic
from kohmodels.kernels.scaled import Scaled
from kohmodels.kernels.stationary import Matern32, Matern52, SquaredExponential

__all__ = [
    "Integrated",
    "Kernel",
    "Matern32",
    "Matern52",
    "Periodic",
    "RandomWalk",
    "Scaled",
    "SquaredExponential",
]

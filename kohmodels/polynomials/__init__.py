"""Polynomial chaos: bases, quadrature and projection. Knows nothing of calibration."""

from kohmodels.polynomials.basis import HERMITE, LEGENDRE, Basis, are_normal
from kohmodels.polynomials.projection import Projection

__all__ = ["HERMITE", "LEGENDRE", "Basis", "Projection", "are_normal"]

"""Polynomial chaos: bases, quadrature and projection. Knows nothing of calibration."""

from kohmodels.polynomials.basis import HERMITE, LEGENDRE, Basis
from kohmodels.polynomials.projection import Projection

__all__ = ["HERMITE", "LEGENDRE", "Basis", "Projection"]

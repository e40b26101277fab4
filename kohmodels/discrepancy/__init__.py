"""The Gaussian-process discrepancy and its constraints."""

from kohmodels.discrepancy.constraints import Curvature, Slope, Value
from kohmodels.discrepancy.part import Discrepancy

__all__ = ["Curvature", "Discrepancy", "Slope", "Value"]

"""One interface over every kind of simulator."""

from kohmodels.simulators.base import Response, Simulator
from kohmodels.simulators.traced import Traced

__all__ = ["Response", "Simulator", "Traced"]

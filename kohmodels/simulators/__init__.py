"""One interface over every kind of simulator."""

from kohmodels.simulators.base import Response, Simulator
from kohmodels.simulators.blackbox import BlackBox
from kohmodels.simulators.failures import SimulatorWarning
from kohmodels.simulators.traced import Traced

__all__ = ["BlackBox", "Response", "Simulator", "SimulatorWarning", "Traced"]

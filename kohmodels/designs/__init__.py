"""Designs of simulator runs: where to run, and running there without losing work."""

from kohmodels.designs.points import design
from kohmodels.designs.running import run_design

__all__ = ["design", "run_design"]

"""Simulators that are known only through a table of runs."""

from kohmodels.surrogates.base import Surrogate
from kohmodels.surrogates.emulator import gaussian_process
from kohmodels.surrogates.regression import polynomial

__all__ = ["Surrogate", "gaussian_process", "polynomial"]

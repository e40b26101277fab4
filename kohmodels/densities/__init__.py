"""The density of a noisy function of a random germ. Knows nothing of calibration."""

from kohmodels.densities.pushforward import Pushforward

__all__ = ["Pushforward"]

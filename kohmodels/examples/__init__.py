"""The papers' problems and priors. ``python -m kohmodels.examples`` fits the first of them."""

from kohmodels.examples import land, simple_machine, slides
from kohmodels.examples.refits import sampler_for

__all__ = ["land", "sampler_for", "simple_machine", "slides"]

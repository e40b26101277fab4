"""The papers' problems and priors. ``python -m kohmodels.examples`` fits the first of them."""

from kohmodels.examples import land, simple_machine, slides

__all__ = ["land", "simple_machine", "slides"]

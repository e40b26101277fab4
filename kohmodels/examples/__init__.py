"""The papers' problems and priors. ``python -m kohmodels.examples`` fits the first of them."""

from kohmodels.examples import simple_machine

__all__ = ["simple_machine"]

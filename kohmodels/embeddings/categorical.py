"""An embedding in a discrete choice of sub-model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from kohmodels.embeddings.base import Embedding
from kohmodels.embeddings.setting import Setting
from kohmodels.graphs.routines import Array
from kohmodels.graphs.trees import Tree
from kohmodels.priors import Prior, is_prior, register


@dataclass(frozen=True, eq=False, init=False)
class Categorical(Embedding):
    """The simulator's argument takes choice r with probability aᵣ, and the aᵣ are inferred.

    Give the argument one of its choices as a fixed value in the problem's priors, or a default in
    the simulator's signature.

    Parameters
    ----------
    choices
        The values to pass: numbers, strings or functions. A dict gives them labels.
    probabilities
        Their prior, such as ``pm.Dirichlet.dist``, or their values. The default is uniform over
        the simplex.
    """

    choices: Mapping[str, Any]
    probabilities: Any

    def __init__(
        self,
        *names: str,
        spread: None = None,
        scale: None = None,
        choices: Sequence | Mapping | None = None,
        probabilities: Any = None,
    ) -> None:
        super().__init__(*names)
        if len(names) > 1 or spread is not None or scale is not None:
            raise ValueError("a Categorical takes one name, and a choice has no spread or scale")
        given = [] if choices is None or isinstance(choices, str) else choices
        labelled = (
            given
            if isinstance(given, Mapping)
            else {getattr(c, "__name__", str(c)): c for c in given}
        )
        if not 2 <= len(given) == len(labelled):
            raise ValueError(
                f"choices= needs two or more distinct values, or a dict; got {choices!r}"
            )
        vars(self).update(
            choices={str(k): v for k, v in labelled.items()}, probabilities=probabilities
        )

    def bind(self, setting: Setting) -> "Choice":
        (name,), count, problem = self.names, len(self.choices), setting.problem
        if name in problem.unknowns:
            raise ValueError(f"{name!r} has a continuous prior: give it one of its choices instead")
        problem.simulator.check_names(list({**problem.priors, name: None}))
        spec = (
            pm.Dirichlet.dist(np.ones(count)) if self.probabilities is None else self.probabilities
        )
        prior = Prior.checked(spec, "probabilities") if is_prior(spec) else None
        typical = np.array(spec, dtype=float) if prior is None else prior.typical
        if typical.shape != (count,) or not (np.all(typical > 0) and np.isclose(typical.sum(), 1)):
            raise ValueError(f"probabilities must be {count} positive numbers that sum to 1")
        if prior is None:
            return Choice(name, self.choices, pt.as_tensor(typical))
        dims = setting.dims("choice", list(self.choices))
        return Choice(
            name, self.choices, register(setting.name("probability"), prior.dist, dims=dims)
        )


@dataclass(frozen=True)
class Choice(Tree):
    """A categorical parameter's options by label, and their probabilities."""

    name: str
    options: Mapping[str, Any]
    probabilities: Array

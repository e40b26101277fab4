"""What both surrogates share: their place in a problem, their graph and their error."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import vectorize_graph

from kohmodels.data import Inputs, Observations
from kohmodels.graphs.routines import Array, namespace
from kohmodels.priors import Prior
from kohmodels.quantiles import entry_names, parse_entry, reach
from kohmodels.simulators import Response, Simulator
from kohmodels.surrogates.errors import Errors
from kohmodels.surrogates.layout import Layout
from kohmodels.surrogates.table import Columns

_TRIAL_SETTINGS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Surrogate(Simulator):
    """A simulator fitted to runs. It can be called like one, and pickled.

    Attributes
    ----------
    validation
        For each output, the error in predicting parameter settings that were left out: its `rmse`,
        that as a share of the output's sd (`relative`), and the `largest`.
    left_out
        For up to 2,000 rows of the runs, each output as `simulated`, and as `predicted` without
        that row's setting.
    """

    columns: Columns
    validation: pd.DataFrame
    left_out: pd.DataFrame
    errors: Errors
    layout: Layout = field(default_factory=Layout, kw_only=True)

    @abstractmethod
    def expansion(self, points: np.ndarray) -> tuple[Callable, np.ndarray]:
        """Return g and C, where component (a, q) at point i is Σ_r g(θ)[a, r] C[a, r, q, i]."""

    @abstractmethod
    def input_features(self, points: np.ndarray) -> np.ndarray:
        """Return the (processes, points, features) factors in x of the error's features."""

    @abstractmethod
    def parameter_features(self, theta: Array, keep: Callable) -> Array:
        """Return their (processes, features) factors in θ."""

    def combined(self, components: Array) -> Array:
        """Return the (outputs, points) values, from the (components, points) ones."""
        return components

    @property
    def ranges(self) -> pd.DataFrame:
        """The `lower` and `upper` end of each input and parameter among the runs."""
        return self.columns.ranges.copy()

    def __call__(self, x: Any = None, **parameters: Any) -> Any:
        """Return the mean prediction: n values, or for several outputs a dict of them."""
        self.check_names(list(parameters))
        points = Inputs(None, pd.RangeIndex(1)) if x is None else Inputs.read(x)
        values = self.graph(points, parameters)
        return values if len(values) > 1 else next(iter(values.values()))

    def __repr__(self) -> str:
        names = f"inputs {list(self.columns.inputs)}, parameters {list(self.columns.parameters)}"
        return f"{type(self).__name__} surrogate with {names}\n{self.validation}"

    def accepted(self, names: list[str]) -> list[str]:
        return [n for n in names if any(is_entry(c, [n]) for c in self.columns.parameters)]

    def check_names(self, names: list[str]) -> None:
        ours = self.columns.parameters
        if self.accepted(names) != names or not all(is_entry(column, names) for column in ours):
            raise ValueError(
                f"the priors name {names}, but the surrogate's parameters are {list(ours)}. "
                "Give each a prior or a number"
            )

    def given(
        self,
        x: Inputs,
        unknowns: Mapping[str, Prior],
        fixed: Mapping[str, Any],
        data: Observations | None = None,
    ) -> Simulator:
        shapes = {k: p.shape for k, p in unknowns.items()} | {k: np.shape(fixed[k]) for k in fixed}
        entries = [entry for name, shape in shapes.items() for entry in entry_names(name, shape)]
        if set(entries) != set(self.columns.parameters):
            raise ValueError(
                f"the priors have the entries {entries}, but the surrogate's parameters are "
                f"{list(self.columns.parameters)}"
            )
        for name, prior in unknowns.items():
            for entry, ends in zip(entry_names(name, prior.shape), reach(prior).T, strict=True):
                self.columns.warn_outside(entry, ends, "the prior of")
        return replace(self, layout=Layout.of(self.columns, data))

    def graph(self, x: Inputs, parameters: Mapping[str, Any]) -> dict[Hashable, Array]:
        points, places = self.layout.read(self.columns, x)
        for name, column in zip(self.columns.inputs, self.columns.inputs_of(x).T, strict=True):
            self.columns.warn_outside(name, column, "the input")
        for name, value in self.entries(parameters).items():
            if namespace(value) is np:
                self.columns.warn_outside(name, value, "the parameter")
        theta, (features, coefficients) = self._theta(parameters), self.expansion(points)
        groups, terms = coefficients.shape[:2]
        if theta.ndim == 2:  # A field: each point has parameters of its own.
            point, one = next(iter(places.values()))[1], pt.tensor(shape=theta.type.shape[1:])
            each = vectorize_graph(features(one), {one: theta}).transpose(1, 2, 0)
            components = (each[:, :, None] * coefficients[..., point]).sum(axis=1)
            places = {name: np.stack([p[0], np.arange(x.size)]) for name, p in places.items()}
        elif groups == 1:
            components = features(theta) @ coefficients.reshape(terms, -1)
        elif coefficients.size == groups * terms:
            components = (features(theta) * coefficients[:, :, 0, 0]).sum(axis=1)
        else:
            components = features(theta)[:, None] @ coefficients.reshape(groups, terms, -1)
        width = x.size if theta.ndim == 2 else len(points)
        flat = self.combined(components.reshape((groups * coefficients.shape[2], width))).ravel()
        return {name: flat[place[0] * width + place[1]] for name, place in places.items()}

    def typical_error(self, response: Response) -> np.ndarray:
        squares = self.validation["rmse"].to_numpy() ** 2
        return np.sqrt(squares[self.places(response)[1][0]].mean(axis=-1))

    def places(self, response: Response) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct points, and the (2, outputs, n) output and point of each value."""
        points, places = self.layout.read(self.columns, response.x)
        return points, np.stack([places[name] for name in response.outputs], axis=1)

    def anchors(
        self, points: np.ndarray, used: np.ndarray, first: Sequence[int] = ()
    ) -> np.ndarray:
        """Return the points whose errors fix the others'. `used` holds (2, size) places."""
        if len(points) == 1:
            return np.zeros(1, dtype=int)
        shape = _TRIAL_SETTINGS, len(self.columns.parameters)
        trials = np.random.default_rng(0).uniform(-1, 1, shape)
        features = [self.parameter_features(theta, np.asarray) for theta in trials]
        distinct, repeats = np.unique(used, axis=1, return_counts=True)
        counts = np.ones(len(points))
        np.maximum.at(counts, distinct[1], repeats)
        return self.errors.anchors(points, counts, self.input_features(points), features, first)

    def loadings(
        self,
        points: np.ndarray,
        anchors: np.ndarray,
        places: np.ndarray,
        parameters: Mapping[str, Any],
        keep: Callable,
    ) -> tuple[Array, Array]:
        """Return the error's factor and its remaining variance, at (2, size) places."""
        features = self.parameter_features(self._theta(parameters), keep)
        at_inputs = self.input_features(points)
        return self.errors.loadings(points, anchors, at_inputs, features, places, keep)

    def entries(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return the value of each parameter column among these, such as a[0] from a."""
        found = {}
        for column in self.columns.parameters:
            name, index = (column, ()) if column in parameters else parse_entry(column)
            if name in parameters:
                value = parameters[name]
                value = value if namespace(value) is pt else np.asarray(value, dtype=float)
                found[column] = value[index] if index else value
        return found

    def _theta(self, parameters: Mapping[str, Any]) -> Array:
        values = list(self.entries(parameters).values())
        xp = namespace(*values)
        if any(value.ndim for value in values):
            if xp is np:
                raise ValueError("a surrogate is called with one number for each parameter")
            # Broadcasting by symbolic shapes would make every later batch of this slow to build.
            zeros = np.zeros(np.broadcast_shapes(*(pt.as_tensor(v).type.shape for v in values)))
            values = [pt.as_tensor(value) + zeros for value in values]
        return self.columns.scaled(xp.stack(values, axis=-1), self.columns.parameters)


def is_entry(column: str, names: Sequence[str]) -> bool:
    """Tell whether a column holds one of these parameters, or an entry of one."""
    return column in names or parse_entry(column)[0] in names

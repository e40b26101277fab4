"""A table of runs, checked and scaled."""

import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kohmodels.data import Inputs, columns_of, is_table, listed, row_labels, vectors
from kohmodels.simulators import SimulatorWarning

_FEWEST_SETTINGS, _FOLDS = 4, 5
_MOST_LEFT_OUT = 2000  # Enough rows for a plot, and few enough to pickle with the surrogate.
_ROUNDING = 5e-3  # As a share of a column's range.


@dataclass(frozen=True, eq=False)
class Columns:
    """The names in a table of runs, and the box that its inputs and parameters span."""

    inputs: tuple[Hashable, ...]
    parameters: tuple[str, ...]
    outputs: tuple[Hashable, ...]
    ranges: pd.DataFrame  #: `lower` and `upper`, for each input and then each parameter

    def scaled(self, values: Any, names: Sequence[Hashable]) -> Any:
        """Map these columns, along the last axis, so that the runs span [−1, 1]."""
        lower, upper = self.ranges.loc[list(names)].to_numpy().T
        return (values - (lower + upper) / 2) / ((upper - lower) / 2)

    def inputs_of(self, x: Inputs) -> np.ndarray:
        """Return the inputs as an (n, d) array. A table gives them by name, an array in order."""
        if not self.inputs:
            return np.empty((x.size, 0))
        named = isinstance(x.given, Mapping)
        if not named and len(x.columns) != len(self.inputs):
            raise ValueError(
                f"the surrogate has the inputs {list(self.inputs)}, but x has {len(x.columns)} "
                "columns. Give a DataFrame or dict with those names, or an array in that order"
            )
        return x.points(self.inputs if named else list(x.columns))

    def outside(self, name: Hashable, values: Any) -> np.ndarray:
        """Tell which values lie beyond the runs' range of this column by more than rounding."""
        return np.abs(self.scaled(np.asarray(values), [name])) > 1 + 2 * _ROUNDING

    def warn_outside(self, name: Hashable, values: Any, what: str) -> None:
        """Warn if any value is outside."""
        if self.outside(name, values).any():
            (lower, upper), low, high = self.ranges.loc[name], np.min(values), np.max(values)
            warnings.warn(
                f"{what} {name!r} reaches from {low:.4g} to {high:.4g}, but the runs cover only "
                f"{lower:.4g} to {upper:.4g}. Beyond them the surrogate extrapolates, and its "
                "error there was never validated",
                SimulatorWarning,
                stacklevel=5,
            )


@dataclass(frozen=True, eq=False)
class Table:
    """Runs in an order of their own, so that the user's order changes nothing."""

    columns: Columns
    points: np.ndarray  #: (rows, inputs + parameters), within [−1, 1]
    values: np.ndarray  #: (rows, outputs), standardised
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def read(cls, runs: Any, parameters: Any, outputs: Any, inputs: Any) -> "Table":
        if not is_table(runs):
            raise TypeError(f"runs must be a DataFrame, got {type(runs).__name__}")
        given = columns_of(runs, row_labels(runs), "runs")
        inputs, parameters, outputs = map(listed, (inputs, parameters, outputs))
        names = [*inputs, *parameters, *outputs]
        if not parameters or not outputs:
            raise ValueError("parameters and outputs must each name at least one column of runs")
        if wrong := [name for name in parameters if not isinstance(name, str)]:
            raise TypeError(
                f"a parameter's column must have a string as its name, got {wrong[0]!r}"
            )
        data = _numbers(given, names)
        data, width = np.unique(data, axis=0), len(inputs) + len(parameters)
        lower, upper = data[:, :width].min(axis=0), data[:, :width].max(axis=0)
        if (constant := lower == upper).any():
            raise ValueError(
                f"runs[{names[constant.argmax()]!r}] takes one value only, so the runs cannot show "
                "its effect. Leave it out"
            )
        ranges = pd.DataFrame({"lower": lower, "upper": upper}, index=names[:width])
        columns, values = Columns(inputs, parameters, outputs, ranges), data[:, width:]
        varies = np.ptp(values, axis=0) > 0
        centre = np.where(varies, values.mean(axis=0), values[0])
        scale = np.where(varies, values.std(axis=0), 0)
        standard = (values - centre) / np.where(varies, scale, 1)
        table = cls(
            columns, columns.scaled(data[:, :width], names[:width]), standard, centre, scale
        )
        if len(table.groups) < _FEWEST_SETTINGS:
            raise ValueError(
                f"the runs hold {len(table.groups)} distinct parameter settings, and validating a "
                f"surrogate takes at least {_FEWEST_SETTINGS}"
            )
        return table

    @property
    def split(self) -> int:
        """The number of inputs, which come before the parameters."""
        return len(self.columns.inputs)

    @cached_property
    def setting(self) -> np.ndarray:
        """The number of each row's parameter setting."""
        return np.unique(self.points[:, self.split :], axis=0, return_inverse=True)[1].ravel()

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """The rows of each parameter setting. They share an error, and are left out together."""
        order = np.argsort(self.setting, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.setting[order])) + 1)

    def rows(self, chosen: np.ndarray) -> "Table":
        """Return some of the rows, on the same scales."""
        return replace(self, points=self.points[chosen], values=self.values[chosen])

    def folds(self, rng: np.random.Generator, most: int | None = None) -> Iterator[np.ndarray]:
        """Yield masks of rows that share out the settings. Few runs get more and smaller folds."""
        count = len(self.groups)
        folds = min(count, most or _FOLDS * (2 if count <= 30 else 1))
        fold = rng.permutation(count)[self.setting] % folds
        return (fold == each for each in range(folds))

    def validation(self, errors: np.ndarray) -> pd.DataFrame:
        """Summarise the standardised errors of predictions for left-out settings."""
        relative = np.sqrt(np.mean(errors**2, axis=0)) * (self.scale > 0)
        largest = np.abs(errors).max(axis=0) * self.scale
        return pd.DataFrame(
            {"rmse": relative * self.scale, "relative": relative, "largest": largest},
            index=pd.Index(self.columns.outputs, name="output"),
        )

    def left_out(self, errors: np.ndarray) -> pd.DataFrame:
        """Return some runs' outputs, beside the predictions that had these standardised errors."""
        rows = np.random.default_rng(0).permutation(len(errors))[:_MOST_LEFT_OUT]
        both = np.stack([self.values[rows], self.values[rows] - errors[rows]], axis=1)
        columns = pd.MultiIndex.from_product([["simulated", "predicted"], self.columns.outputs])
        return pd.DataFrame((both * self.scale + self.centre).reshape(len(rows), -1), None, columns)


def _numbers(given: dict, names: list) -> np.ndarray:
    for name in names:
        if name not in given:
            raise ValueError(f"runs has no column {name!r}; it has {list(given)}")
        if names.count(name) > 1:
            raise ValueError(f"{name!r} is named twice among the inputs, parameters and outputs")
    values = vectors({name: given[name] for name in names}, "runs")
    if not len(values):
        raise ValueError("runs has no rows")
    if np.isnan(values).any():
        column, row = np.argwhere(np.isnan(values.T))[0]
        raise ValueError(
            f"runs[{names[column]!r}] is missing (NaN) at position {row}. "
            "Drop failed runs first, as with runs.dropna()"
        )
    return values

"""Users' x and y, in whatever containers, as checked arrays."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd


def numbers(values: Any, what: str) -> np.ndarray:
    """Return a read-only float copy, with NaN wherever a value is missing or masked."""
    array = _plain(values, what)
    if array.dtype.kind in "mM":
        raise TypeError(
            f"{what} holds dates or durations. Give numbers in the unit that the simulator "
            "expects, such as (dates - dates.min()) / pd.Timedelta('1 day')"
        )
    if array.dtype.kind not in "fb":
        example = next((v for v in array.flat if not isinstance(v, int | float)), array.flat[0])
        raise TypeError(
            f"{what} must hold real numbers, but holds {str(example)!r} "
            f"({type(example).__name__}). Decimal commas need pd.read_csv(..., decimal=',')"
        )
    if np.isinf(array).any():
        raise ValueError(f"{what} is infinite at position {np.argwhere(np.isinf(array))[0][0]}")
    return _frozen(array.astype(float))


def _plain(values: Any, what: str) -> np.ndarray:
    """Return a copy that is float wherever it can be, and otherwise keeps its type."""
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.array(values)
    except ValueError:
        raise ValueError(f"{what} has rows of unequal length") from None
    if array.dtype.kind == "O":
        missing = pd.isna(array)
        kind = pd.api.types.infer_dtype(array[~missing])
        if kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
            return np.where(missing, np.nan, array).astype(float)
        if kind in ("datetime", "date", "timedelta"):
            return np.full(array.shape, 0, "M8[s]") if array.ndim != 1 else pd.Index(array).values
    return array.astype(float) if array.dtype.kind in "iuf" else array


def _frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def is_table(values: Any) -> bool:
    """Tell whether values come as named columns."""
    return isinstance(values, pd.DataFrame | Mapping)


def listed(names: Any) -> tuple:
    """Return one name, several or None as a tuple."""
    return () if names is None else (names,) if np.isscalar(names) else tuple(names)


def row_labels(values: Any) -> pd.Index | None:
    """Return the index of a pandas object, or of the first one among a dict's columns."""
    candidates = values.values() if isinstance(values, Mapping) else [values]
    return next((v.index for v in candidates if isinstance(v, pd.Series | pd.DataFrame)), None)


def aligned(values: Any, labels: pd.Index | None, what: str) -> Any:
    """Put a pandas object's rows in the order of these labels. Other values are left as given."""
    own = values.index if isinstance(values, pd.Series | pd.DataFrame) else None
    if own is None or labels is None or len(own) != len(labels) or own.equals(labels):
        return values
    if own.is_unique and labels.is_unique and own.isin(labels).all():
        return values.reindex(labels)
    raise ValueError(
        f"the index of {what} differs from that of the other data, so their rows cannot be "
        "paired. Give them one index, or pass .to_numpy() to pair rows by position"
    )


def columns_of(table: Any, labels: pd.Index | None, what: str) -> dict[Hashable, Any]:
    """Return a table's columns by name, each aligned with the labels."""
    if isinstance(table, pd.DataFrame) and not table.columns.is_unique:
        raise ValueError(f"{what} has several columns of one name: {list(table.columns)}")
    if not len(table.keys()):
        raise ValueError(f"{what} has no columns")
    return {name: aligned(table[name], labels, f"{what}[{name!r}]") for name in table}


@dataclass(frozen=True, eq=False)
class Inputs:
    """The control inputs at n points."""

    given: np.ndarray | Mapping[Hashable, np.ndarray] | None  #: What the simulator receives
    index: pd.Index
    name: str = "x"  #: What a single input is called

    @classmethod
    def read(cls, x: Any, what: str = "x") -> "Inputs":
        """Check a vector, an (n, d) array, a DataFrame or a dict of columns."""
        labels = row_labels(x)
        given: Any
        if is_table(x):
            columns = columns_of(x, labels, what)
            arrays = {name: _plain(c, f"{what}[{name!r}]") for name, c in columns.items()}
            size = max(array.size for array in arrays.values())
            given = {name: _column(a, size, f"{what}[{name!r}]") for name, a in arrays.items()}
        else:
            given = _complete(np.atleast_1d(numbers(x, what)), what)
            size = len(given)
            if given.ndim > 2:
                raise ValueError(f"{what} must have shape (n,) or (n, d), got {given.shape}")
        if size == 0:
            raise ValueError(f"{what} has no rows")
        name = getattr(x, "name", None)
        index = pd.RangeIndex(size) if labels is None else labels
        return cls(given, index, name if isinstance(name, str) else "x")

    @property
    def size(self) -> int:
        return len(self.index)

    @cached_property
    def columns(self) -> Mapping[Hashable, np.ndarray]:
        """Each input by name. The columns of an array go by their numbers."""
        if self.given is None or isinstance(self.given, Mapping):
            return self.given or {}
        return {self.name: self.given} if self.given.ndim == 1 else dict(enumerate(self.given.T))

    def for_simulator(self) -> Any:
        """Return a copy that the simulator is free to change."""
        if isinstance(self.given, Mapping):
            return {name: column.copy() for name, column in self.given.items()}
        return None if self.given is None else self.given.copy()

    def points(self, names: Sequence[Hashable]) -> np.ndarray:
        """Return these numeric columns as an (n, d) array."""
        if missing := [name for name in names if name not in self.columns]:
            raise ValueError(f"x has no column {missing[0]!r}; it has {list(self.columns)}")
        return np.column_stack([numbers(self.columns[name], f"x[{name!r}]") for name in names])

    def numeric(self) -> tuple[Hashable, ...]:
        """Return the names of the columns that hold numbers, or text that was meant as numbers."""
        return tuple(
            name
            for name, column in self.columns.items()
            if column.dtype.kind in "fb" or re.fullmatch(r"\s*[-+]?\d*[.,]\d+\s*", str(column[0]))
        )

    def like(self, x: Any) -> "Inputs":
        """Read new points, and hand them to the simulator in the same form as these."""
        if self.given is None:
            raise ValueError("this problem has no control input, so x must be None")
        new = Inputs.read(x)
        values: Any = new.given
        if isinstance(self.given, Mapping):
            if isinstance(values, Mapping):
                return new
            if len(self.given) == 1 and values.size == new.size:
                return Inputs({next(iter(self.given)): values.ravel()}, new.index)
            raise ValueError(f"x must be a DataFrame or dict with the columns {list(self.given)}")
        if isinstance(values, Mapping) and len(values) == len(self.columns) == 1:
            values = new.points(list(values))
        if isinstance(values, Mapping) or values.size != new.size * len(self.columns):
            form = "(n,)" if self.given.ndim == 1 else f"(n, {len(self.columns)})"
            raise ValueError(f"x must be an array of shape {form}, like the problem's own")
        return Inputs(values.reshape(-1, *self.given.shape[1:]), new.index, self.name)


def _column(array: np.ndarray, size: int, what: str) -> np.ndarray:
    if array.ndim == 0:
        array = np.full(size, array)
    if array.shape not in ((size,), (size, 1)):
        raise ValueError(f"{what} has shape {array.shape}, but the columns have {size} rows")
    array = array.reshape(size)
    return _complete(numbers(array, what), what) if array.dtype.kind == "f" else _frozen(array)


def _complete(array: np.ndarray, what: str) -> np.ndarray:
    if np.isnan(array).any():
        raise ValueError(
            f"{what} is missing (NaN) at position {np.argwhere(np.isnan(array))[0][0]}. Only y "
            "may have gaps: drop those rows, or the column if nothing uses it"
        )
    return array


@dataclass(frozen=True, eq=False)
class Observations:
    """Measurements of k outputs at n points.

    A model sees them as one vector: each output's observed values, one output after another.
    """

    x: Inputs
    values: np.ndarray  #: (n, k), with NaN where nothing was observed
    outputs: tuple[Hashable, ...] | None  #: None for a single output without a name
    name: Hashable = "y"  #: What a single output is called in a plot
    measured: "Observations | None" = None  #: If these are logarithms, what they were taken of

    @classmethod
    def read(cls, x: Inputs | None, labels: pd.Index | None, y: Any) -> "Observations":
        """Check y against x, whose rows have these pandas labels, if any."""
        labels = row_labels(y) if labels is None else labels
        outputs: tuple[Hashable, ...] | None
        if is_table(y):
            columns = columns_of(y, labels, "y")
            arrays = [numbers(c, f"y[{name!r}]").ravel() for name, c in columns.items()]
            if len({len(array) for array in arrays}) > 1:
                sizes = dict(zip(columns, map(len, arrays), strict=True))
                raise ValueError(f"y's columns differ in length, {sizes}: pad them with NaN")
            values, outputs = np.column_stack(arrays), tuple(columns)
        else:
            values = np.atleast_1d(numbers(aligned(y, labels, "y"), "y"))
            if values.ndim > 2:
                raise ValueError(f"y must have shape (n,) or (n, k), got {values.shape}")
            values = values if values.ndim == 2 else values[:, None]
            outputs = tuple(range(values.shape[1])) if values.shape[1] > 1 else None
        if x is None:
            x = Inputs(None, pd.RangeIndex(len(values)) if labels is None else labels)
        if len(values) != x.size:
            raise ValueError(f"x has {x.size} rows but y has {len(values)}")
        if np.isnan(values).all():
            raise ValueError("y holds no observation: it is empty, or every value is NaN")
        name = outputs[0] if outputs else getattr(y, "name", None)
        return cls(x, _frozen(values), outputs, "y" if name is None else name)

    def logarithms(self) -> "Observations":
        """Return the observations on the log scale."""
        if (wrong := np.argwhere(self.values <= 0)).size:
            raise ValueError(
                f"y is {self.values[*wrong[0]]:g} at position {wrong[0, 0]}, and scale='log' needs "
                "positive values"
            )
        return replace(self, values=_frozen(np.log(self.values)), measured=self)

    @cached_property
    def rows(self) -> dict[int, np.ndarray]:
        """The observed rows of each output that has any, by the output's position."""
        found = enumerate(np.flatnonzero(column) for column in ~np.isnan(self.values.T))
        return {output: rows for output, rows in found if len(rows)}

    @cached_property
    def vector(self) -> np.ndarray:
        return np.concatenate([self.values[rows, output] for output, rows in self.rows.items()])

    @cached_property
    def positions(self) -> np.ndarray:
        """Where each entry of the vector lies in y, counted down the columns."""
        return np.concatenate([output * self.x.size + rows for output, rows in self.rows.items()])

    @cached_property
    def spread(self) -> dict[int, float]:
        """Each observed output's sd, or failing that its magnitude: the unit of default priors."""
        spreads = {}
        for output, rows in self.rows.items():
            values = self.values[rows, output]
            spreads[output] = float(values.std() if np.ptp(values) else abs(values[0]) or 1.0)
        return spreads

    def names(self, positions: Sequence[int]) -> list[Hashable]:
        """Return the names of the outputs at these positions."""
        return [(self.outputs or ("y",))[position] for position in positions]

    def position(self, name: Hashable, what: str) -> int:
        """Return the position of an output that a user named."""
        if name not in (self.outputs or ()):
            known = f"the outputs are {list(self.outputs)}" if self.outputs else "y is one vector"
            raise ValueError(f"{what} names the output {name!r}, but {known}")
        return (self.outputs or ()).index(name)

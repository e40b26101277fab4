"""Users' x and y, in whatever containers, as checked arrays."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

#: What pairs rows: a pandas index, or the coordinate along a DataArray's first dimension.
type Labels = pd.Index | xr.DataArray | None

_DATES = ("datetime", "datetime64", "date", "time", "period", "timedelta", "timedelta64")
_NUMERAL = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")
_SAMPLED_TEXTS = 100


def numbers(values: Any, what: str) -> np.ndarray:
    """Return a read-only float copy, with NaN wherever a value is missing or masked."""
    array = _plain(values, what)
    if array.dtype.kind not in "fb" and array.size:
        raise TypeError(_not_numbers(array, what))
    array = array.astype(float)
    if np.isinf(array).any():
        where = f" at position {np.argwhere(np.isinf(array))[0][0]}" if array.ndim else ""
        raise ValueError(f"{what} is infinite{where}, and must be finite")
    return _frozen(array)


def _plain(values: Any, what: str) -> np.ndarray:
    """Return a copy that is float wherever it can be, and otherwise keeps its type."""
    if np.ma.isMaskedArray(values) and values.dtype.kind in "biufO":
        values = np.where(np.ma.getmaskarray(values), np.nan, values.data)
    try:
        array = np.array(values)
    except ValueError:
        raise ValueError(f"{what} has rows of unequal length") from None
    if array.dtype.kind == "O":
        missing = pd.isna(array)
        kind = pd.api.types.infer_dtype(array[~missing])
        if kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
            return np.where(missing, np.nan, array).astype(float)
        if kind in ("datetime", "timedelta") and array.ndim == 1:
            times = pd.Index(array)
            return (times.tz_convert(None) if getattr(times, "tz", None) else times).to_numpy()
    return array.astype(float) if array.dtype.kind in "iuf" else array


def _holds_dates(array: np.ndarray) -> bool:
    return array.dtype.kind in "mM" or pd.api.types.infer_dtype(array.ravel()) in _DATES


def _numerals(column: np.ndarray) -> list[str]:
    """Return some of a column's texts that read as numbers, if most of them do."""
    texts = [v for v in column[:_SAMPLED_TEXTS] if isinstance(v, str)]
    numerals = [text for text in texts if _NUMERAL.fullmatch(text)]
    return numerals if 2 * len(numerals) > len(texts) else []


def _not_numbers(array: np.ndarray, what: str) -> str:
    """Say what an array holds in place of numbers, and how to mend it."""
    if _holds_dates(array):
        return (
            f"{what} holds dates or durations. Give numbers in the unit that the simulator "
            "expects, such as (dates - dates.min()) / pd.Timedelta('1 day')"
        )
    others = [v for v in array.flat if not isinstance(v, int | float)] or [array.flat[0]]
    if not isinstance(others[0], str):
        return (
            f"{what} must hold real numbers, as in a list, an array or a Series, but holds "
            f"{str(others[0])[:60]} ({type(others[0]).__name__})"
        )
    unreadable = pd.to_numeric(pd.Series(others, dtype=object), errors="coerce").isna()
    return (
        f"{what} must hold real numbers, but holds text such as "
        f"{str(others[unreadable.argmax()])!r}. Convert it, or give pd.read_csv decimal=',' for "
        "decimal commas and na_values= for marks of missing values"
    )


def _frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def is_table(values: Any) -> bool:
    """Tell whether values come as named columns."""
    return isinstance(values, pd.DataFrame | Mapping)


def listed(names: Any) -> tuple:
    """Return one name, several or None as a tuple."""
    return () if names is None else (names,) if np.isscalar(names) else tuple(names)


def row_labels(values: Any) -> Labels:
    """Return the labels of a container's rows, or of the first of a dict's columns that has any."""
    if isinstance(values, Mapping):
        return first_labels(*map(row_labels, values.values()))
    if isinstance(values, xr.DataArray) and values.ndim and values.dims[0] in values.indexes:
        return values[values.dims[0]]
    return values.index if isinstance(values, pd.Series | pd.DataFrame) else None


def first_labels(*candidates: Labels) -> Labels:
    """Return the first pandas index, or failing that the first coordinate."""
    given = [labels for labels in candidates if labels is not None]
    return min(given, key=lambda labels: not isinstance(labels, pd.Index), default=None)


def aligned(values: Any, labels: Labels, what: str) -> Any:
    """Put rows in the order of these labels, if they have labels of that kind. Else leave them."""
    if isinstance(values, Mapping):
        return {name: aligned(each, labels, f"{what}[{name!r}]") for name, each in values.items()}
    own = row_labels(values)
    if isinstance(own, xr.DataArray) and isinstance(labels, xr.DataArray):
        own, labels = (own.to_index() if own.dims == labels.dims else None), labels.to_index()
    if not (isinstance(own, pd.Index) and isinstance(labels, pd.Index)):
        return values
    if len(own) != len(labels) or own.equals(labels):
        return values
    if own.is_unique and labels.is_unique and own.isin(labels).all():
        order = own.get_indexer(labels)
        return values[order] if isinstance(values, xr.DataArray) else values.iloc[order]
    raise ValueError(
        f"the index of {what} differs from that of the other data, so their rows cannot be "
        "paired. Give them one index, or pass .to_numpy() to pair rows by position"
    )


def columns_of(table: Any, labels: Labels, what: str) -> dict[Hashable, Any]:
    """Return a table's columns by name, each aligned with the labels."""
    if isinstance(table, pd.DataFrame) and not table.columns.is_unique:
        raise ValueError(f"{what} has several columns of one name: {list(table.columns)}")
    if not len(table.keys()):
        raise ValueError(f"{what} has no columns")
    return aligned({name: table[name] for name in table}, labels, what)


def require_labels(names: Sequence[Hashable], what: str) -> None:
    """Refuse several columns whose names a sampler could not label its draws with."""
    is_mixed = len({isinstance(name, str) for name in names}) > 1
    if len(names) > 1 and (is_mixed or any(isinstance(name, tuple) for name in names)):
        raise ValueError(
            f"{what} has the columns {list(names)}, but a fit cannot be labelled with tuples, or "
            "with a mix of text and numbers. Give each column a string as its name"
        )


def vectors(columns: Mapping[Hashable, Any], what: str) -> np.ndarray:
    """Return some columns of numbers side by side."""
    arrays = {name: numbers(c, f"{what}[{name!r}]") for name, c in columns.items()}
    if len({a.size for a in arrays.values()}) > 1 or any(
        a.squeeze().ndim > 1 for a in arrays.values()
    ):
        shapes = {name: array.shape for name, array in arrays.items()}
        advice = ": pad them with NaN" * (what == "y")
        raise ValueError(
            f"the columns of {what} must be vectors of one length, not {shapes}{advice}"
        )
    return np.column_stack([array.ravel() for array in arrays.values()])


@dataclass(frozen=True, eq=False)
class Inputs:
    """The control inputs at n points."""

    given: np.ndarray | Mapping[Hashable, np.ndarray] | None  #: What the simulator receives
    index: pd.Index
    name: str = "x"  #: What a single input is called
    labels: Labels = None  #: Those that it came with, which other data's rows are paired by

    @classmethod
    def read(cls, x: Any, what: str = "x") -> "Inputs":
        """Check a vector, an (n, d) array, a DataFrame or a dict of columns."""
        labels = row_labels(x)
        given: Any
        if is_table(x):
            columns = columns_of(x, labels, what)
            arrays = {name: _plain(c, f"{what}[{name!r}]") for name, c in columns.items()}
            size = max(len(np.atleast_1d(array)) for array in arrays.values())
            given = {name: _column(a, size, f"{what}[{name!r}]") for name, a in arrays.items()}
        else:
            given = _complete(np.atleast_1d(numbers(x, what)), what)
            size = len(given)
            if given.ndim > 2:
                raise ValueError(f"{what} must have shape (n,) or (n, d), got {given.shape}")
        if size == 0:
            raise ValueError(f"{what} has no rows")
        name = getattr(x, "name", None)
        return cls(given, _index(labels, size), name if isinstance(name, str) else "x", labels)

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
            # Whole numbers as text are more often codes than quantities.
            if column.dtype.kind in "fb" or re.search("[.,]", "".join(_numerals(column)))
        )

    def doubts(self) -> list[str]:
        """Say which columns may have been meant as numbers, but hold dates or text."""
        return [
            _not_numbers(column, f"x[{name!r}]")
            for name, column in self.columns.items()
            if column.dtype.kind not in "fb" and (_holds_dates(column) or _numerals(column))
        ]

    def like(self, x: Any) -> "Inputs":
        """Read new points, and hand them to the simulator in the same form as these."""
        if self.given is None:
            raise ValueError("this problem has no control input, so x must be None")
        if isinstance(self.given, Mapping) and is_table(x):
            return self._like_table(self.given, x)
        new = Inputs.read(x)
        values: Any = new.given
        if isinstance(self.given, Mapping):
            if len(self.given) == 1 and values.size == new.size:
                return replace(new, given={next(iter(self.given)): values.ravel()})
            raise ValueError(f"x must be a DataFrame or dict with the columns {list(self.given)}")
        if isinstance(values, Mapping) and len(values) == len(self.columns) == 1:
            values = new.points(list(values))
        if isinstance(values, Mapping) or values.size != new.size * len(self.columns):
            form = "(n,)" if self.given.ndim == 1 else f"(n, {len(self.columns)})"
            got = f"the columns {list(values)}" if is_table(values) else f"shape {values.shape}"
            raise ValueError(f"x must be an array of shape {form}, like the problem's; got {got}")
        return replace(new, given=values.reshape(-1, *self.given.shape[1:]), name=self.name)

    @staticmethod
    def _like_table(own: Mapping[Hashable, np.ndarray], x: Any) -> "Inputs":
        """Take the problem's columns alone, since held-out data often come with their y."""
        columns = columns_of(x, row_labels(x), "x")
        if not (shared := {name: columns[name] for name in own if name in columns}):
            raise ValueError(
                f"x has the columns {list(columns)}, but the problem's are {list(own)}"
            )
        for name in shared.keys() & {k for k, column in own.items() if column.dtype.kind == "f"}:
            numbers(shared[name], f"x[{name!r}]")
        return Inputs.read(shared)


def _index(labels: Labels, size: int) -> pd.Index:
    return labels if isinstance(labels, pd.Index) else pd.RangeIndex(size)


def _column(array: np.ndarray, size: int, what: str) -> np.ndarray:
    if array.ndim == 0:
        array = np.full(size, array)
    if array.shape not in ((size,), (size, 1)):
        raise ValueError(f"{what} has shape {array.shape}, but each column needs ({size},)")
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
    def read(cls, x: Inputs | None, y: Any) -> "Observations":
        """Check y against x, and put its rows in x's order."""
        if y is None:
            raise TypeError("y must hold the measurements, got None")
        labels = first_labels(x and x.labels, row_labels(y))
        outputs: tuple[Hashable, ...] | None
        if is_table(y):
            columns = columns_of(y, labels, "y")
            values, outputs = vectors(columns, "y"), tuple(columns)
            require_labels(outputs, "y")
        else:
            values = np.atleast_1d(numbers(aligned(y, labels, "y"), "y"))
            if values.ndim > 2:
                raise ValueError(f"y must have shape (n,) or (n, k), got {values.shape}")
            values = values if values.ndim == 2 else values[:, None]
            outputs = tuple(range(values.shape[1])) if values.shape[1] > 1 else None
        if x is None:
            x = Inputs(None, _index(labels, len(values)), labels=labels)
        if len(values) != x.size:
            raise ValueError(
                f"x has {x.size} rows but y has {len(values)}. Give y a row for each point, with "
                "NaN where nothing was observed"
            )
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

    def suffix(self, position: int) -> str:
        """Return an output's name for use in a variable's, without what PyMC or netCDF refuses."""
        names = [
            re.sub(r"_{2,}$", "_", re.sub(r"/|:$", "_", str(name))) for name in self.outputs or "y"
        ]
        name = names[position]
        return name if names.count(name) == 1 else f"{name}_{position}"

    def position(self, name: Hashable, what: str) -> int:
        """Return the position of an output that a user named."""
        if name not in (self.outputs or ()):
            known = f"the outputs are {list(self.outputs)}" if self.outputs else "y is one vector"
            raise ValueError(f"{what} names the output {name!r}, but {known}")
        return (self.outputs or ()).index(name)

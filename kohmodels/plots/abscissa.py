"""Where each point of x lies along a plot's horizontal axis."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

from kohmodels.data import Inputs
from kohmodels.plots.canvas import by_output, plain

_SLOT = 0.8  # Of the distance between slots
_UNJOINED: dict[str, Any] = {"linestyle": "none"}
_NUMBERS_AN_INCH, _NAMES_AN_INCH, _LETTERS_AN_INCH = 1.5, 4, 9


@dataclass(frozen=True, eq=False)
class Abscissa:
    """A place for each point.

    Points are joined into curves where they follow one path: only one input varies, or the rows
    run in the order of the axis. Otherwise each has a slot of its own, in that order.
    """

    label: str
    values: pd.Index  #: Of each point
    joined: bool
    column: Hashable | None = None  #: The input that it shows, if it shows one

    @classmethod
    def of(cls, x: Inputs, along: Hashable | None = None) -> "Abscissa":
        columns, inputs, index = x.columns, varying(x), x.index
        dated = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)
        if along is None and not (dated and len(inputs) != 1):
            ordered = [name for name in inputs if _is_rising(pd.Index(columns[name]))]
            named = len(inputs) != 1 and index.name is not None and _is_rising(index)
            along = None if named else next(iter([*ordered, *inputs, *columns]), None)
        if along in columns:
            values = pd.Index(columns[along])
            label = f"x[:, {along}]" if getattr(x.given, "ndim", 0) == 2 else str(along)
            path = inputs == [along] or _is_rising(values)
            return cls(label, values, path and _is_continuous(values), along)
        if along is not None and along != index.name:
            known = [*columns, *([] if index.name is None else [index.name])]
            raise ValueError(f"along must be one of {known}, got {along!r}")
        values = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
        label = ("Date" if dated else "Point") if index.name is None else str(index.name)
        return cls(label, values, bool(columns) and _is_rising(values))

    @property
    def places(self) -> np.ndarray:
        """The horizontal coordinate of each point."""
        if not self.joined:
            return np.argsort(self._order)
        return date2num(self.values) if self.values.dtype.kind == "M" else self.values.to_numpy()

    @property
    def _order(self) -> np.ndarray:
        if _is_continuous(self.values):
            return np.argsort(self.values, kind="stable")
        return np.argsort(self.values.factorize()[0], kind="stable")

    def line(self, ax: Axes, values: Any, **style: Any) -> None:
        """Draw a value at each point: across its slot, unless the style has a marker."""
        if style.get("marker"):
            ax.plot(self.places, values, **style | _UNJOINED)
        else:
            ax.plot(*self._path(values), **style)

    def band(self, ax: Axes, low: Any, high: Any, **style: Any) -> None:
        """Fill a range at each point."""
        places, low, high = self._path(low, high)
        ax.fill_between(places, low, high, linewidth=0, **style)

    def curves(self, ax: Axes, draws: np.ndarray, **style: Any) -> LineCollection:
        """Draw (draws, points) values. An `array` in the style colours each draw."""
        segments = np.stack(np.broadcast_arrays(*self._path(draws)), axis=-1)
        lines = LineCollection(list(segments), linewidths=0.8, **style)
        ax.add_collection(lines)
        ax.autoscale_view()
        return lines

    def _path(self, *arrays: Any) -> list[np.ndarray]:
        """Return the places and these (…, points) arrays, in the order of drawing."""
        places, *heights = (np.asarray(a)[..., self._order] for a in (self.places, *arrays))
        if self.joined:
            return [places, *heights]
        ends = places[:, None] + np.array([-_SLOT, _SLOT, np.nan]) / 2  # A gap follows each slot.
        return [ends.ravel(), *(np.repeat(each, 3, axis=-1) for each in heights)]

    def annotate(self, ax: Axes) -> None:
        """Give the axis its label and its ticks."""
        if self.joined:
            ax.set_xlabel(plain(self.label))
            if self.values.dtype.kind == "M":
                ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
                ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
            return
        ordered, is_rank = self.values[self._order], _is_continuous(self.values)
        inches = ax.bbox.width / ax.figure.dpi
        # Every name deserves a tick, but a few numbers show the scale.
        step = np.ceil(len(ordered) / (inches * (_NUMBERS_AN_INCH if is_rank else _NAMES_AN_INCH)))
        firsts = np.flatnonzero(~ordered.duplicated())
        ticks = firsts[np.unique(firsts // step, return_index=True)[1]]
        labels = [f"{v:.3g}" if isinstance(v, float) else plain(v) for v in ordered[ticks]]
        crowded = max(map(len, labels)) * len(labels) > _LETTERS_AN_INCH * inches
        slant: dict = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        ax.set_xticks(ticks, labels, **slant)
        is_rank = is_rank and self.column is not None
        ax.set_xlabel(plain(f"Points, in order of {self.label}" if is_rank else self.label))


def panels(
    result: xr.Dataset, x: Inputs, name: Hashable, along: Hashable | None, output: Any
) -> tuple[Abscissa, dict[Hashable, xr.Dataset]]:
    """Return the horizontal axis, and the part of a result that each panel shows.

    Each output has a panel, unless there is one point only: then the outputs line up on the axis.
    """
    parts = by_output(result, name, output)
    if result.sizes["point"] == 1 and len(parts) > 1:
        merged = xr.concat([part.reset_coords(drop=True) for part in parts.values()], "point")
        return Abscissa("Output", _text(list(parts)), False), {"Value": merged}
    if result.sizes["point"] != x.size:  # Another quantity, with a length of its own
        x = Inputs(None, pd.RangeIndex(result.sizes["point"]))
    return Abscissa.of(x, along), parts


def varying(x: Inputs) -> list[Hashable]:
    """Return the names of the inputs that take several values."""
    return [name for name, column in x.columns.items() if (column != column[0]).any()]


def _text(names: Sequence[Hashable]) -> pd.Index:
    return pd.Index([str(name) for name in names])


def _is_continuous(values: pd.Index) -> bool:
    return values.dtype.kind in "iufM"


def _is_rising(values: pd.Index) -> bool:
    ordered = _is_continuous(values) and values.is_monotonic_increasing
    return ordered and values.is_unique and len(values) > 1

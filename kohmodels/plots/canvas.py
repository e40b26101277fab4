"""Figures, colours, labels and legends."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from kohmodels.data import listed

# The palette of Okabe and Ito, whose colours stay distinct in every common colour blindness.
BLUE, ORANGE, GREEN, RED, PINK, SKY = COLOURS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
)
GREY = "#BBBBBB"
TRUTH: dict[str, Any] = {"color": RED, "linestyle": "--", "label": "Truth"}
_MOST_PANELS = 24


def plain(name: Any) -> str:
    """Return a user's name as a label. Matplotlib would typeset what lies between dollar signs."""
    return str(name).replace("$", r"\$")


def interval_levels(ci_prob: float) -> list[float]:
    """Return the levels of the quantiles at the ends of an equal-tailed interval."""
    if not (isinstance(ci_prob, Real) and 0 < ci_prob < 1):
        raise ValueError(f"ci_prob must lie between 0 and 1, such as 0.9, got {ci_prob!r}")
    return [(1 - ci_prob) / 2, (1 + ci_prob) / 2]


def percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def chosen_outputs(known: Sequence[Hashable], output: Any) -> list[Hashable]:
    """Return the outputs that a user asked for, which by default are all."""
    chosen = list(known if output is None else listed(output))
    if not chosen or any(name not in known for name in chosen):
        raise ValueError(f"output must name one or more of {list(known)}, got {output!r}")
    return chosen


def by_output(result: xr.Dataset, name: Hashable, output: Any) -> dict[Hashable, xr.Dataset]:
    """Split a result into its outputs. `name` stands for a single output that has none."""
    if "output" not in result.dims:
        return dict.fromkeys(chosen_outputs([name], output), result)
    known = list(result.indexes["output"])
    return {k: result.isel(output=known.index(k)) for k in chosen_outputs(known, output)}


@dataclass(frozen=True)
class Canvas:
    """The panels of one plot: the user's axes, or those of a new figure."""

    axes: list[Axes]
    is_ours: bool

    @classmethod
    def of(cls, ax: Any, count: int = 1, height: float = 3.4) -> "Canvas":
        if ax is not None:
            axes = list(np.ravel(ax))
            if not all(isinstance(each, Axes) for each in axes):
                raise TypeError(f"ax must be Matplotlib axes, or a list of them, got {ax!r}")
            if len(axes) != count:
                raise ValueError(f"this plot has {count} panel(s), but ax holds {len(axes)} axes")
            return cls(axes, False)
        if count > _MOST_PANELS:
            raise ValueError(
                f"this plot would have {count} panels, and the limit is {_MOST_PANELS}: choose "
                "some with output=, or name one entry of a vector"
            )
        from matplotlib import pyplot  # Importing it is slow, and most processes never plot.

        columns = 2 if count == 4 else min(count, 3)
        rows = -(-count // columns)
        size = (7, 9, 11)[columns - 1], rows * height + 0.4
        figure = pyplot.figure(figsize=size, layout="constrained")
        return cls([figure.add_subplot(rows, columns, i + 1) for i in range(count)], True)

    def finish(self, legend: bool) -> Any:
        """Add one legend for all the panels, and return the axes."""
        # Matplotlib's own search for labels skips those that start with an underscore.
        artists: list = [
            a for ax in self.axes for a in (*ax.lines, *ax.collections, *ax.containers)
        ]
        entries: Any = {a.get_label(): a for a in artists if _is_labelled(a)}
        if legend and entries and self.is_ours:
            figure, columns = self.axes[0].figure, min(len(entries), 2 + min(len(self.axes), 3))
            figure.legend(
                entries.values(), entries, loc="outside upper center", ncols=columns, frameon=False
            )
        elif legend and entries:
            self.axes[0].legend(entries.values(), entries, fontsize="small")
        return self.axes[0] if len(self.axes) == 1 else np.array(self.axes)


def _is_labelled(artist: Any) -> bool:
    label = artist.get_label()
    return bool(label) and not label.startswith(("_child", "_container", "_nolegend_"))

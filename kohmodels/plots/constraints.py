"""Marks for what is known of δ."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes

from kohmodels.observed import Calibration
from kohmodels.plots.abscissa import Abscissa
from kohmodels.plots.canvas import GREEN, ORANGE, plain

_SYMBOLS, _COLOURS = ("δ", "δ′", "δ″"), ("black", ORANGE, GREEN)
_MARKERS = {"=": "o", "≤": "v", "≥": "^"}
_ROW = 0.05  # The height of a row of marks, as a share of the axes'.


def mark_constraints(
    ax: Axes, abscissa: Abscissa, calibration: Calibration, output: Hashable
) -> None:
    """Mark limits on δ where they lie, and those on its derivatives in rows at the bottom.

    A triangle points to the side that is allowed. With several inputs, a mark shows only where
    its constraint lies along this axis.
    """
    data, segments = calibration.data, calibration.gaussian.segments
    position = data.outputs.index(output) if data.outputs and output in data.outputs else 0
    process = dict(zip(data.rows, (process for _, process in segments), strict=False)).get(position)
    if process is None or not abscissa.joined or abscissa.column not in process.frame.inputs:
        return
    known, inputs = process.knowledge, process.frame.inputs
    column, groups = inputs.index(abscissa.column), defaultdict(list)
    for fact in (*known.pinned, *known.bounded):
        bounds = {"≤": fact.upper, "≥": fact.lower}
        for relation, value in ({"=": fact.lower} if fact.lower == fact.upper else bounds).items():
            if np.isfinite(value):
                groups[fact.order, fact.axis, relation].append((fact.point[column], value))

    rows = sorted({(order, axis) for order, axis, _ in groups if order})
    for (order, axis, relation), marks in sorted(groups.items()):
        places, values = np.transpose(marks)
        limit = f"{values[0]:.4g}" if np.ptp(values) == 0 else "a stated value"
        along = f" along {plain(inputs[axis])}" if order and len(inputs) > 1 else ""
        heights = np.full(len(marks), _ROW * (1 + rows.index((order, axis)))) if order else values
        ax.plot(
            places,
            heights,
            _MARKERS[relation],
            color=_COLOURS[min(order, 2)],
            markeredgecolor="white",
            markersize=8,
            transform=ax.get_xaxis_transform() if order else ax.transData,
            label=f"{_SYMBOLS[order] if order < 3 else f'δ({order})'}{along} {relation} {limit}",
            zorder=3,
        )
    room = 1.4 * _ROW * len(rows) * ax.dataLim.height  # For the rows of marks
    ax.update_datalim([(ax.dataLim.x0, ax.dataLim.y0 - room)])
    ax.autoscale_view()

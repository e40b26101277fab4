"""The inputs that an error depends on, and their range in the data."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from kohmodels.data import Inputs, Observations, require_labels


@dataclass(frozen=True, eq=False)
class Frame:
    """Some numeric columns of x. Points count from the data's centre, to keep their digits."""

    inputs: tuple[Hashable, ...]
    centre: np.ndarray
    spans: np.ndarray

    @classmethod
    def of(cls, data: Observations, chosen: Sequence[Hashable] | None) -> "Frame":
        """Take the chosen columns, or else each number that varies over the observed rows."""
        rows = np.unique(np.concatenate(list(data.rows.values())))
        names = chosen or data.x.numeric()
        if not names:
            raise ValueError("this error is a function of x, which has no numeric input")
        points = data.x.points(names)[rows]
        spans = np.ptp(points, axis=0)
        if not spans.all() and (chosen or not spans.any()):
            raise ValueError(
                f"the input {names[int(np.argmin(spans))]!r} takes one value only, so the data "
                "cannot show how the error depends on it"
            )
        varying = spans > 0
        inputs = tuple(name for name, varies in zip(names, varying, strict=True) if varies)
        require_labels(inputs, "x")
        return cls(inputs, (points.min(axis=0) + spans / 2)[varying], spans[varying])

    def points(self, x: Inputs) -> np.ndarray:
        """Return x as an (n, d) array."""
        return x.points(self.inputs) - self.centre

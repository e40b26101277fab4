"""Which of a surrogate's outputs, at which of its points, each value in a problem is."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from kohmodels.data import Inputs, Observations
from kohmodels.surrogates.table import Columns


@dataclass(frozen=True, eq=False)
class Layout:
    """By default, outputs go by their names. A y that has none is matched in other ways."""

    numbered: bool = False  #: Whether y is an (n, k) array
    #: If y is one vector that runs along a wide table's outputs: its x, and each entry's output
    along: tuple[Inputs, np.ndarray] | None = None

    @classmethod
    def of(cls, columns: Columns, data: Observations | None) -> "Layout":
        names = list(columns.outputs)
        if data is None or data.outputs is not None or columns.inputs or len(names) == 1:
            return cls(data is not None and data.outputs == tuple(range(len(names))))
        labels = list(data.x.index)
        named = any(isinstance(label, str) and label in names for label in labels)
        if named and all(label in names for label in labels):
            return cls(along=(data.x, np.array([names.index(label) for label in labels])))
        if named or len(labels) != len(names):
            raise ValueError(
                f"y must hold one value for each of the surrogate's {len(names)} outputs in turn, "
                f"or be a Series, DataFrame or dict labelled with their names, such as {names[0]!r}"
            )
        return cls(along=(data.x, np.arange(len(names))))

    def read(self, columns: Columns, x: Inputs) -> tuple[np.ndarray, dict[Hashable, np.ndarray]]:
        """Return the distinct scaled points, and for each output a (2, n) array of places."""
        scaled = columns.scaled(columns.inputs_of(x), columns.inputs)
        points, point = np.unique(scaled, axis=0, return_inverse=True)
        if self.along is not None:
            return points, {None: np.stack([self._outputs_at(x), point.ravel()])}
        names = range(len(columns.outputs)) if self.numbered else columns.outputs
        return points, {
            n: np.stack([np.full(x.size, k), point.ravel()]) for k, n in enumerate(names)
        }

    def _outputs_at(self, x: Inputs) -> np.ndarray:
        assert self.along is not None
        own, outputs = self.along
        if x is own:
            return outputs
        known = dict(zip(map(tuple, own.points(own.numeric())), outputs, strict=True))
        wanted = list(map(tuple, x.points(own.numeric())))
        if len(known) < own.size or not set(wanted) <= set(known):
            raise ValueError(
                "a surrogate of a wide table knows only the problem's own x. To predict elsewhere, "
                "fit it to a long table, with x among its inputs"
            )
        return np.array([known[point] for point in wanted])

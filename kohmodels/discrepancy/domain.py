"""Where a discrepancy lives: its inputs, and the user's functions of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pytensor.graph import Variable
from scipy import special

from kohmodels.data import Inputs, Observations
from kohmodels.frame import Frame
from kohmodels.graphs.evaluation import evaluate
from kohmodels.kernels import Kernel
from kohmodels.kernels.functionals import functionals
from kohmodels.kernels.scaled import WEIGHT_ORDERS

# A user's function is differentiated through the polynomial that meets it at these steps.
_STEP = 1e-3  # As a share of the input's range.
_STENCIL = np.arange(-4.0, 5.0)
_DIFFERENCES = np.linalg.inv(np.vander(_STENCIL, increasing=True))
_DIFFERENCES *= special.factorial(np.arange(len(_STENCIL)))[:, None]


@dataclass(frozen=True, eq=False)
class Domain(Frame):
    """A frame whose points also carry the functions that scale the kernel, as further columns."""

    form: Inputs  #: The data's x, whose form those functions expect
    weights: tuple[Callable, ...]

    @classmethod
    def for_kernel(cls, data: Observations, kernel: Kernel) -> "Domain":
        usual = () if kernel.inputs else Frame.of(data, None).inputs
        frame = Frame.of(data, list(dict.fromkeys([*usual, *kernel.named_inputs])))
        return cls(frame.inputs, frame.centre, frame.spans, data.x, kernel.weights)

    def points(self, x: Inputs) -> np.ndarray:
        return self.table(x.points(self.inputs))[:, : self._width]

    def table(
        self, places: np.ndarray, order: ArrayLike = 0, axis: ArrayLike = 0, nugget: ArrayLike = 0
    ) -> np.ndarray:
        """Return the functionals at (n, d) places, which are in the user's coordinates."""
        columns = [
            self.derivatives(weight, places, np.where(k <= np.asarray(order), k, 0), axis)
            for weight in self.weights
            for k in range(WEIGHT_ORDERS)
        ]
        return functionals(np.column_stack([places - self.centre, *columns]), order, axis, nugget)

    def weight_columns(self, points: np.ndarray) -> list[tuple[Callable, int, float]]:
        """Return each scaling function with its column, and its root mean square at the points."""
        columns = np.arange(len(self.inputs), self._width, WEIGHT_ORDERS)
        sizes = np.sqrt(np.mean(points[:, columns] ** 2, axis=0))
        if not sizes.all():
            raise ValueError("the function that scales the kernel is 0 at every observation")
        return list(zip(self.weights, columns.tolist(), sizes.tolist(), strict=True))

    def derivatives(
        self, function: Any, places: np.ndarray, order: ArrayLike = 0, axis: ArrayLike = 0
    ) -> np.ndarray:
        """Return a derivative, at each place, of a user's function or of a constant."""
        order, axis = (np.broadcast_to(each, len(places)).astype(int) for each in (order, axis))
        if not callable(function) or not len(places):
            return np.where(order == 0, 0.0 if callable(function) else function, 0.0)
        values, some = self._call(function, places), order > 0
        if some.any():
            steps = _STEP * self.spans[axis[some]]
            moves = np.eye(len(self.inputs))[axis[some]] * steps[:, None]
            around = places[some] + _STENCIL[:, None, None] * moves
            found = self._call(function, around.reshape(-1, len(self.inputs))).reshape(
                -1, len(steps)
            )
            sums = (_DIFFERENCES[order[some]].T * (found - values[some])).sum(axis=0)
            rounding = 1e-13 * np.abs(found).max(axis=0)
            values[some] = np.where(np.abs(sums) > rounding, sums, 0) / steps ** order[some]
        return values

    @property
    def _width(self) -> int:
        return len(self.inputs) + WEIGHT_ORDERS * len(self.weights)

    def _call(self, function: Callable, places: np.ndarray) -> np.ndarray:
        what = f"the discrepancy's function {getattr(function, '__name__', function)}"
        given, columns = self.form.given, dict(zip(self.inputs, places.T.copy(), strict=True))
        x: Any = columns
        if not isinstance(given, Mapping):
            others = np.full(len(places), np.nan)
            x = np.column_stack([columns.get(name, others) for name in self.form.columns])
            x = x.reshape(len(places), *np.asarray(given).shape[1:])
        try:
            with np.errstate(all="ignore"):
                values = function(x)
            values = evaluate([values])[0] if isinstance(values, Variable) else values
            values = np.broadcast_to(np.ravel(values), len(places)).astype(float)
        except Exception as error:
            raise ValueError(
                f"{what} must return a number for each point, from the inputs {list(self.inputs)} "
                f"alone, but: {type(error).__name__}: {error}"
            ) from error
        if not np.isfinite(values).all():
            raise ValueError(
                f"{what} is not finite at {places[~np.isfinite(values)][0].tolist()}. It may use "
                f"only the inputs {list(self.inputs)}, and must be smooth on both sides of any "
                "constraint on a derivative"
            )
        return values

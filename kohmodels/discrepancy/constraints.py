"""What a user knows about the discrepancy at chosen points, or over an interval."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from kohmodels.data import Inputs, is_table, numbers


@dataclass(frozen=True, eq=False, repr=False)
class Constraint:
    """An equality or bounds on δ, or on one of its derivatives.

    Parameters
    ----------
    at
        One point or several. With several inputs: an (m, d) array in the order of the kernel's
        inputs, or a DataFrame or dict of columns.
    between
        In place of `at`, for bounds on a δ of one input: the two ends of an interval. The library
        places the points, more of them where the data show a shorter length scale.
    equals, lower, upper
        One number for all the points, or one for each. Give `equals`, or one or both bounds.
    along
        The input that a derivative is taken along, when there are several.
    output
        The output whose discrepancy is meant, when there are several.
    points
        How many points stand for an interval, if not the library's choice.
    """

    at: Any = None
    _: KW_ONLY
    between: Any = None
    equals: Any = None
    lower: Any = None
    upper: Any = None
    along: Hashable | None = None
    output: Hashable | None = None
    points: int | None = None

    order: ClassVar[int]

    def __post_init__(self) -> None:
        if (self.at is None) == (self.between is None):
            raise ValueError(f"{self} needs its points: give either at= or between=")
        bounded = self.lower is not None or self.upper is not None
        if bounded == (self.equals is not None):
            raise ValueError(f"{self} needs either equals=, or lower= and/or upper=")
        if self.between is not None:
            vars(self)["between"] = self._interval()
        elif self.points is not None:
            raise ValueError(f"{self}: points= goes with between=")
        elif is_table(self.at):
            vars(self)["at"] = Inputs.read(self.at, f"at= of {self}").given
        else:
            vars(self)["at"] = numbers(self.at, f"at= of {self}")
        for name in ("equals", "lower", "upper"):
            if (value := getattr(self, name)) is not None:
                try:
                    vars(self)[name] = np.array(value, dtype=float)
                except (TypeError, ValueError):
                    raise TypeError(f"{name}= of {self} must be a number, or numbers") from None
        low, high = self._limits
        if low.shape != high.shape and 1 not in (low.size, high.size):
            raise ValueError(f"{self} has unequal limits: give one, or one for each point")
        if not np.all((low <= high) & (low < np.inf) & (high > -np.inf)):
            raise ValueError(f"{self} cannot hold: its bounds are swapped, infinite or NaN")

    def __repr__(self) -> str:
        given = [(f.name, getattr(self, f.name)) for f in fields(self)]
        shown = [f"{name}={_brief(value)}" for name, value in given if value is not None]
        return f"{type(self).__name__}({', '.join(shown)})"

    def places(self, inputs: Sequence[Hashable]) -> np.ndarray:
        """Return the points as an (m, d) array over these inputs."""
        if is_table(self.at):
            if set(self.at) != set(inputs):
                raise ValueError(f"{self} must give the columns that δ depends on, {list(inputs)}")
            return Inputs.read(self.at).points(inputs)
        points = self.at.reshape(-1, 1) if len(inputs) == 1 and self.at.ndim < 2 else self.at
        points = np.atleast_2d(points)
        if points.shape[1:] != (len(inputs),) or not len(points) or np.isnan(points).any():
            raise ValueError(f"{self} must give each point a number for each of {list(inputs)}")
        return points

    def axis(self, inputs: Sequence[Hashable]) -> int:
        """Return the position of the input that the derivative is taken along."""
        if self.along is None and (self.order == 0 or len(inputs) == 1):
            return 0
        if self.along not in inputs:
            raise ValueError(f"{self} needs along= to name one of δ's inputs, {list(inputs)}")
        return list(inputs).index(self.along) if self.order else 0

    def limits(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and the upper limit at each point. An equality has them equal."""
        if any(limit.size != 1 and limit.shape != (count,) for limit in self._limits):
            raise ValueError(f"{self} has {count} point(s): give one limit, or one for each")
        low, high = (np.broadcast_to(limit.ravel(), count) for limit in self._limits)
        return low, high

    def _interval(self) -> np.ndarray:
        ends = numbers(self.between, f"between= of {self}")
        if ends.shape != (2,) or not ends[0] < ends[1]:
            raise ValueError(f"{self} needs between=(start, stop), with start < stop")
        if self.equals is not None:
            raise ValueError(
                f"{self} would fix a smooth δ everywhere. Give bounds, or points with at="
            )
        if np.ndim(self.lower) or np.ndim(self.upper):
            raise ValueError(f"{self} takes one number for each limit")
        if self.points is not None and not (isinstance(self.points, Integral) and self.points > 1):
            raise ValueError(f"{self} needs a whole number of points, at least 2")
        return ends

    @property
    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        if self.equals is not None:
            return self.equals, self.equals
        low = np.array(-np.inf) if self.lower is None else self.lower
        return low, np.array(np.inf) if self.upper is None else self.upper


class Value(Constraint):
    """A constraint on δ(x)."""

    order = 0


class Slope(Constraint):
    """A constraint on δ′(x)."""

    order = 1


class Curvature(Constraint):
    """A constraint on δ″(x)."""

    order = 2


def _brief(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_brief(item)}" for key, item in value.items()) + "}"
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        text = np.array2string(
            value, separator=", ", threshold=8, formatter={"all": "{:.10g}".format}
        )
        return text.replace("\n", "")
    return repr(value)

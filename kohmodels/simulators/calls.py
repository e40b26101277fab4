"""A black box at fixed x, as a function from a vector of parameters to a vector of outputs."""

import threading
from collections.abc import Callable, Hashable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kohmodels.data import Inputs
from kohmodels.quantiles import flatten, unflatten
from kohmodels.simulators.differences import Steps
from kohmodels.simulators.failures import Failures

type Shapes = Mapping[Hashable, tuple[int, ...]]

# nutpie's chains are threads, and many solvers and scratch files cannot be shared between them.
_ONE_AT_A_TIME = threading.RLock()
_REMEMBERED_NUMBERS, _REMEMBERED_CALLS = 2**22, 2**13


def as_arrays(result: Any) -> dict[Hashable, np.ndarray]:
    """Return a callable's result as float arrays by output. An unnamed one has the key None."""
    arrays = {}
    for name, value in result.items() if _is_named(result) else [(None, result)]:
        if value is None or np.iscomplexobj(value):
            raise ValueError(f"it returned {'None' if value is None else 'complex numbers'}")
        arrays[name] = np.array(value, dtype=float)
    return arrays


def require_finite(*arrays: np.ndarray) -> None:
    """Refuse NaN and infinity in a result."""
    if not all(np.isfinite(array).all() for array in arrays):
        raise FloatingPointError("it returned NaN or infinity")


def _is_named(result: Any) -> bool:
    return isinstance(result, Mapping) or hasattr(result, "columns")


@dataclass(frozen=True)
class Caller:
    """How a user's function wants to be called."""

    function: Callable
    batched: bool
    thread_safe: bool

    def __call__(self, x: Inputs | None, fixed: Mapping, unknown: Mapping[str, np.ndarray]) -> Any:
        """Call it on parameters with a leading axis, which has length 1 unless it takes batches."""
        given = {
            name: value.copy()
            if self.batched
            else value[0].copy()
            if value.ndim > 1
            else value.item()
            for name, value in unknown.items()
        }
        with nullcontext() if self.thread_safe else _ONE_AT_A_TIME, np.errstate(all="ignore"):
            return self.function(x and x.for_simulator(), **fixed, **given)

    def arrays(self, result: Any, count: int) -> dict[Hashable, np.ndarray]:
        """Return a result's arrays, each with a leading axis of this length."""
        arrays = as_arrays(result)
        if not self.batched:
            return {name: array[None] for name, array in arrays.items()}
        if wrong := [a.shape for a in arrays.values() if a.shape[:1] != (count,)]:
            raise ValueError(
                f"it returned shape {wrong[0]} for a batch of {count}. With batched=True, each "
                "parameter and each result has a leading axis for the batch"
            )
        return arrays


@dataclass(frozen=True, eq=False)
class Calls:
    """The values and slopes at each row of a matrix of parameters. A failed row is NaN."""

    caller: Caller
    jacobian: Caller | None
    x: Inputs
    fixed: Mapping[str, Any]
    takes: Mapping[str, tuple[int, ...]]
    #: The scalars that are given a value for each point, which moves it alone
    fields: tuple[str, ...]
    gives: Shapes
    steps: Steps
    failures: Failures
    #: Recent results, since searches and analyses come back to the same points
    _memory: dict[bytes, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict:
        return vars(self) | {"_memory": {}}

    @cached_property
    def size(self) -> int:
        return sum(int(np.prod(shape)) for shape in self.gives.values())

    def values(self, points: np.ndarray) -> np.ndarray:
        keys = [point.tobytes() for point in points]
        found = {key: self._memory.get(key) for key in keys}
        if new := {key: row for row, key in enumerate(keys) if found[key] is None}:
            fresh = self.fresh_values(points[list(new.values())])
            found |= dict(zip(new, fresh, strict=True))
            if len(self._memory) > min(_REMEMBERED_CALLS, _REMEMBERED_NUMBERS // self.size):
                self._memory.clear()
            self._memory.update((k, v) for k, v in zip(new, fresh, strict=True) if v[0] == v[0])
        return np.array([found[key] for key in keys]).reshape(len(keys), self.size)

    def fresh_values(self, points: np.ndarray) -> np.ndarray:
        """Return the values, without looking among recent results."""
        return self._guarded(self._values, self.caller.batched, points, (self.size,))

    def slopes(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        slopes = np.full((*points.shape, self.size), np.nan)
        good = ~np.isnan(values[:, 0])
        group, reached = self._directions
        if self.jacobian is None:
            slopes[good] = self.steps.slopes(self.fresh_values, points[good], values[good], group)
        else:
            shape = len(set(group)), self.size
            stated = self._guarded(self.stated, self.jacobian.batched, points[good], shape)
            slopes[good] = stated[:, group]
        return slopes * reached

    @cached_property
    def _directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Number the entries, a field's all alike, and mark the outputs that each can move."""
        point = flatten(np.indices(shape)[0] if shape else -1 for shape in self.gives.values())
        starts, reached = [], []
        for name, shape in self.takes.items():
            for i in range(int(np.prod(shape))):
                starts.append(i == 0 or name not in self.fields)
                reached.append((point == i) | (name not in self.fields))
        return np.cumsum(starts, dtype=int) - 1, np.array(reached).reshape(-1, self.size)

    def stated(self, points: np.ndarray) -> np.ndarray:
        """Return the user's Jacobian as (rows, p, size), from one call."""
        assert self.jacobian is not None
        result = self.jacobian(self.x, self.fixed, unflatten(points, self.takes))
        shapes = {name: () if name in self.fields else s for name, s in self.takes.items()}
        if not isinstance(result, Mapping) or set(result) == set(self.gives) != set(shapes):
            return self._laid_out(result, len(points), (len(set(self._directions[0])),))
        if missing := [name for name in shapes if name not in result]:
            raise ValueError(f"it returned no derivative for {missing[0]!r}")
        parts = [self._laid_out(result[name], len(points), s) for name, s in shapes.items()]
        return np.concatenate(parts, axis=1)

    def _values(self, points: np.ndarray) -> np.ndarray:
        result = self.caller(self.x, self.fixed, unflatten(points, self.takes))
        return self._laid_out(result, len(points), ())[:, 0]

    def _laid_out(self, result: Any, count: int, trailing: tuple[int, ...]) -> np.ndarray:
        """Check a result whose arrays have these further axes. Return (count, entries, size)."""
        arrays, entries = self.caller.arrays(result, count), int(np.prod(trailing))
        if arrays.keys() != self.gives.keys():
            raise ValueError(f"it returned the outputs {list(arrays)}, not {list(self.gives)}")
        for name, shape in self.gives.items():
            got, wanted = arrays[name].shape[1:], (*shape, *trailing)
            if got != wanted and not (entries == 1 and got == shape):
                raise ValueError(f"it returned shape {got}, not {wanted}")
        flat = flatten([arrays[name] for name in self.gives], (count,))
        return flat.reshape(count, self.size, entries).transpose(0, 2, 1)

    def _guarded(
        self, function: Callable, batched: bool, points: np.ndarray, shape: tuple[int, ...]
    ) -> np.ndarray:
        results = np.full((len(points), *shape), np.nan)
        rows = np.flatnonzero(np.isfinite(points).all(axis=1))  # A diverging sampler sends NaN.
        pending = [rows] if batched and len(rows) else list(rows[::-1, None])
        while pending:
            rows = pending.pop()
            try:
                results[rows] = function(points[rows])
                require_finite(results[rows])
            except Exception as error:
                bad = rows[~np.isfinite(results[rows]).reshape(len(rows), -1).all(axis=1)]
                if len(bad) > 1 and not isinstance(error, FloatingPointError):
                    pending += np.array_split(bad, 2)  # One bad point must not sink its batch.
                    continue
                results[bad] = np.nan
                for point in points[bad]:
                    self.failures.add(unflatten(point, self.takes), error)
        return results

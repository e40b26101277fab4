"""A tensor that NumPy's functions accept, so that simulators can be written in plain NumPy."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NoReturn

import numpy as np
import pytensor.tensor as pt
from numpy.lib.mixins import NDArrayOperatorsMixin
from pytensor.tensor import TensorVariable


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    return pt.clip(a, -np.inf if low is None else low, np.inf if high is None else high)


# Where PyTensor's function has another name or none. All other NumPy names are looked up in it.
_FUNCTIONS: dict[str, Callable] = {
    "absolute": pt.abs,
    "amax": pt.max,
    "amin": pt.min,
    "append": lambda a, b: pt.concatenate([pt.as_tensor(a).ravel(), pt.as_tensor(b).ravel()]),
    "cbrt": lambda a: pt.sign(a) * pt.abs(a) ** (1 / 3),
    "clip": _clip,
    "column_stack": lambda columns: pt.concatenate(
        [c if c.ndim == 2 else c[:, None] for c in map(pt.as_tensor, columns)], axis=1
    ),
    "copy": pt.as_tensor,
    "divide": pt.true_div,
    "equal": pt.eq,
    "fabs": pt.abs,
    "float_power": pt.pow,
    "floor_divide": pt.floor_div,
    "fmax": pt.maximum,
    "fmin": pt.minimum,
    "greater": pt.gt,
    "greater_equal": pt.ge,
    "heaviside": lambda a, b: pt.switch(pt.eq(a, 0), b, pt.gt(a, 0)),
    "hstack": lambda parts: pt.concatenate([pt.atleast_1d(part) for part in parts], axis=-1),
    "hypot": lambda a, b: pt.sqrt(pt.square(a) + pt.square(b)),
    "less": pt.lt,
    "less_equal": pt.le,
    "logical_and": lambda a, b: pt.neq(a, 0) & pt.neq(b, 0),
    "logical_not": lambda a: pt.eq(a, 0),
    "logical_or": lambda a, b: pt.neq(a, 0) | pt.neq(b, 0),
    "multiply": pt.mul,
    "negative": pt.neg,
    "not_equal": pt.neq,
    "outer": lambda a, b: pt.as_tensor(a).ravel()[:, None] * pt.as_tensor(b).ravel(),
    "polyval": lambda p, x: reduce(lambda total, c: total * x + c, p, pt.zeros_like(x, "float64")),
    "positive": pt.as_tensor,
    "power": pt.pow,
    "radians": pt.deg2rad,
    "degrees": pt.rad2deg,
    "ravel": lambda a: a.ravel(),
    "remainder": pt.mod,
    "select": lambda conditions, choices, default=0: reduce(
        lambda rest, pair: pt.switch(*pair, rest),
        list(zip(conditions, choices, strict=True))[::-1],
        default,
    ),
    "subtract": pt.sub,
    "trapezoid": lambda y, x=None, dx=1.0: pt.sum(
        (y[..., 1:] + y[..., :-1]) / 2 * (dx if x is None else x[1:] - x[:-1]), axis=-1
    ),
    "vstack": lambda parts: pt.concatenate([pt.atleast_2d(part) for part in parts]),
}


class UntraceableError(TypeError):
    """The simulator did something that needs a parameter's value."""


class Tracer(NDArrayOperatorsMixin):
    """Stands for a parameter, or anything computed from one, while a simulator is traced."""

    __pandas_priority__ = 5000

    def __init__(self, tensor: TensorVariable) -> None:
        self.tensor = tensor

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # `a += b` rebinds a to the result, so the output buffer can be ignored.
        options.pop("out", None)
        if method != "__call__" or options:
            raise UntraceableError(f"np.{ufunc.__name__} is traced only as a plain call")
        return _call(ufunc.__name__, inputs, {})

    def __array_function__(self, function: Callable, _: Any, inputs: tuple, options: dict) -> Any:
        if function in (np.shape, np.ndim, np.size):
            return getattr(self, function.__name__)
        return _call(function.__name__, inputs, options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.tensor, name)
        if name == "type" or not callable(found):
            return _wrap(found)
        return lambda *inputs, **options: _wrap(found(*unwrap(inputs), **unwrap(options)))

    @property
    def shape(self) -> tuple:
        static = self.tensor.type.shape
        return tuple(Tracer(self.tensor.shape[i]) if n is None else n for i, n in enumerate(static))

    @property
    def size(self) -> Any:
        return reduce(lambda a, b: a * b, self.shape, 1)

    def clip(self, *bounds: Any, **named: Any) -> "Tracer":
        return _call("clip", (self, *bounds), named)

    def reshape(self, *shape: Any) -> "Tracer":
        return Tracer(
            self.tensor.reshape(unwrap(np.atleast_1d(*shape) if len(shape) == 1 else shape))
        )

    def __len__(self) -> int:
        return pt.get_vector_length(self.tensor) if self.ndim == 1 else self.shape[0]

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> "Tracer":
        # Integer columns of x, such as group numbers, reach the simulator as floats.
        if isinstance(index, np.ndarray) and index.dtype.kind == "f" and not (index % 1).any():
            index = index.astype(int)
        return Tracer(self.tensor[unwrap(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tensor = self.tensor[unwrap(index)].set(unwrap(value))

    def __bool__(self) -> NoReturn:
        raise UntraceableError(
            "`if`, `while`, `min`, `max`, `and` and `or` need a parameter's value. "
            "Write np.where(condition, a, b), np.minimum, np.maximum, & or |"
        )

    def __float__(self) -> NoReturn:
        raise UntraceableError(
            "a parameter cannot become a Python number, as float(), the math module and "
            "assignment into an array ask. Write np.exp for math.exp, and build arrays with "
            "np.stack or np.where"
        )

    __int__ = __index__ = __float__

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise UntraceableError(
            "a parameter cannot become a NumPy array, as np.array, np.asarray, assignment into "
            "an array and most of SciPy ask. Build arrays with np.stack or np.where"
        )


@pt._as_tensor_variable.register(Tracer)
def _(tracer: Tracer, name: str | None, ndim: int | None, **options: Any) -> TensorVariable:
    return pt.as_tensor(tracer.tensor, name, ndim, **options)


def unwrap(value: Any) -> Any:
    """Replace tracers by their tensors, also inside lists, tuples and dicts."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(unwrap(item) for item in value)
    if isinstance(value, dict):
        return {key: unwrap(item) for key, item in value.items()}
    return value.tensor if isinstance(value, Tracer) else value


def _wrap(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_wrap(item) for item in value]
    return Tracer(value) if isinstance(value, TensorVariable) else value


def _call(name: str, inputs: tuple, options: dict) -> Any:
    function = _FUNCTIONS.get(name) or getattr(pt, name, None) or getattr(pt.linalg, name, None)
    if not callable(function):
        raise UntraceableError(f"PyTensor has no counterpart of {name}; write it with others")
    return _wrap(function(*unwrap(inputs), **unwrap(options)))

"""Python functions as PyTensor ops that take any number of leading batch axes.

Compiled graphs reach Python through one C callback, found by name. Unlike numba's object mode,
that leaves them cacheable, and any thread may call it.
"""

import ctypes
from collections.abc import Callable, Sequence
from hashlib import sha256
from inspect import getsource
from itertools import count
from typing import Any, Protocol
from weakref import WeakKeyDictionary, WeakValueDictionary

import llvmlite.binding
import numpy as np
import pytensor.tensor as pt
from numba import types
from numba.np.unsafe.ndarray import to_fixed_tuple
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.graph.replace import _vectorize_node
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor import TensorVariable


class Function(Protocol):
    """A map from p numbers to `size` numbers, applied to each row of a matrix."""

    @property
    def size(self) -> int: ...

    def values(self, points: np.ndarray) -> np.ndarray:
        """Return the (rows, size) values."""

    def slopes(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the (rows, p, size) derivatives, given the values."""


class Callback(Op):
    """A function's values at (…, p) points; with `slopes`, its derivatives, flattened.

    The slopes' input is each point followed by its values, so those are not computed again.
    """

    __props__ = ("function", "slopes")

    def __init__(self, function: Function, slopes: bool = False) -> None:
        self.function, self.slopes = function, slopes

    def __str__(self) -> str:
        return "black_box_slopes" if self.slopes else "black_box"

    def make_node(self, points: Any) -> Apply:
        points = pt.as_tensor(points).astype("float64")
        shape = (*points.type.shape[:-1], None if self.slopes else self.function.size)
        return Apply(self, [points], [pt.tensor(dtype="float64", shape=shape)])

    def width(self, given: Any) -> Any:
        """Return the length of the output's last axis, from that of the input's."""
        return self.function.size * (given - self.function.size if self.slopes else 1)

    def infer_shape(self, node: Apply, shapes: Sequence) -> list:
        return [(*shapes[0][:-1], self.width(shapes[0][-1]))]

    def perform(self, node: Apply, inputs: Sequence, outputs: list) -> None:
        *batch, given = inputs[0].shape
        rows = inputs[0].reshape(int(np.prod(batch)), given)
        outputs[0][0] = _apply(self.function, self.slopes, rows).reshape(*batch, self.width(given))

    def pullback(self, inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
        if self.slopes:
            raise NotImplementedError("a black box has no second derivatives")
        (points,), (cotangent,) = inputs, cotangents
        if isinstance(cotangent.type, DisconnectedType):
            return [pt.zeros_like(points)]
        flat = Callback(self.function, True)(pt.concatenate([points, *outputs], axis=-1))
        slopes = flat.reshape((*points.shape, self.function.size))
        return [pt.specify_shape((slopes * cotangent[..., None, :]).sum(-1), points.type.shape)]


@_vectorize_node.register(Callback)
def _(op: Callback, node: Apply, points: TensorVariable) -> Apply:
    return op.make_node(points)


def _apply(function: Function, slopes: bool, rows: np.ndarray) -> np.ndarray:
    if slopes:
        return function.slopes(rows[:, : -function.size], rows[:, -function.size :])
    return function.values(rows)


# Handles count up from 0 in each process, so a script that is run again finds its graphs cached.
_NEXT = count()
_HANDLES: WeakKeyDictionary[Function, int] = WeakKeyDictionary()
_FUNCTIONS: WeakValueDictionary[int, Function] = WeakValueDictionary()
_DONE, _INTERRUPTED, _STOPPED = range(3)
_NUMBERS = ctypes.POINTER(ctypes.c_double)


class _Interrupt(KeyboardInterrupt, Exception):
    """Ctrl-C, in a form that numba can raise."""


@ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 5, _NUMBERS, _NUMBERS)
def _enter_python(
    handle: int, slopes: int, rows: int, given: int, width: int, source: Any, target: Any
) -> int:
    try:
        points = np.array(source[: rows * given]).reshape(rows, given)
        result = np.ascontiguousarray(_apply(_FUNCTIONS[handle], bool(slopes), points))
        ctypes.memmove(target, result.reshape(rows, width).ctypes.data, result.nbytes)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BaseException:  # No exception can cross C, so the compiled side raises its own.
        return _STOPPED
    return _DONE


llvmlite.binding.add_symbol("kohmodels_callback", ctypes.cast(_enter_python, ctypes.c_void_p).value)
_callback = types.ExternalFunction(
    "kohmodels_callback", types.int64(*[types.int64] * 5, types.voidptr, types.voidptr)
)


@register_funcify_and_cache_key(Callback)
def _funcify(op: Callback, node: Apply, **_: Any) -> tuple[Callable, str]:
    if op.function not in _HANDLES:
        _HANDLES[op.function] = next(_NEXT)
        _FUNCTIONS[_HANDLES[op.function]] = op.function
    handle, slopes, size = _HANDLES[op.function], int(op.slopes), op.function.size
    ndim = node.inputs[0].ndim

    @numba_njit
    def callback(points: np.ndarray) -> np.ndarray:
        source, shape = points.copy(), np.array(points.shape)
        given, rows = shape[-1], 1
        for axis in range(ndim - 1):
            rows *= shape[axis]
        shape[-1] = width = size * (given - size if slopes else 1)
        target = np.empty(to_fixed_tuple(shape, ndim))
        status = _callback(
            handle, slopes, rows, given, width, source.ctypes.data, target.ctypes.data
        )
        if status == _INTERRUPTED:
            raise _Interrupt
        if status == _STOPPED or source.size < 0:  # Reading `source` keeps it alive until here.
            raise RuntimeError("the black box failed, and its warning was raised as an error")
        return target

    callback.function = op.function  # The compiled code may outlive its graph.
    key = f"{handle, slopes, size, ndim}{getsource(_funcify)}"
    return callback, sha256(key.encode()).hexdigest()

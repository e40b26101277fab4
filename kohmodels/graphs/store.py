"""Data that stay out of a compiled graph's cache key.

A NumPy constant is part of the key, so new data would compile anew. A shared variable is not, but
nutpie spends a third of a second on each, in every ``pm.sample``. So all of a model's arrays lie
end to end in one ``pm.Data`` vector, each behind its size and shape.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numba.cpython.unsafe.tuple import tuple_setitem
from numpy.typing import ArrayLike
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.tensor import TensorVariable

STORE = "calibration_data"


def stored(values: ArrayLike) -> TensorVariable:
    """Add an array to the current model's store, and return it as a tensor of free shape."""
    values = np.asarray(values, dtype=float)
    model = pm.modelcontext(None).root
    if model.name_for(STORE) not in model.named_vars:
        with model:
            pm.Data(STORE, np.empty(0))
    store = model[STORE]
    contents = store.get_value(borrow=True)
    index, start = 0, 0
    while start < len(contents):
        index, start = index + 1, start + int(contents[start])
    header = [1 + values.ndim + values.size, *values.shape]
    store.set_value(np.concatenate([contents, header, values.ravel()]), borrow=True)
    return Record(values.ndim)(store, index)


class Record(Op):
    """A view of one array in the store."""

    __props__ = ("ndim",)
    view_map = {0: [0]}  # noqa: RUF012

    def __init__(self, ndim: int) -> None:
        self.ndim = ndim

    def make_node(self, store: TensorVariable, index: Any) -> Apply:
        output = pt.tensor(dtype="float64", shape=(None,) * self.ndim)
        return Apply(self, [store, pt.as_tensor(index).astype("int64")], [output])

    def perform(self, node: Apply, inputs: Sequence, outputs: list) -> None:
        store, index = inputs
        start = 0
        for _ in range(index):
            start += int(store[start])
        record = store[start + 1 : start + int(store[start])]
        outputs[0][0] = record[self.ndim :].reshape(record[: self.ndim].astype(int))


@register_funcify_default_op_cache_key(Record)
def _funcify(op: Record, node: Apply, **_: Any) -> tuple[Callable, int]:
    ndim, blank = op.ndim, (0,) * op.ndim

    @numba_njit
    def record(store: np.ndarray, index: np.ndarray) -> np.ndarray:
        start = 0
        for _ in range(index.item()):
            start += int(store[start])
        shape = blank
        if ndim > 0:
            for axis in range(ndim):
                shape = tuple_setitem(shape, axis, int(store[start + 1 + axis]))
        values = store[start + 1 + ndim : start + int(store[start])]
        return np.ascontiguousarray(values).reshape(shape)

    return record, 1

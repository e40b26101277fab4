"""Graphs evaluated by NumPy, for work too brief to repay compiling."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph import Variable, vectorize_graph

UNCOMPILED = Mode(linker="py", optimizer=None)


def evaluate(outputs: Sequence[Variable]) -> list[np.ndarray]:
    """Return the values of tensors that have no free input."""
    with np.errstate(all="ignore"):
        return pytensor.function([], list(outputs), mode=UNCOMPILED, accept_inplace=True)()


def batched(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Callable:
    """Return a function of the inputs, with a leading batch axis on each argument and result."""
    stacks = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in inputs]
    results = vectorize_graph(list(outputs), dict(zip(inputs, stacks, strict=True)))
    function = pytensor.function(stacks, results, mode=UNCOMPILED, on_unused_input="ignore")

    def call(*arguments: np.ndarray) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            values = function(*arguments)
        size = len(arguments[0]) if arguments else 1
        return [
            np.broadcast_to(value, (size, *value.shape[value.ndim - output.ndim :]))
            for value, output in zip(values, outputs, strict=True)
        ]

    return call

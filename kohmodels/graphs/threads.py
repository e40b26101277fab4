"""One BLAS thread while our graphs and routines run, and the user's own number afterwards.

Chains already fill the cores. BLAS's threads then spin while they wait for each other, which can
slow a fit many times over, and ``pm.sample`` does not limit them where it forks.

The count belongs to the process. Only a caller that found more than one thread restores them, so
it ends as it began however the chains interleave.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding
import numpy as np
import pytensor.tensor as pt
import scipy.linalg  # noqa: F401  Loads the library that numba calls.
from numba import types
from pytensor.compile import optdb
from pytensor.graph import Apply, FunctionGraph, Op, Variable
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from threadpoolctl import ThreadpoolController

from kohmodels.graphs.store import STORE

_CONTROLS = (
    ("scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads"),
    ("openblas_get_num_threads", "openblas_set_num_threads"),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
)
_get = types.ExternalFunction("kohmodels_get_threads", types.intc())
_set = types.ExternalFunction("kohmodels_set_threads", types.void(types.intc))


@cache
def _controls() -> tuple[Callable, ...]:
    """Return the C functions that get and set the count, and bind them for compiled code."""
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        for names in _CONTROLS:
            if hasattr(library.dynlib, names[0]):
                functions = tuple(getattr(library.dynlib, name) for name in names)
                for bound, function in zip((_get, _set), functions, strict=True):
                    address = ctypes.cast(function, ctypes.c_void_p).value
                    llvmlite.binding.add_symbol(bound.symbol, address)
                return functions
    return ()


@contextmanager
def one_thread() -> Iterator[None]:
    """Confine SciPy's BLAS. threadpoolctl's own limits take longer than most routines do."""
    count = _controls()[0]() if _controls() else 1
    if count > 1:
        _controls()[1](1)
    try:
        yield
    finally:
        if count > 1:
            _controls()[1](count)


class _Passing(Op):
    """Hands on its first input, so that the graph's order fixes when it acts."""

    __props__ = ()
    view_map = {0: [0]}  # noqa: RUF012

    def do_constant_folding(self, *_: Any) -> bool:
        return False

    def perform(self, node: Apply, inputs: Sequence, outputs: list) -> None:
        raise NotImplementedError("only graphs for numba have this op")


class _Confine(_Passing):
    def make_node(self, store: Variable) -> Apply:
        return Apply(self, [store], [store.type(), pt.lscalar()])


class _Release(_Passing):
    def make_node(self, result: Variable, count: Variable, *others: Variable) -> Apply:
        return Apply(self, [result, count, *others], [result.type()])


@register_funcify_default_op_cache_key(_Confine)
def _(*_: Any, **__: Any) -> tuple[Callable, int]:
    @numba_njit
    def confine(store: np.ndarray) -> tuple:
        count = _get()
        if count > 1:
            _set(1)
        return store, np.asarray(np.int64(count))

    return confine, 1


@register_funcify_default_op_cache_key(_Release)
def _(*_: Any, **__: Any) -> tuple[Callable, int]:
    @numba_njit
    def release(result: np.ndarray, count: np.ndarray, *others: np.ndarray) -> np.ndarray:
        if count.item() > 1:
            _set(count.item())
        return result

    return release, 1


@graph_rewriter
def _confine_threads(graph: FunctionGraph) -> None:
    """Bracket a graph that reads a model's store, and does linear algebra."""
    stores = [each for each in graph.inputs if each.name == STORE]
    results = [each for each in graph.outputs if isinstance(each, pt.TensorVariable)]
    if not (stores and results and any(map(_may_call_blas, graph.apply_nodes)) and _controls()):
        return
    readers, (store, count) = list(graph.clients[stores[0]]), _Confine()(stores[0])
    for node, position in readers:
        graph.change_node_input(node, position, store, import_missing=True)
    last = _Release()(results[0], count, *results[1:])
    graph.change_node_input(graph.get_output_client(graph.outputs.index(results[0]))[0], 0, last)


def _may_call_blas(node: Apply) -> bool:
    return any(getattr(each.type, "ndim", 0) > 1 for each in node.inputs)


optdb.register("confine_threads", _confine_threads, "numba", position=48.9)

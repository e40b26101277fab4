"""Numba functions that double as PyTensor ops.

A routine runs at once on NumPy arrays and builds a graph node on tensors, so the sampler and the
analyses share one implementation. It is compiled once, and graphs call it by address: pasted into
each graph instead, it would be optimised again at every level, on every ``pm.sample``.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, update_wrapper
from hashlib import sha256
from typing import Annotated, Any, get_args, get_origin

import llvmlite.binding
import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic, register_jitable
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op, Variable
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from kohmodels.graphs.threads import one_thread

Vector = Annotated[np.ndarray, 1]
Matrix = Annotated[np.ndarray, 2]

#: A NumPy array or a tensor: code over routines serves both.
type Array = Any

# Sums may be reordered, which lets loops vectorise. NaN and infinity keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}, "no_cfunc_wrapper": True}


def helper(function: Callable) -> Callable:
    """Let routines call this function. Python still sees it uncompiled."""
    return register_jitable(**_OPTIONS)(function)


def inner_loop(function: Callable) -> Callable:
    """Like :func:`helper`, for a function that creates no array.

    It is then inlined, and counts no references, which cost an atomic operation a view.
    """
    return register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function)


def from_scipy(module: str, name: str, signature: Any) -> Callable:
    """Bind one of SciPy's C functions by name, which keeps its callers cacheable."""
    symbol = f"kohmodels_{name}"
    llvmlite.binding.add_symbol(symbol, get_cython_function_address(module, name))
    return numba.types.ExternalFunction(symbol, signature)


def namespace(*values: Any) -> Any:
    """Return ``pytensor.tensor`` if any value is symbolic, and NumPy otherwise."""
    return pt if any(isinstance(value, Variable) for value in values) else np


class Routine:
    """A numba function whose annotations (``int``, ``float``, Vector, Matrix) give its types.

    It must leave its arguments unchanged and return new C-contiguous arrays.
    """

    def __init__(self, function: Callable) -> None:
        update_wrapper(self, function)
        self.function = function
        self.name = function.__name__
        *self.takes, returns = function.__annotations__.values()
        self.returns_tuple = get_origin(returns) is tuple
        self.gives = get_args(returns) if self.returns_tuple else (returns,)
        self.gradients: Callable | None = None

    def __call__(self, *arguments: Any) -> Any:
        if namespace(*arguments) is pt:
            return RoutineOp(self)(*arguments)
        values = [
            kind(value) if kind in (int, float) else np.ascontiguousarray(value, dtype=float)
            for kind, value in zip(self.takes, arguments, strict=True)
        ]
        with one_thread():
            return self.compiled(*values)

    def __reduce__(self) -> str:
        return self.name

    def pullback(self, gradients: Callable) -> Callable:
        """Register ``gradients(inputs, outputs, cotangents)``; None marks a flat direction."""
        self.gradients = gradients
        return gradients

    @cached_property
    def signature(self) -> Any:
        gives = [_numba_type(kind, readonly=False) for kind in self.gives]
        result = numba.types.Tuple(gives) if self.returns_tuple else gives[0]
        return result(*[_numba_type(kind, readonly=True) for kind in self.takes])

    @cached_property
    def compiled(self) -> Any:
        CACHED_SRC_FUNCTIONS[self.function] = _fingerprint(self.function)
        cache = pytensor.config.numba__cache
        return numba.njit(self.signature, cache=cache, nogil=True, **_OPTIONS)(self.function)

    @cached_property
    def symbol(self) -> str:
        """The name under which compiled graphs find this routine in the present process."""
        symbol = f"{self.function.__module__}.{self.name}"
        (result,) = self.compiled.overloads.values()
        address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
        llvmlite.binding.add_symbol(symbol, address)
        return symbol


routine = Routine


class RoutineOp(Op):
    """The graph node of a :class:`Routine`."""

    __props__ = ("routine",)

    def __init__(self, routine: Routine) -> None:
        self.routine = routine

    def __str__(self) -> str:
        return self.routine.name.strip("_")

    def make_node(self, *arguments: Any) -> Apply:
        inputs = []
        for kind, value in zip(self.routine.takes, arguments, strict=True):
            tensor = pt.as_tensor(value).astype("int64" if kind is int else "float64")
            if tensor.ndim != _ndim(kind):
                raise TypeError(f"{self} needs {_ndim(kind)} dimensions, got {tensor.ndim}")
            inputs.append(tensor)
        shapes = [(None,) * _ndim(kind) for kind in self.routine.gives]
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=shape) for shape in shapes])

    def perform(self, node: Apply, inputs: Sequence, outputs: list) -> None:
        results = self.routine(*inputs)
        results = results if self.routine.returns_tuple else [results]
        for cell, result in zip(outputs, results, strict=True):
            cell[0] = np.asarray(result)

    def pullback(self, inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
        if self.routine.gradients is None:
            raise NotImplementedError(f"{self} has no gradient")
        gradients = self.routine.gradients(inputs, outputs, cotangents)
        return [
            pt.zeros_like(value, dtype="float64")
            if gradient is None
            else pt.specify_shape(gradient, [1 if unit else None for unit in value.broadcastable])
            for value, gradient in zip(inputs, gradients, strict=True)
        ]


def is_unused(cotangent: Variable) -> bool:
    """Tell whether the cost ignores the output that this cotangent belongs to."""
    return isinstance(cotangent.type, DisconnectedType)


def or_zeros(cotangents: Sequence, outputs: Sequence) -> list:
    """Return the cotangents, with zeros for the outputs that the cost ignores."""
    pairs = zip(cotangents, outputs, strict=True)
    return [pt.zeros_like(output) if is_unused(bar) else bar for bar, output in pairs]


@register_funcify_and_cache_key(RoutineOp)
def _funcify(op: RoutineOp, node: Apply, **_: Any) -> tuple[Callable, str]:
    routine = op.routine
    names = [f"x{i}" for i in range(len(routine.takes))]
    arguments = "".join(
        f"np.ascontiguousarray({name}), " if _ndim(kind) else f"{name}.item(), "
        for name, kind in zip(names, routine.takes, strict=True)
    )
    results = [f"y{i}" for i in range(len(routine.gives))]
    source = (
        f"def routine({', '.join(names)}):\n"
        f"    {', '.join(results)} = call(({arguments}))\n"
        "    return "
    ) + ", ".join(
        name if _ndim(kind) else f"np.asarray({name})"
        for name, kind in zip(results, routine.gives, strict=True)
    )
    scope = {"np": np, "call": _call_by_name(routine.symbol, routine.signature)}
    key = sha256(f"{routine.symbol}{routine.signature}{source}".encode()).hexdigest()
    return numba_njit(compile_numba_function_src(source, "routine", scope)), key


def _call_by_name(symbol: str, signature: Any) -> Callable:
    def generate(context: Any, builder: Any, _: Any, packed: Sequence) -> Any:
        convention, result_type = context.call_conv, signature.return_type
        function_type = convention.get_function_type(result_type, signature.args)
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        values = cgutils.unpack_tuple(builder, packed[0])
        status, result = convention.call_function(
            builder, function, result_type, signature.args, values
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return intrinsic(lambda _, arguments: (signature.return_type(arguments), generate))


def _ndim(kind: Any) -> int:
    return 0 if kind in (int, float) else kind.__metadata__[0]


def _numba_type(kind: Any, readonly: bool) -> Any:
    if _ndim(kind):
        return numba.types.Array(numba.float64, _ndim(kind), "C", readonly=readonly)
    return numba.int64 if kind is int else numba.float64


def _fingerprint(function: Callable) -> str:
    """Hash a function with the helpers and constants it uses, so no edit meets a stale cache."""
    parts = [inspect.getsource(function), str(sorted(_OPTIONS))]
    scopes = [function.__globals__]
    for name in function.__code__.co_names:
        value = next((scope[name] for scope in scopes if name in scope), None)
        if inspect.ismodule(value) and value.__name__.startswith("kohmodels"):
            scopes.append(vars(value))
        if inspect.isfunction(value) and value is not function:
            parts.append(_fingerprint(value))
        elif isinstance(value, int | float | tuple):
            parts.append(repr(value))
    return sha256("".join(parts).encode()).hexdigest()

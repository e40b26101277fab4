"""A Python function, turned into a graph by calling it once with symbolic parameters."""

import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from kohmodels.data import Inputs
from kohmodels.simulators.base import Response, Simulator
from kohmodels.simulators.signatures import accepted_by, check_signature
from kohmodels.simulators.tracer import Tracer, UntraceableError, unwrap


@dataclass(frozen=True)
class Traced(Simulator):
    """A function ``f(x, **parameters)`` of arithmetic, NumPy calls and ``pm.math``."""

    function: Callable

    def accepted(self, names: list[str]) -> list[str]:
        return accepted_by(self.function, names)

    def check_names(self, names: list[str]) -> None:
        check_signature(self.function, names)

    def graph(self, x: Inputs, parameters: Mapping[str, Any]) -> Any:
        tracers = {k: Tracer(v) if isinstance(v, Variable) else v for k, v in parameters.items()}
        try:
            return self._run(x, tracers)
        except Exception as error:
            # PyTensor's own functions, such as scan, insist on bare tensors.
            with suppress(Exception):
                return self._run(x, parameters)
            raise _explained(error, self.function) from error

    def verify(self, x: Inputs, response: Response, values: Mapping[str, Any]) -> None:
        try:
            with np.errstate(all="ignore"):
                direct = Response.of(self, x, {}, values).at({})
        except (TypeError, ValueError):
            return  # It is written for tensors alone, so there is nothing to compare with.
        for name, traced in response.at(values).items():
            if not np.allclose(traced, direct[name], 1e-6, 1e-9 * np.abs(traced).max()):
                raise ValueError(
                    "the simulator's traced graph and a plain call of it disagree. It must be "
                    "deterministic, and must not change one array through another name"
                )

    def _run(self, x: Inputs, parameters: Mapping[str, Any]) -> Any:
        result = unwrap(self.function(x.for_simulator(), **parameters))
        if isinstance(result, Mapping):
            return {name: _tensor(value) for name, value in result.items()}
        return _tensor(result)


def _tensor(value: Any) -> Any:
    if value is None:
        raise UntraceableError("it returned None")
    if isinstance(value, list | tuple) and any(np.ndim(item) > 0 for item in value):
        raise UntraceableError("return several outputs as a dict, not as a list or a tuple")
    if getattr(value, "dtype", None) == np.dtype(object):
        raise UntraceableError("NumPy made an array of objects from tensors")
    tensor = pt.as_tensor(value)
    if tensor.dtype.startswith("complex"):
        raise ValueError("it returned complex numbers. Return each part as an output of its own")
    return tensor


def _explained(error: BaseException, function: Callable) -> Exception:
    """Name the user's line that failed, and what to change."""
    source = getattr(getattr(function, "__code__", None), "co_filename", None)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == source]
    where = f" at `{frames[-1].line}`" if frames and frames[-1].line else ""
    error = error.__cause__ if isinstance(error.__cause__, UntraceableError) else error
    if isinstance(error, UntraceableError):
        return TypeError(
            f"the simulator cannot be traced{where}: {error}. Or wrap it in km.BlackBox"
        )
    mixed = any(word in str(error) for word in ("Tensor", "Variable"))
    hint = ". NumPy cannot take the results of pm.math: use one or the other" if mixed else ""
    hint = "" if "Unsupported dtype" in str(error) else hint  # That is a column of text or dates.
    reason = (str(error).splitlines() or [""])[0]
    kind = TypeError if mixed else ValueError
    return kind(f"the simulator failed{where} with {type(error).__name__}: {reason}{hint}")

"""A black box's failed calls: the user is told of the first, and all are kept for checks."""

import json
import os
import tempfile
import uuid
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# No parameter value excuses these, so they are errors even if other values work.
MISTAKES = (NameError, AttributeError, ImportError, SyntaxError)
_MOST_BYTES = 2**20  # Beyond this, failures are counted but not described.
_PROBED: ContextVar[list | None] = ContextVar("probed", default=None)


class SimulatorWarning(UserWarning):
    """A simulator failed, or a surrogate is used beyond its runs."""


class Failure(NamedTuple):
    """One failed call."""

    parameters: dict[str, Any]
    error: str

    @classmethod
    def of(cls, parameters: Mapping[str, Any], error: BaseException) -> "Failure":
        return cls({k: np.asarray(v).tolist() for k, v in parameters.items()}, described(error))

    def __str__(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.parameters.items())
        return f"at {values} with {self.error}"


def described(error: BaseException) -> str:
    """Return an exception's type and message."""
    return f"{type(error).__name__}: {error}"


class Failures:
    """The failed calls so far: ``len`` counts them, and iterating yields the first few thousand.

    They go to a temporary file, since chains may run in other processes on copies of this object.
    """

    def __init__(self) -> None:
        self._path = Path(tempfile.gettempdir(), f"kohmodels-failures-{uuid.uuid4().hex}.jsonl")
        weakref.finalize(self, _remove, self._path, os.getpid())

    def __len__(self) -> int:
        return len(self._lines())

    def __iter__(self) -> Iterator[Failure]:
        return (Failure(*json.loads(line)) for line in self._lines() if line)

    def add(self, parameters: Mapping[str, Any], error: Exception) -> None:
        """Record a failure, and warn if it is the first in any process."""
        failure = Failure.of(parameters, error)
        if (probed := _PROBED.get()) is not None:
            probed.append((failure, error))
            return
        try:
            self._path.touch(0o600, exist_ok=False)
            first = True
        except FileExistsError:
            first = False
        with self._path.open("a") as file:
            file.write((json.dumps(failure) if file.tell() < _MOST_BYTES else "") + "\n")
        if first:
            warnings.warn(
                f"the simulator failed {failure}. Such points are rejected, which cuts the "
                "posterior off there, and predictions at them are NaN. Later failures are not "
                "announced: problem.simulator.failures lists them",
                SimulatorWarning,
                stacklevel=2,
            )

    def _lines(self) -> list[str]:
        return self._path.read_text().splitlines() if self._path.exists() else []


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:
        path.unlink(missing_ok=True)


@contextmanager
def probing() -> Iterator[list[tuple[Failure, Exception]]]:
    """Collect failures unannounced, while the library tries points of its own choosing.

    Mistakes in the code are raised on leaving.
    """
    probed: list[tuple[Failure, Exception]] = []
    token = _PROBED.set(probed)
    try:
        yield probed
    finally:
        _PROBED.reset(token)
    for failure, error in probed:
        if isinstance(error, MISTAKES):
            raise ValueError(f"the simulator failed {failure}") from error

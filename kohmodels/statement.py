"""What a model states, in a form that travels with its fits.

PyMC copies each ``pm.Data`` into a fit, so a model holds its statement as one: JSON, as bytes. It
lists what the user gave, never what was derived from it, since that changes with the machine and
the release. Numbers are compared within a tolerance, and a fact that either side lacks is skipped.
"""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm

from kohmodels.data import Observations
from kohmodels.graphs.store import STORE
from kohmodels.kernels import Kernel
from kohmodels.priors import is_prior
from kohmodels.problem import Problem
from kohmodels.simulators.failures import probing

type Facts = dict[str, Any]  # By a phrase that an error can quote. Stored fits fix the phrases.

SUFFIX = "_statement"  #: Follows the observed variable's name
_MOST_VALUES = 100
_ROUNDING = 1e-6
_SHARE_OF_MISFIT = 1e-3  # Simulators that are closer than this give the same predictions.
_SURROGATE_ERRORS = 3.0  # A surrogate that is fitted again may choose other terms.


@dataclass(frozen=True)
class Statement:
    """The facts that decide the distribution of one observed variable. Priors are not of them."""

    facts: Facts
    run: dict[str, Any] | None  #: Some parameter values, and the simulator's outputs there
    store: list[int]  #: The length and the checksum of the model's arrays, as it was built

    @classmethod
    def read(cls, codes: Any) -> "Statement":
        found = json.loads(np.asarray(codes, dtype=np.uint8).tobytes())
        return cls(found["facts"], found["run"], found["store"])

    def holds_for(self, store: np.ndarray) -> bool:
        """Tell whether the model's arrays are still those that it was built with."""
        return _checksum(store[: self.store[0]]) == self.store

    def difference(self, theirs: "Statement", problem: Problem | None) -> str | None:
        """Say how a fit's statement differs from this one, of a model with this problem."""
        for what, ours in self.facts.items():
            if not _agree(other := theirs.facts.get(what, ours), ours):
                if isinstance(other, list) or isinstance(ours, list):
                    return f"it has other values of {what}"
                return f"it has {_shown(other)} as {what}, and the model has {_shown(ours)}"
        if problem is None or theirs.run in (None, self.run) or _repeats(problem, theirs.run):
            return None
        return "its simulator gave other values at the same parameters"


def record(
    name: str, data: Observations, noise: Sequence, facts: Facts, problem: Problem | None = None
) -> None:
    """Add to the current model the statement of an observed variable, with these further facts."""
    facts = {"the scale": "log" if data.measured else "linear"} | facts
    columns = {k: v for k, v in data.x.columns.items() if v.dtype.kind in "fb"}
    for column, values in columns.items():
        facts["x" if len(columns) == 1 else f"x[{str(column)!r}]"] = digest(values)
    known = [
        np.broadcast_to(noise[k], data.x.size)[rows]
        for k, rows in data.rows.items()
        if isinstance(noise[k], np.ndarray)
    ]
    facts["the known noise"] = digest(np.concatenate(known)) if known else None
    run = None
    if problem is not None:
        facts["the unknown parameters"] = ", ".join(sorted(problem.unknowns))
        best = {k: value.tolist() for k, value in problem.pilot.values.items()}
        run = {"parameters": best, "outputs": digest(_simulated(problem, best))}
    store = _checksum(pm.modelcontext(None).root[STORE].get_value(borrow=True))
    text = json.dumps({"facts": facts, "run": run, "store": store})
    pm.Data(name + SUFFIX, np.frombuffer(text.encode(), np.uint8).copy())


def facts_of(what: str, value: Any) -> Facts:
    """Describe a kernel, an embedding or a likelihood by its class and its arguments."""
    if value is None or is_prior(value):
        return {what: None}
    if isinstance(value, Mapping):
        each = [facts_of(f"{what}.{key}", item) for key, item in value.items()]
        return {key: fact for facts in each for key, fact in facts.items()}
    if isinstance(value, list | tuple):
        if value and all(isinstance(item, Real) for item in value):
            return facts_of(what, np.array(value, dtype=float))
        return {f"the number of {what}": len(value)} | facts_of(what, dict(enumerate(value, 1)))
    if isinstance(value, Real | np.bool_ | np.ndarray) and np.asarray(value).dtype.kind in "biuf":
        values = np.asarray(value, dtype=float)
        return {what: values.item() if values.size == 1 else digest(values)}
    if isinstance(value, str):
        return {what: value}
    if callable(value) and not isinstance(value, Kernel):
        return {}
    return {what: type(value).__name__} | facts_of(what, _arguments(value))


def _arguments(part: Any) -> dict[str, Any]:
    """Return a dataclass's arguments, without telling a default from its explicit form."""
    names = [each.name for each in fields(part) if each.init] if is_dataclass(part) else []
    given = {name: getattr(part, name) for name in names}
    if given.get("scale", "") is None:
        given["scale"] = "linear"
    if given.get("inputs") is None:
        given.pop("inputs", None)
    return given


def digest(values: np.ndarray) -> list[float]:
    """Return some evenly spaced entries, and the mean of them all."""
    values = np.ravel(values).astype(float)
    step = -(-len(values) // _MOST_VALUES)
    return [*values[::step].tolist(), float(values.mean())] if len(values) else []


def are_close(first: Any, second: Any) -> bool:
    """Tell whether two arrays differ by no more than rounding, as a share of their range."""
    first, second = (np.ravel(each).astype(float) for each in (first, second))
    if first.shape != second.shape:
        return False
    finite = second[np.isfinite(second)]
    tolerance = _ROUNDING * (np.ptp(finite) or abs(finite[0])) if len(finite) else 0.0
    return np.allclose(first, second, _ROUNDING / 4, tolerance, equal_nan=True)


def _agree(first: Any, second: Any) -> bool:
    if any(each is None or isinstance(each, str) for each in (first, second)):
        return first == second
    return are_close(first, second)


def _shown(fact: Any) -> str:
    return "none stated" if fact in (None, "") else fact if isinstance(fact, str) else f"{fact:g}"


def _checksum(store: np.ndarray) -> list[int]:
    return [len(store), zlib.crc32(store.tobytes())]


def _simulated(problem: Problem, parameters: Mapping[str, Any]) -> np.ndarray:
    """Return the simulator's value for each observation, in y's own units."""
    response = problem.response.plain or problem.response
    with probing():
        outputs = response.at({k: np.array(v, dtype=float) for k, v in parameters.items()})
    return np.concatenate(list(outputs.values()))[problem.data.positions]


def _repeats(problem: Problem, run: Any) -> bool:
    """Tell whether the simulator gives a recorded run's outputs, to within its own accuracy."""
    if any(np.shape(run["parameters"][k]) != v.shape for k, v in problem.pilot.values.items()):
        return False
    data, simulator = problem.data, problem.simulator
    values, output = _simulated(problem, run["parameters"]), data.positions // data.x.size
    misfit = np.array([problem.pilot.misfit.get(k, 0) for k in range(output.max() + 1)])[output]
    tolerance = (
        _SHARE_OF_MISFIT * misfit * (np.abs(values) if data.measured else 1)
        + _SURROGATE_ERRORS * simulator.typical_error(problem.response)[output]
        + max(_ROUNDING, (simulator.resolution or 0) ** 2) * np.abs(values)
    )
    ours, theirs = digest(values), run["outputs"]
    return len(ours) == len(theirs) and bool(
        np.all(np.abs(np.subtract(ours, theirs)) <= digest(tolerance))
    )

"""Any Python callable as a simulator."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from kohmodels.data import Inputs, Observations
from kohmodels.graphs.callbacks import Callback
from kohmodels.graphs.trees import changed
from kohmodels.priors import Prior
from kohmodels.quantiles import all_entry_names, flatten, unflatten
from kohmodels.simulators.base import Response, Simulator
from kohmodels.simulators.calls import Caller, Calls, Shapes, require_finite
from kohmodels.simulators.differences import FINEST, Steps
from kohmodels.simulators.failures import MISTAKES, Failure, Failures, described, probing
from kohmodels.simulators.signatures import accepted_by, check_signature

_TRIALS = 32
_JACOBIAN_TOLERANCE = 0.1  # An approximate Jacobian is welcome. A wrong one stalls NUTS.


@dataclass(frozen=True, eq=False)
class BlackBox(Simulator):
    """A simulator that is only ever called on numbers, such as an ODE solver or a program.

    A call that raises, or returns NaN or infinity, rejects that point. The first such call draws a
    warning, and ``problem.simulator.failures`` lists them all.

    Parameters
    ----------
    f
        A deterministic ``f(x, **parameters)``. Scalar parameters come as floats. It returns n
        values, or for several outputs a dict of them or an (n, k) array.
    jacobian
        Takes the same arguments, and returns a dict with ∂f/∂θ for each unknown parameter: in the
        form of f's result, with a vector parameter's axis last. One array with a last axis over
        the unknowns, in the priors' order, also works. The default is finite differences.
    batched
        Whether both take many parameter sets at once. Each unknown parameter and each result then
        has a leading axis for the batch.
    step
        The relative step of the finite differences. The default suits the noise measured in f.
    thread_safe
        Whether chains may call f at the same time, which speeds up an external program.
    """

    f: Callable
    jacobian: Callable | None = None
    _: KW_ONLY
    batched: bool = False
    step: float | None = None
    thread_safe: bool = False
    failures: Failures = field(default_factory=Failures, init=False, repr=False)
    _priors: Mapping[str, Prior] = field(default_factory=dict, init=False, repr=False)
    _calls: Any = field(default=None, init=False, repr=False)  #: At the problem's own x
    #: Values of the parameters to try, those where f is known to work first
    _trials: tuple = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        if not callable(self.f):
            raise TypeError(f"f must be a function f(x, **parameters), got {self.f!r}")
        if not (self.jacobian is None or callable(self.jacobian)):
            raise TypeError(f"jacobian must be a function like f, or None, got {self.jacobian!r}")
        if self.step is not None and not 0 < self.step <= 0.1:
            raise ValueError(f"step must be above 0 and at most 0.1, got {self.step}")

    @property
    def caller(self) -> Caller:
        return Caller(self.f, self.batched, self.thread_safe)

    @property
    def resolution(self) -> float:
        return self._calls.steps.relative

    def accepted(self, names: list[str]) -> list[str]:
        return accepted_by(self.f, names)

    def check_names(self, names: list[str]) -> None:
        check_signature(self.f, names)
        if self.jacobian is not None:
            check_signature(self.jacobian, names, "jacobian")

    def given(
        self,
        x: Inputs,
        unknowns: Mapping[str, Prior],
        fixed: Mapping[str, Any],
        data: Observations | None = None,
    ) -> Simulator:
        trials = tuple({**fixed, **values} for values in _trial_values(unknowns))
        box = changed(self, failures=Failures(), _priors=unknowns, _trials=trials)
        takes = {name: prior.shape for name, prior in unknowns.items()}
        calls, point = box._calls_at(x, fixed, takes, self.step or FINEST)
        if self.step is None and len(point):
            with probing():
                calls = replace(calls, steps=calls.steps.tuned(calls.values, point))
        return changed(box, _calls=calls, _trials=({**fixed, **unflatten(point, takes)}, *trials))

    def graph(self, x: Inputs, parameters: Mapping[str, Any]) -> Any:
        takes = {k: v.type.shape for k, v in parameters.items() if isinstance(v, Variable)}
        calls, fixed = self._calls, {k: v for k, v in parameters.items() if k not in takes}
        same = fixed.keys() == calls.fixed.keys() and all(fixed[k] is calls.fixed[k] for k in fixed)
        if not (same and x is calls.x and takes == calls.takes):
            calls, _ = self._calls_at(x, fixed, takes, self.resolution)
        entries = [parameters[name].ravel() for name in calls.takes]
        flat = Callback(calls)(pt.concatenate(entries) if entries else np.empty(0))
        outputs = unflatten(flat, calls.gives)
        return outputs.get(None, outputs)

    def verify(self, x: Inputs, response: Response, values: Mapping[str, Any]) -> None:
        calls = self._calls
        point = flatten(values[name] for name in calls.takes)[None]
        base, again = calls.values(point), calls.fresh_values(point)
        if not np.allclose(base, again, 1e-6, 1e-9 * np.abs(base).max()):
            raise ValueError(
                "two calls of the simulator with the same parameters disagree. It must be "
                "deterministic: seed it inside the function, or fit a surrogate to its runs"
            )
        if self.jacobian is None or not point.size:
            return
        try:
            stated = calls.stated(point)[0]
            require_finite(stated)
        except Exception as error:
            raise ValueError(f"the jacobian failed {Failure.of(values, error)}") from error
        measured = replace(calls, jacobian=None).slopes(point, base)[0]
        gap, *sizes = np.linalg.norm([stated - measured, stated, measured], axis=-1)
        noise = self.resolution**2 * np.linalg.norm(base) / np.abs(calls.steps.at(point[0]))
        if (wrong := gap > _JACOBIAN_TOLERANCE * np.maximum(*sizes) + 4 * noise).any():
            entry = wrong.argmax()
            place = np.abs(stated - measured)[entry].argmax()
            raise ValueError(
                f"the jacobian's derivative for {all_entry_names(self._priors)[entry]!r} is "
                f"{stated[entry, place]:.4g} where finite differences give "
                f"{measured[entry, place]:.4g}. Check its formula and the order of the parameters"
            )

    def _calls_at(
        self, x: Inputs, fixed: Mapping, takes: Mapping, step: float
    ) -> tuple[Calls, np.ndarray]:
        """Return f as a function of arguments of these shapes, and a point where it works."""
        trials = [flatten(np.broadcast_to(t[k], takes[k]) for k in takes) for t in self._trials]
        point, gives = self._first_working(x, fixed, takes, np.array(trials))
        fields = tuple(k for k, shape in takes.items() if shape != np.shape(self._trials[0][k]))
        jacobian = None
        if self.jacobian is not None and takes.keys() == self._priors.keys():
            jacobian = replace(self.caller, function=self.jacobian)
        steps = Steps.of(self._priors, takes, step)
        calls = Calls(self.caller, jacobian, x, fixed, takes, fields, gives, steps, self.failures)
        return calls, point

    def _first_working(
        self, x: Inputs, fixed: Mapping, takes: Mapping, trials: np.ndarray
    ) -> tuple[np.ndarray, Shapes]:
        """Return a point where f works, and the shapes of its outputs."""
        odd: list[tuple[np.ndarray, Shapes]] = []
        errors: list[tuple[np.ndarray, Exception]] = []
        for point in trials:
            try:
                # Two rows show up a function that ignores its batch, or broadcasts it against x.
                count = 1 if not (self.batched and takes) else 3 if x.size == 2 else 2
                result = self.caller(x, fixed, unflatten(np.tile(point, (count, 1)), takes))
                arrays = self.caller.arrays(result, count)
                require_finite(*arrays.values())
            except MISTAKES as error:
                raise ValueError(f"the simulator failed with {described(error)}") from error
            except Exception as error:
                errors.append((point, error))
                continue
            shapes = {name: array.shape[1:] for name, array in arrays.items()}
            # A solver that gives up early returns too few values, so an odd shape must recur.
            usual = x.given is None or all(s[:1] in ((), (x.size,)) for s in shapes.values())
            if usual or sum(shapes == other for _, other in odd) == _TRIALS // 4:
                return point, shapes
            odd.append((point, shapes))
        if odd:
            return odd[0]
        point, cause = errors[-1]
        raise ValueError(
            f"the simulator failed at all {len(trials)} points tried from the priors, such as "
            f"{Failure.of(unflatten(point, takes), cause)}"
        ) from cause


def _trial_values(priors: Mapping[str, Prior]) -> list[dict[str, np.ndarray]]:
    """Return draws from the priors, whose centre is often special, as in 0/0."""
    rng, draws = np.random.default_rng(0), {}
    for name, prior in priors.items():
        shape = (_TRIALS, *prior.shape)
        signs = np.where(np.isinf(prior.support[0]), rng.choice([-1, 1], shape), 1)
        draws[name] = signs * rng.lognormal(0, 2, shape) if prior.draws is None else prior.draws
    return [
        {name: each[i] for name, each in draws.items()} for i in range(_TRIALS if priors else 1)
    ]

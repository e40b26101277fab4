"""The calibration problem: a simulator, measurements and priors, checked once."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from kohmodels.data import Inputs, Observations, first_labels, numbers, row_labels
from kohmodels.noise import read_noise
from kohmodels.pilot import Pilot, run_pilot
from kohmodels.priors import Jeffreys, OnVariance, Prior, is_prior
from kohmodels.simulators import Response, Simulator, Traced
from kohmodels.simulators.failures import probing

_DIMS = ("chain", "draw", "point", "output", "input", "observation", "embedded", "embedded_2")
_RESERVED = (*_DIMS, "y", "y_dependence", "y_statement", "calibration_data")
_LARGEST_Y = 1e140  # Beyond it, and below its inverse, variances leave the range of a float.


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Problem:
    """What is to be calibrated: y ≈ f(x; θ), with priors on θ and on the measurement noise.

    Parameters
    ----------
    simulator
        ``f(x, **parameters)``, written with arithmetic, NumPy or ``pm.math``. For several outputs
        it returns a dict, or an (n, k) array. Or a ``km.BlackBox``, or one of ``km.surrogates``.
    x
        A vector; an (n, d) array; a DataFrame or dict, whose columns reach the simulator as plain
        arrays, ``x["name"]``; or None when there is no control input.
    y
        n values; for several outputs, an (n, k) array, or a DataFrame or dict matched by name.
        NaN is a missing observation, and an output may be never observed.
    priors
        A ``pm.X.dist()`` for each parameter, scalar or vector. A number holds it fixed.
    noise
        The measurement sd in y's units: a number or an array if it is known, a prior, a dict of
        these by output, or None for a half-normal prior on the scale of y.
    scale
        "log" for a positive quantity whose errors are relative: log y = log f + δ + ε. The noise,
        the discrepancy and its constraints are then on the log scale, while predictions,
        leave-one-out terms and the evidence stay in y's units.
    """

    simulator: Simulator
    data: Observations
    unknowns: Mapping[str, Prior]
    fixed: Mapping[str, Any]
    noise: tuple  #: For each output: a known sd, a prior, or None
    response: Response = field(repr=False)
    pilot: Pilot = field(repr=False)

    def __init__(
        self,
        simulator: Callable | Simulator,
        x: Any,
        y: Any,
        priors: Mapping[str, Any],
        noise: Any = None,
        *,
        scale: Literal["linear", "log"] = "linear",
    ) -> None:
        if scale not in ("linear", "log"):
            raise ValueError(f"scale must be 'linear' or 'log', got {scale!r}")
        simulator = _as_simulator(simulator)
        data = Observations.read(None if x is None else Inputs.read(x), y)
        unknowns, fixed = read_priors(priors)
        simulator.check_names(list(priors))
        example = {name: prior.typical for name, prior in unknowns.items()}
        with _naming_suspects(data.x, example, fixed):
            simulator = simulator.given(data.x, unknowns, fixed, data)
            with probing():
                response = Response.of(simulator, data.x, example, fixed)
        data, response = _match_outputs(data, response)
        if scale == "log":
            data, response = data.logarithms(), response.logarithms()
        _check_magnitude(data)
        labels = first_labels(data.x.labels, row_labels(y))
        noise = read_noise(noise, data.outputs, ~np.isnan(data.values), labels)
        with probing():
            pilot = run_pilot(unknowns, response, data)
            simulator.verify(data.x, response.plain or response, {**fixed, **pilot.values})
        vars(self).update(
            simulator=simulator,
            data=data,
            unknowns=unknowns,
            fixed=fixed,
            noise=noise,
            response=response,
            pilot=pilot,
        )

    @property
    def x(self) -> Any:
        """The inputs, as the simulator receives them."""
        given = self.data.x.given
        return MappingProxyType(given) if isinstance(given, dict) else given

    @property
    def y(self) -> np.ndarray:
        """The measurements, of shape (n,) or (n, k)."""
        data = self.data.measured or self.data
        return data.values if data.outputs else data.values[:, 0]

    @property
    def error_size(self) -> dict[int, float]:
        """How large each observed output's errors may be: the scale of the default priors."""
        return {k: max(spread, self.pilot.misfit[k]) for k, spread in self.data.spread.items()}

    @property
    def priors(self) -> Mapping[str, Any]:
        """Each parameter's prior, or its fixed value."""
        return MappingProxyType(
            {k: prior.dist for k, prior in self.unknowns.items()} | {**self.fixed}
        )

    @property
    def best(self) -> dict[str, Any]:
        """Every parameter's value in the pilot's least-squares fit."""
        return {**self.fixed, **self.pilot.values}

    def respond(self, x: Inputs) -> Response:
        """Return the simulator at other points, with its outputs in this problem's order."""
        if x is self.data.x:
            return self.response
        with _naming_suspects(x):
            response = Response.of(self.simulator, x, self.pilot.values, self.fixed)
        return response.like(self.response)

    def other_quantity(self, function: Callable, x: Inputs) -> Response:
        """Return another function of some or all of the parameters, with any number of values."""
        simulator = _as_simulator(function)
        names = simulator.accepted(list(self.priors))
        simulator.check_names(names)
        unknowns = {k: prior for k, prior in self.unknowns.items() if k in names}
        fixed = {k: value for k, value in self.fixed.items() if k in names}
        example = {k: self.pilot.values[k] for k in unknowns}
        with _naming_suspects(x):
            simulator = simulator.given(x, unknowns, fixed)
            return Response.of(simulator, x, example, fixed, any_size=True)

    def __repr__(self) -> str:
        outputs = f" of {list(self.data.outputs)}" if self.data.outputs else ""
        return (
            f"Problem({len(self.data.vector)} observations{outputs}, "
            f"inputs {list(self.data.x.columns)}, parameters {list(self.unknowns)})"
        )


def _as_simulator(simulator: Callable | Simulator) -> Simulator:
    if isinstance(simulator, Simulator):
        return simulator
    if not callable(simulator):
        raise TypeError(f"simulator must be a function f(x, ...), got {simulator!r}")
    return Traced(simulator)


@contextmanager
def _naming_suspects(
    x: Inputs, example: Mapping[str, Any] | None = None, fixed: Mapping[str, Any] | None = None
) -> Iterator[None]:
    """Add to a simulator's failure whatever is unusual in the arguments that it was given."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if not str(error).startswith("the simulator fail"):
            raise
        doubts = x.doubts()
        if isinstance(x.given, Mapping) and re.search("KeyError|'dict' object", str(error)):
            doubts.append(f"x reaches it as a dict of the arrays {list(x.given)}")
        for name, value in (example or {}).items():
            doubts += [f"The prior of {name!r} has shape {value.shape}"] * bool(value.ndim)
        for name, value in (fixed or {}).items():
            if isinstance(value, str) or np.shape(value) == (2,):
                doubts.append(f"{name!r} is held fixed at {value!r}: a prior is a pm.X.dist()")
        if not doubts:
            raise
        raise type(error)(". ".join([str(error).rstrip(". "), *doubts])) from error.__cause__


def _check_magnitude(data: Observations) -> None:
    for size in (np.abs(data.values[rows, k]).max() for k, rows in data.rows.items()):
        if size and not 1 / _LARGEST_Y < size < _LARGEST_Y:
            raise ValueError(
                f"y is of size {size:.1g}, whose variance a float cannot hold. Use other units, or "
                "scale='log'"
            )


def _check_name(name: str) -> None:
    """Refuse what cannot be the name of a variable, in the model or in a saved fit."""
    if name in _RESERVED or name.startswith(("noise_sd", "discrepancy_", "embedding_")):
        raise ValueError(f"the parameter name {name!r} is one of the model's own: rename it")
    if not name or "/" in name or name.endswith((":", "__")):
        raise ValueError(
            f"the parameter name {name!r} cannot name a PyMC variable, which must not be empty, "
            "hold '/', or end in ':' or '__': rename it"
        )


def read_priors(priors: Mapping[str, Any]) -> tuple[dict[str, Prior], dict[str, Any]]:
    """Return the checked priors, and the values that are held fixed."""
    if not isinstance(priors, Mapping):
        raise TypeError(f"priors must be a dict from parameter names to priors, got {priors!r}")
    unknowns: dict[str, Prior] = {}
    fixed: dict[str, Any] = {}
    for name, spec in priors.items():
        what = f"the prior of {name!r}"
        if not isinstance(name, str):
            raise TypeError(f"priors must have the parameters' names as its keys, got {name!r}")
        if isinstance(spec, list | tuple) and any(map(is_prior, spec)):
            raise TypeError(
                f"{what} is a list of priors. Give one with a shape, such as "
                "pm.Normal.dist([0, 1], [1, 2]), or a parameter for each"
            )
        if isinstance(spec, Jeffreys | OnVariance):
            raise TypeError(f"{what} is meant for a standard deviation. Use a pm.X.dist()")
        if is_prior(spec) or callable(spec) or hasattr(spec, "rvs") or spec is None:
            _check_name(name)
            unknowns[name] = Prior.checked(spec, what)
        elif isinstance(spec, str):
            fixed[name] = spec
        else:
            values = numbers(spec, f"the fixed value of {name!r}")
            if np.isnan(values).any():
                raise ValueError(f"the fixed value of {name!r} is NaN")
            fixed[name] = values if values.ndim else spec
    return unknowns, fixed


def _match_outputs(data: Observations, response: Response) -> tuple[Observations, Response]:
    """Pair y's columns with the simulator's outputs. Those that y lacks are never observed."""
    simulated, measured = list(response.outputs), list(data.outputs or [None])
    if len(simulated) == len(measured) == 1 and None in simulated + measured:
        return replace(data, outputs=None), response
    by_position = simulated == list(range(len(simulated))) and measured != simulated
    if by_position or not set(measured) <= set(simulated):
        has = f"the outputs {measured}" if data.outputs else "one output"
        gives = "one output" if simulated == [None] else f"the outputs {simulated}"
        raise ValueError(
            f"y has {has}, but the simulator returns {gives}. Match the columns of an array y by "
            "returning an (n, k) array, and those of a DataFrame or dict by returning a dict"
        )
    outputs = measured + [name for name in simulated if name not in measured]
    unseen = np.full((data.x.size, len(outputs) - len(measured)), np.nan)
    values = numbers(np.hstack([data.values, unseen]), "y")
    return Observations(data.x, values, tuple(outputs)), response.in_order(outputs)

"""The discrepancy as a part of a model: ours, or the user's own."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kohmodels.data import Inputs, Observations, aligned, first_labels, row_labels
from kohmodels.discrepancy.assembly import Assembly
from kohmodels.discrepancy.bounds import with_bounds
from kohmodels.discrepancy.constraints import Constraint
from kohmodels.discrepancy.multiplier import checked_rho
from kohmodels.discrepancy.sites import Sites
from kohmodels.discrepancy.summary import summary
from kohmodels.gaussian.terms import Gaussian, Term, cuts_between
from kohmodels.graphs.store import stored
from kohmodels.graphs.trees import changed
from kohmodels.kernels import Kernel, SquaredExponential
from kohmodels.kernels.functionals import AXIS
from kohmodels.noise import noise_variance, read_noise, register_noise
from kohmodels.observed import Calibration, observe, observed_part
from kohmodels.priors import Jeffreys
from kohmodels.statement import record

# Below this share of δ's size, rounding in its covariance would swamp the noise. So that much
# noise is always added, which also lets the noise be zero.
_NOISE_FLOOR = 1e-6
_LATENT_NUGGET = 1e-10


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """A Gaussian process δ(x) added to the simulator, and what is known of it.

    Parameters
    ----------
    kernel
        One of ``km.kernels``; by default a squared exponential with default priors.
    constraints
        ``km.Value``, ``km.Slope`` and ``km.Curvature`` objects. Equalities are imposed by
        conditioning, and bounds by a normalised truncated normal.
    mean
        δ's prior mean: a number, a function of x as the simulator receives it, or a dict of these
        by output. Constraints are on δ, mean included.
    rho
        A prior or a number for Kennedy and O'Hagan's factor in y = ρ f(x; θ) + δ(x) + ε.
    outputs
        The outputs that get a discrepancy, each its own; by default all the observed ones.
    name
        The prefix of the variables that it adds to a model.
    """

    kernel: Any = None
    constraints: Any = ()
    _: KW_ONLY
    mean: Any = 0.0
    rho: Any = None
    outputs: Sequence[Hashable] | None = None
    name: str = "discrepancy"

    def __post_init__(self) -> None:
        kernel = SquaredExponential() if self.kernel is None else self.kernel
        if not isinstance(kernel, Kernel):
            raise TypeError(
                "kernel must be one such as km.kernels.Matern52(), or a sum or product of these, "
                f"got {kernel!r}. To scale a kernel, state its amplitude"
            )
        single = isinstance(self.constraints, Constraint)
        constraints = (self.constraints,) if single else tuple(self.constraints or ())
        if wrong := [item for item in constraints if not isinstance(item, Constraint)]:
            raise TypeError(f"constraints must be km.Value, Slope or Curvature, got {wrong[0]!r}")
        outputs = (self.outputs,) if isinstance(self.outputs, str | int) else self.outputs
        vars(self).update(kernel=kernel, constraints=constraints, outputs=outputs)
        vars(self).update(mean=_checked_mean(self.mean), rho=checked_rho(self.rho))

    def marginal_likelihood(
        self, name: str, x: Any, y: Any, *, mean: Any, noise: Any = None
    ) -> TensorVariable:
        """Observe y = mean + δ(x) + ε in the current model, with δ integrated out.

        `mean` is a tensor with a value for each row of y. `noise` is as in ``km.Problem``, or one
        of the model's own variables. If inferred, it is `noise_sd` for the name "y", and
        otherwise `{name}_noise_sd`.
        """
        self._refuse_rho()
        data = Observations.read(Inputs.read(x), y)
        labels = first_labels(data.x.labels, row_labels(y))
        if data.values.shape[1] > 1:
            raise ValueError("y must be one output here: call this once for each")
        data = Observations(data.x, data.values, None, data.name)
        mean = pt.as_tensor(aligned(mean, labels, "mean"))
        if mean.ndim > 1 or mean.type.shape not in ((), (None,), (data.x.size,)):
            raise ValueError(f"mean has shape {mean.type.shape}, but y has {data.x.size} rows")
        mean = pt.broadcast_to(mean, (data.x.size,)).astype("float64")
        specs = read_noise(noise, None, ~np.isnan(data.values), labels)
        prefix = "" if name == "y" else f"{name}_"
        sds = register_noise(specs, data, data.spread, data.spread, prefix)
        terms = (
            Term("simulator", observed_part([mean], data, stored)),
            Term("noise", None, noise_variance(sds, data)),
        )
        values = stored(data.vector)
        density = self.added_to(Gaussian(terms), values, data, specs, data.spread, data.spread)
        record(name, data, specs, summary(self.on(data), None))
        return observe(name, Calibration(data, density, density, sds, fitted=(mean,)), values)

    def prior(self, name: str, x: Any) -> TensorVariable:
        """Add δ(x) itself to the current model, for a likelihood of your own, and return it.

        With no y to take a scale from, the kernel needs its amplitude stated.
        """
        self._refuse_rho()
        if not self.kernel.states_amplitude:
            raise ValueError("state the kernel's amplitude: there is no y to scale a default by")
        inputs = Inputs.read(x)
        data = Observations(inputs, np.zeros((inputs.size, 1)), None)
        assembly = self.on(data)
        (process,) = assembly.processes({0: 1.0}, {0: 1.0}, dense=True).values()
        process = with_bounds(process, f"{self.name}_bounded", None)
        mean, covariance = process.prior(process.sites.table)
        variance = process.kernel.variance(process.sites.table[:, :AXIS])
        nugget = _LATENT_NUGGET * pt.maximum(variance, _LATENT_NUGGET * variance.max())
        count = len(Sites.of(process.frame.points(inputs)).t)
        normals = pm.Normal(f"{name}_whitened", shape=count)
        values = mean + pt.linalg.cholesky(covariance + pt.diag(nugget)) @ normals
        values = process.sites.spread(values) + stored(assembly.mean_at_data())
        return pm.Deterministic(name, pt.specify_shape(values, inputs.size))

    def added_to(
        self,
        rest: Gaussian,
        y: TensorVariable,
        data: Observations,
        noise: Sequence,
        size: Mapping[int, float],
        start: Mapping[int, float],
    ) -> Gaussian:
        """Add δ's variables to the current model, and return the other terms with δ's.

        `size` scales each output's default amplitude, and `start` is a first guess at it.
        """
        assembly, counts = self.on(data), [len(rows) for rows in data.rows.values()]
        mean = None if self.mean == 0 else stored(assembly.mean_at_data())
        left = y - rest.mean - (0 if mean is None else mean)
        ends = np.cumsum([0, *counts])
        by_output = {k: left[a:b] for k, a, b in zip(data.rows, ends, ends[1:], strict=False)}
        processes = assembly.processes(size, start, by_output)
        floors = [(_NOISE_FLOOR * size[k]) ** 2 * (k in processes) for k in data.rows]
        term = Term(
            "model_error",
            mean,
            diagonal=stored(np.repeat(floors, counts)),
            blocks=tuple(processes.get(k) for k in data.rows),
        )
        whole = Gaussian((*rest.terms, term), cuts_between(counts))
        residuals, blocks = whole.residuals(y), []
        for k, (rows, process) in zip(data.rows, whole.segments, strict=True):
            if process is not None:
                if isinstance(noise[k], Jeffreys) and process.sites.index is None:
                    warnings.warn(_IMPROPER, UserWarning, stacklevel=4)
                suffix = f"_{data.suffix(k)}" if data.outputs else ""
                seen = residuals[:, rows], whole.diagonal[rows], whole.factor is not None
                process = with_bounds(process, f"{self.name}_bounded{suffix}", seen)
            blocks.append(process)
        return changed(whole, terms=(*rest.terms, changed(term, blocks=tuple(blocks))))

    def on(self, data: Observations) -> Assembly:
        """Return this statement, applied to some data."""
        return Assembly(self.kernel, self.constraints, self.mean, self.outputs, self.name, data)

    def _refuse_rho(self) -> None:
        if self.rho is not None:
            raise ValueError("rho is for the factories. In a model of your own, multiply the mean")


def _checked_mean(mean: Any) -> Any:
    if isinstance(mean, Mapping):
        return {name: _checked_mean(each) for name, each in mean.items()}
    if callable(mean) and not isinstance(mean, TensorVariable):
        return mean
    if not isinstance(mean, int | float | np.number) or not np.isfinite(mean):
        raise TypeError(
            f"mean must be a number, a function of x or a dict of these by output, got {mean!r}. "
            "A mean with unknowns belongs in the simulator"
        )
    return float(mean)


_IMPROPER = (
    "without replicated x, δ can pass through every observation, so a Jeffreys prior on the noise "
    "makes the posterior improper at 0. Check that noise_sd stays clear of 0, or use a proper one"
)

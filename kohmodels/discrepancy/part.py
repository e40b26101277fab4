"""The discrepancy as a part of a model: ours, or the user's own."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kohmodels.data import Inputs, Observations, row_labels
from kohmodels.discrepancy.bounds import with_bounds
from kohmodels.discrepancy.constraints import Constraint
from kohmodels.discrepancy.knowledge import Knowledge
from kohmodels.discrepancy.process import Process
from kohmodels.discrepancy.sites import MOST_SITES, Sites, shortest_length
from kohmodels.frame import Frame
from kohmodels.gaussian.terms import Gaussian, Term, cuts_between
from kohmodels.graphs.store import stored
from kohmodels.graphs.trees import changed
from kohmodels.kernels import Kernel, SquaredExponential
from kohmodels.kernels.base import Scales
from kohmodels.noise import noise_variance, read_noise, register_noise
from kohmodels.observed import Calibration, observe, observed_part
from kohmodels.priors import Jeffreys

# Below this share of δ's size, rounding in its covariance would swamp the noise. So that much
# noise is always added, which also lets the noise be zero.
_NOISE_FLOOR = 1e-6
_LATENT_NUGGET = 1e-10


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """A Gaussian process δ(x) with mean zero, added to the simulator, and what is known of it.

    Parameters
    ----------
    kernel
        One of ``km.kernels``; by default a squared exponential with default priors.
    constraints
        ``km.Value``, ``km.Slope`` and ``km.Curvature`` objects. Equalities are imposed by
        conditioning, and bounds by a normalised truncated normal.
    outputs
        The outputs that get a discrepancy, each its own; by default all the observed ones.
    name
        The prefix of the variables that it adds to a model.
    """

    kernel: Any = None
    constraints: Any = ()
    _: KW_ONLY
    outputs: Sequence[Hashable] | None = None
    name: str = "discrepancy"

    def __post_init__(self) -> None:
        kernel = SquaredExponential() if self.kernel is None else self.kernel
        if not isinstance(kernel, Kernel):
            raise TypeError(f"kernel must be one such as km.kernels.Matern52(), got {kernel!r}")
        single = isinstance(self.constraints, Constraint)
        constraints = (self.constraints,) if single else tuple(self.constraints or ())
        if wrong := [item for item in constraints if not isinstance(item, Constraint)]:
            raise TypeError(f"constraints must be km.Value, Slope or Curvature, got {wrong[0]!r}")
        outputs = (self.outputs,) if isinstance(self.outputs, str | int) else self.outputs
        vars(self).update(kernel=kernel, constraints=constraints, outputs=outputs)

    def marginal_likelihood(
        self, name: str, x: Any, y: Any, *, mean: Any, noise: Any = None
    ) -> TensorVariable:
        """Observe y = mean + δ(x) + ε in the current model, with δ integrated out.

        `mean` is a tensor with a value for each row of y. `noise` is as in ``km.Problem``, or one
        of the model's own variables. If inferred, it is `noise_sd` for the name "y", and
        otherwise `{name}_noise_sd`.
        """
        data = Observations.read(Inputs.read(x), row_labels(x), y)
        if data.values.shape[1] > 1:
            raise ValueError("y must be one output here: call this once for each")
        data, mean = Observations(data.x, data.values, None, data.name), pt.as_tensor(mean)
        if mean.ndim > 1 or mean.type.shape not in ((), (None,), (data.x.size,)):
            raise ValueError(f"mean has shape {mean.type.shape}, but y has {data.x.size} rows")
        mean = pt.broadcast_to(mean, (data.x.size,)).astype("float64")
        specs = read_noise(noise, None, ~np.isnan(data.values), row_labels(x))
        prefix = "" if name == "y" else f"{name}_"
        sds = register_noise(specs, data, data.spread, data.spread, prefix)
        terms = (
            Term("simulator", observed_part([mean], data, stored)),
            Term("noise", None, noise_variance(sds, data)),
        )
        values = stored(data.vector)
        density = self.added_to(Gaussian(terms), values, data, specs, data.spread, data.spread)
        return observe(name, Calibration(data, density, density, sds, fitted=(mean,)), values)

    def prior(self, name: str, x: Any) -> TensorVariable:
        """Add δ(x) itself to the current model, for a likelihood of your own, and return it.

        With no y to take a scale from, the kernel needs its amplitude stated.
        """
        if getattr(self.kernel, "amplitude", 1) is None:
            raise ValueError("state the kernel's amplitude: there is no y to scale a default by")
        inputs = Inputs.read(x)
        data = Observations(inputs, np.zeros((inputs.size, 1)), None)
        (process,) = self._processes(data, {0: 1.0}, {0: 1.0}, dense=True).values()
        process = with_bounds(process, f"{self.name}_bounded", None)
        mean, covariance = process.prior(process.sites.table)
        nugget = _LATENT_NUGGET * process.kernel.variance(mean[:, None])
        count = len(Sites.of(inputs.points(process.frame.inputs)).t)
        normals = pm.Normal(f"{name}_whitened", shape=count)
        values = mean + pt.linalg.cholesky(covariance + pt.diag(nugget)) @ normals
        return pm.Deterministic(name, pt.specify_shape(process.sites.spread(values), inputs.size))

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
        processes = self._processes(data, size, start)
        counts = [len(rows) for rows in data.rows.values()]
        floors = [(_NOISE_FLOOR * size[k]) ** 2 * (k in processes) for k in data.rows]
        term = Term(
            "model_error",
            diagonal=stored(np.repeat(floors, counts)),
            blocks=tuple(processes.get(k) for k in data.rows),
        )
        whole = Gaussian((*rest.terms, term), cuts_between(counts))
        residuals, blocks = whole.residuals(y), []
        for k, (rows, process) in zip(data.rows, whole.segments, strict=True):
            if process is not None:
                if isinstance(noise[k], Jeffreys) and process.sites.index is None:
                    warnings.warn(_IMPROPER, UserWarning, stacklevel=4)
                suffix = f"_{data.names([k])[0]}" if data.outputs else ""
                seen = residuals[:, rows], whole.diagonal[rows], whole.factor is not None
                process = with_bounds(process, f"{self.name}_bounded{suffix}", seen)
            blocks.append(process)
        return changed(whole, terms=(*rest.terms, changed(term, blocks=tuple(blocks))))

    def _processes(
        self,
        data: Observations,
        size: Mapping[int, float],
        start: Mapping[int, float],
        dense: bool = False,
    ) -> dict[int, Process]:
        """Add the kernel's variables, and return each output's process, given its pins only."""
        frame, outputs = Frame.of(data, self.kernel.inputs), self._outputs(data)
        points = frame.points(data.x)
        sites = [Sites.of(points[data.rows[k]]) for k in outputs]
        self._check_size(max(len(each.t) for each in sites), frame, dense)
        known = [
            Knowledge.gather(constraints, self.kernel, frame.inputs, frame.centre, frame.spans)
            for constraints in self._constraints_by_output(data, outputs)
        ]

        def dims(label: str, values: Sequence, wanted: bool, shared: bool) -> tuple[str, ...]:
            dim = label if shared else f"{self.name}_{label}"
            if wanted:
                pm.modelcontext(None).add_coord(dim, values)
            return (dim,) * wanted

        def by_output(values: Mapping[int, float]) -> np.ndarray:
            return np.array([values[k] for k in outputs] if data.outputs else values[0])

        scales = Scales(
            self.name,
            frame.spans,
            by_output(size),
            by_output(start),
            dims("output", data.names(outputs), bool(data.outputs), outputs == list(data.rows)),
            dims("input", frame.inputs, len(frame.inputs) > 1, self.name == "discrepancy"),
        )
        return {
            k: Process(
                kernel,
                where.stored(),
                frame,
                knowledge,
                stored(knowledge.table),
                stored(knowledge.values) if len(knowledge.values) else None,
            )
            for k, kernel, where, knowledge in zip(
                outputs, self.kernel.bind(scales), sites, known, strict=True
            )
        }

    def _outputs(self, data: Observations) -> list[int]:
        if self.outputs is None:
            return list(data.rows)
        chosen = {data.position(name, "the discrepancy") for name in self.outputs}
        if not chosen or not chosen <= set(data.rows):
            raise ValueError(f"outputs must name observed outputs, got {list(self.outputs)}")
        return sorted(chosen)

    def _constraints_by_output(self, data: Observations, outputs: list[int]) -> list[list]:
        groups: dict[int, list] = {k: [] for k in outputs}
        for constraint in self.constraints:
            unnamed = outputs[0] if len(outputs) == 1 else None
            k = (
                unnamed
                if constraint.output is None
                else data.position(constraint.output, str(constraint))
            )
            if k not in groups:
                raise ValueError(f"{constraint} needs output= to name one of {data.names(outputs)}")
            groups[k].append(constraint)
        return list(groups.values())

    def _check_size(self, count: int, frame: Frame, dense: bool) -> None:
        if count <= MOST_SITES:
            return
        shortest = shortest_length(frame.spans[0])
        if dense or len(frame.inputs) > 1 or not self.kernel.is_resolved_above(shortest):
            raise ValueError(
                f"δ at {count} distinct points needs a dense covariance of {8e-9 * count**2:.1f} "
                f"GB, and the limit is {MOST_SITES} points. A squared exponential of one input "
                f"has no limit while its length exceeds {shortest:.3g}. Otherwise round x, so "
                "that points become replicates"
            )


_IMPROPER = (
    "without replicated x, δ can pass through every observation, so a Jeffreys prior on the noise "
    "makes the posterior improper at 0. Check that noise_sd stays clear of 0, or use a proper one"
)

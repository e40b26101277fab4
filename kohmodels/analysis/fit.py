"""A model together with its posterior draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.backends.arviz import find_constants
from pymc.pytensorf import rvs_in_graph
from pytensor.graph.traversal import ancestors

from kohmodels.graphs.evaluation import batched, evaluate
from kohmodels.graphs.store import STORE
from kohmodels.graphs.surgery import substitute
from kohmodels.graphs.trees import join, split
from kohmodels.observed import Calibration, calibration_of, calibrations_of
from kohmodels.statement import SUFFIX, Statement, are_close

_CHUNK_NUMBERS = 2**21  # How many numbers one batch of draws should produce.
OURS = ("noise_sd", "discrepancy_", "embedding_")


class Normals:
    """A source of standard normals for graphs over draws: each draw gets its own."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.placeholders: list[pt.TensorVariable] = []

    def __call__(self, shape: tuple[int, ...]) -> pt.TensorVariable:
        self.placeholders.append(pt.tensor(dtype="float64", shape=shape))
        return self.placeholders[-1]

    def values(self, count: int) -> list[np.ndarray]:
        return [self.rng.standard_normal((count, *p.type.shape)) for p in self.placeholders]


@dataclass(frozen=True)
class Draws:
    """A posterior that is known to belong to a PyMC model of any kind."""

    model: pm.Model
    posterior: xr.Dataset

    @staticmethod
    def read(model: pm.Model, idata: xr.DataTree) -> "Draws":
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
            raise TypeError("idata must be the result of pm.sample, with a posterior group")
        posterior = idata["posterior"].to_dataset()
        for dim in ("draw", "chain"):  # Selecting one chain or draw drops its dimension.
            posterior = posterior if dim in posterior.dims else posterior.expand_dims(dim)
        draws = Draws(model, posterior.transpose("chain", "draw", ...))
        if not draws.count:
            raise ValueError("the fit has no draws: check the selection that was made from it")
        _require_own_data(model)
        if reason := draws._other_variables() or _other_data(model, idata):
            raise ValueError(f"the fit does not belong to this model: {reason}")
        return draws

    @property
    def shape(self) -> tuple[int, int]:
        return self.posterior.sizes["chain"], self.posterior.sizes["draw"]

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1]

    def batches(
        self, tree: Any, normals: Normals | None = None, width: int = 1
    ) -> Iterator[tuple[slice, Any, list[np.ndarray]]]:
        """Evaluate a tree's tensors over the draws, a batch at a time.

        Yields the batch's place, the tree's skeleton, and its values with a leading axis of draws.
        `width` is about how many numbers the graph holds for one draw.
        """
        skeleton, tensors = split(tree)
        free = self.model.free_RVs
        # A parameter that pm.observe has fixed would otherwise be drawn from its prior.
        if seen := set(self.model.observed_RVs) & set(ancestors(tensors, blockers=free)):
            values = {y: self.model.rvs_to_values[y] for y in seen}
            tensors = substitute(tensors, values | dict(zip(free, free, strict=True)))
        used = set(ancestors(tensors, blockers=free))
        variables = [variable for variable in free if variable in used]
        function = batched([*variables, *(normals.placeholders if normals else [])], tensors)
        draws = [self.of_variable(variable) for variable in variables]
        step = max(1, _CHUNK_NUMBERS // width)
        for start in range(0, self.count, step):
            place = slice(start, min(start + step, self.count))
            size = place.stop - start
            values = function(
                *[d[place] for d in draws], *(normals.values(size) if normals else [])
            )
            yield place, skeleton, [np.broadcast_to(v, (size, *v.shape[1:])) for v in values]

    def each(self, tree: Any, width: int = 1) -> Iterator[Any]:
        """Yield a tree once for each draw, with numbers in place of its tensors."""
        for place, skeleton, values in self.batches(tree, width=width):
            for i in range(place.stop - place.start):
                yield join(skeleton, [value[i] for value in values])

    def thinned(self, count: int) -> Self:
        """Return a fit with about this many evenly spaced draws."""
        return replace(self, posterior=self.posterior.isel(draw=slice(0, None, self.step(count))))

    def step(self, count: int) -> int:
        """Return the spacing that leaves about this many draws."""
        return max(1, self.count // count)

    def examples(self, tensors: list) -> list[np.ndarray]:
        """Return some tensors' values on a few draws."""
        found = [
            join(s, values)
            for _, s, values in self.thinned(16).batches(tuple(tensors), width=_CHUNK_NUMBERS)
        ]
        return [np.concatenate(parts) for parts in zip(*found, strict=True)]

    def of_variable(self, variable: pt.TensorVariable) -> np.ndarray:
        """Return a free variable's draws, with the chains end to end."""
        values = self.posterior[variable.name].to_numpy().astype(variable.dtype)
        return values.reshape(self.count, *values.shape[2:])

    def _other_variables(self) -> str | None:
        model, posterior = self.model, self.posterior
        for variable in model.free_RVs:
            if variable.name not in posterior:
                return f"it has no draws of {variable.name!r}"
            if not _fits(posterior[variable.name].shape[2:], variable.type.shape):
                return f"its {variable.name!r} has another shape"
        for name in map(str, posterior.data_vars):
            if name.startswith(OURS) and not name.endswith("__") and name not in model.named_vars:
                return f"the model has no {name!r}"
        for dim in set(posterior.dims) & set(model.coords):
            labels = model.coords[dim]
            if labels is not None and list(map(str, labels)) != list(
                map(str, posterior[dim].values)
            ):
                return f"its {dim!r} is {list(posterior[dim].values)}, not {list(labels)}"
        return None


@dataclass(frozen=True)
class Fit(Draws):
    """The draws of a model that has a calibration."""

    name: str  #: Of the observed variable
    calibration: Calibration

    @classmethod
    def of(cls, model: pm.Model, idata: xr.DataTree, var_name: str | None = None) -> "Fit":
        name, calibration = calibration_of(model, var_name)
        posterior = Draws.read(model, idata).posterior
        if gaps := [v.name for v in model.free_RVs if np.isnan(posterior[v.name].values).any()]:
            raise ValueError(
                f"the fit's draws of {gaps[0]!r} hold NaN, as after joining chains of unequal "
                "length. Select the draws that all the chains have"
            )
        return cls(model, posterior, name, calibration)


def observations_of(model: pm.Model) -> dict[str, np.ndarray]:
    """Return the values of each observed variable, unless they depend on the parameters."""
    values = {y.name: model.rvs_to_values[y] for y in model.observed_RVs}
    values = {name: value for name, value in values.items() if not rvs_in_graph(value)}
    return dict(zip(values, evaluate([value.copy() for value in values.values()]), strict=True))


def _require_own_data(model: pm.Model) -> None:
    """Refuse a model whose data were replaced. Its defaults and analyses rest on the first ones."""
    constants, observations = find_constants(model), observations_of(model)
    stores = [values for name, values in constants.items() if name.endswith(STORE)]
    for name, calibration in calibrations_of(model).items():
        own = (calibration.data.measured or calibration.data).vector
        codes = constants.get(name + SUFFIX)
        if codes is not None and not any(map(Statement.read(codes).holds_for, stores)):
            change = f"pm.set_data has changed the model's {STORE!r}"
        elif not np.array_equal(observations.get(name, ()), own):
            change = f"pm.observe has given the model other values of {name!r}"
        else:
            continue
        raise ValueError(
            f"{change}, which is not supported. For other data, build the model again, as from a "
            "new km.Problem: that reuses the compiled graph"
        )


def _other_data(model: pm.Model, idata: xr.DataTree) -> str | None:
    """Compare the model with what the sampler recorded of its own. A hand-made fit has nothing."""
    seen: Any = idata.children.get("observed_data", {})
    theirs: Any = idata.children.get("constant_data", {})
    for name, values in observations_of(model).items():
        if name in seen and not are_close(seen[name], values):
            return "it was fitted to other observations"
    ours, calibrations = find_constants(model), calibrations_of(model)
    for name, calibration in calibrations.items():
        if (key := name + SUFFIX) in ours and key in theirs:
            statements = Statement.read(ours[key]), Statement.read(theirs[key])
            if reason := Statement.difference(*statements, calibration.problem):
                return reason
    # In a factory's model, any further data are values that pm.do has set.
    if not any(calibration.problem for calibration in calibrations.values()):
        for name in (v.name for v in ancestors(model.observed_RVs) if v in model.data_vars):
            is_users = name in theirs and not name.endswith(STORE)
            if is_users and not are_close(theirs[name], ours[name]):
                return f"it has other values of {name!r}. Set them back with pm.set_data"
    return None


def _fits(shape: Sequence[int], static: Sequence[int | None]) -> bool:
    return len(shape) == len(static) and all(
        b in (a, None) for a, b in zip(shape, static, strict=True)
    )

"""Which parameters the simulator's outputs depend on, over the priors."""

from numbers import Integral
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from scipy import special, stats

from kohmodels.analysis.prediction import labelled_by
from kohmodels.graphs.evaluation import batched
from kohmodels.problem import Problem
from kohmodels.quantiles import (
    all_entry_names,
    from_unit_cube,
    is_joint,
    require_proper,
    unflatten,
)
from kohmodels.simulators import Response
from kohmodels.simulators.failures import probing

_CHUNK_NUMBERS, _MOST_BYTES = 2**21, 4e9
# The trapezoid rule over normal scores is exact to rounding for bounded and normal priors alike.
_SCORES = np.linspace(-7.5, 7.5, 301)


def sobol(
    problem: Problem, x: Any = None, *, samples: int = 8192, random_seed: Any = 0
) -> xr.Dataset:
    """Share the variance of f(x; θ) over the priors among the parameters, at each point.

    The first-order index is Var E[f | θⱼ] / Var f, and the total one is E Var[f | θ₋ⱼ] / Var f.
    Error embedded in a parameter whose total index is small cannot move the outputs there. A
    polynomial surrogate gives both exactly, from its coefficients. Otherwise they are estimated by
    ``scipy.stats.sobol_indices``, from `samples` × (parameters + 2) calls.

    Parameters
    ----------
    x
        The points, in the form of the problem's x, which is the default.
    samples
        A power of 2.

    Returns
    -------
    xarray.Dataset
        `first` and `total` over ``(parameter, point[, output])``, and the `variance` of f. Where
        f does not vary, the indices are 0.
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a km.Problem, got {type(problem).__name__}")
    if not isinstance(samples, Integral) or samples < 2 or samples & (samples - 1):
        raise ValueError(f"samples must be a power of 2, such as 1024, got {samples!r}")
    priors, data = problem.unknowns, problem.data
    require_proper(priors, "a Sobol analysis")
    if joint := [name for name, prior in priors.items() if is_joint(prior)]:
        raise ValueError(
            f"Sobol indices need independent parameters, but the prior of {joint[0]!r} is "
            "multivariate. Give its entries a prior such as pm.Normal.dist(means, sds)"
        )
    response, names = (
        problem.respond(data.x if x is None else data.x.like(x)),
        all_entry_names(priors),
    )
    nodes = from_unit_cube(priors, np.tile(special.ndtr(_SCORES)[:, None], len(names)))
    weights = special.softmax(-(_SCORES**2) / 2)
    response = response.plain or response
    exact = problem.simulator.indices(response, dict(zip(names, nodes.T, strict=True)), weights)
    first, total, variance = exact or _estimated(problem, response, int(samples), random_seed)
    index, indices = response.x.index, {"first": first, "total": total}
    result = labelled_by(index, data.outputs, indices, ("parameter",))
    result = result.merge(labelled_by(index, data.outputs, {"variance": variance}))
    return result.assign_coords(parameter=names)


def _estimated(
    problem: Problem, response: Response, samples: int, random_seed: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shapes = {name: prior.shape for name, prior in problem.unknowns.items()}
    count, shape = len(all_entry_names(problem.unknowns)), (len(response.outputs), response.size)
    if (size := 24.0 * (count + 2) * samples * np.prod(shape)) > _MOST_BYTES:
        raise ValueError(
            f"{samples} samples at {response.size} points take {size / 1e9:.0f} GB, and the limit "
            f"is {_MOST_BYTES / 1e9:.0f}. Give fewer points as x, or fewer samples"
        )
    theta, variances = pt.tensor(shape=(count,)), []
    outputs = pt.concatenate(list(response(unflatten(theta, shapes)).values()))
    simulate = batched([theta], [outputs])
    step = max(1, _CHUNK_NUMBERS // (int(np.prod(shape)) + problem.simulator.work))

    def function(cube: np.ndarray) -> np.ndarray:
        points = from_unit_cube(problem.unknowns, np.clip(cube.T, 1e-12, 1 - 1e-12))
        with probing() as failures:
            values = np.vstack(
                [simulate(points[i : i + step])[0] for i in range(0, len(points), step)]
            )
        if (bad := ~np.isfinite(values).all(axis=1)).any():
            where = {k: v.tolist() for k, v in unflatten(points[bad.argmax()], shapes).items()}
            raise ValueError(
                f"the simulator fails on {bad.mean():.2%} of the priors' draws, such as "
                f"{failures[0][0] if failures else f'at {where}'}. Sobol indices need it "
                "everywhere: narrow the priors"
            )
        # Rounding in a constant would otherwise be shared out like any variance.
        varies = np.ptp(values, axis=0) > 1e-13 * np.abs(values).max(axis=0)
        variances.append(values.var(axis=0) * varies)
        # SciPy squeezes its results, and then fails on a single number. A spare row prevents it.
        return np.vstack([(values * varies).T, cube[:1]])

    rng = np.random.default_rng(random_seed)
    with np.errstate(invalid="ignore", divide="ignore"):
        found = stats.sobol_indices(
            func=function, n=samples, dists=[stats.uniform] * count, rng=rng
        )
    first, total = (
        np.clip(index.reshape(-1, count)[:-1].T, 0, 1).reshape(count, *shape)
        for index in (found.first_order, found.total_order)
    )
    return first, total, variances[0].reshape(shape)

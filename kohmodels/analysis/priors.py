"""What a statement about the discrepancy amounts to, before any fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from kohmodels.analysis.prediction import labelled_by, require_bytes
from kohmodels.discrepancy import Discrepancy
from kohmodels.discrepancy.sketch import drawn
from kohmodels.kernels import Kernel
from kohmodels.problem import Problem


def sample_discrepancy(
    problem: Problem,
    kernel: Kernel | Discrepancy | None = None,
    constraints: Sequence = (),
    x: Any = None,
    *,
    draws: int = 200,
    random_seed: Any = None,
) -> xr.DataArray:
    """Draw δ from its prior, with the constraints in force. It needs no fit, and compiles no model.

    The arguments are those of ``km.gp_discrepancy``, or a ``km.Discrepancy`` in place of the
    kernel. Each curve has its own amplitude and length. `x` is as in :func:`predict`.

    Returns
    -------
    xarray.DataArray
        With dims ``(draw, point[, output])``. For a problem on the log scale, δ is on it too.
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a km.Problem, got {type(problem).__name__}")
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise ValueError(f"draws must be a positive whole number, got {draws!r}")
    if isinstance(kernel, Discrepancy) and constraints:
        raise ValueError("the km.Discrepancy has its own constraints: state them all there")
    discrepancy = kernel if isinstance(kernel, Discrepancy) else Discrepancy(kernel, constraints)
    data, rng = problem.data, np.random.default_rng(random_seed)
    inputs = data.x if x is None else data.x.like(x)
    with pm.Model(model=None):
        processes = discrepancy.on(data).processes(problem.error_size, problem.pilot.misfit)
    require_bytes(draws, (len(processes), inputs.size))

    targets = [each.targets(each.frame.points(inputs)) for each in processes.values()]
    curves = np.empty((draws, len(processes), inputs.size))
    for i, each in enumerate(drawn(tuple(processes.values()), draws, rng)):
        for k, process in enumerate(each):
            curves[i, k] = process.prior_curve(targets[k], rng)
    names = data.outputs and tuple(data.names(list(processes)))
    result = labelled_by(inputs.index, names, {"discrepancy": curves}, ("draw",))
    return result["discrepancy"].assign_coords(draw=np.arange(draws))

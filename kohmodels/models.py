"""The factories: a problem and its parts become a ``pm.Model``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm

from kohmodels.discrepancy import Discrepancy
from kohmodels.gaussian.terms import Gaussian, Term
from kohmodels.graphs.store import stored
from kohmodels.kernels import Kernel
from kohmodels.noise import noise_variance, register_noise
from kohmodels.observed import Calibration, observe, observed_part
from kohmodels.priors import register
from kohmodels.problem import Problem


def no_discrepancy(problem: Problem) -> pm.Model:
    """Return the model y = f(x; θ) + ε, which takes the simulator to be right."""
    return model(problem)


def gp_discrepancy(
    problem: Problem, kernel: Kernel | None = None, constraints: Sequence = ()
) -> pm.Model:
    """Return the model y = f(x; θ) + δ(x) + ε, with a Gaussian process δ integrated out.

    ``pm.sample_posterior_predictive`` on it simulates a new system, with a new δ. To predict this
    system, use ``km.predict``.
    """
    return model(problem, Discrepancy(kernel, constraints))


def model(
    problem: Problem, *parts: Any, likelihood: Any = None, order: int | None = None
) -> pm.Model:
    """Return the model of a problem with these sources of error."""
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a km.Problem, got {type(problem).__name__}")
    if wrong := [part for part in parts if not isinstance(part, Discrepancy)]:
        raise TypeError(f"each part must be a km.Discrepancy or an embedding, got {wrong[0]!r}")
    if len(parts) > 1:
        raise ValueError("a model takes one km.Discrepancy")
    if likelihood is not None or order is not None:
        raise ValueError("likelihood and order apply to embedded error, and there is no embedding")
    data, pilot = problem.data, problem.pilot
    if not parts:
        _require_noise(problem)
    size = {k: max(data.spread[k], pilot.misfit[k]) for k in data.rows}
    coords = {"output": data.names(list(data.rows))} if data.outputs else {}

    with pm.Model(coords=coords, model=None) as result:
        parameters = {
            name: register(name, prior.dist, centre=pilot.centre[name], width=pilot.width[name])
            for name, prior in problem.unknowns.items()
        }
        noise = register_noise(problem.noise, data, size, pilot.misfit)
        simulated = list(problem.response.stored()(parameters).values())
        terms = (
            Term("simulator", mean=observed_part(simulated, data)),
            Term("noise", diagonal=noise_variance(noise, data)),
        )
        density, y = Gaussian(terms), stored(data.vector)
        for part in parts:
            density = part.added_to(density, y, data, problem.noise, size, pilot.misfit)
        observe("y", Calibration(data, density, noise, problem, parameters), y)
    return result


def _require_noise(problem: Problem) -> None:
    for k, rows in problem.data.rows.items():
        sd = problem.noise[k]
        if isinstance(sd, np.ndarray) and not np.all(sd[rows] if sd.ndim else sd):
            raise ValueError(
                "with zero noise and no model error, the simulator would have to match y exactly, "
                "so the likelihood is degenerate. Add a discrepancy or an embedding, or some noise"
            )

"""How well a bound over an interval holds between its points, on the Simple Machine."""

import timing  # noqa: F401  isort: skip

import numpy as np
import pymc as pm

import kohmodels as km
from kohmodels.examples import simple_machine


def study(kind, points=None):
    """Print the share of draws that obey, to 1% of the posterior sd. Return how many bounds."""
    priors, bound = {"theta": pm.Flat.dist()}, kind(between=(0, 6), upper=0, points=points)
    problem = km.Problem(simple_machine.simulator, *simple_machine.data(), priors)
    model = km.gp_discrepancy(problem, constraints=[*simple_machine.CONSTRAINTS[:2], bound])
    fit = pm.sample(model=model, draws=4000, random_seed=0, quiet=True)
    grid = np.linspace(0, 6, 500 + bound.order)
    curves = km.predict(model, fit.isel(draw=slice(None, None, 2)), grid, random_seed=0)
    bounded = np.diff(curves["discrepancy"].to_numpy(), bound.order).reshape(-1, 500)
    obey = (bounded <= 0.01 * bounded.std(axis=0)).all(axis=1).mean()
    theta, count = fit["posterior"]["theta"], len(model.coords["discrepancy_bounded_at"])
    print(
        f"{kind.__name__}, {count} bounds: {obey:.2%} obey, "
        f"{fit['sample_stats']['diverging'].mean():.2%} diverge, "
        f"θ = {theta.mean():.4f} ± {theta.std():.4f}",
        flush=True,
    )
    return count


if __name__ == "__main__":
    study(km.Slope, points=2 * study(km.Slope))
    study(km.Curvature)

"""Fit the Simple Machine three ways, compare the fits, and save a figure."""

import argparse

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde

import kohmodels as km
from kohmodels.examples import simple_machine

TITLES = {"none": "No discrepancy", "gp": "GP discrepancy", "constrained": "Constrained GP"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m kohmodels.examples", description=__doc__)
    parser.add_argument("figure", nargs="?", default="simple_machine.png", help="where to save it")
    path = parser.parse_args().figure

    x, y = simple_machine.data()
    models, fits = simple_machine.models(x, y), {}
    print("The first run compiles, which takes about a minute.\n")
    print(f"θ, whose true value is {simple_machine.THETA}:")
    for name, model in models.items():
        fit = fits[name] = pm.sample(model=model, random_seed=0, quiet=True)
        pm.compute_log_likelihood(fit, model=model, progressbar=False)
        low, high = fit["posterior"]["theta"].quantile([0.05, 0.95]).to_numpy()
        verdict = "covers" if low < simple_machine.THETA < high else "misses"
        print(f"  {TITLES[name]:15} 90% interval {low:.3f} to {high:.3f}, which {verdict} it")
    print("\nLeave-one-out comparison, which judges prediction and says nothing of θ:")
    print(az.compare(fits)[["rank", "elpd", "se", "elpd_diff", "dse"]].to_string())
    figure(models, fits, x, y).savefig(path, dpi=130)
    print(f"\nSaved {path}")


def figure(
    models: dict[str, pm.Model], fits: dict[str, xr.DataTree], x: np.ndarray, y: np.ndarray
) -> Figure:
    """Draw each analysis's θ, and what it makes of the simulator's error."""
    result = Figure(figsize=(10, 3.6), layout="constrained")
    left, right = result.subplots(1, 2)
    grid, ideal = np.linspace(0, 4, 100), simple_machine.THETA
    for name, colour in zip(models, ("#D55E00", "#0072B2", "#009E73"), strict=True):
        theta = fits[name]["posterior"]["theta"].to_numpy().ravel()
        values = np.linspace(0.42, 0.7, 400)
        density = gaussian_kde(theta)(values)
        left.plot(values, density / density.max(), color=colour, label=TITLES[name])
        delta = km.predict(models[name], fits[name], grid, random_seed=0)["discrepancy"]
        low, middle, high = delta.quantile([0.05, 0.5, 0.95], ("chain", "draw")).to_numpy()
        right.fill_between(grid, low, high, color=colour, alpha=0.2, linewidth=0)
        right.plot(grid, middle, color=colour)
    left.axvline(ideal, color="black", linestyle="--", label="Truth")
    left.set(xlabel="θ", ylabel="Posterior density, scaled to its peak")
    right.plot(grid, simple_machine.truth(grid) - ideal * grid, "k--")
    right.plot(x, y - ideal * x, "k.", markersize=3, label="Data less the true θx")
    right.set(xlabel="Effort x", ylabel="Discrepancy δ(x), with 90% band")
    result.legend(loc="outside upper center", ncols=5, frameon=False)
    return result


if __name__ == "__main__":
    main()

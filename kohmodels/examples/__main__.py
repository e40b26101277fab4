"""Fit the Simple Machine three ways, compare the fits, and save a figure."""

import argparse

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from matplotlib.figure import Figure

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
    figure(models, fits).savefig(path, dpi=130)
    print(f"\nSaved {path}")


def figure(models: dict[str, pm.Model], fits: dict[str, xr.DataTree]) -> Figure:
    """Draw each analysis's θ, and what the two with a discrepancy make of it."""
    result = Figure(figsize=(11, 3.4), layout="constrained")
    left, *others = result.subplots(1, 3)
    titled = {TITLES[name]: fit for name, fit in fits.items()}
    km.plot_parameter(titled, "theta", truth=simple_machine.THETA, legend=False, ax=left)
    left.set(xlabel="Efficiency θ", title="Posteriors, with 90% intervals")
    grid = np.linspace(0, 4, 100)
    true = simple_machine.truth(grid) - simple_machine.THETA * grid
    others[1].sharey(others[0])
    for ax, name in zip(others, ("gp", "constrained"), strict=True):
        km.plot_discrepancy(models[name], fits[name], grid, legend=False, ax=ax)
        ax.plot(grid, true, "--", color="#D55E00", linewidth=2, label="Truth")
        ax.set(xlabel="Effort x", ylabel="Discrepancy δ(x)", title=TITLES[name])
    result.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    return result


if __name__ == "__main__":
    main()

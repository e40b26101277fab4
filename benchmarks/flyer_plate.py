"""The Al-5083 flyer plate: 1,000 hydrocode runs, 11 parameters and 12 outputs.

    python benchmarks/flyer_plate.py FOLDER [held-out]

FOLDER holds simulator.csv and observations.csv, as docs/benchmarks/simulators.md describes.
"""

from timing import smallest_ess  # isort: skip

import sys
import time
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import kohmodels as km

HELD_OUT = 20


def fitted(runs, **options):
    names, outputs = list(runs)[:11], list(runs)[11:]
    surrogate = km.surrogates.gaussian_process(runs, parameters=names, outputs=outputs, **options)
    return surrogate, {name: pm.Uniform.dist(*surrogate.ranges.loc[name]) for name in names}


def calibrated(surrogate, priors, y, noise, **options):
    model = km.no_discrepancy(km.Problem(surrogate, None, y, priors, noise))
    return pm.sample(model=model, chains=2, cores=1, progressbar=False, quiet=True, **options)


def largest_rhat(fit, names):
    return float(az.rhat(fit, var_names=names).to_dataset().to_dataarray().max())


def measured(runs, y):
    start, noise = time.process_time(), np.sqrt(0.01 * y)
    surrogate, priors = fitted(runs)
    fitting = time.process_time() - start
    fit = calibrated(surrogate, priors, y, noise, random_seed=0)
    seconds, ess = time.process_time() - start, smallest_ess(fit, list(priors))
    print("Validation error, in noise sds:", (surrogate.validation["rmse"] / noise).round(2))
    print(
        f"{seconds:.0f} CPU s, of which {fitting:.0f} fit the surrogate (target: under 180). "
        f"Smallest ESS {ess:.0f} (target: 400), R-hat {largest_rhat(fit, list(priors)):.4f}, "
        f"{int(fit['sample_stats']['diverging'].sum())} divergences"
    )


def held_out(runs):
    """Calibrate on runs that the surrogate never saw, with the measurements' noise added."""
    rng = np.random.default_rng(0)
    held = runs.sample(HELD_OUT, random_state=rng)
    surrogate, priors = fitted(runs.drop(held.index))
    covered, widths = [], []
    for label, run in held.iterrows():
        exact = run.drop(list(priors))
        noise = np.sqrt(0.01 * exact)
        y = exact + rng.normal(0, noise)
        fit = calibrated(surrogate, priors, y, noise, draws=300, random_seed=rng)
        low, high = np.transpose([np.quantile(fit["posterior"][k], [0.05, 0.95]) for k in priors])
        truth = run[list(priors)]
        covered.append((low < truth) & (truth < high))
        widths.append((high - low) / (0.9 * surrogate.ranges.diff(axis=1)["upper"]))
        rhat = largest_rhat(fit, list(priors))
        print(f"Run {label}: {covered[-1].sum()} of 11 covered, R-hat {rhat:.3f}", flush=True)
    shares = {"covered": covered, "width over the prior's": widths}
    print(pd.DataFrame({name: pd.DataFrame(rows).mean() for name, rows in shares.items()}).round(2))
    print(f"90% intervals covered {np.mean(covered):.1%} of the true parameters (target: 80%)")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    runs = pd.read_csv(folder / "simulator.csv")
    if sys.argv[2:] == ["held-out"]:
        held_out(runs)
    else:
        measured(runs, pd.read_csv(folder / "observations.csv", index_col=0)["velocity_m_s"])

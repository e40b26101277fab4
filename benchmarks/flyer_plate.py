"""The Al-5083 flyer plate: 1,000 hydrocode runs, 11 parameters and 12 outputs.

    python benchmarks/flyer_plate.py FOLDER gp|cubic [held-out]

FOLDER holds simulator.csv and observations.csv, as docs/benchmarks/simulators.md describes.
"""

from timing import smallest_ess  # isort: skip

import sys
import time
from functools import partial
from pathlib import Path

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm

import kohmodels as km
from kohmodels.graphs.store import STORE

KINDS = {"gp": km.surrogates.gaussian_process, "cubic": partial(km.surrogates.polynomial, order=3)}
DRAWS, HELD_OUT = 1000, 20
SHORT_CHAINS = {"chains": 1, "tune": 150, "draws": 200}


def fitted(runs, kind):
    names, outputs = list(runs)[:11], list(runs)[11:]
    surrogate = KINDS[kind](runs, parameters=names, outputs=outputs)
    return surrogate, {name: pm.Uniform.dist(*surrogate.ranges.loc[name]) for name in names}


def model_of(surrogate, priors, y, noise):
    return km.no_discrepancy(km.Problem(surrogate, None, y, priors, noise))


def largest_rhat(fit, names):
    return float(az.rhat(fit, var_names=names).to_dataset().to_dataarray().max())


def measured(runs, y, kind):
    start, noise = time.process_time(), np.sqrt(0.01 * y)
    surrogate, priors = fitted(runs, kind)
    fitting = time.process_time() - start
    model = model_of(surrogate, priors, y, noise)
    fit = pm.sample(DRAWS, model=model, cores=1, random_seed=0, progressbar=False, quiet=True)
    seconds, ess = time.process_time() - start, smallest_ess(fit, list(priors))
    print("Validation error, in noise sds:", (surrogate.validation["rmse"] / noise).round(2))
    print(
        f"{seconds:.0f} CPU s, of which {fitting:.0f} fit the surrogate (target: under 180). "
        f"Smallest ESS {ess:.0f} (target: 400), R-hat {largest_rhat(fit, list(priors)):.4f}, "
        f"{int(fit['sample_stats']['diverging'].sum())} divergences"
    )


def held_out(runs, kind):
    """Calibrate on runs that the surrogate never saw, with the measurements' noise added."""
    rng = np.random.default_rng(0)
    held = runs.sample(HELD_OUT, random_state=rng)
    surrogate, priors = fitted(runs.drop(held.index), kind)
    covered, widths, compiled = [], [], None
    for label, run in held.iterrows():
        exact = run.drop(list(priors))
        noise = np.sqrt(0.01 * exact)
        y = exact + rng.normal(0, noise)
        model = model_of(surrogate, priors, y, noise)
        # These models differ only in their stored data, so one compilation serves them all.
        compiled = compiled or nutpie.compile_pymc_model(model)
        own = compiled.with_data(**{STORE: model[STORE].get_value()})
        fit = nutpie.sample(own, **SHORT_CHAINS, seed=label, progress_bar=False)
        low, high = np.transpose([np.quantile(fit["posterior"][k], [0.05, 0.95]) for k in priors])
        truth = run[list(priors)]
        covered.append((low < truth) & (truth < high))
        widths.append((high - low) / (0.9 * surrogate.ranges.diff(axis=1)["upper"]))
        print(f"Run {label}: {covered[-1].sum()} of 11 covered", flush=True)
    shares = {"covered": covered, "width over the prior's": widths}
    print(pd.DataFrame({name: pd.DataFrame(rows).mean() for name, rows in shares.items()}).round(2))
    print(f"90% intervals covered {np.mean(covered):.1%} of the true parameters (target: 80%)")


if __name__ == "__main__":
    folder, kind = Path(sys.argv[1]), sys.argv[2]
    runs = pd.read_csv(folder / "simulator.csv")
    y = pd.read_csv(folder / "observations.csv", index_col=0)["velocity_m_s"]
    held_out(runs, kind) if sys.argv[3:] == ["held-out"] else measured(runs, y, kind)

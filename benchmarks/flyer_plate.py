"""The Al-5083 flyer plate: 1,000 hydrocode runs, 11 parameters and 12 outputs.

    python benchmarks/flyer_plate.py FOLDER gp|cubic [held-out|residuals]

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
from scipy import stats

import kohmodels as km
from kohmodels.graphs.store import STORE

KINDS = {"gp": km.surrogates.gaussian_process, "cubic": partial(km.surrogates.polynomial, order=3)}
DRAWS = {"gp": 5000, "cubic": 10_000}  # A chain's, to fit within the 180 s.
HELD_OUT_CHAINS = {"chains": 2, "cores": 1, "tune": 400, "draws": 500}


def fitted(runs, kind):
    names, outputs = list(runs)[:11], list(runs)[11:]
    surrogate = KINDS[kind](runs, parameters=names, outputs=outputs)
    return surrogate, {name: pm.Uniform.dist(*surrogate.ranges.loc[name]) for name in names}


def noise_sd(velocities):
    return np.sqrt(0.01 * velocities)


def model_of(surrogate, priors, y, noise):
    return km.no_discrepancy(km.Problem(surrogate, None, y, priors, noise))


def mixing(fit, names):
    r_hat = float(az.rhat(fit, var_names=names).to_dataset().to_dataarray().max())
    steps, divergent = (float(fit["sample_stats"][k].mean()) for k in ("n_steps", "diverging"))
    return (
        f"smallest ESS {smallest_ess(fit, names):.0f}, R-hat {r_hat:.4f}, "
        f"{steps:.0f} steps a draw, {divergent:.2%} divergent"
    )


def measured(runs, y, kind):
    start = time.process_time()
    surrogate, priors = fitted(runs, kind)
    fitting = time.process_time() - start
    model = model_of(surrogate, priors, y, noise_sd(y))
    fit = pm.sample(DRAWS[kind], model=model, cores=1, random_seed=0, progressbar=False, quiet=True)
    seconds = time.process_time() - start
    print("Validation error, in noise sds:", (surrogate.validation["rmse"] / noise_sd(y)).round(2))
    print(az.summary(fit, ci_prob=0.9, round_to=5).to_string())
    print(f"{seconds:.0f} CPU s, of which {fitting:.0f} fit the surrogate (target: under 180)")
    print(mixing(fit, list(priors)), "(targets: 400 and under 1.01)")


def held_out_runs(runs, kind, count):
    """Fit to the other runs. Give each of these its parameters, noisy outputs and noise sds."""
    rng = np.random.default_rng(0)
    held = runs.sample(count, random_state=rng)
    surrogate, priors = fitted(runs.drop(held.index), kind)
    cases = {}
    for label, run in held.iterrows():
        exact = run.drop(list(priors))
        cases[label] = run[list(priors)], exact + rng.normal(0, noise_sd(exact)), noise_sd(exact)
    return surrogate, priors, cases


def residuals(runs, kind):
    """At the true parameters, the squared Mahalanobis distance should be χ² with 12 degrees."""
    surrogate, _, cases = held_out_runs(runs, kind, 200)
    places, distances, scores = np.stack([np.arange(12), np.zeros(12, int)]), [], []
    for truth, y, noise in cases.values():
        point = np.empty((1, 0)), np.zeros(1, int)
        factor, diagonal = surrogate.loadings(*point, places, dict(truth), np.asarray)
        covariance = factor.T @ factor + np.diag(diagonal + noise**2)
        residual = y.to_numpy() - np.ravel(list(surrogate(**truth).values()))
        distances.append(residual @ np.linalg.solve(covariance, residual))
        scores.append(stats.multivariate_normal.logpdf(residual, cov=covariance))
    levels = [0.5, 0.9, 0.99]
    print(f"Mean {np.mean(distances):.1f} (χ²: 12), mean log density {np.mean(scores):.2f}")
    print(levels, np.quantile(distances, levels).round(1), stats.chi2.ppf(levels, 12).round(1))


def held_out(runs, kind):
    """Calibrate on runs that the surrogate never saw."""
    surrogate, priors, cases = held_out_runs(runs, kind, 20)
    covered, widths, compiled = [], [], None
    for label, (truth, y, noise) in cases.items():
        model = model_of(surrogate, priors, y, noise)
        # These models differ only in their stored data, so one compilation serves them all.
        compiled = compiled or nutpie.compile_pymc_model(model)
        own = compiled.with_data(**{STORE: model[STORE].get_value()})
        fit = nutpie.sample(own, **HELD_OUT_CHAINS, seed=label, progress_bar=False)
        low, high = np.transpose([np.quantile(fit["posterior"][k], [0.05, 0.95]) for k in priors])
        covered.append((low < truth) & (truth < high))
        widths.append((high - low) / (0.9 * surrogate.ranges.diff(axis=1)["upper"]))
        print(f"Run {label}: {covered[-1].sum()} covered, {mixing(fit, list(priors))}", flush=True)
    shares = {"covered": covered, "width over the prior's": widths}
    print(pd.DataFrame({name: pd.DataFrame(rows).mean() for name, rows in shares.items()}).round(2))
    print(f"90% intervals covered {np.mean(covered):.1%} of the true parameters (target: 80%)")


if __name__ == "__main__":
    folder, kind, *task = sys.argv[1:]
    runs = pd.read_csv(Path(folder, "simulator.csv"))
    y = pd.read_csv(Path(folder, "observations.csv"), index_col=0)["velocity_m_s"]
    if task:
        {"held-out": held_out, "residuals": residuals}[task[0]](runs, kind)
    else:
        measured(runs, y, kind)

"""What the benchmarks share. Import this first: it confines BLAS to one thread."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import time
from dataclasses import dataclass

import arviz as az
import numpy as np
import nutpie


@dataclass(frozen=True)
class Run:
    ess: float
    seconds: float
    compiling: float = 0.0
    divergences: float = 0.0
    rhat: float = np.nan  #: The largest of any unknown in any run

    @property
    def rate(self):
        return self.ess / self.seconds

    def seconds_to(self, ess):
        return self.compiling + max(self.seconds, ess / self.rate)


def smallest_ess(draws, names=None):
    ess = az.ess(draws, var_names=names, method="bulk")
    return min(float(ess[name].min()) for name in ess.data_vars)


def sample(model, names=None, seeds=5):
    """Average some runs at pm.sample's defaults: 2 chains of 400 tuning steps and 1,000 draws."""
    start = time.process_time()
    compiled = nutpie.compile_pymc_model(model)
    compiling, runs, rhats = time.process_time() - start, [], []
    for seed in range(seeds):
        start = time.process_time()
        fit = nutpie.sample(compiled, chains=2, cores=1, tune=400, seed=seed, progress_bar=False)
        seconds = time.process_time() - start
        unknowns = names or [variable.name for variable in model.free_RVs]
        divergences = float(fit["sample_stats"]["diverging"].mean())
        runs.append((smallest_ess(fit, unknowns), seconds, compiling, divergences))
        rhats += [float(r.max()) for r in az.rhat(fit, var_names=unknowns).data_vars.values()]
    return Run(*np.mean(runs, axis=0), max(rhats))


def gradient_seconds(model, point=None, budget=2.0):
    """CPU seconds for one evaluation of the log density and its gradient."""
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    point = point or model.initial_point()
    flat = np.concatenate([point[value.name].ravel() for value in model.value_vars])
    function(flat)
    start, count = time.process_time(), 0
    while time.process_time() - start < budget:
        for _ in range(20):
            function(flat)
        count += 20
    return (time.process_time() - start) / count


def report(label, value, target=None, unit="times"):
    verdict = (
        "" if target is None else f" (target {target}: {'met' if value >= target else 'MISSED'})"
    )
    print(f"{label}: {value:,.1f} {unit}{verdict}", flush=True)

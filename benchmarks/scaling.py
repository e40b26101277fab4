"""How the cost grows: with the data, with replicates, with cores, and on two inputs."""

import argparse
import time
import tracemalloc

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from calls import build, simulator

import kohmodels as km


def draw(model, cores=1, **options):
    """Return a fit, and its CPU and elapsed seconds after compiling."""
    compiled = nutpie.compile_pymc_model(model)
    start = np.array([time.process_time(), time.perf_counter()])
    options = {"chains": 2, "tune": 400, "seed": 0, "progress_bar": False} | options
    fit = nutpie.sample(compiled, cores=cores, **options)
    return fit, *([time.process_time(), time.perf_counter()] - start)


def data():
    """Memory is what Python, NumPy and numba hold at their peak in building and predicting."""
    grid = np.linspace(0, 5, 200)

    def analyse(model, fit):
        return km.predict(model, fit, grid), km.variance_budget(model, fit, grid)

    for case in ("gp", "embedded"):
        for size in (300, 1000, 10_000, 100_000):  # The first run fills the caches.
            start = time.process_time()
            model = build(case, size)
            building = time.process_time() - start
            fit, sampling, _ = draw(model, chains=1, tune=200, draws=200)
            start = time.process_time()
            analyse(model, fit)
            predicting = time.process_time() - start
            tracemalloc.start()
            analyse(build(case, size), fit)
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            print(
                f"{case}, n = {size:,}: build {building:.1f} s, sample {sampling:.1f} s, predict "
                f"and budget {predicting:.1f} s, {peak:.0f} MB",
                flush=True,
            )


def replicates():
    priors = {"rate": pm.Uniform.dist(0.3, 2), "gain": pm.Uniform.dist(1, 3)}
    for kernel in (km.kernels.SquaredExponential(), km.kernels.Matern32()):
        steps = []
        for count in (1, 20):
            x = np.repeat(np.linspace(0, 5, 100), count)
            y = (
                simulator(x, 0.9, 2)
                - 0.008 * x**2
                + np.random.default_rng(0).normal(0, 0.03, len(x))
            )
            fit, seconds, _ = draw(km.gp_discrepancy(km.Problem(simulator, x, y, priors), kernel))
            groups = "sample_stats", "warmup_sample_stats"
            steps.append(1e6 * seconds / sum(fit[each]["n_steps"].sum().item() for each in groups))
        name = type(kernel).__name__
        print(f"{name}, a step: {steps[0]:.0f} µs at 100 points, {steps[1]:.0f} µs with 20 of each")


def cores():
    for case, size in [("matern", 100), ("gp", 3000), ("embedded", 3000)]:
        one, two = (draw(build(case, size), cores, draws=200)[2] for cores in (1, 2))
        print(f"{case}, n = {size:,}: {one:.1f} s on one core, {two:.1f} s on two", flush=True)


def fluxnet(path):
    """Priestley and Taylor's evaporation at 100 kPa, with δ over radiation and temperature."""
    inputs = ["net_radiation", "air_temperature"]
    days = pd.read_csv(path).dropna(subset=[*inputs, "latent_heat"])

    def evaporation(x, alpha):
        t = x["air_temperature"]
        slope = 4098 * 0.6108 * np.exp(17.27 * t / (t + 237.3)) / (t + 237.3) ** 2
        return alpha * slope / (slope + 0.0665) * x["net_radiation"]

    start, priors = time.process_time(), {"alpha": pm.Normal.dist(1, 0.5)}
    problem = km.Problem(evaporation, days[inputs], days["latent_heat"], priors)
    model = km.gp_discrepancy(problem)
    fit = pm.sample(model=model, random_seed=0, quiet=True)
    print(f"n = {len(days):,}: {time.process_time() - start:.0f} CPU seconds, compiling included")
    print(az.summary(fit, var_names=[each.name for each in model.free_RVs]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["data", "replicates", "cores", "fluxnet"])
    parser.add_argument("path", nargs="*", help="for fluxnet, a table of daily measurements")
    given = parser.parse_args()
    globals()[given.study](*given.path)

"""Time every public call, for each variant and kind of simulator, on a small and a large problem.

Every measurement is a new process. Each case starts with an empty compile cache.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from unittest import mock

SMALL, OTHER_LENGTH = 61, 83
#: Each case's large size. A dense covariance or a black box bounds it.
LARGE = {
    "regression": None,
    "none": 10_000,
    "gp": 10_000,
    "constrained": 10_000,
    "integrated": 10_000,
    "interval": 1000,
    "matern": 150,
    "embedded": 10_000,
    "embedded and gp": 500,
    "black box": 300,
    "polynomial": 1000,
    "emulator": 200,
}
CALLS = ["build", "compile", "sample", "loglik", "predict", "budget", "evidence", "check", "plot"]


def simulator(x, rate, gain):
    """The charge of a capacitor. The real one also leaks."""
    import numpy as np

    return gain * (1 - np.exp(-rate * x))


def build(case, size):
    import numpy as np
    import pymc as pm

    x = np.sort(np.random.default_rng(size).uniform(0, 5, size))
    y = simulator(x, 0.9, 2.0) - 0.008 * x**2 + np.random.default_rng(1).normal(0, 0.03, size)
    if case == "regression":
        with pm.Model() as model:
            line = pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * pm.Data("x", x)
            pm.Normal("y", line, 0.3, observed=pm.Data("seen", y))
        return model

    import kohmodels as km

    priors = {"rate": pm.Uniform.dist(0.3, 2), "gain": pm.Uniform.dist(1, 3)}
    function = km.BlackBox(simulator) if case == "black box" else simulator
    if case in ("polynomial", "emulator"):
        import pandas as pd
        from scipy.stats import qmc

        points = qmc.scale(qmc.LatinHypercube(3, rng=0).random(100), [0, 0.3, 1], [5, 2, 3])
        runs = pd.DataFrame(points, columns=["x", *priors]).assign(y=simulator(*points.T))
        fit = km.surrogates.polynomial if case == "polynomial" else km.surrogates.gaussian_process
        function, x = fit(runs, parameters=list(priors), outputs="y", inputs="x"), {"x": x}
    pins = [km.Value(0, equals=0), km.Slope(0, equals=0)]
    embedding = km.embeddings.Gaussian("rate", "gain", scale="log")
    parts = {
        "gp": [km.Discrepancy()],
        "constrained": [km.Discrepancy(None, [*pins, km.Slope([1, 3], upper=0)])],
        "integrated": [km.Discrepancy(km.kernels.Integrated())],
        "interval": [km.Discrepancy(None, [*pins, km.Slope(between=(0, 5), upper=0)])],
        "matern": [km.Discrepancy(km.kernels.Matern52())],
        "embedded": [embedding],
        "embedded and gp": [embedding, km.Discrepancy()],
    }
    if embedding in parts.get(case, ()):
        priors = {"rate": pm.LogNormal.dist(0, 0.5), "gain": pm.LogNormal.dist(0.5, 0.5)}
    return km.model(km.Problem(function, x, y, priors), *parts.get(case, ()))


def measure(case, size, analyses=True):
    """Return each call's CPU seconds, and the peak memory beyond the imports."""
    import numpy as np
    import nutpie
    import pymc as pm

    if case != "regression":
        import kohmodels as km
    seconds, imports = {"import": time.process_time()}, megabytes()

    def timed(name, call, *arguments, **options):
        start = time.process_time()
        result = call(*arguments, **options)
        seconds[name] = time.process_time() - start
        return result

    model, draw = timed("build", build, case, size), nutpie.sample
    with mock.patch("nutpie.sample", lambda *a, **k: timed("sample", draw, *a, **k)):
        fit = timed("pm.sample", pm.sample, model=model, random_seed=0, quiet=True)
    seconds |= {"compile": seconds["pm.sample"] - seconds["sample"], "fit": time.process_time()}
    if analyses and case != "regression":
        twice = np.tile(fit.posterior["chain"], 2)[:4]  # For 4,000 draws.
        fit = fit.isel(chain=twice).map_over_datasets(renumbered)
        grid = np.linspace(0.1, 4.9, 200)
        grid = {"x": grid} if case in ("polynomial", "emulator") else grid
        timed("predict", km.predict, model, fit, grid)
        timed("budget", km.variance_budget, model, fit, grid)
        timed("evidence", km.evidence, model, fit)
        timed("check", km.check, model, fit)
        timed("plot", km.plot_prediction, model, fit)
        seconds["MB"] = megabytes() - imports  # The pointwise terms' size is ArviZ's to choose.
        timed("loglik", pm.compute_log_likelihood, fit, model=model, progressbar=False)
    return seconds


def renumbered(group):
    return group.assign_coords(chain=range(4)) if "chain" in group.dims else group


def megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def in_new_process(cache, *arguments):
    command = [sys.executable, __file__, "--measure", json.dumps(arguments)]
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "MPLBACKEND": "agg"}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def row(*cells):
    return "| " + " | ".join(f"{c:.1f}" if isinstance(c, float) else str(c) for c in cells) + " |"


def main(cases):
    """Print the calls' times, and each whole wait from the import to the end of pm.sample."""
    print(row("Case", "n", *CALLS, "MB"))
    print(row("Case", "waits", "first compile", "cold", "warm", "other length"), flush=True)
    for case in cases:
        with tempfile.TemporaryDirectory() as cache:
            runs = [(SMALL, False), (SMALL, True), (OTHER_LENGTH, False)]
            cold, warm, other = (in_new_process(cache, case, *run) for run in runs)
            print(row(case, "waits", cold["compile"], cold["fit"], warm["fit"], other["fit"]))
            if large := LARGE[case]:
                for size, found in {SMALL: warm, large: in_new_process(cache, case, large)}.items():
                    print(row(case, size, *map(found.get, CALLS), round(found["MB"])), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(LARGE))
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.measure:
        print(json.dumps(measure(*json.loads(given.measure))))
    else:
        main(given.cases)

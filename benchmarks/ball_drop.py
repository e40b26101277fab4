"""An emulator and a GP discrepancy on the ball drop, beside KOH-GPJax.

    python benchmarks/ball_drop.py

KOH-GPJax needs an old JAX, so uv runs ball_drop_kohgpjax.py in an environment of its own.
"""

from timing import Run, report, smallest_ess  # isort: skip

import subprocess
import tempfile
import time
from pathlib import Path

import arviz as az
import numpy as np
import nutpie
import pymc as pm
from scipy.integrate import solve_ivp

import kohmodels as km

INPUTS, HEIGHTS = ["R", "h"], np.array([5.0, 10, 15, 20])
PRIORS = {"C": pm.Uniform.dist(0.05, 0.25)}
SEEDS = range(10)


def fall_time(heights, drag):
    """The times at which a ball with h'' = 9.8 − drag(h') passes these heights."""
    events = [lambda t, state, h=h: state[0] - h for h in heights]
    path = solve_ivp(
        lambda t, s: [s[1], 9.8 - drag(s[1])], (0, 20), [0, 0], events=events, rtol=1e-9
    )
    return np.ravel(path.t_events)


def simulator(x, C):
    return fall_time(x["h"], lambda speed: C / x["R"][0] * speed)


def data():
    design = km.design(PRIORS | {"R": pm.Uniform.dist(0.05, 0.45)}, 25)
    runs = km.run_design(simulator, design, {"h": HEIGHTS}, inputs=["R"], progressbar=False)
    radii = [0.1, 0.2, 0.4]
    times = [fall_time(HEIGHTS, lambda speed, R=R: 0.02387 / R * speed**2) for R in radii]
    x = {"R": np.repeat(radii, len(HEIGHTS)), "h": np.tile(HEIGHTS, len(radii))}
    return runs, x, np.ravel(times) + np.random.default_rng(0).uniform(-0.01, 0.01, 12)


def ours(runs, x, y):
    """Return a run and the draws of C, for each of nutpie's ways to adapt the mass matrix."""
    start = time.process_time()
    surrogate = km.surrogates.gaussian_process(runs, parameters="C", outputs="y", inputs=INPUTS)
    model = km.gp_discrepancy(km.Problem(surrogate, x, y, PRIORS))
    compiled, names = nutpie.compile_pymc_model(model), [each.name for each in model.free_RVs]
    compiling, results = time.process_time() - start, {}
    for adaptation in "diag", "low_rank":
        options = {"chains": 2, "cores": 1, "tune": 400, "progress_bar": False}
        start = time.process_time()
        fits = [nutpie.sample(compiled, seed=s, adaptation=adaptation, **options) for s in SEEDS]
        seconds = (time.process_time() - start) / len(SEEDS)
        ess = np.mean([smallest_ess(fit, names) for fit in fits])
        divergences = np.mean([fit["sample_stats"]["diverging"] for fit in fits])
        drag = np.array([fit["posterior"]["C"] for fit in fits])
        results[f"kohmodels, {adaptation}"] = Run(ess, seconds, compiling, divergences), drag
    return results


def theirs(runs, x, y):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "exchange.npz")
        np.savez(path, runs=runs[[*INPUTS, "C", "y"]], field=np.column_stack([*x.values(), y]))
        script = Path(__file__).with_name("ball_drop_kohgpjax.py")
        subprocess.run(["uv", "run", "--quiet", "--script", script, path], check=True)
        found = dict(np.load(path))
    ess = [smallest_ess(az.from_dict({"posterior": {"all": draws}})) for draws in found["draws"]]
    run = Run(np.mean(ess), *(float(found[k]) for k in ("seconds", "compiling", "divergences")))
    return run, found["C"]


def main():
    given = data()
    results = ours(*given) | {"KOH-GPJax": theirs(*given)}
    for name, (run, drag) in results.items():
        print(
            f"{name}: ESS {run.ess:.0f} in {run.seconds:.2f} s, so {run.rate:.0f} ESS/s, after "
            f"{run.compiling:.1f} s of building and compiling; {run.divergences:.2%} divergent; "
            f"C = {float(drag.mean()):.3f} ± {float(drag.std()):.3f}"
        )
    old, _ = results.pop("KOH-GPJax")
    for name, (new, _) in results.items():
        report(f"{name}: ESS per CPU second of tuning and drawing", new.rate / old.rate, 10)
        report(f"{name}: table to 1,000 draws", old.seconds_to(1000) / new.seconds_to(1000))


if __name__ == "__main__":
    main()

"""The GP discrepancy beside a plain pm.gp.Marginal model, on the Simple Machine."""

from timing import gradient_seconds, report, sample, smallest_ess  # isort: skip

import subprocess
import sys
import time

import arviz as az
import gibbs
import numpy as np
import pymc as pm
from calls import megabytes

from kohmodels.examples import simple_machine


def plain_pymc(x, y):
    """The paper's unconstrained model, as a PyMC user would write it."""
    with pm.Model() as model:
        theta = pm.Flat("theta")
        noise = pm.InverseGamma("noise_variance", 1.81 / 0.19, 1.62e-4 / 0.19)
        variance = pm.InverseGamma("variance", 2.6, 0.144)
        psi = pm.Truncated("psi", pm.Gamma.dist(5, 5), lower=0, upper=4)
        gp = pm.gp.Marginal(
            mean_func=pm.gp.mean.Linear(theta[None]),
            cov_func=variance * pm.gp.cov.ExpQuad(1, psi / np.sqrt(2)),
        )
        gp.marginal_likelihood("y", x[:, None], y, sigma=pm.math.sqrt(noise))
    return model


def gibbs_rate(x, y, steps=100_000):
    start = time.process_time()
    chains = {name: chain[None] for name, chain in gibbs.sample(x, y, steps, 0).items()}
    seconds, ess = time.process_time() - start, smallest_ess(az.from_dict({"posterior": chains}))
    theta = chains["theta"]
    print(f"n = 61, Gibbs: {ess / seconds:.1f} ESS/s, θ = {theta.mean():.3f} ± {theta.std():.3f}")
    return ess / seconds


def large():
    """Run in a process of its own, so that the peak memory is this fit's."""
    imports, start = megabytes(), time.process_time()
    pm.sample(model=simple_machine.models(*simple_machine.data(10_000))["gp"], quiet=True)
    print(f"n = 10,000: {megabytes() - imports:.0f} MB beyond the imports (target: under 500)")
    print(f"n = 10,000: {time.process_time() - start:.0f} CPU seconds, compiling included")


def main():
    subprocess.run([sys.executable, __file__, "large"], check=True)
    data = simple_machine.data(61)
    models = {"pm.gp.Marginal": plain_pymc(*data)} | simple_machine.models(*data)
    runs = {name: sample(model, seeds=10) for name, model in models.items()}
    for name, run in runs.items():
        print(f"n = 61, {name}: {run.rate:,.0f} ESS/s, {run.divergences:.2%} divergent")
    baseline = runs["pm.gp.Marginal"].rate
    report("n = 61, GP over pm.gp.Marginal", runs["gp"].rate / baseline, 6)
    report("n = 61, constrained GP over pm.gp.Marginal", runs["constrained"].rate / baseline, 2)
    report("n = 61, constrained GP over Gibbs", runs["constrained"].rate / gibbs_rate(*data), 200)

    data = simple_machine.data(500, seed=500)
    model = simple_machine.models(*data)["gp"]
    ours, theirs = gradient_seconds(model), gradient_seconds(plain_pymc(*data))
    print(f"n = 500, a gradient: {ours * 1e6:,.0f} µs against {theirs * 1e6:,.0f} µs")
    report("n = 500, gradient cheaper by", theirs / ours, 100)
    report("n = 500, GP's rate", 100 * sample(model).rate / runs["gp"].rate, 80, "% of n = 61's")


if __name__ == "__main__":
    large() if sys.argv[1:] == ["large"] else main()

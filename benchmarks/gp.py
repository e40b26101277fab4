"""The GP discrepancy beside a plain pm.gp.Marginal model, on the Simple Machine."""

from timing import gradient_seconds, report, sample  # isort: skip

import resource
import subprocess
import sys
import time

import numpy as np
import pymc as pm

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


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def large():
    """Run in a process of its own, so that the peak memory is this fit's."""
    imports, start = peak_megabytes(), time.process_time()
    pm.sample(model=simple_machine.models(*simple_machine.data(10_000))["gp"], quiet=True)
    print(f"n = 10,000: {peak_megabytes() - imports:.0f} MB beyond the imports (target: under 500)")
    print(f"n = 10,000: {time.process_time() - start:.0f} CPU seconds, compiling included")


def main():
    subprocess.run([sys.executable, __file__, "large"], check=True)
    data = simple_machine.data(61)
    models = {"pm.gp.Marginal": plain_pymc(*data)} | simple_machine.models(*data)
    runs = {name: sample(model) for name, model in models.items()}
    for name, run in runs.items():
        print(f"n = 61, {name}: {run.rate:,.0f} ESS/s, {run.divergences:.2%} divergent")
    baseline = runs["pm.gp.Marginal"].rate
    report("n = 61, GP over pm.gp.Marginal", runs["gp"].rate / baseline, 4)
    report("n = 61, constrained GP over pm.gp.Marginal", runs["constrained"].rate / baseline, 1)

    data = simple_machine.data(500, seed=500)
    model = simple_machine.models(*data)["gp"]
    ours, theirs = gradient_seconds(model), gradient_seconds(plain_pymc(*data))
    print(f"n = 500, a gradient: {ours * 1e6:,.0f} µs against {theirs * 1e6:,.0f} µs")
    report("n = 500, gradient cheaper by", theirs / ours, 100)
    print(f"n = 500, gp: {sample(model).rate:,.0f} ESS/s")


if __name__ == "__main__":
    large() if sys.argv[1:] == ["large"] else main()

"""How often 90% intervals cover θ, with 15 runs and 100 observations.

Each data set has a design and a true θ of its own. Posteriors come from importance sampling of the
model's own likelihood, which needs no compiling.

    python benchmarks/surrogate_coverage.py [data sets] [points|curves]
"""

import sys
import time

import numpy as np
import pymc as pm
from scipy import stats

import kohmodels as km
from kohmodels.graphs.evaluation import batched
from kohmodels.observed import calibration_of

NOISE, RUNS, X = 0.01, 15, np.linspace(0.1, 3, 100)


def decay(x, k):
    return np.exp(-k * x) + 0.3 * k * x


def wave(x, a, k):
    return a * np.exp(-k * x) + 0.3 * np.sin(2 * k * x)


# The simulator, its parameters' ranges, and whether a run is one point or a whole curve.
CASES = {
    "15 points, 1 parameter": (decay, {"k": (0.2, 1.5)}, False),
    "15 curves, 2 parameters": (wave, {"a": (1, 3), "k": (0.2, 1.5)}, True),
}


def quantiles_of_truth(model, bounds, truth, rng):
    """Return P(θⱼ < truth | y), under uniform priors, and the posterior sds."""
    calibration = calibration_of(model)[1]
    density = batched(model.free_RVs, [calibration.gaussian.joint(calibration.data.vector)])
    lower, upper = np.transpose(list(bounds.values()))
    points = lower + (upper - lower) * stats.qmc.Sobol(len(lower), rng=rng).random(64)
    logs = density(*points.T)[0]
    for size in (64, 64, 64, 256):
        power = 1.0  # Tempering keeps enough points to shape the next proposal.
        while (weights := np.exp(power * (logs - logs.max()))).sum() < 4:
            power /= 1.5
        cov = np.cov(points.T, aweights=weights)
        proposal = stats.multivariate_t(np.average(points, 0, weights), cov, df=4, seed=rng)
        points = proposal.rvs(size).reshape(size, -1)
        points = points[((points > lower) & (points < upper)).all(axis=1)]
        logs = density(*points.T)[0] - proposal.logpdf(points)
    weights = np.exp(logs - logs.max())
    sds = np.sqrt(np.atleast_2d(np.cov(points.T, aweights=weights)).diagonal())
    return weights @ (points < truth) / weights.sum(), sds


def study(simulator, bounds, curves, kind, seed):
    rng = np.random.default_rng(seed)
    priors = {name: pm.Uniform.dist(*ends) for name, ends in bounds.items()}
    if curves:
        design = km.design(priors, RUNS, random_seed=rng)
        runs = km.run_design(simulator, design, X, progressbar=False)
    else:
        design = km.design(priors | {"x": pm.Uniform.dist(X[0], X[-1])}, RUNS, random_seed=rng)
        runs = km.run_design(simulator, design, inputs="x", progressbar=False)
    surrogate = kind(runs, parameters=list(bounds), outputs="y", inputs="x")
    truth = np.array([rng.uniform(*ends) for ends in bounds.values()])
    exact = simulator(X, *truth)
    problem = km.Problem(surrogate, X, rng.normal(exact, NOISE), priors, NOISE)
    levels, sds = quantiles_of_truth(km.no_discrepancy(problem), bounds, truth, rng)
    error = surrogate(X, **dict(zip(bounds, truth, strict=True))) - exact
    covered = np.abs(levels - 0.5) < 0.45
    return covered.mean(), sds[-1], np.mean(error**2), surrogate.validation["rmse"].item() ** 2


def main(count, only):
    for name, case in ((name, case) for name, case in CASES.items() if only in name):
        for kind in (km.surrogates.polynomial, km.surrogates.gaussian_process):
            start = time.process_time()
            covered, sds, actual, stated = np.transpose(
                [study(*case, kind, s) for s in range(count)]
            )
            print(
                f"{name}, {kind.__name__}: covered {covered.mean():.0%} of {count}; median sd of k "
                f"{np.median(sds):.3f}; rms error {actual.mean() ** 0.5:.3f}, validation "
                f"{stated.mean() ** 0.5:.3f} (median {np.median(stated) ** 0.5:.3f}); "
                f"{time.process_time() - start:.0f} CPU s"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50, "".join(sys.argv[2:]))

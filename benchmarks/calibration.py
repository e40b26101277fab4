"""Simulation-based calibration: the rank of each true value among its posterior draws is uniform.

Truths and data are drawn with SciPy, so the study shares no code with the models that it checks.
"""

import timing  # noqa: F401  isort: skip

from functools import partial

import numpy as np
import pymc as pm
from refits import arguments, refit
from scipy import stats

import kohmodels as km
from kohmodels.examples.simple_machine import CONSTRAINTS, simulator

X = np.linspace(0.2, 4, 15)
DRAWS, THINNING, BINS = 990, 10, 10
LEVEL = 0.01  # For a whole case, shared among its variables.
MEDIANS = {"noise_sd": 0.05, "discrepancy_amplitude": 0.3, "discrepancy_length": 1.0, "spread": 0.4}
LOG_SD = 0.4


def prior(name):
    return pm.LogNormal.dist(np.log(MEDIANS[name]), LOG_SD)


def delta(amplitude, length, constrained, rng):
    """Condition on δ(0) = δ′(0) = 0 by algebra, and on δ′(0.5), δ′(1.5) ≤ 0 by rejection."""
    points, slope = np.array([0, 0, 0.5, 1.5, *X]), np.array([0, 1, 1, 1] + [0] * len(X))
    h, kind = np.subtract.outer(points, points) / length, np.add.outer(2 * slope, slope)
    factors = np.choose(kind, [1, h / length, -h / length, (1 - h**2) / length**2])
    joint = amplitude**2 * np.exp(-(h**2) / 2) * factors
    if constrained:
        joint -= joint[:, :2] @ np.linalg.solve(joint[:2, :2], joint[:2])
    while True:
        values = rng.multivariate_normal(np.zeros(len(points)), joint, method="svd")
        if not constrained or (values[2:4] <= 0).all():
            return values[4:]


def simulate(case, rng):
    """Return a model of data drawn from its own prior, and the values behind them."""
    truth = {name: median * np.exp(LOG_SD * rng.normal()) for name, median in MEDIANS.items()}
    truth |= {"theta": rng.normal(0.5, 0.5), "embedding_sd": truth["spread"]}
    y = truth["theta"] * X + truth["noise_sd"] * rng.normal(size=len(X))
    parts, likelihood = [], None
    if case in ("gp", "constrained"):
        names = "discrepancy_amplitude", "discrepancy_length"
        y += delta(*map(truth.get, names), case == "constrained", rng)
        kernel = km.kernels.SquaredExponential(*map(prior, names))
        parts = [km.Discrepancy(kernel, CONSTRAINTS if case == "constrained" else ())]
    elif case == "embedded":
        y += truth["spread"] * rng.normal() * X
        parts = [km.embeddings.Gaussian("theta", spread=prior("spread"))]
        likelihood = km.likelihoods.JointGaussian()
    problem = km.Problem(simulator, X, y, {"theta": pm.Normal.dist(0.5, 0.5)}, prior("noise_sd"))
    return km.model(problem, *parts, likelihood=likelihood), truth


def ranks(case, seed):
    model, truth = simulate(case, np.random.default_rng(seed))
    posterior = refit(case, model, seed, DRAWS)["posterior"].isel(draw=slice(None, None, THINNING))
    return {k: int((posterior[k] < value).sum()) for k, value in truth.items() if k in posterior}


def study(case, repeats, executor):
    """Return each variable's p-value, from a χ² test of its ranks' histogram."""
    found = list(executor.map(partial(ranks, case), range(repeats)))
    span = (0, DRAWS // THINNING + 1)
    return {
        name: stats.chisquare(np.histogram([each[name] for each in found], BINS, span)[0]).pvalue
        for name in found[0]
    }


if __name__ == "__main__":
    cases, repeats, executor = arguments(__doc__, ["none", "gp", "constrained", "embedded"], 200)
    with executor:
        for case in cases:
            p = study(case, repeats, executor)
            verdict = "passes" if min(p.values()) > LEVEL / len(p) else "FAILS"
            listed = ", ".join(f"{name} {value:.2f}" for name, value in p.items())
            print(f"{case}, {repeats} data sets: {verdict}; p-values {listed}", flush=True)

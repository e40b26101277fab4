"""How often 90% intervals cover θ and ζ(6) over repeated noise, on the Simple Machine's design."""

import timing  # noqa: F401  isort: skip

from functools import partial

import numpy as np
import pymc as pm
from refits import arguments, refit

import kohmodels as km
from kohmodels.examples import simple_machine
from kohmodels.examples.simple_machine import NOISE_SD, THETA

X = np.linspace(0.2, 4, 61)

# Each leaves the origin along θx.
TRUTHS = {
    "friction": simple_machine.truth,
    "saturating": lambda x: THETA * 5 * np.tanh(x / 5),
    "stiffening": lambda x: THETA * x * (1 + (x / 8) ** 2),
    "inflection": lambda x: THETA * x - 0.06 * x**2 + 0.01 * x**3,
    "early_bend": lambda x: THETA * x / (1 + x / 2),
    "yielding": lambda x: THETA * x - 0.1 * np.maximum(x - 3, 0) ** 2,
    "unseen_bend": lambda x: THETA * x - 0.1 * np.maximum(x - 4, 0) ** 2,
}


def integrated(y):
    problem = km.Problem(simple_machine.simulator, X, y, {"theta": pm.Flat.dist()})
    return km.gp_discrepancy(problem, km.kernels.Integrated(order=2))


def papers(y):
    priors = {"theta": pm.Flat.dist()}
    problem = km.Problem(simple_machine.simulator, X, y, priors, simple_machine.noise_prior())
    return km.gp_discrepancy(problem, simple_machine.kernel(), simple_machine.CONSTRAINTS)


CASES = {name: (integrated, name) for name in TRUTHS} | {"paper": (papers, "friction")}


def intervals(case, seed):
    build, truth = CASES[case]
    model = build(TRUTHS[truth](X) + NOISE_SD * np.random.default_rng(seed).standard_normal(len(X)))
    fit = refit(build, model, seed)
    draws = fit["posterior"]["theta"], km.predict(model, fit, [6.0], random_seed=seed)["reality"]
    return [np.quantile(each, [0.05, 0.95]) for each in draws]


def study(case, repeats, executor):
    """Return the coverage and the mean width, each for θ and ζ(6), and the share with both."""
    low, high = np.array(list(executor.map(partial(intervals, case), range(repeats)))).T
    truth = np.array([[THETA], [TRUTHS[CASES[case][1]](6.0)]])
    covered = (low < truth) & (truth < high)
    return covered.mean(axis=1), (high - low).mean(axis=1), covered.all(axis=0).mean()


if __name__ == "__main__":
    cases, repeats, executor = arguments(__doc__, CASES, 100)
    with executor:
        for case in cases:
            covered, width, both = study(case, repeats, executor)
            print(
                f"{case}, {repeats} draws: θ {covered[0]:.0%} (width {width[0]:.3f}), "
                f"ζ(6) {covered[1]:.0%} (width {width[1]:.2f}), both {both:.0%}",
                flush=True,
            )

"""What km.check finds in repeated data sets, where the model is right and where it is not.

python benchmarks/checks.py [data sets]
"""

import timing  # noqa: F401  # isort: skip

import sys
import time
from collections import Counter
from functools import partial

import numpy as np
import nutpie
import pymc as pm

import kohmodels as km
from kohmodels.analysis.evidences.integrand import Integrand
from kohmodels.examples import simple_machine
from kohmodels.graphs.evaluation import UNCOMPILED
from kohmodels.graphs.store import STORE

X = np.linspace(0.2, 4, 50)
PRIORS = {"a": pm.Normal.dist(1, 2), "k": pm.Uniform.dist(0, 3)}
OPTIONS = {"chains": 2, "cores": 1, "tune": 400, "progress_bar": False, "store_unconstrained": True}


def decay(x, a, k):
    return a * np.exp(-k * x)


def line(seed, n):
    x = np.linspace(0.2, 4, n)
    y = np.random.default_rng(seed).normal(0.6 * x, 0.1)
    return km.no_discrepancy(km.Problem(lambda x, a: a * x, x, y, {"a": PRIORS["a"]}))


def known_noise(seed):
    y = np.random.default_rng(seed).normal(decay(X, 2, 0.7), 0.05)
    return km.no_discrepancy(km.Problem(decay, X, y, PRIORS, 0.05))


def two_outputs(seed):
    def both(x, a, k):
        return {"left": decay(x["t"], a, k) * x["dose"], "used": a - decay(x["t"], a, k)}

    rng = np.random.default_rng(seed)
    x = {"t": X, "dose": rng.uniform(0.5, 2, len(X))}
    y = {name: rng.normal(mean, 0.05) for name, mean in both(x, 2, 0.7).items()}
    return km.no_discrepancy(km.Problem(both, x, y, PRIORS))


def embedded(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(decay(X, rng.normal(2, 0.3, len(X)), 0.7), 0.03)
    return km.embedded_error(km.Problem(decay, X, y, PRIORS), km.embeddings.Gaussian("a"))


def smooth_discrepancy(seed):
    """δ is drawn from a GP, and is too smooth to pass for the simulator's wave."""
    rng = np.random.default_rng(seed)
    covariance = 0.3**2 * np.exp(-(np.subtract.outer(X, X) ** 2) / 2) + 0.05**2 * np.eye(len(X))
    y = rng.multivariate_normal(np.sin(8 * X), covariance)
    return km.gp_discrepancy(km.Problem(lambda x, a: a * np.sin(8 * x), X, y, {"a": PRIORS["a"]}))


def machine(seed, variant):
    return simple_machine.models(*simple_machine.data(seed=seed))[variant]


CASES = {
    "line, n = 10": partial(line, n=10),
    "line, n = 1,000": partial(line, n=1000),
    "decay, known noise": known_noise,
    "two inputs and outputs": two_outputs,
    "embedded error": embedded,
    "GP discrepancy": smooth_discrepancy,
} | {f"Simple Machine, {v}": partial(machine, variant=v) for v in ("none", "gp", "constrained")}


def require_same_density(model, fit):
    """Make sure that nothing of the first data set was compiled in."""
    stats = fit["sample_stats"].isel(chain=0, draw=0)
    point = Integrand(model, None).by_name(stats["unconstrained_draw"].to_numpy())
    np.testing.assert_allclose(model.compile_logp(mode=UNCOMPILED)(point), stats["logp"], atol=1e-4)


def main(count):
    for label, build in CASES.items():
        # All of a model's data lie in one vector, so one compiled sampler serves every data set.
        compiled, kinds, seconds = nutpie.compile_pymc_model(build(0)), [], 0.0
        for seed in range(count):
            model = build(seed)
            sampler = compiled.with_data(**{STORE: model[STORE].get_value()})
            fit = nutpie.sample(sampler, seed=seed, **OPTIONS)
            require_same_density(model, fit)
            start = time.process_time()
            kinds.append({finding.kind for finding in km.check(model, fit).findings})
            seconds += time.process_time() - start
        counts = dict(Counter(kind for each in kinds for kind in each))
        silent = sum(not each for each in kinds)
        print(f"{label}: silent in {silent} of {count}, {counts}, {seconds / count:.1f} CPU s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)

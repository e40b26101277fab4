"""How often km.rank_embeddings finds the one term that has the wrong form.

The simulator is a sum of three terms, each with a coefficient. In reality one of them, taken in
turn, is also multiplied by 1 + 0.3 sin(ωx + φ), with ω and φ drawn anew for each data set.

    python benchmarks/ranking.py [data sets]
"""

import timing  # noqa: F401  # isort: skip

import sys
from unittest import mock

import numpy as np
import nutpie
import pymc as pm

import kohmodels as km
from kohmodels.graphs.store import STORE

X, NOISE, NAMES = np.linspace(0, 4, 60), 0.02, "abc"


def terms(x):
    """A decay, a peak and a rise."""
    return np.exp(-x), np.exp(-((x - 2) ** 2)), (x / 4) ** 2


def simulator(x, a, b, c):
    first, second, third = terms(x)
    return a * first + b * second + c * third


def ranked(seed):
    """Return the flawed term's coefficient, and the table."""
    rng, flawed = np.random.default_rng(seed), seed % 3
    wave = 0.3 * np.sin(rng.uniform(3, 8) * X + rng.uniform(0, 2 * np.pi))
    y = rng.normal(simulator(X, 1, 1, 1) + wave * terms(X)[flawed], NOISE)
    problem = km.Problem(simulator, X, y, dict.fromkeys(NAMES, pm.Normal.dist(1, 1)))
    return NAMES[flawed], km.rank_embeddings(problem, progressbar=False, random_seed=seed)


def sampler():
    """Return pm.sample, but compiling once for each candidate.

    The evidence would doubt a fit if anything of the first data set had been compiled in.
    """
    compiled = {}

    def sample(model, random_seed, chains, cores, **_):
        if (key := model.coords["embedded"]) not in compiled:
            compiled[key] = nutpie.compile_pymc_model(model)
        ready = compiled[key].with_data(**{STORE: model[STORE].get_value()})
        options = {"chains": chains, "cores": cores, "tune": 400, "progress_bar": False}
        return nutpie.sample(ready, seed=random_seed, **options)

    return sample


def main(count):
    with mock.patch.object(pm, "sample", sampler()):
        results = [ranked(seed) for seed in range(count)]
    logs = [(name, table["log_evidence"]) for name, table in results]
    leads = np.array([log[name] - log.drop(name).max() for name, log in logs])
    by_sobol = sum(table["sobol_total"].idxmax() == name for name, table in results)
    print(
        f"First in {np.sum(leads > 0)} of {count} (by Sobol index, {by_sobol}); "
        f"median lead {np.median(leads):.1f}, least {leads.min():.1f}; "
        f"{sum(table['warning'].sum() for _, table in results)} fits doubted"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)

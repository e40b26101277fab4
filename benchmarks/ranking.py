"""How often km.rank_embeddings finds the one term that has the wrong form.

The simulator is a sum of three terms, each with a coefficient. In reality one of them, taken in
turn, is also multiplied by 1 + 0.3 sin(ωx + φ), with ω and φ drawn anew for each data set.

    python benchmarks/ranking.py [data sets]
"""

import timing  # noqa: F401  # isort: skip

import sys
import time

import numpy as np
import pymc as pm

import kohmodels as km

X, NOISE, NAMES = np.linspace(0, 4, 60), 0.02, "abc"
TERMS = {
    "decay, peak and rise": lambda x: (np.exp(-x), np.exp(-((x - 2) ** 2)), (x / 4) ** 2),
    "quadratic": lambda x: (1 + 0 * x, x / 4, (x / 4) ** 2),
}


def ranked(terms, seed):
    """Return the flawed term's coefficient, and the table."""

    def simulator(x, a, b, c):
        first, second, third = terms(x)
        return a * first + b * second + c * third

    rng, flawed = np.random.default_rng(seed), seed % 3
    wave = 0.3 * np.sin(rng.uniform(3, 8) * X + rng.uniform(0, 2 * np.pi))
    y = rng.normal(simulator(X, 1, 1, 1) + wave * terms(X)[flawed], NOISE)
    problem = km.Problem(simulator, X, y, dict.fromkeys(NAMES, pm.Normal.dist(1, 1)))
    return NAMES[flawed], km.rank_embeddings(problem, progressbar=False, random_seed=seed)


def main(count):
    for label, terms in TERMS.items():
        start = time.process_time()
        results = [ranked(terms, seed) for seed in range(count)]
        leads = [
            table["log_evidence"][name] - table["log_evidence"].drop(name).max()
            for name, table in results
        ]
        by_sobol = sum(table["sobol_total"].idxmax() == name for name, table in results)
        print(
            f"{label}: first in {np.sum(np.array(leads) > 0)} of {count} (by Sobol index, "
            f"{by_sobol}); median lead {np.median(leads):.1f}, least {min(leads):.1f}; "
            f"{sum(table['warning'].sum() for _, table in results)} doubted; "
            f"{(time.process_time() - start) / count:.0f} CPU s a table",
            flush=True,
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)

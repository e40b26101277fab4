"""Many fits of one model to different data, for the price of one compilation in each process."""

import argparse
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from kohmodels.examples import sampler_for

_samplers = {}


def refit(case, model, seed, draws=1000):
    """Sample one chain, with the code that was compiled for the first model of this case."""
    if case not in _samplers:
        _samplers[case] = sampler_for(model)
    return _samplers[case](model, chains=1, tune=400, draws=draws, seed=seed)


def arguments(description, cases, repeats):
    """Read which cases to run, how often, and on what executor."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", default=list(cases), help=f"from {list(cases)}")
    parser.add_argument("--repeats", type=int, default=repeats)
    parser.add_argument("--workers", type=int, default=1)
    given = parser.parse_args()
    pool = ProcessPoolExecutor if given.workers > 1 else ThreadPoolExecutor
    return given.cases, given.repeats, pool(given.workers)

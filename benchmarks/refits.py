"""Many fits of one model to different data, for the price of one compilation in each process."""

import argparse
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import nutpie
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors

_compiled = {}


def refit(model, seed, draws=1000):
    """Sample one chain. A model's data lie in one variable, so equal graphs share their code."""
    key = tuple(
        np.asarray(v.data).tobytes() if isinstance(v, Constant) and v.data is not None else str(v)
        for v in ancestors(model.basic_RVs)
        if v.owner is None or v.name
    )
    if key not in _compiled:
        _compiled[key] = nutpie.compile_pymc_model(model)
    compiled = _compiled[key].with_data(calibration_data=model["calibration_data"].get_value())
    return nutpie.sample(compiled, chains=1, tune=400, draws=draws, seed=seed, progress_bar=False)


def arguments(description, cases, repeats):
    """Read which cases to run, how often, and on what executor."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", default=list(cases), help=f"from {list(cases)}")
    parser.add_argument("--repeats", type=int, default=repeats)
    parser.add_argument("--workers", type=int, default=1)
    given = parser.parse_args()
    pool = ProcessPoolExecutor if given.workers > 1 else ThreadPoolExecutor
    return given.cases, given.repeats, pool(given.workers)

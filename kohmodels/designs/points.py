"""Space-filling settings of the parameters."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import qmc

from kohmodels.problem import read_priors
from kohmodels.quantiles import TAIL, all_entry_names, entry_names, from_unit_cube, require_proper

_MOST_OPTIMISED = 2000  # Improving a hypercube takes time quadratic in its size, and gains less.


def design(priors: Mapping[str, Any], runs: int, *, random_seed: Any = 0) -> pd.DataFrame:
    """Return a Latin hypercube of low discrepancy, with a row for each run.

    Each column holds evenly spaced quantiles of its prior, from 0.1% to 99.9%, so that a surrogate
    of the runs need not extrapolate.

    Parameters
    ----------
    priors
        As in ``km.Problem``. A vector ``a`` gives the columns ``a[0]``, ``a[1]`` and so on, and a
        number gives a constant column. Control inputs that vary between runs take a prior too.
    runs
        The number of rows.
    random_seed
        It has a fixed default, so that a script that is run again can resume its runs.
    """
    if not isinstance(runs, Integral) or runs < 2:
        raise ValueError(f"runs must be a whole number, 2 or more, got {runs!r}")
    unknowns, fixed = read_priors(priors)
    require_proper(unknowns, "a design")
    names = all_entry_names(unknowns)
    method = "random-cd" if runs <= _MOST_OPTIMISED and len(names) > 1 else None
    rng = np.random.default_rng(random_seed)
    cube = qmc.LatinHypercube(len(names), scramble=False, optimization=method, rng=rng).random(runs)
    levels = np.linspace(TAIL, 1 - TAIL, runs)[(cube * runs).astype(int)]
    table = pd.DataFrame(from_unit_cube(unknowns, levels), columns=names).rename_axis("run")
    for name, value in fixed.items():
        for column, entry in zip(entry_names(name, np.shape(value)), np.ravel(value), strict=True):
            table[column] = entry
    return table

from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from pymc.initial_point import make_initial_point_expression
from pymc.model.transform.conditioning import remove_value_transforms

from kohmodels.graphs.evaluation import UNCOMPILED, evaluate

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data in ../shared are absent")
    return SHARED


def _evaluate(model, pick, values):
    plain = remove_value_transforms(model)
    function = plain.compile_fn(
        pick(plain), inputs=plain.value_vars, mode=UNCOMPILED, on_unused_input="ignore"
    )
    return function({name: np.asarray(value, dtype=float) for name, value in values.items()})


def log_likelihood(model, **values):
    """log p(y | the model's free variables), without compiling."""
    return float(_evaluate(model, lambda m: m.datalogp, values))


def log_prior(model, **values):
    return float(_evaluate(model, lambda m: m.varlogp, values))


def pointwise(model, **values):
    """The terms that pm.compute_log_likelihood stores."""
    return _evaluate(model, lambda m: m.logp(m.observed_RVs, sum=False)[0], values)


def fit_at(draws=1, **values):
    """A fit whose every draw is this one point."""
    variables = {
        name: (
            ("chain", "draw", *(f"{name}_dim_{i}" for i in range(np.ndim(value)))),
            np.broadcast_to(value, (1, draws, *np.shape(value))).astype(float),
        )
        for name, value in values.items()
    }
    coords = {"chain": [0], "draw": np.arange(draws)}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coords)})


def sample(model, **options):
    settings = {"chains": 2, "cores": 1, "random_seed": 0, "progressbar": False, "quiet": True}
    return pm.sample(model=model, **settings | options)


def start(model):
    """Where samplers start, on their own scale, before any jitter."""
    values = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=True,
    )
    return {v.name: value for v, value in zip(model.value_vars, evaluate(values), strict=True)}

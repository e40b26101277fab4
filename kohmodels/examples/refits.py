"""Many fits of one model to different data, for the price of one compilation."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from pytensor.graph import Constant, Variable

from kohmodels.graphs.store import STORE


def sampler_for(model: pm.Model) -> Callable[..., xr.DataTree]:
    """Compile a factory's model, and return ``sample(other, **options)``.

    `other` is the same model with the same simulator, built from other data of any length. The
    options are those of ``nutpie.sample``. The result has no ``observed_data`` group.
    """
    compiled, outline = nutpie.compile_pymc_model(model), _outline(model)

    def sample(other: pm.Model, **options: Any) -> xr.DataTree:
        if _outline(other) != outline:
            raise ValueError("this model differs from the compiled one in more than its data")
        with_data = compiled.with_data(**{STORE: other[STORE].get_value()})
        return nutpie.sample(with_data, **{"progress_bar": False, "save_warmup": False} | options)

    return sample


def _outline(model: pm.Model) -> list[int]:
    """Hash a graph's operations and constants. The data lie in the store, not in these.

    Equal parts hash alike whether or not they are shared, since compiling may merge them.
    """

    @cache
    def hashed(variable: Variable) -> int:
        if node := variable.owner:
            return hash((str(node.op), variable.index, *map(hashed, node.inputs)))
        if isinstance(variable, Constant) and variable.data is not None:
            return hash(np.asarray(variable.data).tobytes())
        return hash(variable.name)

    return [hash((variable.name, hashed(variable))) for variable in model.basic_RVs]

"""How well the chains mixed, which nutpie does not report."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from kohmodels.analysis.fit import Draws
from kohmodels.quantiles import entry_names, flatten

_FEWEST_DRAWS = 8


@dataclass(frozen=True, eq=False)
class Mixing:
    """The draws of each entry of the free variables, and what the sampler recorded."""

    names: list[str]
    values: np.ndarray  #: (entries, chain, draw)
    stats: xr.Dataset

    @classmethod
    def of(cls, draws: Draws, idata: xr.DataTree) -> "Mixing":
        arrays = {v.name: draws.of_variable(v) for v in draws.model.free_RVs}
        names = [entry for name, a in arrays.items() for entry in entry_names(name, a.shape[1:])]
        values = flatten(arrays.values(), (draws.count,)).T
        # A matrix's structural zeros and ones are no unknowns, unless nothing at all moved.
        kept = np.ptp(values, axis=1) > 1e-14 * np.abs(values).max(axis=1)
        kept |= not kept.any()
        stats = idata.children.get("sample_stats", xr.DataTree()).to_dataset()
        return cls(np.array(names)[kept].tolist(), values[kept].reshape(-1, *draws.shape), stats)

    @property
    def r_hat(self) -> pd.Series:
        """The rank-normalised split R-hat; infinite for chains that are stuck or too short."""
        chains, count = self.values.shape[1:]
        if count < _FEWEST_DRAWS:
            return pd.Series(np.inf, self.names)
        halves = self.values[..., : count // 2 * 2].reshape(len(self.names), 2 * chains, -1)
        with np.errstate(all="ignore"):
            found = array_stats.rhat(self.values if chains > 1 else halves)
        return pd.Series(found, self.names).fillna(np.inf)

    def ess(self, method: str = "bulk") -> pd.Series:
        """Return the effective sample size, in the ``"bulk"`` or the ``"tail"``."""
        if self.values.shape[2] < _FEWEST_DRAWS:
            return pd.Series(0.0, self.names)
        options = {"prob": (0.05, 0.95)} if method == "tail" else {}
        with np.errstate(all="ignore"):
            found = array_stats.ess(self.values, method=method, **options)
        return pd.Series(found, self.names).fillna(0.0)

    def count(self, *names: str) -> int:
        """Return how many draws raised a flag, which samplers name differently."""
        return sum(int(self.stats[name].sum()) for name in names if name in self.stats)

    @property
    def log_density(self) -> np.ndarray | None:
        """The (chain, draw) log density on the free scale, if it was recorded for these draws."""
        found = [self.stats[name].to_numpy() for name in ("lp", "logp") if name in self.stats]
        return found[0] if found and found[0].shape == self.values.shape[1:] else None

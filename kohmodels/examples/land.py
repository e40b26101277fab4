"""A small model of evaporation and carbon uptake, and a richer one that stands in for reality.

Both were written for this library. Neither is the land model in the slides of Sargsyan et al.
(2017), and neither is fit for research on real sites. A row is a month, with the columns:

- `sunlight`: incoming shortwave radiation, W/m²
- `temperature`: of the air, °C
- `dryness`: the air's vapour pressure deficit, kPa
- `latent_heat`: evaporation as a flux of energy, W/m²
- `gpp`: gross primary production, gC/m² a day
"""

import os
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

WEATHER = ["sunlight", "temperature", "dryness"]
NOISE_SD = 3.0  #: Of a month's measured latent heat

#: Each site's mean and seasonal amplitude of sunlight, temperature, humidity and rain (mm a day).
CLIMATES = {
    "forest": [(150, 100), (7, 13), (0.70, -0.04), (2.0, 0.3)],
    "woodland": [(195, 115), (13, 9), (0.60, -0.12), (1.6, -1.3)],
}
_FLUXNET = {
    "SW_IN_F": "sunlight",
    "TA_F": "temperature",
    "VPD_F": "dryness",
    "LE_F_MDS": "latent_heat",
    "GPP_NT_VUT_REF": "gpp",
}
_MM_A_MONTH = 1.07  # The water that 1 W/m² evaporates
_BUCKET = 200.0  # The soil's capacity, mm


def priors() -> dict[str, Any]:
    """Return a prior for each parameter of `simulator`."""
    return {
        "alpha": pm.Uniform.dist(0.6, 1.6),
        "leaf_out": pm.Uniform.dist(4, 14),
        "closure": pm.Uniform.dist(0, 0.8),
        "soil": pm.Uniform.dist(0.1, 0.4),
        "water_use": pm.Uniform.dist(0.09, 0.13),
    }


def simulator(
    x: Any, alpha: Any, leaf_out: Any, closure: Any, soil: Any, water_use: Any
) -> dict[str, Any]:
    """Return a month's `latent_heat` and `gpp`, from that month's weather alone.

    Parameters
    ----------
    alpha
        The Priestley-Taylor coefficient: evaporation as a multiple of its equilibrium rate.
    leaf_out
        The temperature at which half the leaves are out, °C.
    closure
        How fast stomata close as the air dries, per kPa.
    soil
        Evaporation from bare ground, as a share of that from a full canopy.
    water_use
        Carbon gained for each unit of transpiration.
    """
    demand = alpha * _equilibrium(x["sunlight"], x["temperature"])
    leaves = _leaves(x["temperature"] - leaf_out)
    transpiration = demand * leaves * np.exp(-closure * x["dryness"])
    return {
        "latent_heat": transpiration + demand * soil * (1 - leaves),
        "gpp": water_use * transpiration,
    }


def site(name: str, years: int = 5, seed: int = 0) -> pd.DataFrame:
    """Return made-up weather at one of `CLIMATES`, and the richer model's fluxes under it.

    That model has what `simulator` lacks: leaves that lag the temperature, a soil that runs dry,
    and rain that evaporates from the canopy. Its latent heat carries noise of sd `NOISE_SD`.
    """
    if name not in CLIMATES:
        raise ValueError(f"name must be one of {list(CLIMATES)}, got {name!r}")
    rng = np.random.default_rng(seed)
    months = pd.period_range("2000-01", periods=12 * (years + 1), freq="M", name="Month")
    peaks = 6.3, 7.1, 7.1, 7.1  # The air warms later than the sun climbs.
    sunlight, temperature, humidity, rain = (
        mean + amplitude * np.cos(2 * np.pi * (months.month.to_numpy() - peak) / 12)
        for (mean, amplitude), peak in zip(CLIMATES[name], peaks, strict=True)
    )
    sunlight = sunlight * rng.lognormal(0, 0.07, len(months))
    temperature = temperature + rng.normal(0, 1.3, len(months))
    rain = 30 * rain * rng.gamma(4, 1 / 4, len(months))
    dryness = (1 - humidity) * _saturation(temperature)

    demand = 1.15 * _equilibrium(sunlight, temperature)
    leaves = _leaves(0.6 * temperature + 0.4 * np.roll(temperature, 1) - 9)
    intercepted = np.minimum(0.1 * leaves * rain / _MM_A_MONTH, 0.3 * demand)
    from_ground = 0.25 * demand * (1 - leaves)
    transpiration, water = (demand - intercepted) * leaves * np.exp(-0.2 * dryness), _BUCKET
    for i in range(len(months)):
        transpiration[i] *= min(1, (water + rain[i] / 2) / (0.8 * _BUCKET))
        lost = _MM_A_MONTH * (transpiration[i] + from_ground[i] + intercepted[i])
        water = np.clip(water + rain[i] - lost, 0, _BUCKET)
    latent_heat = transpiration + from_ground + intercepted + rng.normal(0, NOISE_SD, len(months))
    columns = sunlight, temperature, dryness, latent_heat, 0.11 * transpiration
    table = pd.DataFrame(dict(zip(_FLUXNET.values(), columns, strict=True)), months)
    return table.iloc[12:]  # The first year settles the soil.


def read_fluxnet(path: str | os.PathLike) -> pd.DataFrame:
    """Return the columns of `site` from a FLUXNET2015 monthly file, ``FLX_*_MM_*.csv``.

    Months without weather are dropped. A missing flux stays, as NaN.
    """
    raw = pd.read_csv(path, na_values=[-9999])
    if missing := [name for name in ("TIMESTAMP", *_FLUXNET) if name not in raw]:
        raise ValueError(f"{path} is not a FLUXNET2015 monthly file: it has no {missing}")
    stamps = raw["TIMESTAMP"].astype(str)
    if (stamps.str.len() != 6).any():
        raise ValueError(f"{path} is not monthly: its TIMESTAMP is {stamps[0]}, not YYYYMM")
    months = pd.PeriodIndex(pd.to_datetime(stamps, format="%Y%m"), freq="M", name="Month")
    table = raw[list(_FLUXNET)].rename(columns=_FLUXNET).set_index(months)
    return table.assign(dryness=table["dryness"] / 10).dropna(subset=WEATHER)  # From hPa


def _saturation(temperature: Any) -> Any:
    """Return the saturation vapour pressure in kPa, by Tetens's formula."""
    return 0.6108 * np.exp(17.27 * temperature / (temperature + 237.3))


def _equilibrium(sunlight: Any, temperature: Any) -> Any:
    """Return Δ / (Δ + γ) times the net radiation, which is taken as 55% of the sunlight."""
    slope = 4098 * _saturation(temperature) / (temperature + 237.3) ** 2
    return slope / (slope + 0.066) * 0.55 * sunlight


def _leaves(warmth: Any) -> Any:
    return 1 / (1 + np.exp(-warmth / 4))

"""Monthly evaporation at the US-UMB flux tower."""

import numpy as np
import pandas as pd


def evaporation(shared):
    """Priestley and Taylor's equilibrium evaporation, the measured flux, and the years to fit."""
    table = pd.read_csv(shared / "data/public/fluxnet_monthly/fluxnet_monthly.csv")
    table = table[table.site == "US-UMB"].dropna(subset=["latent_heat", "net_radiation"])
    t = table.air_temperature
    slope = 4098 * 0.6108 * np.exp(17.27 * t / (t + 237.3)) / (t + 237.3) ** 2
    flux = slope / (slope + 0.000665 * table.air_pressure) * table.net_radiation
    return table[["month"]].assign(equilibrium=flux), table.latent_heat, table.year < 2010

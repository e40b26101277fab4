"""The three demonstrations of Sargsyan et al. (2017), with evaporation for their land model.

The third needs the path of a table of FLUXNET2015 monthly means, with the columns site, year,
month, latent_heat and net_radiation (W/m²), air_temperature (°C) and air_pressure (kPa).
"""

import timing  # noqa: F401  # isort: skip

import sys

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import workloads

import kohmodels as km

GRID = np.linspace(-1, 1, 101)


def fit(model):
    return pm.sample(model=model, chains=2, cores=1, random_seed=0, quiet=True)


def described(draws, name):
    return f"{name} = {draws['posterior'][name].mean():.3f} ± {draws['posterior'][name].std():.3f}"


def print_budget(label, problem):
    model = workloads.embedded(problem)
    draws = fit(model)
    budget = km.variance_budget(model, draws, GRID).mean()
    rhats = az.rhat(draws, var_names=[variable.name for variable in model.free_RVs])
    print(
        f"{label}, n = {len(problem.data.vector)}: posterior {budget['posterior']:.3g}, model "
        f"error {budget['model_error']:.3g}, noise sd {np.sqrt(budget['noise']):.3f}; R-hat "
        f"{max(r.max() for r in rhats.data_vars.values()):.3f}, "
        f"{int(draws['sample_stats']['diverging'].sum())} divergent",
        flush=True,
    )


def exponential_fit():
    draws = fit(km.no_discrepancy(workloads.sigmoid(50)))
    print("exponential, no model error:", described(draws, "l1"), described(draws, "l2"))
    for size in (5, 20, 50):
        print_budget("exponential", workloads.sigmoid(size))


def leftover_error():
    for simulator in (workloads.line, workloads.parabola):
        for size in (1000, 10_000):
            print_budget(simulator.__name__, workloads.polynomial(size, simulator, 0.5))
    print_budget("parabola, noise inferred", workloads.polynomial(1000, known_noise=False))


def evaporation(path):
    """Priestley and Taylor's formula, fitted up to 2009 and scored on the years after."""
    months = pd.read_csv(path)
    t = months.air_temperature
    slope = 4098 * 0.6108 * np.exp(17.27 * t / (t + 237.3)) / (t + 237.3) ** 2
    months["energy"] = slope / (slope + 0.000665 * months.air_pressure) * months.net_radiation
    months = months.dropna(subset=["energy", "latent_heat"])
    for site in ("US-UMB", "US-Ton"):
        early, late = (months.query(f"site == '{site}' and year {s} 2010") for s in ("<", ">="))
        priors = {"alpha": pm.Normal.dist(1, 1)}
        problem = km.Problem(lambda x, alpha: alpha * x, early.energy, early.latent_heat, priors)
        for label, build in {"without": km.no_discrepancy, "with": workloads.embedded}.items():
            draws = fit(model := build(problem))
            scores = km.score(model, draws, late.energy, late.latent_heat)
            spring = (abs(scores["quantile"] - 0.5) < 0.45).to_numpy()[late.month.between(3, 5)]
            budget = km.variance_budget(model, draws)
            band = 1.645 * np.sqrt(budget["total"] - budget["noise"])
            held = (abs(budget["mean"] - early.latent_heat.to_numpy()) < band).mean()
            print(
                f"{site}, {label} model error: log score {scores['log_density'].sum():.1f}, "
                f"{spring.sum()} of {len(spring)} spring months in the 90% band; the band "
                f"without noise holds {held:.0%} of the fitted months",
                flush=True,
            )


if __name__ == "__main__":
    if sys.argv[1:]:
        evaporation(sys.argv[1])
    exponential_fit()
    leftover_error()

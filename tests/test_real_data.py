"""Public measurements with known answers: NIST's certified fits, and the drops of a wiffle ball."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from conftest import sample
from fluxnet import evaporation

import kohmodels as km

NIST = {
    "misra1a": lambda x, b1, b2: b1 * (1 - np.exp(-b2 * x)),
    "boxbod": lambda x, b1, b2: b1 * (1 - np.exp(-b2 * x)),
    "chwirut2": lambda x, b1, b2, b3: np.exp(-b1 * x) / (b2 + b3 * x),
    "danwood": lambda x, b1, b2: b1 * x**b2,
    "rat42": lambda x, b1, b2, b3: b1 / (1 + np.exp(b2 - b3 * x)),
    "eckerle4": lambda x, b1, b2, b3: b1 / b2 * np.exp(-0.5 * ((x - b3) / b2) ** 2),
}


def nist(shared, name):
    folder = shared / "data/public/nist_strd"
    certified = pd.read_csv(folder / "certified_parameters.csv", index_col=[0, 1]).loc[name]
    return pd.read_csv(folder / f"{name}.csv"), certified


@pytest.mark.parametrize("name", NIST)
def test_nist_medians_are_near_the_certified_values(shared, name):
    table, certified = nist(shared, name)
    value, sd = certified["certified_value"], certified["certified_sd"]
    priors = {b: pm.Uniform.dist(value[b] - 10 * sd[b], value[b] + 10 * sd[b]) for b in sd.index}
    problem = km.Problem(NIST[name], table["x"], table["y"], priors, km.Jeffreys())
    fit = sample(km.no_discrepancy(problem), draws=4000)
    medians = pd.Series({b: np.median(fit.posterior[b]) for b in priors})
    assert ((medians - value) / sd).abs().max() < 0.5


@pytest.mark.parametrize("name", NIST)
def test_vague_priors_still_start_at_the_certified_fit(shared, name):
    table, certified = nist(shared, name)
    priors = dict.fromkeys(certified.index, pm.Uniform.dist(0, 1000))
    best = pd.Series(km.Problem(NIST[name], table["x"], table["y"], priors).pilot.values)
    assert ((best - certified["certified_value"]) / certified["certified_sd"]).abs().max() < 0.5


@pytest.mark.slow
def test_a_seasonal_discrepancy_beats_the_embedded_error_at_us_umb(shared):
    x, y, early = evaporation(shared)
    priors = {"alpha": pm.Normal.dist(1, 1)}
    problem = km.Problem(lambda x, alpha: alpha * x["equilibrium"], x[early], y[early], priors)
    seasonal = km.gp_discrepancy(problem, km.kernels.Periodic(period=12, inputs="month"))
    embedded = km.embedded_error(problem, km.embeddings.Gaussian("alpha"))
    scores = [km.score(m, sample(m), x[~early], y[~early]) for m in (seasonal, embedded)]
    assert scores[0]["log_density"].sum() > scores[1]["log_density"].sum()


def gravity_interval(shared, *parts):
    drops = pd.read_csv(shared / "data/public/wiffle_ball/wiffle_ball.csv")
    problem = km.Problem(
        lambda x, g: np.sqrt(2 * x / g),
        drops["height_m"],
        drops["time_s"],
        {"g": pm.Uniform.dist(5, 15)},
    )
    fit = sample(km.model(problem, *parts), draws=4000)
    assert az.rhat(fit, var_names="g")["g"] < 1.01
    return np.quantile(fit.posterior["g"], [0.05, 0.95])


def test_ignoring_drag_underestimates_gravity(shared):
    np.testing.assert_allclose(gravity_interval(shared), [7.8, 8.5], atol=0.1)


def test_a_free_discrepancy_leaves_gravity_uncertain(shared):
    low, high = gravity_interval(shared, km.Discrepancy())
    assert high - low > 2 * (8.5 - 7.8)


def test_a_rising_discrepancy_covers_the_true_gravity(shared):
    drag = [km.Value(at=0, equals=0), km.Slope(at=np.linspace(0.5, 4, 5), lower=0)]
    low, high = gravity_interval(shared, km.Discrepancy(constraints=drag))
    assert low < 9.81 < high


@pytest.mark.slow
def test_an_integrated_discrepancy_covers_the_true_gravity_closely(shared):
    low, high = gravity_interval(shared, km.Discrepancy(km.kernels.Integrated(order=2)))
    assert low < 9.81 < high < low + 3

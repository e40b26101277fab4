"""The problems that the notebooks use."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import kohmodels as km
from kohmodels.examples import land, sampler_for, simple_machine, slides

FLUXNET = """TIMESTAMP,TA_F,SW_IN_F,VPD_F,LE_F_MDS,GPP_NT_VUT_REF,P_F
200011,3.5,40.0,1.5,-9999,0.25,1.0
200012,-9999,30.0,1.0,4.0,0.1,1.0
200101,-4.0,50.0,0.8,3.0,0.0,-9999
"""


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("quadratic_50", lambda: slides.polynomial_fit(2, 50, noise=0.1, seed=50)),
        ("double_exponential_50", lambda: slides.decay_fit(1, seed=2017)),
    ],
)
def test_the_slides_data_are_the_reference_workloads(shared, name, problem):
    table, found = pd.read_csv(shared / "data" / "made" / f"{name}.csv"), problem()
    np.testing.assert_allclose(np.c_[found.x, found.y], table[["x", "y"]], atol=1e-6)


def test_the_exponential_fit_lands_where_the_slides_show_it():
    best = slides.exponential_fit(500).best
    np.testing.assert_allclose([best["l1"], best["l2"]], [0.77, 1.55], atol=0.05)


def test_a_wet_full_canopy_evaporates_at_the_priestley_taylor_rate():
    """At 20 °C the saturation curve's slope is 0.145 kPa/K, by the standard tables."""
    month = {"sunlight": 200.0, "temperature": 20.0, "dryness": 1.0}
    fluxes = land.simulator(month, alpha=1.26, leaf_out=-99, closure=0, soil=0.2, water_use=0.1)
    expected = 1.26 * 0.145 / (0.145 + 0.066) * 110
    assert fluxes == pytest.approx({"latent_heat": expected, "gpp": expected / 10}, rel=2e-3)


def test_the_woodland_runs_dry_in_summer_and_the_small_model_does_not():
    site = land.site("woodland")
    august = site[site.index.month == 8]
    small = land.simulator(august, alpha=1.15, leaf_out=9, closure=0.2, soil=0.25, water_use=0.11)
    assert (august["latent_heat"] < 0.7 * small["latent_heat"]).all()


def test_a_fluxnet_file_is_read_in_the_models_units(tmp_path):
    (path := tmp_path / "site.csv").write_text(FLUXNET)
    table = land.read_fluxnet(path)
    assert list(table.index.astype(str)) == ["2000-11", "2001-01"]
    assert list(table) == list(land.site("forest", years=1))
    np.testing.assert_allclose(table.iloc[0], [40, 3.5, 0.15, np.nan, 0.25])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FLUXNET.replace("VPD_F", "VPD"), "no .*VPD_F"),
        (FLUXNET.replace("\n20", "\n2020"), "YYYYMM"),
    ],
)
def test_other_files_are_refused(tmp_path, text, message):
    (path := tmp_path / "site.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        land.read_fluxnet(path)


def test_one_compiled_model_fits_other_data_and_refuses_another_model():
    def line(x, y, prior_sd=1.0):
        priors = {"theta": pm.Normal.dist(0, prior_sd)}
        return km.no_discrepancy(km.Problem(simple_machine.simulator, x, y, priors, noise=0.5))

    sample = sampler_for(line(*simple_machine.data(11)))
    x = np.linspace(1, 2, 30)
    theta = sample(line(x, -3 * x), chains=1, draws=4000, seed=0)["posterior"]["theta"]
    precision = 1 + x @ x / 0.5**2
    assert float(theta.mean()) == pytest.approx(-3 * (precision - 1) / precision, abs=0.007)
    assert float(theta.std()) == pytest.approx(precision**-0.5, rel=0.1)
    with pytest.raises(ValueError, match="more than its data"):
        sample(line(x, -3 * x, prior_sd=2.0))

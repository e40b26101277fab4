"""Awkward input gives the clean result or a clear refusal, and a fit serves its own model only."""

import json

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from conftest import fit_at, log_likelihood
from scipy import stats

import kohmodels as km
from kohmodels.embeddings import Field, Gaussian, Uniform
from kohmodels.kernels import Integrated, Matern32, Matern52, Scaled

X, Y = np.arange(1.0, 7), np.array([2.0, 5, 6, 7, 11, 12])
SD, SHUFFLE = np.linspace(0.5, 1, 6), [3, 0, 5, 1, 4, 2]
DAYS = pd.date_range("2020", periods=6)
NORMAL = {"theta": pm.Normal.dist(2, 1)}
KERNEL, AT_TWO = Matern52(1, 2), fit_at(2, theta=2)


def line(x, theta):
    return theta * (x["t"] if isinstance(x, dict) else x)


def problem(**changes):
    return km.Problem(**{"simulator": line, "x": X, "y": Y, "priors": NORMAL, "noise": 1} | changes)


def labelled(values):
    return xr.DataArray(values, {"site": list("abcdef")})


@pytest.fixture(scope="module")
def plain():
    return problem()


@pytest.fixture(scope="module")
def model(plain):
    return km.gp_discrepancy(plain, KERNEL)


@pytest.mark.parametrize(
    ("x", "y", "noise"),
    [
        (labelled(X), labelled(Y)[SHUFFLE], labelled(SD)[::-1]),
        (xr.Dataset({"t": labelled(X)}), xr.Dataset({"y": labelled(Y)[SHUFFLE]}), SD),
        (labelled(X), xr.DataArray(Y, {"other": SHUFFLE}), SD),
        (labelled(X), pd.Series(Y), pd.Series(SD)[SHUFFLE]),
    ],
    ids=["shuffled", "Datasets", "another dimension", "beside pandas"],
)
def test_data_arrays_are_paired_by_their_coordinate(x, y, noise):
    model = km.embedded_error(problem(x=x, y=y, noise=noise), Gaussian("theta", spread=0.3))
    expected = stats.norm.logpdf(Y, 2.1 * X, np.hypot(SD, 0.3 * X)).sum()
    assert log_likelihood(model, theta=2.1) == pytest.approx(expected)


def test_held_out_rows_are_paired_as_the_problems_are():
    model = km.no_discrepancy(problem(x=pd.DataFrame({"t": X})))
    y, sd = pd.Series(Y), pd.Series(SD)
    for x, held_out in [
        (None, y[SHUFFLE]),
        ({"t": X}, y),
        (pd.DataFrame({"t": X.astype("float32"), "y": np.nan}), y[SHUFFLE].astype("Int64")),
    ]:
        found = km.score(model, AT_TWO, x, held_out, noise=sd[::-1])["log_density"]
        np.testing.assert_allclose(found, stats.norm.logpdf(Y, 2 * X, SD))


def anything(x, **parameters):
    return sum(parameters.values()) * x


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.ma.masked_array(DAYS.values)}, "x holds dates"),
        ({"x": list(DAYS.date)}, "x holds dates"),
        ({"x": DAYS.to_period("D")}, "x holds dates"),
        ({"x": {"t": DAYS}}, r"x\['t'\] holds dates"),
        ({"x": {"t": DAYS}, "simulator": km.BlackBox(line)}, r"x\['t'\] holds dates"),
        ({"x": {"t": ["1", "2,5", "3", "4", "5", "6"]}}, r"x\['t'\] .* '2,5'.*decimal=','"),
        ({"x": {"T": X}}, r"KeyError: 't'.*\['T'\]"),
        ({"x": {"t": np.c_[X, X]}}, r"x\['t'\] has shape \(6, 2\).*\(6,\)"),
        ({"x": set(X)}, r"x must hold real numbers.*\(set\)"),
        ({"y": None}, "y must hold the measurements"),
        ({"y": [1, 2, "n/a", 4, 5, 6]}, "y must hold .* 'n/a'"),
        ({"y": {"a": Y, "b": Y[:3]}}, r"columns of y .*'b': \(3,\).*NaN"),
        ({"y": {("a", 1): Y, ("a", 2): Y}}, "y has the columns .* a string"),
        ({"y": {"a": Y, 2: Y}}, r"y has the columns \['a', 2\]"),
        ({"y": 1e200 * Y}, r"y is of size 1e\+201"),
        ({"x": labelled(X), "y": labelled(Y).assign_coords(site=X)}, "index of y differs"),
        ({"simulator": lambda x, theta: theta * x * 1j}, "complex numbers"),
        ({"priors": {"theta": (0, 1)}}, "'theta' is held fixed"),
        ({"priors": {"theta": pm.Normal.dist(shape=2)}}, r"'theta' has shape \(2,\)"),
        ({"priors": {"theta": [pm.Normal.dist()] * 2}}, "'theta' is a list of priors"),
        ({"priors": {"theta": pm.Normal.dist(2, 0)}}, "'theta' has no spread"),
        ({"priors": {"theta": pm.DiracDelta.dist(2.0)}}, "'theta' has no spread"),
        ({"priors": {"theta": pm.Normal.dist(2, np.inf)}}, "'theta' is infinitely wide"),
        ({"priors": {"theta": pm.Censored.dist(pm.Normal.dist(), 0, 3)}}, "pm.Truncated"),
        ({"priors": {0: pm.Normal.dist()}}, "names as its keys"),
        ({"simulator": anything, "priors": {"k (1/s)": pm.Normal.dist()}}, "'k .1/s.' cannot"),
        ({"simulator": anything, "priors": {"embedded": pm.Normal.dist()}}, "model's own"),
        ({"simulator": anything, "priors": {"y_dependence": pm.Normal.dist()}}, "model's own"),
        ({"noise": np.inf}, "noise is infinite"),
        ({"noise": pm.HalfNormal}, r"noise must be a number or a pm\.X\.dist\(\)"),
    ],
)
def test_a_bad_problem_is_refused_by_name(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        problem(**change)


def test_an_exact_fit_draws_a_warning_unless_the_noise_is_stated(recwarn):
    with pytest.warns(UserWarning, match="match 'y' exactly.*noise="):
        km.no_discrepancy(problem(y=np.zeros(6), noise=None))
    km.no_discrepancy(problem(y=np.zeros(6)))
    km.no_discrepancy(problem(x=[1], y=[2], noise=None))
    assert not recwarn


def test_an_input_with_decimal_commas_is_not_dropped_from_the_discrepancy():
    x = {"t": X, "dose": ["1", "2,5", "3", "4", "5", "6"], "batch": list("112233")}
    with pytest.raises(TypeError, match=r"x\['dose'\] .* '2,5'"):
        km.gp_discrepancy(problem(x=x))
    assert "input" not in km.gp_discrepancy(problem(x=x | {"dose": "high"})).coords


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ({"T": X}, r"x has the columns \['T'\], but the problem's are \['t'\]"),
        ({"t": DAYS}, r"x\['t'\] holds dates"),
        ({"t": ["1,5"]}, r"x\['t'\] .*decimal"),
    ],
)
def test_bad_columns_are_refused_in_a_prediction(x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        km.predict(km.no_discrepancy(problem(x={"t": X})), AT_TWO, x)


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ({"a": X, "out": Y[:4]}, r"columns of runs .*'out': \(4,\)"),
        ({"a": [], "out": []}, "runs has no rows"),
        ({"a": X, "out": np.ma.masked_array(Y, X == 3)}, r"runs\['out'\] is missing .* 2"),
    ],
)
def test_a_bad_table_of_runs_is_refused(runs, message):
    with pytest.raises(ValueError, match=message):
        km.surrogates.polynomial(runs, parameters="a", outputs="out")


@pytest.mark.parametrize("rho", [np.int64(2), np.float32(2), np.array(2.0)])
def test_rho_may_be_any_kind_of_number(plain, model, rho):
    found = log_likelihood(km.gp_discrepancy(plain, KERNEL, rho=rho), theta=1.1)
    assert found == pytest.approx(log_likelihood(model, theta=2.2))


def test_too_many_constraints_are_refused_at_once(plain):
    with pytest.raises(ValueError, match="100000 points, and the limit is 1000"):
        km.gp_discrepancy(plain, KERNEL, km.Value(at=np.arange(1e5), equals=0))


def fit_of(model, **values):
    """A fit at one point, with the groups that PyMC's samplers record of their model."""
    values = values or {"theta": 2}
    recorded = pm.to_inference_data(model=model, prior={"unused": np.ones(1)})
    fit = fit_at(2, **values)
    for group in ("observed_data", "constant_data"):
        fit[group] = recorded[group]
    return fit


def test_outputs_keep_names_that_a_variable_cannot_have(tmp_path):
    names = ["m/s", "m_s", "ratio:"]
    noise = {name: pm.HalfNormal.dist() for name in names}
    outputs = problem(
        simulator=lambda x, theta: dict.fromkeys(names, theta * x),
        y=dict.fromkeys(names, Y),
        noise=noise,
    )
    model = km.gp_discrepancy(outputs, KERNEL, km.Slope(at=1, upper=0, output="m/s"))
    sds = {"noise_sd_m_s_0": 1, "noise_sd_m_s_1": 2, "noise_sd_ratio_": 3}
    fit_of(model, theta=2, discrepancy_bounded_m_s_0=[-1], **sds).to_netcdf(tmp_path / "fit.nc")
    budget = km.variance_budget(model, az.from_netcdf(tmp_path / "fit.nc"), [1.0])
    assert budget["noise"][0].to_series().to_dict() == dict(zip(names, [1, 4, 9], strict=True))


def test_a_negative_simulator_is_refused_on_the_log_scale():
    model = km.gp_discrepancy(problem(scale="log"), KERNEL)
    for analysis in (km.predict, km.variance_budget):
        with pytest.raises(ValueError, match=r"negative or NaN at position 1 of x .*scale='log'"):
            analysis(model, AT_TWO, [1, -1])
    assert km.variance_budget(model, AT_TWO, [0])["mean"] == 0


def test_a_budget_has_no_total_where_the_simulator_fails():
    model = km.no_discrepancy(problem(simulator=lambda x, theta: np.sqrt(theta * x)))
    np.testing.assert_array_equal(km.variance_budget(model, AT_TWO, [-1, 2])["total"], [np.nan, 1])
    with pytest.raises(ValueError, match="NaN at every point"):
        km.variance_budget(model, AT_TWO, [-1])
    with pytest.raises(ValueError, match="y has no density"):
        km.score(model, AT_TWO, [1], [1], noise=0)


def test_a_fit_with_no_draws_or_with_gaps_is_refused(model):
    with pytest.raises(ValueError, match="no draws"):
        km.predict(model, AT_TWO.sel(draw=slice(5, 9)))
    with pytest.raises(ValueError, match="draws of 'theta' hold NaN"):
        km.predict(model, fit_at(theta=np.nan))


PIN = km.Value(at=0, equals=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": "log"}, "linear as the scale, and the model has log"),
        ({"x": X + 1e-3 * (X == 4)}, "other values of x"),
        ({"noise": 1.1}, "other values of the known noise"),
        ({"simulator": lambda x, theta: theta * x / (1 + x / 1000)}, "simulator gave other"),
        ({"simulator": lambda x, theta: 2 * theta * x}, "simulator gave other"),
        ({"priors": {"theta": 2}}, "theta as the unknown parameters"),
    ],
)
def test_a_fit_of_another_problem_is_refused(model, change, message):
    with pytest.raises(ValueError, match=f"does not belong to this model: .*{message}"):
        km.predict(km.gp_discrepancy(problem(**change), KERNEL), fit_of(model))


@pytest.mark.parametrize(
    ("fitted", "other", "message"),
    [
        (km.Discrepancy(KERNEL), km.Discrepancy(Matern32(1, 2)), "Matern52 as kernel.*Matern32"),
        (km.Discrepancy(KERNEL), km.Discrepancy(Matern52(1, 3)), "2 as kernel.length.* has 3"),
        (km.Discrepancy(KERNEL), Gaussian("theta", spread=1), "number of embeddings"),
        (km.Discrepancy(KERNEL), km.Discrepancy(KERNEL, mean=np.sin), "δ's mean"),
        (km.Discrepancy(KERNEL), km.Discrepancy(KERNEL, rho=2), "rho"),
        (
            km.Discrepancy(KERNEL, PIN),
            km.Discrepancy(KERNEL, km.Slope(at=0, equals=0)),
            "the constraints",
        ),
        (km.Discrepancy(Integrated(KERNEL)), km.Discrepancy(Integrated(KERNEL, 1)), "order"),
        (km.Discrepancy(Scaled(np.exp, KERNEL)), km.Discrepancy(Scaled(abs, KERNEL)), "scaling"),
        (Gaussian("theta", spread=1), Uniform("theta", spread=1), "Gaussian as embeddings.1"),
        (Field("theta", spread=1, order=1), Field("theta", spread=1, order=1, length=3), "length"),
    ],
)
def test_a_fit_with_other_sources_of_error_is_refused(plain, fitted, other, message):
    model = km.model(plain, fitted)
    fit = fit_of(model, **{v.name: np.ones(v.type.shape) for v in model.free_RVs})
    with pytest.raises(ValueError, match=f"does not belong to this model: .*{message}"):
        km.predict(km.model(plain, other), fit)


def test_a_fit_under_another_likelihood_is_refused(plain):
    embedding = Gaussian("theta", spread=1)
    joint = km.embedded_error(plain, embedding, km.likelihoods.JointGaussian())
    with pytest.raises(ValueError, match="MarginalGaussian as likelihood"):
        km.predict(joint, fit_of(km.embedded_error(plain, embedding)))


def test_a_saved_fit_serves_the_same_model_however_it_is_built(plain, tmp_path):
    model = km.gp_discrepancy(plain, KERNEL, [km.Value(at=[0, 7], equals=0)])
    fit_of(model).to_netcdf(tmp_path / "fit.nc")
    fit, expected = az.from_netcdf(tmp_path / "fit.nc"), km.variance_budget(model, AT_TWO)
    # Rounding differs between machines, and other priors move the pilot's fit.
    again = problem(
        simulator=km.BlackBox(lambda x, theta: np.exp(np.log(x["t"]) + np.log(theta))),
        x={"t": X * (1 + 1e-13), "note": "fine"},
        y=Y * (1 - 1e-13),
        priors={"theta": pm.LogNormal.dist(0, 0.1)},
    )
    rebuilt = km.gp_discrepancy(
        again, Matern52(1.0, 2, inputs="t"), [km.Value(at=7, equals=0), PIN]
    )
    for twin in (rebuilt, model.copy(), pm.do(model, {"theta": 2.0}), pm.observe(model, {"y": Y})):
        xr.testing.assert_allclose(km.variance_budget(twin, fit.sel(chain=0, draw=[1])), expected)


def test_a_surrogate_may_be_fitted_again_but_not_to_another_simulator():
    def build(factor, order):
        runs = pd.DataFrame({"theta": np.repeat(np.linspace(1, 3, 9), 6), "t": np.tile(X, 9)})
        runs["out"] = factor * runs["t"] * np.exp(runs["theta"] / 3)
        surrogate = km.surrogates.polynomial(
            runs, parameters="theta", inputs="t", outputs="out", order=order
        )
        priors = {"theta": pm.Uniform.dist(1, 3)}
        return km.no_discrepancy(problem(simulator=surrogate, priors=priors))

    fit = fit_of(build(1, 3))
    found = km.variance_budget(build(1, 2), fit)["mean"]
    np.testing.assert_allclose(found, X * np.exp(2 / 3), atol=0.5)
    with pytest.raises(ValueError, match="simulator gave other values"):
        km.predict(build(1.1, 3), fit)


def test_a_fit_of_another_release_is_compared_on_what_both_state(model):
    fit = fit_of(model)
    statement = json.loads(fit.constant_data["y_statement"].to_numpy().astype("uint8").tobytes())
    del statement["facts"]["the known noise"]
    statement["facts"]["a later fact"] = 1
    codes = np.frombuffer(json.dumps(statement | {"later": 1}).encode(), "uint8")
    for more in ({"y_statement": ("codes", codes)}, {}):
        fit["constant_data"] = xr.Dataset({"calibration_data": ("other", X)} | more)
        assert km.variance_budget(model, fit).equals(km.variance_budget(model, AT_TWO))


def test_a_parameter_that_is_observed_keeps_its_value(model):
    found = km.variance_budget(pm.observe(model, {"theta": 2.0}), fit_at(2, theta=5))
    xr.testing.assert_allclose(found, km.variance_budget(model, AT_TWO))


def test_a_model_whose_data_were_replaced_is_refused(model):
    with pytest.raises(ValueError, match=r"pm\.observe has given .* new km\.Problem"):
        km.predict(pm.observe(model, {"y": Y + 1}), AT_TWO)
    changed, other = model.copy(), km.gp_discrepancy(problem(x=X + 1), KERNEL)
    pm.set_data({"calibration_data": other["calibration_data"].get_value()}, model=changed)
    with pytest.raises(ValueError, match=r"pm\.set_data has changed .* new km\.Problem"):
        km.predict(changed, AT_TWO)


def test_a_named_model_of_ones_own_knows_its_fit(model):
    def build(kernel):
        with pm.Model("own") as own:
            mean = pm.Normal("theta", 2, 1) * pm.Data("x", X)
            km.Discrepancy(kernel).marginal_likelihood("y", X, Y, mean=mean, noise=1)
        return own

    own = build(KERNEL)
    fit = fit_of(own, **{"own::theta": 2})
    xr.testing.assert_allclose(km.variance_budget(own, fit), km.variance_budget(model, AT_TWO))
    with pytest.raises(ValueError, match="Matern52 as kernel"):
        km.predict(build(Matern32(1, 2)), fit)
    pm.set_data({"x": X + 1}, model=own)
    with pytest.raises(ValueError, match="other values of 'own::x'"):
        km.predict(own, fit)

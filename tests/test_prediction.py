"""Predictions, budgets and scores against conditioning one dense Gaussian."""

import arviz as az
import brute_force
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from brute_force import functionals
from conftest import fit_at
from scipy import stats

import kohmodels as km
from kohmodels.examples import simple_machine

FLAT = {"theta": pm.Flat.dist()}
KNOWN = functionals([0]) + functionals([0, 0.5, 1.5], 1)
POINTS = [
    {"theta": 0.62, "noise_sd": 0.02, "discrepancy_amplitude": 0.3, "discrepancy_length": 1.2},
    {"theta": 0.66, "noise_sd": 0.03, "discrepancy_amplitude": 0.5, "discrepancy_length": 1.7},
]
SLOPES = [[-0.01, -0.07], [-0.04, -0.09]]
NEW = np.array([1.5, 6.0, 0.2, -0.5, 1.5, 4.3])


def two_point_fit(draws=1, constrained=True):
    """Two chains, each of which stays at one of the points."""
    extras = [{"discrepancy_bounded": slopes} if constrained else {} for slopes in SLOPES]
    chains = [
        fit_at(draws, **a, **b).posterior.dataset for a, b in zip(POINTS, extras, strict=True)
    ]
    return xr.DataTree.from_dict(
        {"posterior": xr.concat(chains, "chain").assign_coords(chain=[0, 1])}
    )


def machine(x, y, constrained=True, kernel=None, noise=None):
    problem = km.Problem(simple_machine.simulator, x, y, FLAT, noise)
    return km.gp_discrepancy(problem, kernel, simple_machine.CONSTRAINTS if constrained else ())


def reality(x, y, new, chain, constrained=True, name="SquaredExponential"):
    """The mean and the covariance of ζ at new points, at one chain's point."""
    theta, noise, amplitude, length = POINTS[chain].values()
    known, values = (KNOWN, [0, 0, *SLOPES[chain]]) if constrained else ([], [])
    rows = known + functionals(x) + functionals(new)
    joint = brute_force.covariance(rows, rows, amplitude, length, name)
    joint += np.diag(np.repeat([0, noise**2, 0], [len(known), len(x), len(new)]))
    mean, matrix = brute_force.conditional(joint, [*values, *(y - theta * x)])
    return theta * new + mean, matrix


@pytest.fixture(scope="module")
def data():
    return simple_machine.data(21)


@pytest.fixture(scope="module")
def model(data):
    return machine(*data)


@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize(
    ("name", "rows", "new"),
    [
        ("SquaredExponential", np.arange(0, 120, 8), NEW),
        ("SquaredExponential", np.arange(120), np.linspace(-1, 6, 450)),
        ("SquaredExponential", np.arange(120) * 7 % 30 * 4, np.array([2.0])),
        ("Matern52", np.arange(40) * 7 % 30 * 4, np.linspace(-1, 6, 450)),
    ],
    ids=["dense", "basis", "replicates", "matern"],
)
def test_budget_and_score_match_conditioning(name, rows, new, constrained):
    x, y = simple_machine.data(120)
    x, y = x[rows], simple_machine.truth(x[rows]) + (y - simple_machine.truth(x))[: len(rows)]
    model = machine(x, y, constrained, getattr(km.kernels, name)())
    fit = two_point_fit(constrained=constrained)
    moments = [reality(x, y, new, chain, constrained, name) for chain in (0, 1)]
    means, variances = np.array([m for m, _ in moments]), np.array([np.diag(c) for _, c in moments])
    noise = np.array([[0.02], [0.03]]) ** 2

    budget = km.variance_budget(model, fit, new)
    expected = {
        "posterior": means.var(axis=0),
        "model_error": variances.mean(axis=0),
        "noise": noise.mean(),
        "surrogate": 0,
    }
    np.testing.assert_allclose(budget["mean"], means.mean(axis=0), atol=1e-4)
    for share, value in (expected | {"total": sum(expected.values())}).items():
        np.testing.assert_allclose(budget[share], value, rtol=1e-3, atol=1e-8, err_msg=share)

    held_out, laws = simple_machine.truth(new), stats.norm(means, np.sqrt(variances + noise))
    score = km.score(model, fit, new, held_out)
    np.testing.assert_allclose(score["quantile"], laws.cdf(held_out).mean(axis=0), atol=1e-3)
    np.testing.assert_allclose(np.exp(score["log_density"]), laws.pdf(held_out).mean(axis=0), 1e-3)


@pytest.fixture(scope="module")
def drawn(model):
    return km.predict(model, two_point_fit(3000), NEW, random_seed=0)


@pytest.mark.parametrize("chain", [0, 1])
def test_each_draw_is_a_curve_from_the_conditional_process(data, drawn, chain):
    mean, matrix = reality(*data, NEW, chain)
    curves, distinct = drawn["reality"].values[chain], [0, 1, 2, 3, 5]
    root = np.linalg.cholesky(matrix[np.ix_(distinct, distinct)])
    white = np.linalg.solve(root, (curves - mean)[:, distinct].T)
    error = 1 / np.sqrt(len(curves))
    np.testing.assert_allclose(white.mean(axis=1), 0, atol=4 * error)
    np.testing.assert_allclose(np.cov(white), np.eye(5), atol=4 * np.sqrt(2) * error)
    np.testing.assert_array_equal(curves[:, 0], curves[:, 4])
    np.testing.assert_allclose(drawn["simulator"][chain, 0], POINTS[chain]["theta"] * NEW)
    np.testing.assert_allclose(drawn["simulator"] + drawn["discrepancy"], drawn["reality"])
    noise = drawn["observation"].values[chain] - curves
    assert stats.kstest(noise.ravel() / POINTS[chain]["noise_sd"], "norm").pvalue > 1e-3


def test_the_budget_totals_the_variance_of_predicted_observations(model, drawn):
    total = km.variance_budget(model, two_point_fit(), NEW)["total"]
    ratio = drawn["observation"].var(["chain", "draw"]) / total
    np.testing.assert_allclose(ratio, 1, atol=4 * np.sqrt(2 / 6000))


@pytest.mark.parametrize("name", ["SquaredExponential", "Matern52"])
def test_draws_honour_the_constraints_on_a_dense_grid(data, name):
    at, step = np.array([0, 0.5, 1.5]), 1e-3
    grid = np.hstack([at - step, at + step, 0, np.linspace(0, 5, 201), data[0], data[0]])
    model = machine(*data, kernel=getattr(km.kernels, name)())
    delta = km.predict(model, two_point_fit(10), grid, random_seed=0)["discrepancy"].values
    slopes = (delta[..., 3:6] - delta[..., :3]) / (2 * step)
    expected = np.broadcast_to(np.insert(SLOPES, 0, 0, axis=1)[:, None], slopes.shape)
    np.testing.assert_allclose(slopes, expected, atol=2e-4)
    assert (delta[..., 6:8] == 0).all()
    np.testing.assert_array_equal(delta[..., -21:], delta[..., -42:-21])


def test_a_bounded_value_is_predicted_as_it_was_sampled(data):
    problem = km.Problem(simple_machine.simulator, *data, FLAT)
    model = km.gp_discrepancy(problem, None, km.Value(at=6, lower=-1, upper=-0.5))
    fit = fit_at(20, **POINTS[0], discrepancy_bounded=[-0.5])
    assert (km.predict(model, fit, [6.0, 5.0])["discrepancy"][..., 0] == -0.5).all()


def test_without_a_discrepancy_reality_is_the_simulator(data):
    model = km.no_discrepancy(km.Problem(simple_machine.simulator, *data, FLAT))
    fit = fit_at(2, theta=0.6, noise_sd=0.1)
    np.testing.assert_allclose(km.predict(model, fit)["reality"][0, 1], 0.6 * data[0])
    np.testing.assert_allclose(km.variance_budget(model, fit, NEW)["total"], 0.01)
    score = km.score(model, fit, [1, 2], [0.7, np.nan])
    np.testing.assert_allclose(score["quantile"], [stats.norm.cdf(1), np.nan])
    np.testing.assert_allclose(score["log_density"], [stats.norm.logpdf(0.7, 0.6, 0.1), np.nan])


def test_several_inputs_and_outputs():
    rng = np.random.default_rng(0)
    x, new = (pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"]) for n in (10, 3))
    y = pd.DataFrame(rng.normal(size=(10, 2)), columns=["u", "v"])
    y.loc[:3, "v"] = np.nan

    def simulator(x, theta):
        return {"w": theta, "v": theta * x["b"], "u": theta * x["a"]}

    model = km.gp_discrepancy(km.Problem(simulator, x, y, FLAT, {"u": 0.1, "v": 0.3}))
    lengths = [[0.5, 2.0], [1.5, 0.7]]
    fit = fit_at(theta=0.6, discrepancy_amplitude=[1.0, 2.0], discrepancy_length=lengths)
    budget = km.variance_budget(model, fit, new[["b", "a"]])
    score = km.score(model, fit, new, {"v": np.zeros(3), "u": np.ones(3)})
    for k, (output, column, sd) in enumerate([("u", "a", 0.1), ("v", "b", 0.3)]):
        seen = y[output].notna()
        rows = functionals(pd.concat([x[seen], new]).to_numpy())
        joint = brute_force.covariance(rows, rows, k + 1, lengths[k]) + sd**2 * np.eye(len(rows))
        mean, matrix = brute_force.conditional(joint, (y[output] - 0.6 * x[column])[seen])
        law = stats.norm(0.6 * new[column] + mean, np.sqrt(np.diag(matrix)))
        np.testing.assert_allclose(budget["mean"].sel(output=output), law.mean(), 1e-6)
        np.testing.assert_allclose(budget["total"].sel(output=output), law.var(), 1e-6)
        np.testing.assert_allclose(score["quantile"].sel(output=output), law.cdf(1 - k), 1e-6)
    unseen = km.predict(model, fit, new).sel(output="w")
    assert unseen["reality"].dims == ("chain", "draw", "point")
    assert unseen["reality"].isnull().all()
    assert (unseen["simulator"] == 0.6).all()


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["b", "a"]),
        pd.date_range("2020", periods=2),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["site", "run"]),
    ],
)
def test_points_keep_a_pandas_index(model, index):
    x, y, fit = pd.Series([1.0, 2.0], index), pd.Series([0.6, 1.2], index), two_point_fit()
    score = km.score(model, fit, x, y[::-1])
    for result in (km.predict(model, fit, x), km.variance_budget(model, fit, x), score):
        assert result.indexes["point"].equals(index)
    np.testing.assert_array_equal(
        score["quantile"], km.score(model, fit, [1, 2], y.values)["quantile"]
    )


def test_another_quantity_gets_no_discrepancy_and_no_fitted_noise(model):
    def total(x, theta):
        return np.sum(theta * x)

    drawn = km.predict(model, two_point_fit(), [1, 2], simulator=total)
    assert list(drawn) == ["simulator"]
    np.testing.assert_allclose(drawn["simulator"], [[[3 * 0.62]], [[3 * 0.66]]])
    budget = km.variance_budget(model, two_point_fit(), [1, 2], simulator=total, noise=0.5)
    assert "model_error" not in budget
    np.testing.assert_allclose(budget["total"], 0.06**2 + 0.25)


def test_a_noise_for_each_observation_must_be_stated_at_new_points(data):
    sd = np.linspace(0.01, 0.03, 21)
    model = machine(*data, constrained=False, noise=sd)
    fit = fit_at(theta=0.6, discrepancy_amplitude=0.3, discrepancy_length=1)
    np.testing.assert_allclose(km.variance_budget(model, fit)["noise"], sd**2)
    assert "observation" not in km.predict(model, fit, [1, 2])
    assert "observation" in km.predict(model, fit, [1, 2], noise=0.1)
    np.testing.assert_allclose(
        km.variance_budget(model, fit, [1, 2], noise=[2, 3])["noise"], [4, 9]
    )
    with pytest.raises(ValueError, match="give noise="):
        km.score(model, fit, [1, 2], [0.6, 1.2])


@pytest.mark.parametrize("noise", [-0.1, [0.1, -0.1], np.nan])
def test_a_stated_noise_is_checked(model, noise):
    with pytest.raises(ValueError, match="noise must be finite and 0 or more"):
        km.variance_budget(model, two_point_fit(), [1, 2], noise=noise)


def test_arviz_finds_the_predicted_observations(data):
    x, y = data[0], np.where(np.arange(21) == 3, np.nan, data[1])
    model, fit = machine(x, y), two_point_fit(30)
    fit["observed_data"] = pm.to_inference_data(
        model=model, prior={"theta": np.ones(1)}
    ).observed_data
    km.add_posterior_predictive(model, fit, random_seed=0)
    expected = km.predict(model, fit, random_seed=0)["observation"].drop_isel(point=3)
    np.testing.assert_array_equal(fit.posterior_predictive["y"], expected)
    assert abs(fit.posterior_predictive["y"] - fit.observed_data["y"]).mean() < 0.04
    figure = az.plot_ppc_dist(fit, num_samples=3, backend="matplotlib").viz["figure"].item()
    assert len(figure.axes[0].lines) == 4
    plt.close(figure)


def test_one_seed_gives_one_prediction_also_from_netcdf(model, tmp_path):
    fit = two_point_fit(2)
    fit.to_netcdf(tmp_path / "fit.nc")
    expected = km.predict(model, fit, NEW, random_seed=1)
    assert km.predict(model, az.from_netcdf(tmp_path / "fit.nc"), NEW, random_seed=1).equals(
        expected
    )
    assert not km.predict(model, fit, NEW, random_seed=2).equals(expected)


@pytest.mark.parametrize("chain", [1, [1]])
def test_one_chain_of_a_thinned_fit(data, model, chain):
    fit = two_point_fit(6).sel(chain=chain, draw=slice(None, None, 2))
    drawn = km.predict(model, fit, NEW)
    assert (drawn["chain"].values.tolist(), drawn["draw"].values.tolist()) == ([1], [0, 2, 4])
    budget = km.variance_budget(model, fit, NEW)
    np.testing.assert_allclose(budget["mean"], reality(*data, NEW, 1)[0], atol=1e-4)


def test_a_copied_or_altered_model_predicts_as_it_now_stands(model):
    fit = two_point_fit()
    expected = km.variance_budget(model, fit, NEW)
    xr.testing.assert_allclose(km.variance_budget(model.copy(), fit, NEW), expected)
    second = fit.sel(chain=[1])
    moved = second.copy()
    moved["posterior"] = second.posterior.dataset.drop_vars("theta")
    xr.testing.assert_allclose(
        km.variance_budget(pm.do(model, {"theta": np.array(0.66)}), moved, NEW),
        km.variance_budget(model, second, NEW),
    )


def test_a_fit_of_another_model_is_refused(data, model):
    with pytest.raises(ValueError, match="no draws of 'discrepancy_bounded'"):
        km.predict(model, two_point_fit(constrained=False))
    with pytest.raises(ValueError, match="the model has no 'discrepancy_bounded'"):
        km.predict(machine(*data, constrained=False), two_point_fit())
    fit = two_point_fit()
    fit["observed_data"] = xr.Dataset({"y": ("observation", data[1] + 1)})
    with pytest.raises(ValueError, match="other observations"):
        km.predict(model, fit)
    with pytest.raises(TypeError, match=r"must be the pm\.Model"):
        km.predict(fit, model)


@pytest.mark.parametrize(
    ("x", "draws", "message"),
    [
        ([1, np.nan], 1, "x is missing"),
        (np.ones((3, 2)), 1, r"shape \(n,\)"),
        (np.arange(1e5), 4000, "GB"),
    ],
)
def test_bad_points_are_refused(model, x, draws, message):
    with pytest.raises(ValueError, match=message):
        km.predict(model, two_point_fit(draws), x)

"""What the plots draw, read back from Matplotlib and compared with closed forms."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from conftest import fit_at
from scipy import stats

import kohmodels as km

X = pd.Series([3.0, 1.0, 2.0, 4.0], name="_cost in $ and $")
Y = pd.Series([6.1, 2.2, 3.9, 8.0], name=r"$\bad{ $")
PRIORS = {"theta": pm.Normal.dist(2, 1)}
THETA = stats.norm.ppf((np.arange(2000) + 0.5) / 2000, 2, 0.1)


@pytest.fixture(autouse=True)
def _drawn_and_closed():
    """Labels are only parsed when a figure is drawn."""
    plt.switch_backend("agg")
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def fit(theta=THETA):
    draws = xr.Dataset({"theta": (("chain", "draw"), theta.reshape(2, -1))})
    return xr.DataTree.from_dict({"posterior": draws})


def line(x, theta):
    return theta * x


def artist(ax, label):
    (found,) = [a for a in (*ax.lines, *ax.collections, *ax.containers) if a.get_label() == label]
    return found


def ends(band, x):
    corners = np.vstack([path.vertices for path in band.get_paths()])
    heights = corners[np.isclose(corners[:, 0], x), 1]
    return heights.min(), heights.max()


def legend(ax):
    return [text.get_text() for text in ax.figure.legends[0].get_texts()]


def shown(text):
    """What Matplotlib prints, and whether it takes it for mathematics."""
    return text._preprocess_math(text.get_text())


@pytest.fixture(scope="module")
def problem():
    return km.Problem(line, X, Y, PRIORS, noise=0.3)


@pytest.fixture(scope="module")
def plain(problem):
    return km.no_discrepancy(problem)


@pytest.fixture(scope="module")
def pinned(problem):
    known = [km.Value(at=0.5, equals=0.2), km.Slope(at=[1, 2], equals=0)]
    return km.gp_discrepancy(problem, km.kernels.SquaredExponential(1.0, 1.0), known)


def test_bands_are_the_quantiles_of_a_normal_posterior(plain):
    ax = km.plot_prediction(plain, fit(), ci_prob=0.8)
    z = stats.norm.ppf([0.1, 0.9])
    np.testing.assert_allclose(ends(artist(ax, "Reality, 80%"), 4), 8 + 0.4 * z, atol=0.002)
    np.testing.assert_allclose(ends(artist(ax, "Observation, 80%"), 4), 8 + 0.5 * z, atol=0.06)
    np.testing.assert_allclose(artist(ax, "Mean").get_xydata(), [[1, 2], [2, 4], [3, 6], [4, 8]])
    np.testing.assert_array_equal(artist(ax, "Data").get_xydata(), np.c_[X, Y])
    assert "Simulator alone" not in legend(ax)


def test_names_stay_plain_text(plain):
    ax = km.plot_prediction(plain, fit(), [0.0, 5.0], [0.1, 9.0])
    assert shown(ax.xaxis.label) == (X.name, False)
    assert shown(ax.yaxis.label) == (Y.name, False)
    np.testing.assert_array_equal(artist(ax, "Data").get_xydata(), np.c_[X, Y])
    np.testing.assert_array_equal(artist(ax, "Held out").get_xydata(), [[0, 0.1], [5, 9]])


def test_budget_stacks_the_variances(problem):
    model = km.embedded_error(problem, km.embeddings.Gaussian("theta", spread=0.2))
    ax = km.plot_variance_budget(model, fit())
    assert legend(ax) == ["Posterior", "Model error", "Noise"]
    np.testing.assert_allclose(ends(artist(ax, "Model error"), 4), [0.16, 0.8], rtol=2e-3)
    ax = km.plot_variance_budget(model, fit(), shares=True)
    np.testing.assert_allclose(ends(artist(ax, "Noise"), 4), [0.8 / 0.89, 1], rtol=2e-3)


def test_draws_of_the_discrepancy_meet_its_marks(pinned):
    ax = km.plot_discrepancy(pinned, fit(), [0.5, 1.5, 3.0], draws=7)
    curves = np.array(artist(ax, "Posterior draws").get_segments())
    assert curves.shape == (7, 3, 2)
    np.testing.assert_allclose(curves[:, 0], [[0.5, 0.2]] * 7, atol=1e-4)
    np.testing.assert_allclose(artist(ax, "δ = 0.2").get_xydata(), [[0.5, 0.2]])
    np.testing.assert_allclose(artist(ax, "δ′ = 0").get_xdata(), [1, 2])


def test_prior_draws_keep_their_bounds(problem):
    known = [km.Value(at=2, lower=0.5), km.Slope(at=3, upper=0)]
    ax = km.plot_prior_discrepancy(problem, km.kernels.Matern52(1.0, 1.0), known, draws=20)
    curves = np.array(artist(ax, "Prior draws").get_segments())
    assert curves[:, 1, 1].min() > 0.5 > curves[:, 3, 1].min()
    assert legend(ax) == ["δ ≥ 0.5", "δ′ ≤ 0", "Prior draws"]


def test_on_the_log_scale_data_keep_their_units_and_the_discrepancy_is_a_log_ratio():
    problem = km.Problem(line, X, Y, {"theta": pm.LogNormal.dist()}, noise=0.1, scale="log")
    kernel = km.kernels.SquaredExponential(0.2, 1.0)
    model = km.gp_discrepancy(problem, kernel, km.Value(at=5, equals=0.3))
    ax = km.plot_prediction(model, fit(THETA[::100]))
    np.testing.assert_allclose(artist(ax, "Data").get_ydata(), Y)
    assert shown(ax.yaxis.label)[0] == Y.name
    ax = km.plot_discrepancy(model, fit(), [1.0, 5.0], draws=3)
    curves = np.array(artist(ax, "Posterior draws").get_segments())
    np.testing.assert_allclose(curves[:, 1, 1], 0.3, atol=1e-4)


def test_confounding_colours_each_curve_by_its_own_parameter(pinned):
    shuffled = np.random.default_rng(0).permutation(THETA)
    _, middle, right = km.plot_confounding(pinned, fit(shuffled), "theta", draws=20)
    delta, reality = (np.array(ax.collections[0].get_segments()) for ax in (middle, right))
    colours = middle.collections[0].get_array()
    np.testing.assert_allclose((reality - delta)[:, -1, 1], 4 * colours)
    np.testing.assert_allclose(np.sort(colours), THETA[50::100])


def test_a_quantity_that_the_discrepancy_cannot_reach_shows_the_simulator_alone(pinned):
    def total(x, theta):
        return (theta * x).sum()[None]

    ax = km.plot_prediction(pinned, fit(), simulator=total)
    assert ax.get_ylabel() == "total"
    expected = stats.norm.ppf([0.05, 0.95], 20, 1)
    np.testing.assert_allclose(ends(artist(ax, "Simulator alone, 90%"), 0.4), expected, atol=0.01)


class TestSeveralInputsAndOutputs:
    x = pd.DataFrame({"load": [3.0, 1.0, 2.0, 1.0], "heat": [0.0, 1.0, 2.0, 3.0]})

    @staticmethod
    def model(x):
        def simulator(x, theta):
            return {"a": theta * x["load"], "b": theta + x["heat"]}

        y = {"a": [6.0, 2.0, np.nan, 2.1]}
        return km.no_discrepancy(km.Problem(simulator, x, y, PRIORS, noise=0.3))

    def test_rows_run_along_the_input_that_sorts_them(self):
        first, second = km.plot_prediction(self.model(self.x), fit())
        assert (first.get_xlabel(), first.get_ylabel(), second.get_ylabel()) == ("heat", "a", "b")
        np.testing.assert_allclose(artist(second, "Mean").get_ydata(), [2, 3, 4, 5])

    def test_scattered_points_get_a_slot_each(self):
        ax = km.plot_prediction(self.model(self.x), fit(), along="load", output="a")
        slots = artist(ax, "Mean").get_xydata().reshape(4, 3, 2)
        assert np.isnan(slots[:, 2, 0]).all()
        np.testing.assert_allclose(slots[:, :2].mean(axis=1), [[0, 2], [1, 2], [2, 4], [3, 6]])
        np.testing.assert_allclose(artist(ax, "Data").get_xydata()[0], [3, 6])

    def test_a_dated_index_is_the_axis(self):
        x = self.x.set_index(pd.period_range("2001-01", periods=4, freq="M", name="month"))
        ax = km.plot_variance_budget(self.model(x), fit(), output="a")
        assert ax.get_xlabel() == "month"
        assert np.ptp(ax.get_xlim()) == 31 + 28 + 31

    def test_data_from_other_conditions_are_left_off_a_slice(self):
        ax = km.plot_prediction(self.model(self.x), fit(), {"load": [1, 2], "heat": 9}, output="a")
        assert ax.get_xlabel() == "load"
        assert "Data" not in legend(ax)

    def test_the_outputs_of_one_point_line_up(self):
        ax = km.plot_prediction(self.model(self.x), fit(), {"load": [3], "heat": [9]})
        assert [label.get_text() for label in ax.get_xticklabels()] == ["a", "b"]
        np.testing.assert_allclose(artist(ax, "Mean").get_ydata()[::3], [6, 11])


def test_parameter_rows_hold_each_fits_interval():
    fits = {"_a $1 to $2": fit(), "without": fit_at(other=1), "wide": fit(2 * THETA)}
    ax = km.plot_parameter(fits, "theta", truth=2.5)
    assert [shown(text)[0] for text in ax.get_yticklabels()] == ["_a $1 to $2", "wide"]
    expected = stats.norm.ppf([0.05, 0.5, 0.95], 4, 0.2)
    np.testing.assert_allclose(ax.lines[1].get_xdata(), expected, atol=0.002)
    assert artist(ax, "Truth").get_xdata()[0] == 2.5


def test_each_entry_of_a_vector_has_a_panel():
    fits = {"fit": fit_at(3, a=[1.0, 2.0])}
    assert [ax.get_xlabel() for ax in km.plot_parameter(fits, "a")] == ["a[0]", "a[1]"]
    assert km.plot_parameter(fits, "a[1]").lines[0].get_xdata()[1] == 2


def test_sobol_indices_are_weighted_by_variance():
    dims = ("parameter", "point")
    indices = xr.Dataset(
        {
            "first": (dims, [[0.2, 0.6], [0.7, 0.3]]),
            "total": (dims, [[0.3, 0.7], [0.8, 0.4]]),
            "variance": ("point", [1.0, 3.0]),
        },
        {"parameter": ["_a", "b"]},
    )
    np.testing.assert_allclose(artist(km.plot_sobol(indices), "Total").datavalues, [0.6, 0.5])
    ax = km.plot_sobol(indices, pd.Series([5.0, 1.0], name="depth"))
    assert legend(ax) == ["_a", "b"]
    np.testing.assert_allclose(artist(ax, "_a").get_xydata(), [[1, 0.7], [5, 0.3]])


def test_evidence_marks_doubts_and_failures():
    def found(log, *doubts):
        return km.Evidence(log, 0.1, "bridge", doubts, np.ones(1))

    candidates = {"b": found(-500, "noisy"), "$a$": found(-1), "c": found(np.nan, "failed")}
    ax = km.plot_evidence(km.bayes_factors(candidates))
    assert [shown(text)[0] for text in ax.get_yticklabels()] == ["$a$", "b", "c"]
    assert [text.get_text() for text in ax.texts] == ["0.0", "−499.0, unreliable", "failed"]
    assert [bar.get_width() for bar in ax.patches] == [0, -499, 0]


def test_surrogate_is_shown_against_refits_without_each_run():
    a = np.linspace(0, 1, 12)
    runs = pd.DataFrame({"a": a, "y": np.exp(2 * a)})
    ax = km.plot_surrogate(km.surrogates.polynomial(runs, parameters="a", outputs="y", order=1))
    refits = [np.polyfit(np.delete(a, i), np.delete(runs["y"], i), 1) for i in range(12)]
    expected = np.c_[runs["y"], [np.polyval(p, at) for p, at in zip(refits, a, strict=True)]]
    drawn = ax.lines[0].get_xydata()
    np.testing.assert_allclose(drawn[np.argsort(drawn[:, 0])], expected)


def test_an_emulator_is_shown_to_miss_an_outlier_on_the_right_side():
    a = np.linspace(0, 1, 21)
    runs = pd.DataFrame({"a": a, "y": a + 3 * (np.arange(21) == 10)})
    emulator = km.surrogates.gaussian_process(runs, parameters="a", outputs="y")
    drawn = km.plot_surrogate(emulator).lines[0].get_xydata()
    assert drawn[drawn[:, 0].argmax(), 1] < 1.5


def test_many_outputs_of_a_surrogate_share_a_panel():
    a, names = np.linspace(0, 1, 12), list("bcdefgh")
    runs = pd.DataFrame({"a": a} | {name: a ** (k + 1) for k, name in enumerate(names)})
    surrogate = km.surrogates.polynomial(runs, parameters="a", outputs=names, order=1)
    height = ends(km.plot_surrogate(surrogate).collections[0], 6.4)[1]
    assert height == pytest.approx(100 * surrogate.validation.loc["h", "relative"])


def test_given_axes_are_drawn_on(plain):
    figure, ax = plt.subplots()
    assert km.plot_prediction(plain, fit(), ax=ax) is ax
    assert plt.get_fignums() == [figure.number]
    assert ax.get_legend() is not None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: km.plot_prediction(m, fit(), along="time"), "along must be one of"),
        (lambda m: km.plot_prediction(m, fit(), output="z"), "output must name"),
        (lambda m: km.plot_prediction(m, fit(), ci_prob=90), "between 0 and 1"),
        (lambda m: km.plot_prediction(m, fit(), ax=plt.subplots(2)[1]), "1 panel"),
        (lambda m: km.plot_prediction(m, fit(), X, {"a": Y, "b": Y}), "among the outputs"),
        (lambda m: km.plot_discrepancy(m, fit()), "no discrepancy"),
        (lambda m: km.plot_discrepancy(m, fit(), draws=0), "whole number"),
        (lambda m: km.plot_confounding(m, fit(), "alpha"), r"one of \['theta'\]"),
        (lambda m: km.plot_parameter(fit(), "theta"), "dict from labels"),
        (lambda m: km.plot_parameter({"a": fit()}, "alpha"), "no fit has 'alpha'"),
        (lambda m: km.plot_sobol(m), "result of km.sobol"),
        (lambda m: km.plot_evidence(pd.DataFrame()), "result of km.bayes_factors"),
        (lambda m: km.plot_surrogate(line), "one of km.surrogates"),
    ],
)
def test_bad_input_is_named(plain, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(plain)

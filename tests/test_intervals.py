"""Constraints over an interval, and the help in stating a prior."""

import numpy as np
import pymc as pm
import pytest
from brute_force import CORRELATIONS, log_box_probability, normal_logpdf
from conftest import log_prior, sample
from scipy import optimize, stats

import kohmodels as km
from kohmodels.examples import sampler_for, simple_machine
from kohmodels.graphs.evaluation import evaluate
from kohmodels.kernels import Integrated, Matern32, Matern52, SquaredExponential

X, Y = simple_machine.data(31)
PINS = [km.Value(0, equals=0), km.Slope(0, equals=0)]
FALLING = km.Slope(between=(0, 6), upper=0)


def problem(x=X, y=Y):
    return km.Problem(simple_machine.simulator, x, y, {"theta": pm.Normal.dist(0.5, 1)})


def bounded(constraints, kernel=None, **data):
    """Each bounded functional's label, with its limits."""
    model = km.gp_discrepancy(problem(**data), kernel, constraints)
    limits = np.transpose(evaluate(model["discrepancy_bounded"].owner.inputs[4:6])).tolist()
    return dict(zip(model.coords["discrepancy_bounded_at"], limits, strict=True))


NEGATIVE, POSITIVE = [-np.inf, 0], [0, np.inf]


@pytest.mark.parametrize(
    ("constraints", "kernel", "label", "limits"),
    [
        ([*PINS, FALLING], None, "curvature at 0", NEGATIVE),
        ([FALLING], Integrated(), "curvature at 0", NEGATIVE),
        ([km.Slope(6, equals=0), FALLING], None, "curvature at 6", POSITIVE),
        ([*PINS, km.Value(between=(0, 4), lower=0)], None, "curvature at 0", POSITIVE),
        (
            [km.Value(2, equals=1), km.Value(between=(0, 4), upper=1)],
            None,
            "curvature at 2",
            NEGATIVE,
        ),
        ([km.Slope(between=(-3, 0), lower=0), FALLING], None, "curvature at 0", NEGATIVE),
    ],
)
def test_a_pinned_end_bounds_the_next_derivative(constraints, kernel, label, limits):
    assert bounded(constraints, kernel)[label] == limits


def test_a_pin_inside_the_bounds_leaves_the_next_derivative_free():
    assert all(label.startswith("slope") for label in bounded([km.Slope(0, equals=-1), FALLING]))


def test_the_points_follow_the_length_that_the_data_show():
    x = np.linspace(0.2, 4, 80)
    constraint = km.Slope(between=(0, 4), upper=0)
    counts = [len(bounded(constraint, x=x, y=x + np.sin(k * x) / k)) for k in (1, 8)]
    assert 8 <= counts[0] <= 14 < counts[1] / 1.5
    assert len(bounded(km.Slope(between=(0, 4), upper=0, points=5))) == 5


@pytest.mark.parametrize("length", [0.003, 0.8, 5.0])
def test_an_integrals_bounds_are_normalised(length):
    at = np.array([1.0, 2, 3, 4, 5])
    kernel = Integrated(SquaredExponential(0.1, pm.HalfFlat.dist()))
    known = km.Problem(simple_machine.simulator, X, Y, {"theta": 0.6}, 0.01)
    model = km.gp_discrepancy(known, kernel, km.Slope(at, upper=0))
    at = np.array([float(label.split()[-1]) for label in model.coords["discrepancy_bounded_at"]])
    stated = Integrated(SquaredExponential(0.1, length))
    (covariance,) = evaluate([stated.full(at[:, None], orders=(1, 1))])
    covariance *= 1 + 1e-8 * np.eye(5)
    value = -0.01 * at
    mass = log_box_probability(np.zeros(5), covariance, np.full(5, -np.inf), np.zeros(5))
    found = log_prior(model, discrepancy_length=length, discrepancy_bounded=value)
    assert found == pytest.approx(normal_logpdf(value, 0, covariance) - mass, abs=0.02)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bounded(FALLING, Matern32()), "highest derivative"),
        (lambda: bounded(km.Curvature(between=(0, 1), upper=0), Matern52()), "highest derivative"),
        (lambda: bounded([FALLING, km.Slope(2.34, equals=1)]), "contradictory"),
        (lambda: bounded([FALLING, km.Slope(between=(5.9, 7), lower=1)]), "contradictory"),
        (lambda: bounded([*PINS, FALLING, km.Curvature(0, equals=1)]), "contradictory"),
        (lambda: bounded([*PINS, FALLING, km.Value(2, lower=0.5)]), "from 0 to 2"),
        (lambda: km.Slope(between=(0, 1), equals=0), "everywhere"),
        (lambda: km.Slope(between=(1, 0), upper=0), "start < stop"),
        (lambda: km.Slope(1, between=(0, 1), upper=0), "either"),
        (lambda: km.Slope(between=(0, 1), upper=[0, 1]), "one number"),
        (lambda: bounded(km.Slope(between=(0, 1), upper=0, points=10**6)), "limit is 100"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_prior_draws_have_the_truncated_normals_distribution():
    kernel, known = SquaredExponential(0.5, 1.0), [km.Value(0, equals=0.2), km.Value(9, lower=1)]
    stated = km.Discrepancy(kernel, known, mean=lambda x: x / 10)
    curves = km.sample_discrepancy(problem(), stated, x=[0, 1, 9], draws=1000, random_seed=0)
    assert curves.dims == ("draw", "point")
    np.testing.assert_allclose(curves[:, 0], 0.2)
    near = stats.norm(0.1 + 0.2 * np.exp(-0.5), 0.5 * np.sqrt(1 - np.exp(-1)))
    assert stats.kstest(curves[:, 1], near.cdf).pvalue > 0.01
    assert stats.kstest(curves[:, 2], stats.truncnorm(0.2, np.inf, 0.9, 0.5).cdf).pvalue > 0.01


@pytest.mark.parametrize("kernel", [None, Integrated()])
def test_prior_draws_obey_an_interval(kernel):
    grid = np.linspace(0, 6, 200)
    curves = km.sample_discrepancy(problem(), kernel, [*PINS, FALLING], grid, random_seed=0)
    steps = np.diff(curves.to_numpy())
    assert np.mean((steps < 0.02 * np.abs(steps).max(axis=1, keepdims=True)).all(axis=1)) > 0.95


def test_prior_draws_stay_in_a_narrow_band():
    kernel, band = SquaredExponential(1.0, 2.0), km.Value(between=(0, 4), lower=-0.05, upper=0.05)
    grid = np.linspace(0, 4, 100)
    curves = km.sample_discrepancy(problem(), kernel, band, grid, draws=100, random_seed=0)
    largest = np.abs(curves).max("point")
    assert (largest < 0.051).mean() > 0.95
    assert largest.max() > 0.045


@pytest.mark.parametrize("kind", [SquaredExponential, Matern52, Matern32])
def test_within_means_what_it_says(kind):
    kernel = kind.within(0.3, changes_over=(1, 5))
    amplitude, length = (
        pm.draw(
            pm.distributions.shape_utils.change_dist_size(prior, 10**5),
            random_seed=0,
            mode="FAST_COMPILE",
        )
        for prior in (kernel.amplitude, kernel.length)
    )
    assert np.mean(2 * stats.norm.sf(0.3 / amplitude)) == pytest.approx(0.01, rel=0.05)
    half = optimize.brentq(lambda r: float(CORRELATIONS[kind.__name__](r)) - 0.5, 0.1, 5)
    np.testing.assert_allclose(np.quantile(half * length, [0.05, 0.95]), [1, 5], rtol=0.02)


@pytest.mark.slow
def test_posterior_draws_obey_an_interval():
    model = km.gp_discrepancy(problem(*simple_machine.data()), constraints=[*PINS, FALLING])
    fit = sample(model, chains=30)  # A rate of 0.1% takes this many draws to measure.
    some, grid = fit.isel(draw=slice(None, None, 15)), np.linspace(0, 6, 501)
    curves = km.predict(model, some, grid, random_seed=0)["discrepancy"]
    slopes = np.diff(curves.to_numpy()).reshape(-1, 500)
    assert (slopes <= 0.01 * slopes.std(axis=0)).all(axis=1).mean() >= 0.99
    assert fit["sample_stats"]["diverging"].mean() <= 0.001


@pytest.mark.slow
def test_the_integrated_prior_covers_the_simple_machine_over_repeated_noise():
    sampler, intervals = None, []
    for seed in range(100):
        model = km.gp_discrepancy(problem(*simple_machine.data(seed=seed)), Integrated())
        sampler = sampler or sampler_for(model)
        fit = sampler(model, chains=1, tune=400, draws=500, seed=seed)
        reality = km.predict(model, fit, [6.0], random_seed=seed)["reality"]
        intervals.append([np.quantile(d, [0.05, 0.95]) for d in (fit.posterior["theta"], reality)])
    low, high = np.moveaxis(intervals, -1, 0)
    truth = np.array([0.65, 3.0])
    assert (((low < truth) & (truth < high)).mean(axis=0) >= 0.85).all()
    assert ((high - low).mean(axis=0) < [0.04, 0.5]).all()

"""What must hold for any input. Hypothesis draws the same cases in every run."""

import os
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from conftest import fit_at, log_likelihood, log_prior
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import kohmodels as km
from kohmodels.graphs.evaluation import batched
from kohmodels.graphs.trees import join, split
from kohmodels.kernels import (
    Integrated,
    Matern32,
    Matern52,
    Periodic,
    RandomWalk,
    Scaled,
    SquaredExponential,
)
from kohmodels.observed import calibration_of

EFFORT = int(os.environ.get("PROPERTY_EFFORT", "1"))  # Multiplies the number of cases.


def cases(count):
    """Most cases build a model, so shrinking a failure would take minutes."""
    return settings(
        max_examples=count * EFFORT,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=[HealthCheck.too_slow],
    )


def powers(low, high):
    return st.floats(low, high).map(lambda exponent: 10.0**exponent)


GENERATORS = st.integers(0, 2**32).map(np.random.default_rng)
STATIONARY = (SquaredExponential, Matern52, Matern32)
KERNELS = {
    **{kind.__name__: kind() for kind in STATIONARY},
    **{
        f"integral {order} of {kind.__name__}": Integrated(kind(inputs=0), order)
        for kind in STATIONARY
        for order in (1, 2)
    },
    "Periodic": Periodic(period=pm.LogNormal.dist(), inputs=1),
    "RandomWalk": RandomWalk(inputs=0),
    "Scaled": Scaled(lambda x: 2 + np.sin(x[:, 0]) * x[:, 1], Matern52()),
    "sum": Matern52(inputs=1) + Integrated(SquaredExponential(inputs=0)),
    "product": SquaredExponential() * Periodic(period=1.5, inputs=0),
}


@cache
def plane():
    x = np.random.default_rng(0).uniform(-2, 2, (8, 2))
    return km.Problem(lambda x, theta: theta * x[:, 0], x, x[:, 1], {"theta": 1.0}, 1)


@cache
def bound(name):
    """A kernel's domain, its unknowns' shapes, and the kernel as a function of their values."""
    model = km.gp_discrepancy(plane(), KERNELS[name])
    ((_, process),) = calibration_of(model)[1].gaussian.segments
    skeleton, tensors = split(process.kernel)
    function = batched(model.free_RVs, tensors)

    def kernel(values):
        return join(skeleton, [each[0] for each in function(*(v[None] for v in values))])

    return process.frame, [v.type.shape for v in model.free_RVs], kernel


# Exact repeats, near repeats and the origin are where closed forms lose their digits.
COORDINATES = st.floats(-5, 5).map(lambda v: round(v, 9)) | st.sampled_from([0, 1, 1 + 1e-7, 1e-3])
FUNCTIONALS = st.tuples(COORDINATES, COORDINATES, st.integers(0, 2), st.integers(0, 1))


@pytest.mark.parametrize("name", KERNELS)
@cases(25)
@given(rows=st.lists(FUNCTIONALS, min_size=3, max_size=9), rng=GENERATORS)
def test_covariances_of_values_and_derivatives_are_symmetric_and_positive(name, rows, rng):
    domain, shapes, kernel_at = bound(name)
    kernel = kernel_at([10 ** rng.uniform(-1.5, 1.5, shape) for shape in shapes])
    rows, inputs = np.array(rows, dtype=float), len(domain.inputs)
    orders = np.minimum(rows[:, 2], kernel.smoothness)
    table = domain.table(rows[:, :inputs], orders, rows[:, 3] % inputs * (orders > 0))
    matrix, cross = kernel.block(table), kernel.block(table, table.copy())
    variances = np.diag(matrix)
    assert np.all(variances >= 0)
    scale = np.sqrt(np.outer(*[variances + 1e-12 * variances.max() + 1e-100] * 2))
    assert np.linalg.eigvalsh(matrix / scale).min() > -1e-7
    # The second was not told that it is symmetric, and lacks the first's floor against rounding.
    assert np.all(np.abs(cross - cross.T) <= 1e-7 * scale)
    floor = 1e-13 * variances.max() * np.eye(len(matrix))
    assert np.all(np.abs(cross - matrix) <= 1e-7 * scale + floor)


# Each variant's parts and its unknowns' values, where x has the unit u and y the unit v.
VARIANTS = {
    "constrained": lambda u, v: (
        [km.Discrepancy(None, [km.Value(at=0, equals=0.1 * v), km.Slope(at=u, upper=0)])],
        {
            "discrepancy_amplitude": 0.4 * v,
            "discrepancy_length": 1.3 * u,
            "discrepancy_bounded": np.array([-0.2 * v / u]),
        },
    ),
    "integrated": lambda u, v: (
        [km.Discrepancy(Integrated(Matern32(), 1))],
        {"discrepancy_amplitude": 0.3 * v / u, "discrepancy_length": 1.3 * u},
    ),
    "embedded": lambda u, v: (
        [km.embeddings.Gaussian("theta")],
        {"embedding_sd": np.array([0.2 * v / u])},
    ),
}


def measurements(rng):
    """A table with replicates and a missing y."""
    x = rng.choice(rng.uniform(0.2, 4, 12), rng.integers(8, 16))
    y = 2 * x / (1 + x / 10) + rng.normal(0, 0.1, len(x))
    return pd.DataFrame({"x": x, "y": np.where(np.arange(len(x)) == 2, np.nan, y)})


def build(variant, table, u=1.0, v=1.0):
    priors = {"theta": pm.Normal.dist(2 * v / u, v / u)}
    problem = km.Problem(lambda x, theta: theta * x, u * table["x"], v * table["y"], priors)
    parts, point = VARIANTS[variant](u, v)
    return km.model(problem, *parts), point | {"theta": 1.7 * v / u, "noise_sd": 0.15 * v}


@pytest.mark.parametrize("variant", VARIANTS)
@cases(2)
@given(rng=GENERATORS, u=powers(2, 8) | powers(-8, -2), v=powers(-8, -2) | powers(2, 8))
def test_the_order_of_rows_and_the_units_change_nothing(variant, rng, u, v):
    table, new = measurements(rng), rng.uniform(0, 6, 3)
    model, point = build(variant, table)
    other, moved = build(variant, table.sample(frac=1, random_state=rng), u, v)

    expected = log_likelihood(model, **point) - table["y"].count() * np.log(v)
    assert log_likelihood(other, **moved) == pytest.approx(expected, abs=1e-5)
    jacobian = sum(np.log(moved[name] / point[name]).sum() for name in point)
    expected = log_prior(model, **point) - jacobian
    assert log_prior(other, **moved) == pytest.approx(expected, abs=1e-5)
    budget = km.variance_budget(model, fit_at(**point), new)
    for name, values in km.variance_budget(other, fit_at(**moved), u * new).items():
        unit = v if name == "mean" else v**2
        np.testing.assert_allclose(values / unit, budget[name], rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("variant", ["constrained", "embedded"])
@cases(2)
@given(rng=GENERATORS)
def test_the_budget_sums_to_the_variance_of_predicted_observations(variant, rng):
    model, point = build(variant, measurements(rng))
    new, count = rng.uniform(0, 6, 3), 1000
    fit = fit_at(count, **point)
    for name in point:
        fit["posterior"][name] *= rng.uniform(0.8, 1.2, fit["posterior"][name].shape)
    budget = km.variance_budget(model, fit, new)
    shares = budget[["posterior", "model_error", "surrogate", "noise"]].to_dataarray()
    assert (shares >= 0).all()
    np.testing.assert_allclose(shares.sum("variable"), budget["total"])
    drawn = km.predict(model, fit, new, random_seed=rng)["observation"][0]
    squares = (drawn - budget["mean"]) ** 2
    error = squares.std("draw") / np.sqrt(count)
    assert (abs(squares.mean("draw") - budget["total"]) < 4 * error).all()


@cache
def line():
    table = measurements(np.random.default_rng(0))
    return km.Problem(lambda x, theta: theta * x, table["x"], table["y"], {"theta": 1.7}, 0.1)


@cases(8)
@given(
    kind=st.sampled_from(STATIONARY),
    length=powers(-0.3, 0.5),
    places=st.lists(st.integers(-2, 12), min_size=3, max_size=3, unique=True),
    limits=st.tuples(*[st.floats(-1, 1)] * 3),
    rng=GENERATORS,
)
def test_draws_obey_their_constraints(kind, length, places, limits, rng):
    (pinned, boxed, sloped), (value, low, steepest) = np.array(places) / 2, limits
    constraints = [
        km.Value(at=pinned, equals=value),
        km.Value(at=boxed, lower=low, upper=low + 0.3),
        km.Slope(at=sloped, upper=steepest),
    ]
    kernel, step = kind(1.0, length), 1e-3
    x = [pinned, boxed, sloped - step, sloped + step]
    prior = km.sample_discrepancy(line(), kernel, constraints, x, draws=30, random_seed=rng)
    model = km.gp_discrepancy(line(), kernel, constraints)
    bounded = {"value": low + 0.29, "slope": steepest - 1e-6}
    labels = model.coords["discrepancy_bounded_at"]
    fit = fit_at(30, discrepancy_bounded=[bounded[label.split()[0]] for label in labels])
    posterior = km.predict(model, fit, x, random_seed=rng)["discrepancy"][0]
    # A difference misses the slope by about this much, since a Matérn 3/2's is not smooth.
    blur = 10 * np.sqrt(step / length**3) if kind is Matern32 else 0.02 / length
    for curves in (prior.to_numpy().T, posterior.to_numpy().T):
        np.testing.assert_allclose(curves[0], value, atol=1e-9)
        assert np.all((low <= curves[1]) & (curves[1] <= low + 0.3))
        assert np.all((curves[3] - curves[2]) / (2 * step) <= steepest + blur)

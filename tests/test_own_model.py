"""``km.Discrepancy`` as a part of a model that the user writes."""

import numpy as np
import pymc as pm
import pytest
from brute_force import functionals, given, leave_one_out, normal_logpdf
from conftest import fit_at, log_likelihood, log_prior, pointwise, sample
from scipy import stats

import kohmodels as km
from kohmodels.examples import simple_machine
from kohmodels.graphs.evaluation import UNCOMPILED, batched

X, Y = simple_machine.data(12)
GROUP = np.arange(12) % 3
PIN = km.Value(at=0, equals=0.1)


def pinned(x, amplitude=0.3, length=0.9):
    return given(functionals(x), functionals([0]), [0.1], amplitude, length)


def test_the_part_gives_the_factorys_model():
    problem = km.Problem(simple_machine.simulator, X, Y, {"theta": pm.Normal.dist()})
    factory = km.gp_discrepancy(problem, None, simple_machine.CONSTRAINTS)
    with pm.Model() as own:
        part = km.Discrepancy(None, simple_machine.CONSTRAINTS)
        part.marginal_likelihood("y", X, Y, mean=pm.Normal("theta") * X)
    point = {v.name: [-0.1, -0.2] if v.ndim else 0.6 for v in factory.free_RVs}
    assert log_likelihood(own, **point) == pytest.approx(log_likelihood(factory, **point))
    assert log_prior(own, **point) == pytest.approx(log_prior(factory, **point))


def test_hierarchical_parameters_and_own_scales():
    with pm.Model() as model:
        slopes = pm.Normal("slopes", pm.Normal("centre"), 0.1, shape=3)
        amplitude, sd = pm.HalfNormal("amplitude"), pm.HalfNormal("sd", shape=3)
        kernel = km.kernels.SquaredExponential(amplitude, pm.math.exp(pm.Normal("log_length")))
        km.Discrepancy(kernel, PIN).marginal_likelihood(
            "work", X, Y, mean=slopes[GROUP] * X, noise=sd[GROUP]
        )
    slopes, sd = np.array([0.5, 0.6, 0.7]), np.array([0.1, 0.2, 0.05])
    point = {"centre": 0, "slopes": slopes, "amplitude": 0.3, "sd": sd, "log_length": np.log(0.9)}
    shift, matrix = pinned(X)
    moments = slopes[GROUP] * X + shift, matrix + np.diag(sd[GROUP] ** 2)
    assert log_likelihood(model, **point) == pytest.approx(normal_logpdf(Y, *moments))
    np.testing.assert_allclose(pointwise(model, **point), leave_one_out(Y, *moments), 1e-6)

    budget = km.variance_budget(model, fit_at(**point))
    expected = moments[0] + matrix @ np.linalg.solve(moments[1], Y - moments[0])
    np.testing.assert_allclose(budget["mean"], expected, 1e-6)
    np.testing.assert_allclose(budget["noise"], sd[GROUP] ** 2)
    assert list(km.predict(model, fit_at(**point), [5.0])) == ["discrepancy"]


@pytest.mark.parametrize("nested", [False, True])
def test_two_parts_share_parameters(nested):
    with pm.Model() as model:
        theta, sd = pm.Normal("theta"), pm.HalfNormal("sd")
        for name, y in {"a": Y, "b": -Y}.items():
            kernel = km.kernels.SquaredExponential(0.3)
            if nested:
                with pm.Model(name):
                    km.Discrepancy(kernel, PIN).marginal_likelihood(
                        "y", X, y, mean=theta * X, noise=sd
                    )
            else:
                part = km.Discrepancy(kernel, PIN, name=f"{name}_error")
                part.marginal_likelihood(name, X, y, mean=theta * X, noise=sd)
    lengths = [v.name for v in model.free_RVs[2:]]
    point = {"theta": 0.6, "sd": 0.1} | dict(zip(lengths, (0.9, 2.0), strict=True))
    expected = 0
    for y, length in ((Y, 0.9), (-Y, 2.0)):
        shift, matrix = pinned(X, 0.3, length)
        expected += normal_logpdf(y, 0.6 * X + shift, matrix + 0.01 * np.eye(12))
    assert log_likelihood(model, **point) == pytest.approx(expected)
    with pytest.raises(ValueError, match="var_name"):
        km.predict(model, fit_at(**point))
    second = km.variance_budget(model, fit_at(**point), var_name=model.observed_RVs[1].name)
    mean = 0.6 * X + shift
    mean += matrix @ np.linalg.solve(matrix + 0.01 * np.eye(12), -Y - mean)
    np.testing.assert_allclose(second["mean"], mean, atol=1e-6)


def test_each_part_can_infer_its_own_noise():
    with pm.Model() as model:
        for name in "ab":
            part = km.Discrepancy(
                km.kernels.SquaredExponential(0.3, 0.9), PIN, name=f"{name}_error"
            )
            part.marginal_likelihood(name, X, Y, mean=0.6 * X)
    shift, matrix = pinned(X)
    expected = sum(normal_logpdf(Y, 0.6 * X + shift, matrix + v * np.eye(12)) for v in (0.01, 0.04))
    assert log_likelihood(model, a_noise_sd=0.1, b_noise_sd=0.2) == pytest.approx(expected)


def test_the_latent_process_has_the_conditional_moments():
    x = np.array([2.0, 0.5, 2.0, 0.0, 3.5])
    with pm.Model() as model:
        constraints = [PIN, km.Slope(at=1, upper=0)]
        delta = km.Discrepancy(km.kernels.Matern52(0.3, 0.9), constraints).prior("delta", x)
    normals = np.vstack([np.zeros(4), np.eye(4)])
    (values,) = batched(model.free_RVs, [delta])(np.full((5, 1), -0.2), normals)
    known = functionals([0]) + functionals([1], 1)
    mean, matrix = given(functionals(x), known, [0.1, -0.2], 0.3, 0.9, "Matern52")
    np.testing.assert_allclose(values[0], mean, atol=1e-8)
    np.testing.assert_allclose((values[1:] - mean).T @ (values[1:] - mean), matrix, atol=1e-8)


def test_a_likelihood_of_ones_own_samples_the_right_posterior():
    """With a normal likelihood on the latent process, θ's posterior has a closed form."""
    with pm.Model() as model:
        delta = km.Discrepancy(km.kernels.SquaredExponential(0.3, 0.9), PIN).prior("delta", X)
        pm.Normal("y", pm.Flat("theta") * X + delta, 0.2, observed=Y)
    shift, matrix = pinned(X)
    weights = np.linalg.solve(matrix + 0.04 * np.eye(12), X)
    mean, sd = weights @ (Y - shift) / (weights @ X), (weights @ X) ** -0.5
    theta = sample(model, draws=4000).posterior["theta"]
    assert theta.mean() == pytest.approx(mean, abs=0.1 * sd)
    assert theta.std() == pytest.approx(sd, rel=0.1)


@pytest.mark.parametrize("x", [X, np.repeat(np.linspace(0.2, 4, 80), 2)], ids=["dense", "basis"])
def test_forward_draws_follow_the_density(x):
    with pm.Model():
        part = km.Discrepancy(km.kernels.SquaredExponential(0.3, 0.9), PIN)
        y = part.marginal_likelihood("y", x, x, mean=0.6 * x, noise=0.05)
    shift, matrix = pinned(x)
    root = np.linalg.cholesky(matrix + 0.05**2 * np.eye(len(x)))
    errors = pm.draw(y, 1000, random_seed=0, mode=UNCOMPILED) - 0.6 * x - shift
    squares = np.sum(np.linalg.solve(root, errors.T) ** 2, axis=0)
    assert stats.kstest(squares, stats.chi2(len(x)).cdf).pvalue > 1e-3
    variances = np.diag(root @ root.T)
    np.testing.assert_allclose(np.mean(errors**2, axis=0), variances, rtol=4 * np.sqrt(2 / 1000))


def test_misuse_is_refused():
    with pm.Model():
        with pytest.raises(ValueError, match="state the kernel's amplitude"):
            km.Discrepancy().prior("delta", X)
        with pytest.raises(ValueError, match="mean has shape"):
            km.Discrepancy().marginal_likelihood("y", X, Y, mean=np.ones(5))

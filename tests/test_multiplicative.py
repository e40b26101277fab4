"""The factor ρ, the log scale, and an embedding beside a discrepancy."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from brute_force import leave_one_out, normal_logpdf
from conftest import fit_at, log_likelihood, pointwise, sample
from scipy import integrate, stats

import kohmodels as km
from kohmodels.graphs.evaluation import UNCOMPILED

X = np.linspace(0.5, 4, 8)
Y = 2 * X**0.8 * np.exp(0.1 * np.sin(5 * X))
KERNEL = km.kernels.SquaredExponential(0.3, 1.2)
PRIORS = {"theta": pm.Normal.dist(2, 1)}


def line(x, theta):
    return theta * x


def kernel(a, b=X):
    return 0.09 * np.exp(-(np.subtract.outer(a, b) ** 2) / (2 * 1.2**2))


def logged(noise=0.2, simulator=line, priors=PRIORS):
    return km.Problem(simulator, X, Y, priors, noise, scale="log")


@pytest.mark.parametrize("shared_germ", [False, True])
def test_an_embedding_a_discrepancy_and_rho_together(shared_germ):
    model = km.model(
        km.Problem(line, X, Y, PRIORS, 0.1),
        km.embeddings.Gaussian("theta", spread=0.2),
        km.Discrepancy(KERNEL, rho=pm.Normal.dist(1, 0.3)),
        likelihood=km.likelihoods.JointGaussian() if shared_germ else None,
    )
    values, every = {"theta": 1.9, "discrepancy_rho": 0.8}, np.append(X, 5.0)
    embedded = (0.8 * 0.2) ** 2 * (np.outer(every, every) if shared_germ else np.diag(every**2))
    joint = kernel(every, every) + embedded
    covariance, mean = joint[:-1, :-1] + 0.01 * np.eye(8), 0.8 * 1.9 * every
    expected = normal_logpdf(Y, mean[:-1], covariance)
    assert log_likelihood(model, **values) == pytest.approx(expected)

    gain = np.linalg.solve(covariance, joint[:-1, -1])
    centre, variance = mean[-1] + gain @ (Y - mean[:-1]), joint[-1, -1] - gain @ joint[:-1, -1]
    budget = km.variance_budget(model, fit_at(**values), [5.0])
    assert budget["mean"].item() == pytest.approx(centre)
    assert budget["model_error"].item() == pytest.approx(variance)
    drawn = km.predict(model, fit_at(1000, **values), [5.0], random_seed=0)
    np.testing.assert_allclose(drawn["simulator"], 1.9 * 5)
    exact = stats.norm(centre, np.sqrt(variance))
    assert stats.kstest(drawn["reality"].to_numpy().ravel(), exact.cdf).pvalue > 0.01


def test_each_output_with_a_discrepancy_has_its_own_rho():
    def three(x, theta):
        return dict.fromkeys("abc", theta * x)

    problem = km.Problem(three, X, dict.fromkeys("abc", Y), PRIORS, 0.3)
    model = km.model(problem, km.Discrepancy(KERNEL, rho=pm.Flat.dist(), outputs=["a", "c"]))
    expected = sum(
        normal_logpdf(Y, rho * 2 * X, 0.09 * np.eye(8) + (rho != 1) * kernel(X))
        for rho in (0.7, 1, 0.9)
    )
    assert log_likelihood(model, theta=2, discrepancy_rho=[0.7, 0.9]) == pytest.approx(expected)


def test_the_log_scale_gives_densities_of_y_itself():
    plain = km.no_discrepancy(logged())
    expected = stats.lognorm(0.2, scale=1.8 * X).logpdf(Y)
    np.testing.assert_allclose(pointwise(plain, theta=1.8), expected)

    model = km.gp_discrepancy(logged(), KERNEL, rho=1.1)
    moments = np.log(Y), np.log(1.1 * 1.8 * X), kernel(X) + 0.04 * np.eye(8)
    expected = normal_logpdf(*moments) - np.log(Y).sum()
    assert log_likelihood(model, theta=1.8) == pytest.approx(expected)
    np.testing.assert_allclose(pointwise(model, theta=1.8), leave_one_out(*moments) - np.log(Y))
    np.testing.assert_array_equal(logged().y, Y)


def test_forward_draws_and_scores_on_the_log_scale():
    model = km.no_discrepancy(logged())
    drawn = pm.draw(pm.do(model, {"theta": 1.8})["y"], 1000, random_seed=0, mode=UNCOMPILED)
    assert stats.kstest(drawn[:, -1], stats.lognorm(0.2, scale=1.8 * 4).cdf).pvalue > 0.01
    score = km.score(model, fit_at(theta=1.8), [6.0], [9.0])
    exact = stats.lognorm(0.2, scale=1.8 * 6)
    assert score["log_density"].item() == pytest.approx(exact.logpdf(9))
    assert score["quantile"].item() == pytest.approx(exact.cdf(9))


def test_the_budget_on_the_log_scale_is_that_of_a_mixture_of_log_normals():
    model, thetas = km.gp_discrepancy(logged(0.4), KERNEL), np.array([1.2, 2.6])
    fit = xr.DataTree.from_dict({"posterior": xr.Dataset({"theta": (("chain", "draw"), [thetas])})})
    gain = np.linalg.solve(kernel(X) + 0.16 * np.eye(8), kernel(6.0))
    centres = 6 * thetas * np.exp(np.log(Y / np.outer(thetas, X)) @ gain)
    variance = 0.09 - gain @ kernel(6.0)
    reality, observed = (stats.lognorm(np.sqrt(variance + v), scale=centres) for v in (0, 0.16))
    budget = km.variance_budget(model, fit, [6.0]).isel(point=0)
    assert budget["mean"] == pytest.approx(reality.mean().mean())
    assert budget["posterior"] == pytest.approx(reality.mean().var())
    assert budget["model_error"] == pytest.approx(reality.var().mean())
    assert budget["total"] == pytest.approx(observed.mean().var() + observed.var().mean())

    drawn = km.predict(model, fit_at(1000, theta=1.2), [6.0], random_seed=0)
    np.testing.assert_allclose(drawn["simulator"], 7.2)
    np.testing.assert_allclose(drawn["simulator"] + drawn["discrepancy"], drawn["reality"])
    exact = stats.lognorm(np.sqrt(variance + 0.16), scale=centres[0])
    assert stats.kstest(drawn["observation"].to_numpy().ravel(), exact.cdf).pvalue > 0.01


def test_embedded_error_on_the_log_scale():
    problem = logged(priors={"theta": pm.Uniform.dist(0.1, 5)})
    model = km.embedded_error(problem, km.embeddings.Uniform("theta", spread=1.0))
    first, second = (integrate.quad(lambda t, k=k: np.log(t) ** k / 2, 1, 3)[0] for k in (1, 2))
    exact = stats.lognorm(np.sqrt(second - first**2 + 0.04), scale=X * np.exp(first))
    assert log_likelihood(model, theta=2) == pytest.approx(exact.logpdf(Y).sum(), abs=0.02)
    budget = km.variance_budget(model, fit_at(theta=2), [3.0]).isel(point=0)
    assert budget["mean"] == pytest.approx(6)
    assert budget["model_error"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: km.Problem(line, X, Y - 2, PRIORS, scale="log"), "position 0.*positive"),
        (lambda: km.Problem(line, X, Y, PRIORS, scale="ln"), "'linear' or 'log'"),
        (lambda: logged(simulator=lambda x, theta: -(theta**2) * x), "must be positive"),
        (lambda: km.gp_discrepancy(logged(), rho=pm.Normal.dist(1, 1)), "rho must be positive"),
        (lambda: km.gp_discrepancy(logged(), rho=True), "distribution"),
    ],
)
def test_refusals(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.slow
def test_the_evidence_on_the_log_scale_is_in_ys_units():
    model = km.gp_discrepancy(logged(priors={"theta": pm.LogNormal.dist(0.5, 0.3)}), KERNEL)
    fit, covariance = sample(model), kernel(X) + 0.04 * np.eye(8) + 0.09
    expected = normal_logpdf(np.log(Y), 0.5 + np.log(X), covariance) - np.log(Y).sum()
    assert km.evidence(model, fit, random_seed=0).log == pytest.approx(expected, abs=0.02)
    np.testing.assert_array_equal(fit["observed_data"]["y"], Y)

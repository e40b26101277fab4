"""Sampled posteriors against exact ones, and the models with the rest of PyMC and ArviZ."""

import json
from functools import cache

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from conftest import log_likelihood, log_prior, pointwise, sample
from scipy import stats

import kohmodels as km
from kohmodels.examples import simple_machine

VARIANTS = ["none", "gp", "constrained"]

pytestmark = pytest.mark.filterwarnings("ignore:The effect of Potentials")


def machine_data(n):
    return tuple(values[:: 60 // (n - 1)] for values in simple_machine.data())


@cache
def machine_models(n):
    return simple_machine.models(*machine_data(n))


@cache
def machine_fit(variant, n):
    """Default tuning, and enough draws to put the Monte Carlo error near 0.02 posterior sd."""
    return sample(machine_models(n)[variant], draws=2500)


@pytest.fixture(scope="module")
def exact(shared):
    stated = pd.read_csv(shared / "data/made/simple_machine_61.csv")
    np.testing.assert_allclose(stated.T, simple_machine.data(), rtol=1e-12)
    return json.loads((shared / "reference/simple_machine_exact.json").read_text())


def kernel_draws(fit):
    return {
        "theta": fit.posterior["theta"],
        "psi": np.sqrt(2) * fit.posterior["discrepancy_length"],
        "sigma": fit.posterior["discrepancy_amplitude"],
        "sigma_eps": fit.posterior["noise_sd"],
    }


def assert_matches(draws, expected):
    shifts = {
        k: abs(v.mean().item() - expected[k]["mean"]) / expected[k]["sd"] for k, v in draws.items()
    }
    ratios = {k: abs(v.std().item() / expected[k]["sd"] - 1) for k, v in draws.items()}
    assert max(shifts.values()) < 0.1, shifts
    assert max(ratios.values()) < 0.1, ratios


def assert_converged(fit):
    rhat = az.rhat(fit).to_dataset()
    assert max(rhat[name].max() for name in rhat) < 1.01
    assert fit.sample_stats["diverging"].mean() <= 0.001


@pytest.mark.parametrize("n", [11, 31, 61])
@pytest.mark.parametrize("variant", ["gp", "constrained"])
def test_simple_machine_matches_the_exact_posterior(exact, variant, n):
    fit = machine_fit(variant, n)
    reality = km.predict(machine_models(n)[variant], fit, [1.5, 6], random_seed=0)["reality"]
    draws = kernel_draws(fit) | {"zeta(1.5)": reality[..., 0], "zeta(6)": reality[..., 1]}
    assert_matches(draws, exact[variant][str(n)])
    assert_converged(fit)


def test_no_discrepancy_gives_the_student_t():
    x, y = machine_data(61)
    slope = x @ y / (x @ x)
    squares = np.sum((y - slope * x) ** 2)
    laws = {
        "theta": stats.t(60, slope, np.sqrt(squares / 60 / (x @ x))),
        "variance": stats.invgamma(30, scale=squares / 2),
    }
    posterior = machine_fit("none", 61).posterior
    assert_matches(
        {"theta": posterior["theta"], "variance": posterior["noise_sd"] ** 2},
        {name: {"mean": law.mean(), "sd": law.std()} for name, law in laws.items()},
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_default_number_of_draws_converges(variant):
    assert_converged(machine_fit(variant, 61).isel(draw=slice(1000)))


def test_only_the_constraints_recover_the_true_parameter():
    covered = {}
    for variant in VARIANTS:
        low, high = np.quantile(machine_fit(variant, 61).posterior["theta"], [0.025, 0.975])
        covered[variant] = bool(low < simple_machine.THETA < high)
    assert covered == {"none": False, "gp": False, "constrained": True}


def test_arviz_compares_the_variants_by_their_leave_one_out_terms():
    fits = {}
    for variant, model in machine_models(61).items():
        fits[variant] = fit = machine_fit(variant, 61).isel(draw=slice(500))
        pm.compute_log_likelihood(fit, model=model, progressbar=False)
        assert list(fit.log_likelihood) == ["y"]
        assert fit.log_likelihood["y"].shape == (2, 500, 61)
        point = {v.name: fit.posterior[v.name][1, 7] for v in model.free_RVs}
        np.testing.assert_allclose(fit.log_likelihood["y"][1, 7], pointwise(model, **point), 1e-6)
    table = az.compare(fits)
    assert table.index[-1] == "none"
    # A model that leaves only the noise unexplained scores about the noise's own log density.
    x, y = machine_data(61)
    ideal = stats.norm.logpdf(y, simple_machine.truth(x), simple_machine.NOISE_SD).sum()
    np.testing.assert_allclose(table.loc[["gp", "constrained"], "elpd"], ideal, atol=10)


def test_pymc_nuts_on_two_cores_agrees_with_nutpie():
    fit = sample(machine_models(61)["constrained"], nuts_sampler="pymc", cores=2)
    other = kernel_draws(machine_fit("constrained", 61))
    for name, draws in kernel_draws(fit).items():
        error = np.hypot(*(az.mcse(d.to_numpy()) for d in (draws, other[name])))
        assert abs(draws.mean() - other[name].mean()) < 4 * error
    assert_converged(fit)


@pytest.fixture(scope="module")
def proper_model():
    """The constrained analysis with θ uniform on (0, 2), so that it has prior draws."""
    priors = {"theta": pm.Uniform.dist(0, 2)}
    problem = km.Problem(
        simple_machine.simulator, *machine_data(11), priors, simple_machine.noise_prior()
    )
    return km.gp_discrepancy(problem, simple_machine.kernel(), simple_machine.CONSTRAINTS)


@pytest.fixture(scope="module")
def particles(proper_model):
    return pm.sample_smc(
        6000, model=proper_model, chains=1, cores=1, random_seed=0, progressbar=False
    )


def test_smc_finds_the_exact_posterior_and_evidence(exact, particles):
    expected = exact["constrained"]["11"]
    assert_matches(kernel_draws(particles), expected)
    stages = np.hstack(particles.sample_stats["log_marginal_likelihood"].values.ravel())
    assert stages[-1] == pytest.approx(expected["log_evidence_flat_theta"] - np.log(2), abs=0.2)


def test_smc_agrees_with_nuts(particles):
    nuts = kernel_draws(machine_fit("constrained", 11))
    for name, draws in kernel_draws(particles).items():
        assert abs(draws.mean() - nuts[name].mean()) < 0.1 * nuts[name].std()


def test_prior_predictive_draws_keep_the_stated_priors_and_the_bounds(proper_model):
    draws = pm.sample_prior_predictive(1000, model=proper_model, random_seed=0)
    prior = draws.prior
    assert draws.prior_predictive["y"].shape == (1, 1000, 11)
    assert np.isfinite(draws.prior_predictive["y"]).all()
    assert (prior["discrepancy_bounded"] < 0).all()
    assert stats.kstest(prior["theta"][0], stats.uniform(0, 2).cdf).pvalue > 1e-3
    variance = prior["discrepancy_amplitude"][0] ** 2
    assert stats.kstest(variance, stats.invgamma(2.6, scale=0.144).cdf).pvalue > 1e-3


def test_posterior_predictive_simulates_a_new_system():
    model, fit = machine_models(61)["gp"], machine_fit("gp", 61).isel(draw=slice(1000))
    new = pm.sample_posterior_predictive(fit, model=model, random_seed=0, progressbar=False)
    x, posterior = machine_data(61)[0], fit.posterior
    theta, amplitude, noise = (
        posterior[name].values for name in ("theta", "discrepancy_amplitude", "noise_sd")
    )
    for i in (0, 30, 60):
        errors = new.posterior_predictive["y"].values[..., i] - theta * x[i]
        assert stats.kstest((errors / np.hypot(amplitude, noise)).ravel(), "norm").pvalue > 1e-3


def test_find_map_reaches_a_maximum_of_the_density():
    model = machine_models(61)["constrained"]
    found = pm.find_MAP(model=model, progressbar=False, jitter=False, return_inferencedata=True)
    found = found.posterior.isel(chain=0, draw=0)
    best = {v.name: np.asarray(found[v.name]) for v in model.free_RVs}

    def density(point):
        return log_likelihood(model, **point) + log_prior(model, **point)

    peak = density(best)
    for name, value in best.items():
        assert max(density(best | {name: value * step}) for step in (0.99, 1.01)) < peak


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_model_prints_and_draws_its_graph(variant):
    model = machine_models(11)[variant]
    source = pm.model_to_graphviz(model).source
    for variable in model.free_RVs:
        assert f"{variable.name} ~" in model.str_repr()
        assert f"{variable.name} ->" in source
    assert "theta -> y" in source
    assert "theta ~ Flat" in " ".join(model.str_repr().split())
    assert "Flat" in model.str_repr(formatting="latex")


def test_a_model_survives_cloudpickle():
    model, fit = machine_models(61)["constrained"], machine_fit("constrained", 61)
    twin, few = cloudpickle.loads(cloudpickle.dumps(model)), fit.isel(draw=slice(3))
    point = {v.name: fit.posterior[v.name][0, 0] for v in model.free_RVs}
    assert log_likelihood(twin, **point) == log_likelihood(model, **point)
    assert km.variance_budget(twin, few, [6.0]).equals(km.variance_budget(model, few, [6.0]))

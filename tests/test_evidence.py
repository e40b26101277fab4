"""The evidence against closed forms. Most fits are exact draws, so nothing is sampled."""

import json

import numpy as np
import pymc as pm
import pytensor
import pytest
from conftest import sample
from conjugate import Regression, fit_of
from scipy import special, stats

import kohmodels as km
from kohmodels.embeddings import Categorical, Chaos, Field, Gaussian, Uniform
from kohmodels.examples import simple_machine
from kohmodels.graphs.evaluation import UNCOMPILED
from kohmodels.likelihoods import ABC, Joint, JointGaussian

pytestmark = pytest.mark.filterwarnings("error::kohmodels.EvidenceWarning")
X, Y = simple_machine.data(8)


@pytest.fixture
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def evidence(model, fit=None, **options):
    return km.evidence(model, fit, **{"random_seed": 0} | options)


def normal_mean(prior_sd=1.0, y=(0.3, 1.1, -0.4)):
    """A model, its exact draws and its log evidence."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, prior_sd), 1, observed=np.array(y))
    variance = 1 / (len(y) + prior_sd**-2)
    draws = np.random.default_rng(0).normal(sum(y) * variance, variance**0.5, 2000)
    exact = stats.multivariate_normal(cov=np.eye(len(y)) + prior_sd**2).logpdf(y)
    return model, fit_of(mu=draws), exact


def machine(prior=None, noise=0.03):
    prior = pm.Normal.dist(0.5, 1) if prior is None else prior
    return km.Problem(simple_machine.simulator, X, Y, {"theta": prior}, noise)


@pytest.mark.parametrize("size", [1, 2, 5, 20])
def test_bridge_matches_the_closed_form(size):
    case = Regression(size)
    found = evidence(case.model(), case.fit())
    assert abs(found.log - case.log_evidence) < min(0.1, 4 * found.error)
    assert found.reliable


@pytest.mark.slow
def test_the_stated_error_matches_the_spread_of_dependent_draws():
    case = Regression(5)
    model = case.model()
    sticky = np.repeat(np.arange(200), 5)
    fits = [case.fit(seed, 400).isel(draw=sticky) for seed in range(30)]
    found = [evidence(model, fit, random_seed=seed) for seed, fit in enumerate(fits)]
    scores = [(each.log - case.log_evidence) / each.error for each in found]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.5


@pytest.mark.parametrize(
    ("method", "fitted"),
    [("importance", True), ("importance", False), ("monte_carlo", False), ("harmonic", True)],
)
def test_averages_are_within_their_errors_when_the_data_say_little(method, fitted):
    model, fit, exact = normal_mean(prior_sd=0.2)
    found = evidence(model, fit if fitted else None, method=method)
    assert abs(found.log - exact) < 4 * found.error < 0.05


@pytest.mark.parametrize("fitted", [True, False])
def test_laplace_is_exact_for_a_normal_posterior(fitted):
    model, fit, exact = normal_mean(prior_sd=0.2)
    found = evidence(model, fit if fitted else None, method="laplace")
    assert found.log == pytest.approx(exact, abs=1e-5)
    assert np.isnan(found.error)
    assert "no standard error" in repr(found)


@pytest.mark.slow
def test_smc_ignores_an_initval():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 5, initval=3), 1, observed=np.array([0.3, 1.1, -0.4]))
    found = evidence(model, method="smc")
    assert found.log == pytest.approx(normal_mean(5)[2], abs=0.1)
    assert 0 < found.error < 0.1


@pytest.mark.usefixtures("uncompiled")
class TestOtherModels:
    def test_a_simplex(self):
        counts, rng = np.array([7, 2, 11]), np.random.default_rng(0)
        with pm.Model() as model:
            pm.Multinomial("y", 20, pm.Dirichlet("p", np.ones(3)), observed=counts)
        found = evidence(model, fit_of(p=rng.dirichlet(1 + counts, 600)), draws=600)
        assert found.log == pytest.approx(-np.log(special.comb(22, 2)), abs=0.03)

    def test_an_angle_counts_one_turn_and_potentials_count(self):
        with pm.Model() as model:
            pm.Potential("pull", 0.5 * pm.math.cos(pm.VonMises("angle", 0, 0.25)))
        fit = fit_of(angle=np.random.default_rng(0).vonmises(0, 0.75, 1000))
        exact = np.log(special.i0(0.75) / special.i0(0.25))
        assert evidence(model, fit, draws=1000).log == pytest.approx(exact, abs=0.05)

    def test_no_unknowns(self):
        with pm.Model() as model:
            pm.Normal("y", observed=0.5)
        assert evidence(model).log == pytest.approx(stats.norm.logpdf(0.5))

    def test_an_ordered_prior_is_doubted_since_pymc_leaves_it_unnormalised(self):
        with pm.Model() as model:
            pm.Normal("mu", shape=2, transform=pm.distributions.transforms.ordered)
        fit = fit_of(mu=np.sort(np.random.default_rng(0).normal(size=(1000, 2))))
        with pytest.warns(km.EvidenceWarning, match="transform of 'mu' leaves out"):
            assert evidence(model, fit, draws=1000).log == pytest.approx(-np.log(2), abs=0.06)

    def test_a_black_box_has_no_density_where_it_fails(self):
        def partial(x, theta):
            if theta > 0.3:
                raise ValueError("too large")
            return theta * x

        problem = km.Problem(km.BlackBox(partial), X, Y, {"theta": pm.Uniform.dist(-1, 1)}, 1e4)
        found = evidence(km.no_discrepancy(problem), method="monte_carlo", draws=1000)
        exact = stats.norm.logpdf(Y, 0, 1e4).sum() + np.log(0.65)
        assert abs(found.log - exact) < 4 * found.error
        assert not len(problem.simulator.failures)


PARTS = {
    "correlated": ([Gaussian("a", "b")], None),
    "uniform": ([Uniform("c")], None),
    "chaos": ([Chaos("a", order=2)], None),
    "field": ([Field("a")], None),
    "categorical": ([Categorical("power", choices=[1, 2, 3])], None),
    "widened": ([Gaussian("a")], JointGaussian()),
    "realised": ([Gaussian("a")], Joint()),
    "realised and cut": ([Uniform("c")], Joint()),
    "constrained": ([km.Discrepancy(None, simple_machine.CONSTRAINTS)], None),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PARTS)
def test_every_part_has_a_normalised_prior(name):
    """Under overwhelming noise the posterior is the prior, and the evidence that of the noise."""
    priors = {"a": pm.Normal.dist(), "b": pm.Normal.dist(), "c": pm.Beta.dist(2, 3), "power": 2}
    problem = km.Problem(lambda x, a, b, c, power: a + b * x + c * x**power, X, Y, priors, 1e5)
    model = km.model(problem, *PARTS[name][0], likelihood=PARTS[name][1])
    draws = pm.draw(model.free_RVs, 2000, random_seed=0, mode=UNCOMPILED)
    found = evidence(model, fit_of(**dict(zip(map(str, model.free_RVs), draws, strict=True))))
    assert abs(found.log - stats.norm.logpdf(Y, 0, 1e5).sum()) < 4 * found.error < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("n", [11, 61])
@pytest.mark.parametrize("variant", ["gp", "constrained"])
def test_bridge_matches_the_simple_machines_exact_evidence(shared, variant, n):
    exact = json.loads((shared / "reference/simple_machine_exact.json").read_text())
    x, y = (values[:: 60 // (n - 1)] for values in simple_machine.data())
    priors, noise = {"theta": pm.Uniform.dist(-1, 2)}, simple_machine.noise_prior()
    problem = km.Problem(simple_machine.simulator, x, y, priors, noise)
    known = simple_machine.CONSTRAINTS if variant == "constrained" else ()
    model = km.gp_discrepancy(problem, simple_machine.kernel(), known)
    expected = exact[variant][str(n)]["log_evidence_flat_theta"] - np.log(3)
    assert evidence(model, sample(model)).log == pytest.approx(expected, abs=0.15)


class TestDoubts:
    @pytest.mark.parametrize(
        ("method", "words"), [("harmonic", "heavy-tailed"), ("monte_carlo", "effective draws")]
    )
    def test_weights_that_a_few_draws_dominate(self, method, words):
        case = Regression(5)
        with pytest.warns(km.EvidenceWarning, match=words):
            assert not evidence(case.model(), case.fit(), method=method).reliable

    def test_laplace_on_heavy_tails(self, uncompiled):
        with pm.Model() as model:
            pm.StudentT("mu", nu=0.3)
        with pytest.warns(km.EvidenceWarning, match="not normal"):
            evidence(model, method="laplace")

    def test_chains_that_disagree(self):
        model, fit, _ = normal_mean()
        draws = fit.posterior["mu"].to_numpy() + np.array([[0], [1]])
        with pytest.warns(km.EvidenceWarning, match="not converged"):
            evidence(model, fit_of(mu=draws.ravel()))

    def test_few_effective_draws(self):
        model, fit, _ = normal_mean()
        with pytest.warns(km.EvidenceWarning, match="effective posterior draws"):
            evidence(model, fit.isel(draw=np.repeat(np.arange(50), 20)))

    def test_a_prior_that_was_changed_after_sampling(self):
        model, fit, _ = normal_mean()
        mu = fit.posterior["mu"].to_numpy().ravel()
        recorded = stats.norm.logpdf(mu) + stats.norm.logpdf([[0.3], [1.1], [-0.4]], mu).sum(0)
        fit = fit_of(mu=mu, stats={"logp": recorded})
        assert evidence(model, fit).reliable
        with pytest.warns(km.EvidenceWarning, match="another model's"):
            evidence(normal_mean(0.2)[0], fit)


class TestRefusals:
    def test_improper_priors_are_named(self):
        with pytest.raises(ValueError, match=r"'theta' is improper \(Flat\)"):
            km.evidence(km.no_discrepancy(machine(pm.Flat.dist())))
        with pytest.raises(ValueError, match=r"'noise_sd' is improper \(Jeffreys\)"):
            km.evidence(km.no_discrepancy(machine(noise=km.Jeffreys())))
        with pytest.raises(ValueError, match="theta' is improper"):
            km.evidence(km.embedded_error(machine(pm.Flat.dist()), Gaussian("theta"), Joint()))

    def test_abc(self):
        with pytest.raises(ValueError, match="ABC likelihood"):
            km.evidence(km.embedded_error(machine(), Gaussian("theta"), ABC(0.1)))

    def test_a_discrete_parameter(self):
        with pm.Model() as model:
            pm.Normal("y", pm.Poisson("count", 3), observed=2.0)
        with pytest.raises(ValueError, match="'count' is discrete"):
            km.evidence(model)

    def test_bad_arguments(self):
        model, fit, _ = normal_mean()
        for arguments, options, words in [
            ((model, fit), {"method": "chib"}, "method must be one of"),
            ((model, fit), {"draws": 5}, "draws must be"),
            ((model,), {}, "needs posterior draws"),
            ((model, fit.isel(draw=slice(5))), {}, "too few"),
            ((model, fit_of(nu=np.ones(100))), {}, "no draws of 'mu'"),
            ((model, fit_of(mu=np.ones(100))), {}, "stuck"),
            ((fit, model), {}, "must be the pm.Model"),
        ]:
            with pytest.raises((TypeError, ValueError), match=words):
                km.evidence(*arguments, **options)


class TestBayesFactors:
    def test_the_table_matches_closed_forms(self):
        cases = {"wide": normal_mean(5), "narrow": normal_mean(0.2)}
        models, fits, exact = ({k: case[i] for k, case in cases.items()} for i in range(3))
        table = km.bayes_factors(models, fits, prior={"wide": 9, "narrow": 1}, random_seed=0)
        factor = np.exp(exact["wide"] - exact["narrow"])
        assert table["rank"].to_dict() == {"narrow": 0, "wide": 1}
        np.testing.assert_allclose(table["bayes_factor"], [1, factor], rtol=0.02)
        np.testing.assert_allclose(table["probability"] * (1 + 9 * factor), [1, 9 * factor], 0.02)
        np.testing.assert_allclose(table["dse"], [0, np.hypot(*table["se"])])
        assert not table["warning"].any()

    def test_evidences_and_pairs_mix_and_doubts_show(self):
        model, fit, _ = normal_mean(5)
        with pytest.warns(km.EvidenceWarning):
            poor = evidence(model, fit, method="harmonic")
        table = km.bayes_factors({"pair": (model, fit), "poor": poor})
        assert table["warning"].to_dict() == {"pair": False, "poor": True}

    @pytest.mark.parametrize("y", [(0.3, 1.1), (0.3, 1.1, -0.5)])
    def test_other_observations_are_refused(self, y):
        with pytest.raises(ValueError, match="'a' and 'b' were fitted to different observations"):
            km.bayes_factors({"a": normal_mean()[:2], "b": normal_mean(y=y)[:2]})

    def test_bad_arguments(self):
        model, fit, _ = normal_mean()
        flat = km.no_discrepancy(machine(pm.Flat.dist()))
        for arguments, options, words in [
            (({"a": fit},), {}, r"bayes_factors\(models, fits\)"),
            (({"a": model}, {"b": fit}), {}, "models' names"),
            (({"a": model},), {}, "model 'a': this method needs posterior draws"),
            (({"a": flat},), {}, "model 'a': the prior of 'theta' is improper"),
            (({"a": model}, {"a": fit}), {"prior": {"a": -1}}, "probabilities"),
        ]:
            with pytest.raises((TypeError, ValueError), match=words):
                km.bayes_factors(*arguments, **options)

"""Each finding is provoked, beside a like case that must stay silent."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from conftest import sample
from conjugate import fit_of
from scipy import stats

import kohmodels as km
from kohmodels.discrepancy import sites
from kohmodels.embeddings import Categorical, Gaussian
from kohmodels.examples import simple_machine
from kohmodels.likelihoods import ABC, Joint, JointGaussian, Marginal

DRAWS = 1000
X = np.linspace(0.2, 4, 60)
THETA = {"theta": pm.Normal.dist(0.5, 1)}


def normals(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape or DRAWS)


def near(**centres):
    """A fit whose draws lie within about 1% of these values."""
    return fit_of(
        **{
            name: np.multiply(value, 1 + 0.01 * normals(DRAWS, *np.shape(value), seed=seed))
            for seed, (name, value) in enumerate(centres.items())
        }
    )


def found(model, fit):
    return {finding.kind: finding for finding in km.check(model, fit).findings}


def line(y, noise, x=X, simulator=simple_machine.simulator):
    """The model θx with known noise, and its exact posterior under a wide prior."""
    model = km.no_discrepancy(km.Problem(simulator, x, y, THETA, noise))
    return model, fit_of(theta=x @ y / (x @ x) + noise / np.sqrt(x @ x) * normals())


def plain(prior=None, **options):
    with pm.Model() as model:
        model.register_rv(pm.Normal.dist(0, 10, **options) if prior is None else prior, "mu")
    return model


class TestSampler:
    def test_a_good_fit_is_silent(self):
        report = km.check(plain(), fit_of(mu=normals()))
        assert report.findings == []
        assert str(report) == "No problem found."

    def test_modes(self):
        fit = fit_of(mu=normals() + np.repeat([0, 20], DRAWS // 2))
        assert list(found(plain(), fit)) == ["modes"]
        assert found(plain(), fit)["modes"].value == pytest.approx(az.rhat(fit)["mu"].item())

    @pytest.mark.parametrize("chains", [1, 2])
    def test_drift(self, chains):
        fit = fit_of(chains, mu=normals() + np.linspace(0, 1.5, DRAWS))
        assert list(found(plain(), fit)) == ["r_hat"]

    def test_few_effective_draws(self):
        fit = fit_of(mu=np.tile(np.repeat(normals(30), 10), 4))
        assert list(found(plain(), fit)) == ["ess"]

    def test_a_chain_that_never_moved(self):
        assert list(found(plain(), fit_of(mu=np.ones(DRAWS)))) == ["r_hat"]

    @pytest.mark.parametrize(
        ("flag", "kind"),
        [
            ("diverging", "divergences"),
            ("maxdepth_reached", "tree_depth"),
            ("reached_max_treedepth", "tree_depth"),
        ],
    )
    def test_flags(self, flag, kind):
        def flagged(count):
            return found(plain(), fit_of(mu=normals(), stats={flag: np.arange(DRAWS) < count}))

        assert flagged(100)[kind].value == 100
        assert not flagged(1)


class TestParameters:
    def test_uninformed_entries_share_a_finding(self):
        draws = normals(DRAWS, 8) * [1, 10, 10, 10, 10, 10, 10, 10]
        (finding,) = km.check(plain(shape=8), fit_of(mu=draws)).findings
        assert (finding.kind, finding.subject) == ("uninformed", "mu[1]")
        assert "Likewise mu[2], mu[3], mu[4], mu[5] and 2 more" in finding.message

    def test_a_posterior_that_only_moved_was_informed(self):
        assert not found(plain(), fit_of(mu=15 + 10 * normals()))

    @pytest.mark.parametrize(("bound", "side"), [(0, "lower"), (1, "upper")])
    def test_piled(self, bound, side):
        model, draws = plain(pm.Uniform.dist(0, 1)), stats.expon(0, 0.02).rvs(DRAWS, 0)
        assert f"{side} bound" in found(model, fit_of(mu=np.abs(bound - draws)))["piled"].message
        assert not found(model, fit_of(mu=np.abs(bound - 0.06 - 0.01 * normals())))

    def test_an_error_of_zero_is_no_finding(self):
        problem = km.Problem(simple_machine.simulator, X, 0.6 * X + 0.1 * normals(60), THETA, 0.1)
        fit = fit_of(
            theta=0.6 + 0.005 * normals(), embedding_sd=1e-3 * abs(normals(DRAWS, 1, seed=1))
        )
        assert not found(km.embedded_error(problem, Gaussian("theta")), fit)

    @pytest.mark.parametrize("likelihood", [None, JointGaussian()])
    def test_a_spread_piles_in_any_coordinates_and_a_correlation_may(self, likelihood):
        y = 0.6 * X + 0.1 * normals(60)
        priors = {"a": pm.Normal.dist()} | THETA
        problem = km.Problem(lambda x, a, theta: a + theta * x, X, y, priors, 0.1)
        embedding = Gaussian("a", "theta", spread=pm.Uniform.dist(0, 0.01))
        below_one = 1 - stats.expon(0, 0.02).rvs((DRAWS, 3), 0)
        fit = fit_of(
            a=0.02 * normals(seed=1),
            theta=0.6 + 0.01 * normals(seed=2),
            embedding_sd=0.01 * below_one[:, :2],
            embedding_dependence=below_one[:, 2:],
        )
        report = km.check(km.embedded_error(problem, embedding, likelihood), fit)
        assert [each.subject for each in report.findings if each.kind == "piled"] == [
            "embedding_sd[0]"
        ]

    @pytest.mark.parametrize("pinned", [False, True])
    def test_confounding_under_exact_posteriors(self, pinned):
        """With the kernel fixed, θ's posterior is normal."""
        x, y = simple_machine.data()
        amplitude, length = 0.22, 1.7
        decay = np.exp(-(x**2) / 2 / length**2)
        matrix = np.exp(-(np.subtract.outer(x, x) ** 2) / 2 / length**2)
        matrix -= pinned * np.outer(decay, decay) * (1 + np.outer(x, x) / length**2)
        weights = np.linalg.solve(amplitude**2 * matrix + 0.01**2 * np.eye(61), x)
        fit = fit_of(theta=weights @ y / (weights @ x) + normals() / np.sqrt(weights @ x))
        model = km.gp_discrepancy(
            km.Problem(simple_machine.simulator, x, y, THETA, 0.01),
            km.kernels.SquaredExponential(amplitude, length),
            simple_machine.CONSTRAINTS[:2] if pinned else (),
        )
        findings = found(model, fit)
        assert list(findings) == ([] if pinned else ["confounded"])
        if not pinned:
            without = np.std(y - x * (x @ y) / (x @ x)) / np.sqrt(x @ x)
            inflation = 1 / np.sqrt(weights @ x) / without
            assert findings["confounded"].value == pytest.approx(inflation, rel=0.15)


class TestResiduals:
    def test_a_right_model_is_silent(self):
        assert not found(*line(0.6 * X + 0.1 * normals(60), 0.1))

    def test_a_bend(self):
        findings = found(*line(simple_machine.truth(X) + 0.01 * normals(60), 0.05))
        assert "discrepancy is missing" in findings["residuals"].advice

    def test_an_interaction_in_one_of_two_outputs(self):
        x = pd.DataFrame(normals(80, 2), columns=["u", "v"])
        noise = 0.1 * normals(2, 80, seed=1)
        y = {"p": x["u"] + noise[0], "q": x["v"] + 0.2 * np.sign(x["u"] * x["v"]) + noise[1]}
        problem = km.Problem(
            lambda x, theta: {"p": theta * x["u"], "q": theta * x["v"]},
            x,
            y,
            THETA,
            {"p": 0.1, "q": 0.22},
        )
        report = km.check(km.no_discrepancy(problem), near(theta=1))
        (finding,) = [each for each in report.findings if each.kind == "residuals"]
        assert finding.subject == "q"
        assert "of u and v" in finding.message

    @pytest.mark.parametrize(("stated", "word"), [(0.04, "narrow"), (0.4, "wide")])
    def test_coverage(self, stated, word):
        y = 0.6 * X + 0.1 * normals(60)
        findings = found(*line(y, stated))
        assert list(findings) == ["coverage"]
        assert f"too {word}" in findings["coverage"].message
        if word == "narrow":
            leverage = X**2 / (X @ X)
            scores = (y - X * (X @ y) / (X @ X)) / stated / np.sqrt(1 - leverage)
            assert findings["coverage"].value == pytest.approx(
                np.mean(abs(scores) < 1.645), abs=0.04
            )

    @pytest.mark.parametrize("likelihood", [None, Marginal(), JointGaussian()])
    def test_coverage_sees_each_likelihoods_own_intervals(self, likelihood):
        y = (0.6 + 0.1 * normals(60)) * X
        problem = km.Problem(simple_machine.simulator, X, y, THETA, 0.01)
        model = km.embedded_error(problem, Gaussian("theta", spread=0.1), likelihood)
        shared = isinstance(likelihood, JointGaussian)
        assert ("coverage" in found(model, near(theta=0.6))) == shared

    def test_a_choice_of_sub_models(self):
        y = 0.6 * X**2 + 0.1 * normals(60)
        choice = Categorical("power", choices=[1, 2], probabilities=[0.5, 0.5])
        for noise, kinds in [(0.1, []), (0.5, ["coverage"])]:
            priors = THETA | {"power": 1}
            problem = km.Problem(lambda x, theta, power: theta * x**power, X, y, priors, noise)
            fit = fit_of(theta=X**2 @ y / np.sum(X**4) + noise / np.sum(X**4) ** 0.5 * normals())
            assert list(found(km.embedded_error(problem, choice, Joint()), fit)) == kinds

    def test_abc_has_no_intervals_to_judge(self):
        problem = km.Problem(simple_machine.simulator, X, 0.6 * X + normals(60), THETA, 0.01)
        model = km.embedded_error(problem, Gaussian("theta", spread=0.01), ABC(0.1))
        assert not found(model, near(theta=0.6))


class TestNumerics:
    def test_failed_calls(self):
        def fragile(x, theta):
            if theta > 0.9:
                raise RuntimeError("no convergence")
            return theta * x

        box = km.BlackBox(fragile)
        model, fit = line(0.6 * X + 0.1 * normals(60), 0.1, simulator=box)
        assert not found(model, fit)
        with pytest.warns(km.SimulatorWarning):
            km.predict(model, fit_of(1, theta=[1.0, 1.1]))
        finding = found(model, fit)["failed_calls"]
        assert finding.value == 2
        assert "theta=1.0 with RuntimeError: no convergence" in finding.message

    @pytest.mark.filterwarnings("ignore::kohmodels.SimulatorWarning")
    def test_surrogate_range(self):
        design = km.design({"theta": pm.Uniform.dist(0, 0.6)}, 8, random_seed=0)
        runs = km.run_design(simple_machine.simulator, design, X, progressbar=False)
        surrogate = km.surrogates.polynomial(runs, parameters="theta", outputs="y", inputs="x")
        inside, outside = (
            found(*line(theta * X + 0.1 * normals(60), 0.1, simulator=surrogate))
            for theta in (0.3, 0.8)
        )
        assert not inside
        assert (outside["surrogate_range"].subject, outside["surrogate_range"].value) == (
            "theta",
            1,
        )

    @pytest.mark.parametrize(("likelihood", "order"), [(None, 1), (None, None), (Marginal(), None)])
    def test_quadrature(self, likelihood, order):
        y = np.sin(X) + 0.01 * normals(60)
        problem = km.Problem(lambda x, theta: np.sin(theta * x), X, y, THETA, 0.01)
        embedding = Gaussian("theta", spread=pm.HalfNormal.dist(0.01))
        model = km.embedded_error(problem, embedding, likelihood, order)
        assert "quadrature" not in found(model, near(theta=1, embedding_sd=[0.005]))
        assert "quadrature" in found(model, near(theta=1, embedding_sd=[3.0]))

    def test_a_constraint_that_fails_between_its_points(self):
        y = 0.6 * X + 0.3 * np.sin(np.pi * (X - 1) / 2) - 0.1 + 0.01 * normals(60)
        problem = km.Problem(simple_machine.simulator, X, y, THETA, 0.01)
        kernel = km.kernels.SquaredExponential(0.3, 1.0)
        for at, fails in [([1, 3], True), ([3, 3.8], False)]:
            model = km.gp_discrepancy(problem, kernel, km.Value(at=at, upper=0))
            values = 0.3 * np.sin(np.pi * (np.array(at) - 1) / 2) - 0.1
            fit = near(theta=0.6, **{model.free_RVs[-1].name: values})
            assert ("constraint" in found(model, fit)) == fails

    def test_a_length_at_the_limit_of_the_basis(self):
        x = np.linspace(0, 1, sites.MOST_SITES + 1)
        problem = km.Problem(simple_machine.simulator, x, 0.1 * normals(len(x)), THETA, 0.1)
        model = km.gp_discrepancy(problem, km.kernels.SquaredExponential(0.01))
        for length, piled in [(1.05 * sites.shortest_length(1), True), (0.3, False)]:
            # Chains that disagree spare the test the costly pass over the residuals.
            fit = fit_of(theta=np.arange(20.0), discrepancy_length=np.full(20, length))
            assert ("shortest_length" in found(model, fit)) == piled


def test_the_report_numbers_its_findings_and_says_what_to_try():
    report = km.check(*line(simple_machine.truth(X), 0.01))
    text = " ".join(str(report).split())
    assert [each.kind for each in report.findings] == ["residuals", "coverage"]
    for number, finding in enumerate(report.findings, 1):
        assert f"{number}. {finding.message} {finding.advice}" in text


def test_another_models_fit_is_refused():
    with pytest.raises(ValueError, match="does not belong"):
        km.check(plain(), fit_of(nu=normals()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "kinds"), [("none", ["residuals"]), ("gp", ["confounded"]), ("constrained", [])]
)
def test_the_simple_machine_after_a_trip_through_netcdf(tmp_path, variant, kinds):
    model = simple_machine.models(*simple_machine.data())[variant]
    sample(model).to_netcdf(tmp_path / "fit.nc")
    assert list(found(model, az.from_netcdf(tmp_path / "fit.nc"))) == kinds


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", [Joint(), JointGaussian()])
def test_a_centre_in_other_coordinates_is_still_checked(likelihood):
    priors = THETA | {"idle": pm.Normal.dist()}
    y = 0.6 * X + 0.1 * normals(60)
    problem = km.Problem(lambda x, theta, idle: theta * x + 1e-4 * idle, X, y, priors, 0.1)
    model = km.embedded_error(problem, Gaussian("idle", spread=0.5), likelihood)
    findings = found(model, sample(model))
    assert {kind: each.subject for kind, each in findings.items()} == {"uninformed": "idle"}


@pytest.mark.slow
def test_chains_stuck_in_different_modes_of_thurber(shared):
    def thurber(x, b1, b2, b3, b4, b5, b6, b7):
        return (b1 + b2 * x + b3 * x**2 + b4 * x**3) / (1 + b5 * x + b6 * x**2 + b7 * x**3)

    folder = shared / "data/public/nist_strd"
    table = pd.read_csv(folder / "thurber.csv")
    starts = pd.read_csv(folder / "certified_parameters.csv", index_col=[0, 1])["start_1"][
        "thurber"
    ]
    with pm.Model() as model:
        b = {name: pm.Normal(name, start, start) for name, start in starts.items()}
        mean = thurber(table["x"].to_numpy(), **b)
        pm.Normal("y", mean, pm.HalfNormal("sd", 100), observed=table["y"])
    fit = sample(model, chains=6, draws=300)
    assert np.ptp(fit.sample_stats["logp"].mean("draw").to_numpy()) > 10
    assert "modes" in found(model, fit)

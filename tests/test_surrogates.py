"""Fitting and validating surrogates. Their part in a model is in test_surrogate_error.py."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import optimize
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import kohmodels as km
from kohmodels.surrogates import gaussian_process, polynomial
from kohmodels.surrogates.matern import Matern

both = pytest.mark.parametrize("kind", [polynomial, gaussian_process])
COLUMNS = {"parameters": ["a", "k"], "outputs": "y", "inputs": "x"}
PRIORS = {"a": pm.Uniform.dist(1, 3), "k": pm.Uniform.dist(0.2, 1.5)}
X = np.linspace(0.1, 3, 6)


def decay(x, a, k):
    return a * np.exp(-k * x)


def uniform(rows, names, seed=0):
    values = np.random.default_rng(seed).uniform(-1, 1, (rows, len(names)))
    return pd.DataFrame(values, columns=list(names))


@pytest.fixture(scope="module")
def runs():
    return km.run_design(decay, km.design(PRIORS, 12), X, progressbar=False)


def test_a_given_order_is_least_squares_validated_by_whole_settings(runs):
    def terms(table):
        return np.column_stack([np.ones(len(table)), table[["x", "a", "k"]]])

    def predicted(seen, new):
        return terms(new) @ np.linalg.lstsq(terms(seen), seen["y"])[0]

    surrogate = polynomial(runs, **COLUMNS, order=1)
    new = pd.DataFrame({"x": [0.3, 2.2], "a": 1.7, "k": 0.9})
    np.testing.assert_allclose(surrogate(new["x"], a=1.7, k=0.9), predicted(runs, new))
    errors = [own["y"] - predicted(runs.drop(run), own) for run, own in runs.groupby("run")]
    assert surrogate.validation["rmse"].item() == pytest.approx(np.sqrt(np.mean(np.square(errors))))


def test_the_order_of_an_exact_polynomial_is_found():
    table = uniform(40, "ab").eval("y = 1 + a * b**2 - b")
    surrogate = polynomial(table, parameters=["a", "b"], outputs="y")
    assert surrogate.order == 3
    assert surrogate(a=0.5, b=-0.3) == pytest.approx(1.345, abs=1e-12)


def test_a_sparse_polynomial_is_recovered_from_fewer_runs_than_terms():
    table = uniform(60, "abcdefgh").eval("y = 2 * a - b * c + h**3")
    surrogate = polynomial(table, parameters=list("abcdefgh"), outputs="y", order=3)
    assert surrogate(**dict.fromkeys("abcdefgh", 0.5)) == pytest.approx(0.875, abs=1e-10)


@both
def test_validation_is_not_flattered_by_fitting_noise(kind):
    table = uniform(30, "abcdefy")
    options = {"order": 3} if kind is polynomial else {}
    surrogate = kind(table, parameters=list("abcdef"), outputs="y", **options)
    assert surrogate.validation["relative"].item() > 0.9


@both
def test_validation_matches_the_error_on_new_runs(kind):
    formula = "y = exp(a * b) + abs(c - 0.2)"
    surrogate = kind(uniform(150, "abc").eval(formula), parameters=list("abc"), outputs="y")
    new = (0.97 * uniform(200, "abc", seed=1)).eval(formula).to_dict("records")
    errors = [row.pop("y") - surrogate(**row) for row in new]
    assert 0.5 < surrogate.validation["rmse"].item() / np.sqrt(np.mean(np.square(errors))) < 2


def test_emulator_has_scikit_learns_mean_and_the_shape_of_its_variance():
    table = uniform(15, "ab").eval("y = sin(3 * a) + b**2")
    surrogate, points = (
        gaussian_process(table, parameters=["a", "b"], outputs="y"),
        table[["a", "b"]],
    )
    (kernel,), new = surrogate.kernels, 0.7 * uniform(5, "ab", seed=1)
    matern = kernels.Matern(kernel.lengths * np.ptp(points, axis=0).to_numpy() / 2, nu=2.5)
    theirs = GaussianProcessRegressor(matern, alpha=kernel.nugget, optimizer=None, normalize_y=True)
    mean, sd = theirs.fit(points, table["y"]).predict(new, return_std=True)
    rows, place = new.to_dict("records"), np.zeros((2, 1), dtype=int)
    np.testing.assert_allclose([surrogate(**row)[0] for row in rows], mean, atol=1e-5)
    ours = [surrogate.loadings(np.empty((1, 0)), place[0], place, r, np.asarray)[0] for r in rows]
    ratios = np.ravel(ours) / np.sqrt(sd**2 + kernel.nugget * table["y"].var(ddof=0))
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)


def test_gradient_of_the_marginal_likelihood():
    data = uniform(20, "xabuv").to_numpy()

    def deviance(v):
        return Matern(np.exp(v[:3]), v[3:6], 1, np.exp(v[6])).deviance(data[:, :3], data[:, 3:])

    point = np.array([0.1, -0.3, 0.5, 0.4, -1.0, 1e-2, -3.0])
    expected = optimize.approx_fprime(point, lambda v: deviance(v)[0], 1e-7)
    np.testing.assert_allclose(deviance(point)[1], expected, rtol=1e-4, atol=1e-4)


@both
def test_row_order_and_units_change_nothing_and_the_table_is_untouched(kind, runs):
    before = runs.copy()
    first, again = (kind(table, **COLUMNS) for table in (runs, runs.sample(frac=1, random_state=0)))
    scaled = kind(runs.assign(k=runs["k"] * 1024, y=runs["y"] / 4096), **COLUMNS)
    np.testing.assert_array_equal(first(X, a=2, k=1), again(X, a=2, k=1))
    np.testing.assert_allclose(first(X, a=2, k=1), 4096 * scaled(X, a=2, k=1024))
    assert first.validation.equals(again.validation)
    assert runs.equals(before)


@pytest.mark.slow
def test_surrogates_are_reloaded_and_refitted_in_another_process(runs):
    fitted = [(kind, kind(runs, **COLUMNS)) for kind in (polynomial, gaussian_process)]
    code = (
        "import pickle, sys; runs, columns, fitted = pickle.load(sys.stdin.buffer)\n"
        "for kind, old in fitted: print(*old(1.0, a=2, k=1), *kind(runs, **columns)(1.0, a=2, k=1))"
    )
    given = pickle.dumps((runs, COLUMNS, fitted))
    done = subprocess.run(
        [sys.executable, "-c", code], input=given, capture_output=True, check=True
    )
    expected = np.repeat([surrogate(1.0, a=2, k=1) for _, surrogate in fitted], 2)
    np.testing.assert_allclose(list(map(float, done.stdout.split())), expected, rtol=1e-9)


@pytest.mark.filterwarnings("error::kohmodels.SimulatorWarning")
def test_reaching_beyond_the_runs_names_the_column(runs):
    surrogate = polynomial(runs, **COLUMNS, order=2)
    problem = km.Problem(surrogate, X, decay(X, 2, 1), PRIORS)
    for call, name in [
        (lambda: km.Problem(surrogate, X, X, PRIORS | {"k": pm.Normal.dist(1, 0.5)}), "k"),
        (lambda: km.Problem(surrogate, X, X, PRIORS | {"a": 3.5}), "a"),
        (lambda: km.sobol(problem, x=[3.5]), "x"),
    ]:
        with pytest.warns(km.SimulatorWarning, match=f"'{name}' reaches"):
            call()


@both
@pytest.mark.parametrize(
    ("change", "columns", "message"),
    [
        (lambda t: t, {"outputs": "z"}, "no column 'z'"),
        (lambda t: t, {"inputs": "a"}, "'a' is named twice"),
        (lambda t: t.assign(y=t["y"].where(t["x"] < 3)), {}, r"runs\['y'\] is missing"),
        (lambda t: t.assign(k=1.0), {}, r"runs\['k'\] takes one value"),
        (lambda t: t.loc[:2], {}, "3 distinct parameter settings"),
    ],
)
def test_bad_tables(kind, runs, change, columns, message):
    with pytest.raises(ValueError, match=message):
        kind(change(runs), **COLUMNS | columns)


def test_problems_that_do_not_match_the_surrogate(runs):
    surrogate = polynomial(runs, **COLUMNS, order=1)
    with pytest.raises(ValueError, match="surrogate's parameters are"):
        km.Problem(surrogate, X, X, {"a": PRIORS["a"]})
    with pytest.raises(ValueError, match="no column 'x'"):
        km.Problem(surrogate, {"t": X}, X, PRIORS)
    with pytest.raises(ValueError, match="has the inputs"):
        km.Problem(surrogate, None, X, PRIORS)


def test_flyer_plate_cubic_leaves_the_reference_errors(shared):
    folder = shared / "data/public/al5083_flyer_plate"
    table, y = pd.read_csv(folder / "simulator.csv"), pd.read_csv(folder / "observations.csv")
    surrogate = polynomial(table, parameters=list(table)[:11], outputs=y["output"], order=3)
    errors = surrogate.validation["rmse"].to_numpy() / np.sqrt(0.01 * y["velocity_m_s"].to_numpy())
    assert (errors[::2].min().round(), errors[::2].max().round()) == (17, 24)
    assert (errors[1::2].min().round(1), errors[1::2].max().round(1)) == (1.3, 3.1)

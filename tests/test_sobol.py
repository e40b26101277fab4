import numpy as np
import pymc as pm
import pytest

import kohmodels as km

PRIORS = {name: pm.Uniform.dist(-np.pi, np.pi) for name in "abc"}
X = np.array([0.1, 0.05])


def ishigami(x, a, b, c):
    return np.sin(a) + 7 * np.sin(b) ** 2 + x * c**4 * np.sin(a)


def assert_ishigami(simulator, x):
    found = km.sobol(km.Problem(simulator, x, np.ones(len(x)), PRIORS))
    a, b = (1 + x * np.pi**4 / 5) ** 2 / 2, 49 / 8 + 0 * x
    ac = x**2 * np.pi**8 * 8 / 225
    assert found["first"].dims == found["total"].dims == ("parameter", "point")
    assert list(found["parameter"]) == list("abc")
    np.testing.assert_allclose(found["first"], np.array([a, b, 0 * x]) / (a + b + ac), atol=0.01)
    np.testing.assert_allclose(found["total"], np.array([a + ac, b, ac]) / (a + b + ac), atol=0.01)
    np.testing.assert_allclose(found["variance"], a + b + ac, rtol=0.02)


def test_ishigami_by_sampling():
    assert_ishigami(ishigami, X)
    assert_ishigami(km.BlackBox(ishigami), X[:1])


@pytest.mark.slow
def test_ishigami_from_a_polynomials_coefficients():
    runs = km.run_design(ishigami, km.design(PRIORS, 200), X[:1], progressbar=False)
    assert_ishigami(km.surrogates.polynomial(runs, parameters=list("abc"), outputs="y"), X[:1])


def test_coefficients_serve_priors_other_than_the_runs_box():
    def f(x, c, d):
        return {"u": x * c[0] * c[1] + d, "v": c[0] + 0 * x}

    wide = {"c": pm.Uniform.dist(-9, 9, shape=2), "d": pm.Uniform.dist(-1, 1)}
    runs = km.run_design(f, km.design(wide, 40), [0.0, 1.0, 2.0], progressbar=False)
    columns = {"parameters": ["c[0]", "c[1]", "d"], "outputs": ["u", "v"], "inputs": "x"}
    priors = {"d": 0.5, "c": pm.Normal.dist([1, 2], [0.5, 1])}
    for simulator, tolerance in (km.surrogates.polynomial(runs, **columns), 1e-9), (f, 0.01):
        found = km.sobol(km.Problem(simulator, [1.0], {"v": [1.0]}, priors), x=[0.0, 2.0])
        u = found.sel(output="u")
        # Var(c₀ c₁) = 2² 0.5² + 1² 1² + 0.5² 1², and nothing varies at x = 0.
        np.testing.assert_allclose(u["first"], [[0, 1 / 2.25]] * 2, atol=tolerance)
        np.testing.assert_allclose(u["total"], [[0, 1.25 / 2.25]] * 2, atol=tolerance)
        np.testing.assert_allclose(found["total"].sel(output="v"), [[1, 1], [0, 0]], atol=tolerance)


def test_one_parameter_at_one_point():
    found = km.sobol(km.Problem(lambda x, a: a * x, [1.0], [1.0], {"a": pm.Gamma.dist(2, 1)}))
    np.testing.assert_allclose(found[["first", "total"]].to_dataarray(), 1, atol=0.01)


@pytest.mark.parametrize(
    ("simulator", "prior", "message"),
    [
        (lambda x, a: a * x, pm.Flat.dist(), "'a' is improper"),
        (lambda x, a: a[0] * x, pm.Dirichlet.dist([1, 1]), "independent"),
        (lambda x, a: np.sqrt(a) * x, pm.Normal.dist(1, 1), "fails on 15"),
    ],
)
def test_refusals(simulator, prior, message):
    with pytest.raises(ValueError, match=message):
        km.sobol(km.Problem(simulator, X, X, {"a": prior}))

"""Every kind of simulator gives its traced twin's results, across the factories and analyses."""

import functools

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from conftest import log_likelihood

import kohmodels as km
from kohmodels.graphs.evaluation import UNCOMPILED

X, NEW, NOISE = np.linspace(0.2, 2.8, 6), np.array([0.5, 2.0]), 0.05
PRIORS = {"a": pm.Uniform.dist(1, 3), "k": pm.Uniform.dist(0.4, 1.0)}
KINDS = ["black_box", "polynomial", "gaussian_process"]
TOLERANCE = {"black_box": 1e-4, "polynomial": 0.01, "gaussian_process": 0.03}


def decay(x, a, k):
    return a * np.exp(-k * x)


Y = np.random.default_rng(0).normal(decay(X, 2, 0.7), NOISE)
K = km.embeddings.Gaussian("k", scale="logit")


def embedded(embedding=K, likelihood=None):
    return lambda problem: km.embedded_error(problem, embedding, likelihood, order=2)


FACTORIES = {
    "none": km.no_discrepancy,
    "gp": km.gp_discrepancy,
    "constrained": lambda p: km.gp_discrepancy(p, constraints=[km.Slope(at=1, upper=0)]),
    "gaussian": lambda p: km.embedded_error(p, K),
    "uniform": embedded(km.embeddings.Uniform("a", "k", scale="logit")),
    "chaos": embedded(km.embeddings.Chaos("k", scale="logit")),
    "field": embedded(km.embeddings.Field("k", scale="logit")),
    "both": lambda p: km.model(p, km.Discrepancy(), K, order=2),
    "joint_gaussian": embedded(likelihood=km.likelihoods.JointGaussian()),
    "marginal": embedded(likelihood=km.likelihoods.Marginal()),
    "joint": embedded(likelihood=km.likelihoods.Joint()),
    "abc": embedded(likelihood=km.likelihoods.ABC(0.1)),
}

# The surrogates share their graph, and test_surrogate_error.py takes them through each likelihood.
CASES = [("black_box", name) for name in FACTORIES]
CASES += [("polynomial", name) for name in ("none", "gp", "constrained", "gaussian", "uniform")]
CASES += [("gaussian_process", "field")]


@functools.cache
def problem_of(kind):
    simulator = km.BlackBox(decay) if kind == "black_box" else decay
    if hasattr(km.surrogates, kind):
        design = km.design(PRIORS | {"x": pm.Uniform.dist(0, 3)}, 200)
        runs = km.run_design(decay, design, inputs="x", progressbar=False)
        fit = getattr(km.surrogates, kind)
        simulator = fit(runs, parameters=list(PRIORS), outputs="y", inputs="x")
    return km.Problem(simulator, X, Y, PRIORS, NOISE)


def draws_for(model):
    """Any draws near the posterior will do, since both twins are given the same."""
    rng = np.random.default_rng(1)
    centres = {"a": 2.0, "k": 0.7, "embedding_realised_k": 0.7, "discrepancy_bounded": -0.1}
    values = {}
    for variable in model.free_RVs:
        shape = (2, 100, *variable.shape.eval(mode=UNCOMPILED))
        size = centres.get(variable.name, 0.2)
        values[variable.name] = size * rng.uniform(0.95, 1.05, shape)
    dims = {
        k: ("chain", "draw", *(f"{k}_{i}" for i in range(v.ndim - 2))) for k, v in values.items()
    }
    coords = {"chain": np.arange(2), "draw": np.arange(100)}
    posterior = xr.Dataset({k: (dims[k], v) for k, v in values.items()}, coords)
    return xr.DataTree.from_dict({"posterior": posterior})


@functools.cache
def results(kind, factory):
    model = FACTORIES[factory](problem_of(kind))
    fit = draws_for(model)
    budget = km.variance_budget(model, fit, NEW)
    drawn = km.predict(model, fit, NEW, random_seed=0)
    first = {name: value.values[0, 0] for name, value in fit["posterior"].data_vars.items()}
    found = {
        "likelihood": np.exp(log_likelihood(model, **first) / len(Y)),
        "mean": budget["mean"],
        "sd": np.sqrt(budget["total"]),
        "simulator": drawn["simulator"],
        "reality": drawn["reality"].mean(["chain", "draw"]),
        "score": np.exp(km.score(model, fit, NEW, decay(NEW, 2, 0.7))["log_density"]),
        "shares": np.sqrt(km.attribute_variance(model, fit, NEW)["posterior"].sum("parameter")),
    }
    if factory not in ("none", "gp", "constrained"):
        found["chaos"] = km.chaos_coefficients(model, fit, NEW).isel(term=[0, 1])
    return found, {finding.kind for finding in km.check(model, fit).findings}


@pytest.mark.filterwarnings("ignore:ABC is not a likelihood")
@pytest.mark.parametrize(
    ("kind", "factory"),
    [
        ("black_box", "both"),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in CASES if case[1] != "both"),
        *(pytest.param(kind, "both", marks=pytest.mark.slow) for kind in KINDS[1:]),
    ],
)
def test_analyses_match_the_traced_twins(kind, factory):
    (ours, found), (theirs, expected) = results(kind, factory), results("traced", factory)
    for name in theirs:
        tolerance = 0.1 if name == "reality" else TOLERANCE[kind]  # The normals may differ.
        np.testing.assert_allclose(ours[name], theirs[name], rtol=tolerance, err_msg=name)
    assert found == expected

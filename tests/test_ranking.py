"""Ranking the places where error could be embedded."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import kohmodels as km
from kohmodels.analysis.ranking import _read_candidates
from kohmodels.embeddings import Gaussian
from kohmodels.likelihoods import ABC

X = np.linspace(0, 2, 40)
RNG = np.random.default_rng(0)
Y = 1 + RNG.normal(0.5, 0.3, 40) * X + RNG.normal(0, 0.05, 40)
OPTIONS = {"progressbar": False, "random_seed": 0}


def problem(**priors):
    priors = {"a": pm.Normal.dist(1, 1), "b": pm.Normal.dist(0, 2)} | priors
    return km.Problem(lambda x, a, b: a + b * x, X, Y, priors, 0.05)


def exact(variance):
    covariance = 1 + 4 * np.outer(X, X) + np.diag(0.05**2 + variance * np.ones(40))
    return stats.multivariate_normal(np.ones(40), covariance).logpdf(Y)


def test_the_table_matches_closed_forms_and_survives_a_failure(capsys):
    sds = np.linspace(0.001, 2, 500)
    logs = [exact(sd**2 * X**2) for sd in sds] + stats.halfnorm.logpdf(sds)
    candidates = {
        "broken": Gaussian("absent"),
        "none": (),
        "slope": Gaussian("b", spread=pm.HalfNormal.dist(1)),
    }
    with pytest.warns(km.EvidenceWarning, match="'broken'.*cannot embed error in 'absent'"):
        table = km.rank_embeddings(problem(), candidates, random_seed=0)
    assert "3/3" in capsys.readouterr().out
    assert list(table.index) == ["slope", "none", "broken"]
    expected = [special.logsumexp(logs) + np.log(sds[1] - sds[0]), exact(0), np.nan]
    np.testing.assert_allclose(table["log_evidence"], expected, atol=0.05)
    share = np.sum(4 * X**2) / np.sum(1 + 4 * X**2)
    np.testing.assert_allclose(table["sobol_total"], [share, 0, np.nan], atol=0.01)
    np.testing.assert_allclose(table["probability"], [1, 0, np.nan], atol=1e-9)
    assert list(table["warning"]) == [False, False, True]
    assert table.loc["slope", "r_hat"] < 1.02
    assert table.loc["slope", "ess"] > 400
    assert table.loc["slope", "divergences"] == 0


@pytest.mark.slow
def test_by_default_each_parameter_is_tried_here_in_another_process():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        table = km.rank_embeddings(problem(), executor=pool, **OPTIONS)
    assert list(table.index) == ["b", "a"]
    assert not table["warning"].any()


def test_names_get_the_scale_of_their_priors_and_share_an_embedding_if_they_can():
    priors = {"c": pm.LogNormal.dist(), "d": pm.Beta.dist(2, 2)} | dict(problem().priors)
    four = km.Problem(lambda x, a, b, c, d: a + b * x + c * d, X, Y, priors)
    ((label, parts),) = _read_candidates(four, [("a", "b", "c", "d")]).items()
    assert label == "a, b, c, d"
    scales = {part.scale: part.names for part in parts}
    assert scales == {"linear": ("a", "b"), "log": ("c",), "logit": ("d",)}


def test_if_every_candidate_fails_the_cause_is_raised():
    with pytest.raises(ValueError, match=r"every candidate failed.*cannot embed"):
        km.rank_embeddings(problem(), Gaussian("absent"), **OPTIONS)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"candidates": ["c"]}, r"names among \['a', 'b'\]"),
        ({"candidates": []}, "empty"),
        ({"candidates": ["a", Gaussian("a")]}, "give a dict"),
        ({"method": "chib"}, "method must be"),
        ({"likelihood": ABC(0.1)}, "ABC"),
        ({"executor": 4}, "executor must be"),
    ],
)
def test_bad_arguments_are_refused_before_any_fit(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        km.rank_embeddings(problem(), **options)


def test_an_improper_prior_is_named():
    with pytest.raises(ValueError, match="'b' is improper"):
        km.rank_embeddings(problem(b=pm.Flat.dist()))

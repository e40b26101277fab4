"""Bases, rules and variance shares, against SciPy's polynomials and closed forms."""

from itertools import combinations
from math import comb, factorial

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from kohmodels.graphs.degree import polynomial_degree
from kohmodels.graphs.evaluation import batched, evaluate
from kohmodels.polynomials import HERMITE, LEGENDRE, Basis, Projection
from kohmodels.polynomials.projection import matrix_size
from kohmodels.polynomials.rosenblatt import rosenblatt
from kohmodels.polynomials.shapley import independent_shares, orderings

MIXED = (HERMITE, LEGENDRE, HERMITE)


def test_basis_is_the_normalised_product_of_scipys_polynomials():
    basis = Basis.total_degree([HERMITE, LEGENDRE], 8)
    germs = np.random.default_rng(0).uniform(-1, 1, (7, 2)) * [4, 1]
    j, k = basis.degrees.T
    hermite = special.eval_hermitenorm(j, germs[:, :1]) / np.sqrt(special.factorial(j))
    expected = hermite * special.eval_legendre(k, germs[:, 1:]) * np.sqrt(2 * k + 1)
    assert len({*zip(j, k, strict=True)}) == len(basis) == comb(10, 2)
    np.testing.assert_allclose(basis(germs), expected, atol=1e-12)
    np.testing.assert_allclose(evaluate([basis(pt.as_tensor(germs))])[0], expected, atol=1e-12)


@pytest.mark.parametrize(
    "rule",
    [
        lambda: Projection.linear(MIXED),
        lambda: Projection.tensor(MIXED, 4, 5),
        lambda: Projection.tensor([LEGENDRE], 64, 65),
        lambda: Projection.sparse(MIXED, 6),
        lambda: Projection.sparse([HERMITE], 5),
        lambda: Projection.sparse(MIXED * 4, 2),
        lambda: Projection.sparse(MIXED, 4).truncated(2),
    ],
)
def test_rules_recover_every_polynomial_of_their_order(rule):
    rule = rule()
    np.testing.assert_allclose(
        rule.matrix @ rule.basis(rule.nodes), np.eye(len(rule.basis)), atol=1e-10
    )


@pytest.mark.parametrize(("dimension", "order"), [(1, 20), (2, 12), (8, 4)])
def test_coefficients_of_an_exponential(dimension, order):
    """exp(aξ) = exp(a²/2) Σ aᵏ ψₖ(ξ) / √k!."""
    slopes = np.linspace(0.5, 0.2, dimension) / dimension
    rule = Projection.smallest([HERMITE] * dimension, order)
    degrees = rule.basis.degrees
    terms = np.exp(slopes**2 / 2) * slopes**degrees / np.sqrt(special.factorial(degrees))
    found = rule.matrix @ np.exp(rule.nodes @ slopes)
    np.testing.assert_allclose(found, terms.prod(axis=1), atol=1e-6 if dimension > 2 else 1e-10)
    assert rule.matrix.size <= matrix_size(dimension, order)
    assert len(rule.nodes) < 5000


def test_independent_shares_are_shapley_values():
    basis = Basis.total_degree(MIXED, 3)
    squares = np.random.default_rng(0).random(len(basis))

    def explained(known):
        return squares[~np.delete(basis.degrees, list(known), axis=1).any(axis=1)].sum()

    expected = [
        sum(
            (explained((*known, j)) - explained(known)) / (3 * comb(2, size))
            for size in range(3)
            for known in combinations({0, 1, 2} - {j}, size)
        )
        for j in range(3)
    ]
    np.testing.assert_allclose(independent_shares(basis, [[0], [1], [2]]) @ squares, expected)


@pytest.mark.parametrize("labels", ["abc", "abcdefg"])
def test_orderings_ignore_how_the_players_are_listed(labels):
    one, other = (
        [tuple(np.array(names)[order]) for order in orderings(names)]
        for names in (list(labels), list(labels[::-1]))
    )
    assert one == other
    assert len(one) == min(48, factorial(len(labels)))


def test_rosenblatt_finds_the_germs_of_a_curved_density():
    germs = np.random.default_rng(0).normal(size=(20_000, 2))
    samples = np.column_stack([np.exp(germs[:, 0]), germs[:, 0] + germs[:, 1] / 2])
    np.testing.assert_array_less(np.std(rosenblatt(samples) - germs, axis=0), 0.03)
    samples[:, 1] = germs[:, 0] ** 2 + germs[:, 1] / 2
    assert np.std(rosenblatt(samples)[:, 1] - germs[:, 1]) < 0.15


def test_rosenblatt_gives_independent_germs_to_columns_that_others_determine():
    share = np.random.default_rng(0).beta(2, 5, 4000)
    germs = rosenblatt(np.column_stack([share, 1 - share, share, np.ones(4000)]))
    np.testing.assert_allclose(germs.T @ germs / 4000, np.eye(4), atol=0.06)
    assert abs(stats.spearmanr(germs[:, 0] ** 2, germs[:, 1] ** 2)[0]) < 0.06


X = np.array([0.5, 1.0, 2.0])
GRAPHS = {
    "affine": (lambda t: (t - 1) / X + t.sum() - t[::-1], 1),
    "matrix": (lambda t: np.outer(X, X) @ t, 1),
    "cumsum": (lambda t: pt.cumsum(t), 1),
    "switch on x": (lambda t: pt.where(X > 1, t * t, t), 2),
    "dot": (lambda t: t @ t * X, 2),
    "powers": (lambda t: (t**2) ** np.array([1, 3, 2]), 6),
    "set": (lambda t: t[0].set(t[1] * t[2] * t[0]), 3),
    "join": (lambda t: pt.concatenate([t, pt.square(t)]), 2),
    "shape": (lambda t: t / t.shape[0], 1),
    "prod": (lambda t: t.prod() * X, None),
    "cumprod": (lambda t: pt.cumprod(t), None),
    "maximum": (lambda t: pt.maximum(t, 0), None),
    "max": (lambda t: t.max() * X, None),
    "abs": (lambda t: abs(t), None),
    "switch on θ": (lambda t: pt.where(t > 0, t, 0), None),
    "switch by value": (lambda t: pt.where(t, 1.0, 0.0), None),
    "reciprocal": (lambda t: X / t, None),
    "root": (lambda t: t**1.5, None),
    "negative power": (lambda t: t**-2, None),
    "exponent": (lambda t: 2**t, None),
    "rounding": (lambda t: t.astype("int64") + t // 2, None),
    "lookup": (lambda t: pt.as_tensor(X)[t.argmax()] * X, None),
    "sort": (lambda t: pt.sort(t), None),
    "solve": (lambda t: pt.linalg.solve(pt.diag(t), X), None),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_degree_is_never_too_low(name):
    function, expected = GRAPHS[name]
    theta = pt.tensor(shape=(3,))
    degree = polynomial_degree([output := function(theta)], [theta])
    assert degree == (expected or np.inf)
    if expected:  # Along a line, the differences of the next order vanish, and no earlier ones.
        line = np.outer(np.arange(-4, 5), [0.3, -0.2, 0.4]) + 0.1
        (values,) = batched([theta], [output])(line)
        assert np.abs(np.diff(values, expected + 1, axis=0)).max() < 1e-10
        assert np.abs(np.diff(values, expected, axis=0)).max() > 1e-3

"""Pushforward densities against closed forms, SciPy's quadrature and Monte Carlo."""

import pickle
from functools import cache

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

from kohmodels.densities import Pushforward

H, L = "hermite", "legendre"
GRIDS = [(H,), (L,), (H, H), (L, L), (L, H), (H, L)]
EVERY_METHOD = [(H,), (L,), (H, H), (L, L), (H, L, H)]
NOISES = [30.0, 0.3, 1e-2, 1e-4, 0.0]

# A function of t = 0.8 ξ₁ + 0.6 ξ₂ (or of a lone germ), and the t that give it the value y.
CURVES = {
    "exp": (lambda t: np.exp(0.7 * t), lambda y: [np.log(y) / 0.7]),
    "tanh": (lambda t: np.tanh(0.7 * t + 0.2), lambda y: [(np.arctanh(y) - 0.2) / 0.7]),
    "parabola": (lambda t: (t - 0.45) ** 2, lambda y: [0.45 - np.sqrt(y), 0.45 + np.sqrt(y)]),
}


def normal_pdf(z):
    return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


def ridge(families):
    """Return the weights in t, its density, and a bound on |t|."""
    if families == (L,):
        return [1.0], lambda t: 0.5 * (abs(t) < 1), 1.0
    if families == (L, L):
        return [0.8, 0.6], lambda t: np.clip((1.4 - abs(t)) / 1.2, 0, 1) / 1.6, 1.4
    if L in families:
        weights = [0.8 if family == L else 0.6 for family in families]
        return (
            weights,
            lambda t: np.diff(special.ndtr([(t - 0.8) / 0.6, (t + 0.8) / 0.6]))[0] / 1.6,
            7,
        )
    return [1.0] if len(families) == 1 else [0.8, 0.6], normal_pdf, 10.0


def by_quadrature(name, families, y, sd, kernel):
    (curve, roots), (_, density, bound) = CURVES[name], ridge(families)
    with np.errstate(invalid="ignore"):
        breaks = [t for k in (-8, 0, 8) for t in roots(y + k * sd) if abs(t) < bound]
    return integrate.quad(
        lambda t: density(t) * kernel((y - curve(t)) / sd),
        -bound,
        bound,
        points=[*breaks, -0.2, 0.2],
        epsabs=1e-13,
        limit=200,
    )[0]


def exact_log_density(name, families, y, sd):
    if sd > 0:
        return np.log(by_quadrature(name, families, y, sd, normal_pdf) / sd)
    (curve, roots), density = CURVES[name], ridge(families)[1]
    return np.log(sum(density(t) / abs(curve(t + 1e-20j).imag / 1e-20) for t in roots(y)))


def arguments(column, y, sd):
    y = np.asarray(y, dtype=float)
    return np.repeat(column[:, None], len(y), axis=1), y, np.full(len(y), sd**2)


def on_ridge(name, rule, sd):
    weights, _, bound = ridge(rule.families)
    curve, reach = CURVES[name][0], min(0.3 * bound, 3) if bound > 2 else 0.95 * bound
    return arguments(curve(rule.nodes @ weights), curve(np.linspace(-reach, reach, 6)), sd)


@cache
def compiled(families):
    """Return the rule, and a function for a weighted sum of its log densities with gradients."""
    rule, inputs = Pushforward(families, 1), [pt.matrix(), pt.vector(), pt.vector()]
    terms = rule.log_density(*inputs)
    cost = terms @ (1 + pt.arange(terms.shape[0]))
    return rule, pytensor.function(inputs, [terms, *pt.grad(cost, inputs)], mode="FAST_COMPILE")


@pytest.mark.parametrize("sd", NOISES)
@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("families", GRIDS)
def test_grid_matches_quadrature(families, name, sd):
    rule = Pushforward(families, 2)
    values, y, variance = on_ridge(name, rule, sd)
    expected = [exact_log_density(name, families, point, sd) for point in y]
    np.testing.assert_allclose(rule.log_density(values, y, variance), expected, rtol=0, atol=1e-4)
    expected = [by_quadrature(name, families, point, sd or 1e-7, special.ndtr) for point in y]
    np.testing.assert_allclose(rule.cdf(values, y, variance), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("sd", NOISES)
@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("slopes", [[2], [1, 1], [0, -3], [3, 0.1], [1, -2, 0.5], range(12)])
def test_linear_function_of_normal_germs_is_normal(slopes, level, sd):
    rule = Pushforward((H,) * len(slopes), level)
    exact = stats.norm(100, np.hypot(np.linalg.norm(slopes), sd))
    given = arguments(100 + rule.nodes @ slopes, 100 + exact.std() * np.linspace(-5, 5, 21), sd)
    np.testing.assert_allclose(rule.log_density(*given), exact.logpdf(given[1]), rtol=0, atol=1e-6)
    np.testing.assert_allclose(rule.cdf(*given), exact.cdf(given[1]), rtol=0, atol=1e-6)


def test_closed_contours_give_a_noncentral_chi_square():
    rule, centre = Pushforward((H, H), 1), np.array([0.3, -0.17])
    given = arguments(((rule.nodes - centre) ** 2).sum(axis=1), [1e-3, 0.1, 1, 4, 12], 0)
    exact = stats.ncx2(2, centre @ centre)
    np.testing.assert_allclose(rule.log_density(*given), exact.logpdf(given[1]), rtol=0, atol=1e-4)
    np.testing.assert_allclose(rule.cdf(*given), exact.cdf(given[1]), rtol=0, atol=1e-4)


def test_saddle_gives_the_density_of_a_product():
    rule, y = Pushforward((H, H), 1), np.array([-4, -0.5, 0.01, 1, 6])
    actual = rule.log_density(*arguments(rule.nodes.prod(axis=1), y, 0))
    np.testing.assert_allclose(actual, np.log(special.k0(abs(y)) / np.pi), rtol=0, atol=1e-4)


@pytest.mark.parametrize("families", [(H,), (H, H)])
def test_change_between_levels_estimates_the_error(families):
    results = []
    for level in range(4):
        rule = Pushforward(families, level)
        values, y, variance = on_ridge("tanh", rule, 1e-3)
        results.append(rule.log_density(values, y, variance))
    exact = [exact_log_density("tanh", families, point, 1e-3) for point in y]
    errors = np.abs(np.array(results) - exact).max(axis=1)
    changes = np.abs(np.diff(results, axis=0)).max(axis=1)
    np.testing.assert_allclose(changes, errors[:-1], rtol=0.5)


@pytest.mark.parametrize("sd", [0.2, 0.0])
@pytest.mark.parametrize("families", [(H, H, H), (H, L, L, H, L), (L,) * 12])
def test_kernel_estimate_converges_to_monte_carlo(families, sd):
    def f(germs):
        t = germs @ np.linspace(1, 2, len(families)) / np.sqrt(len(families))
        return np.exp(0.2 * t) + 0.1 * germs[:, 0] * germs[:, 1]

    rng, size = np.random.default_rng(0), 400_000
    germs = [rng.normal(size=size) if kind == H else rng.uniform(-1, 1, size) for kind in families]
    draws = f(np.column_stack(germs)) + sd * rng.normal(size=size)
    levels, half_bin = np.linspace(0.1, 0.9, 9), 0.025
    y, low, high = (np.quantile(draws, levels + k * half_bin) for k in (0, -1, 1))
    rule = Pushforward(families, Pushforward.MAX_LEVEL)
    given = arguments(f(rule.nodes), y, sd)
    expected = np.log(2 * half_bin / (high - low))
    np.testing.assert_allclose(rule.log_density(*given), expected, rtol=0, atol=0.05)
    np.testing.assert_allclose(rule.cdf(*given), levels, rtol=0, atol=0.01)


def test_samples_have_the_moments_and_range_of_the_germ():
    nodes = Pushforward((H, L) * 6, 0).nodes
    np.testing.assert_allclose(nodes.mean(axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(nodes.T @ nodes / len(nodes), np.diag([1, 1 / 3] * 6), atol=1e-8)
    assert np.abs(nodes[:, 1::2]).max() < 1


@pytest.mark.parametrize("families", EVERY_METHOD)
def test_constant_function_leaves_the_noise(families):
    rule, function = compiled(families)
    given = arguments(np.full(len(rule.nodes), 3.0), [3.0, 2.9, 7.0], 0.1)
    terms, values_bar, y_bar, _ = function(*given)
    np.testing.assert_allclose(terms, stats.norm.logpdf(given[1], 3, 0.1), rtol=0, atol=1e-5)
    np.testing.assert_allclose(y_bar, [1, 2, 3] * (3 - given[1]) / 0.01, atol=1e-6)
    np.testing.assert_allclose(values_bar.sum(axis=0), -y_bar, atol=1e-6)
    for result in function(*arguments(given[0][:, 0], given[1], 0.0)):
        assert np.isfinite(result).all()


@pytest.mark.parametrize("sd", [2.0, 0.1, 1e-3, 0.0])
@pytest.mark.parametrize("bend", [0.0, 0.1, 1.0])
@pytest.mark.parametrize("families", EVERY_METHOD)
def test_gradients_match_finite_differences(families, bend, sd):
    rule, function = compiled(families)
    nodes, step = rule.nodes, 1e-5
    column = nodes @ [0.8, 0.5, 0.3][: len(families)] + bend * (nodes**2).sum(axis=1)
    given = arguments(column, [-0.07, 0.23, 0.61], sd)
    terms, *gradients = function(*given)
    np.testing.assert_allclose(terms, rule.log_density(*given), rtol=1e-9)
    directions = [np.sin(1 + nodes.sum(axis=1))[:, None], 1.0, given[2]]
    for k, (gradient, direction) in enumerate(zip(gradients, directions, strict=True)):
        ahead, behind = (
            rule.log_density(*given[:k], given[k] + sign * step * direction, *given[k + 1 :])
            for sign in (1, -1)
        )
        actual = np.atleast_2d(gradient * direction).sum(axis=0) / [1, 2, 3]
        np.testing.assert_allclose(actual, (ahead - behind) / (2 * step), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    "families", [(H,), (H, L), pytest.param((H, H, H), marks=pytest.mark.slow)]
)
def test_compiled_graph_matches_numpy(families):
    rule, slope = Pushforward(families, 0), pt.scalar()
    t, y, variance = rule.nodes.sum(axis=1)[:, None], np.array([1.3]), np.array([0.01])
    total = rule.log_density(pt.exp(slope * t), y, variance).sum()
    actual = pytensor.function([slope], [total, pt.grad(total, slope)])(0.3)
    low, middle, high = (
        rule.log_density(np.exp(b * t), y, variance)[0] for b in (0.2999, 0.3, 0.3001)
    )
    np.testing.assert_allclose(actual, [middle, (high - low) / 2e-4], rtol=1e-3)


@pytest.mark.parametrize("sd", [0.1, 0.0])
@pytest.mark.parametrize("curve", [np.tanh, np.exp, np.square])
@pytest.mark.parametrize("families", EVERY_METHOD)
def test_far_outside_the_range_the_gradient_points_back(families, curve, sd):
    rule, function = compiled(families)
    y = np.array([-1e9, -1e4, -30, 1e3, 1e5, 1e9])
    results = function(*arguments(curve(0.4 * rule.nodes.sum(axis=1)), y, sd))
    assert all(np.isfinite(result).all() for result in results)
    np.testing.assert_array_equal(np.sign(results[2]), -np.sign(y))
    np.testing.assert_array_equal(np.sign(results[1].sum(axis=0)), np.sign(y))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("families", EVERY_METHOD)
def test_bad_numbers_spoil_only_their_own_observation(families, bad):
    rule = Pushforward(families, 0)
    values, y, variance = arguments(rule.nodes.sum(axis=1), np.zeros(4), 0.1)
    values[0, 0], y[1], variance[2] = bad, np.nan, np.nan
    for result in (rule.log_density(values, y, variance), rule.cdf(values, y, variance)):
        np.testing.assert_array_equal(np.isnan(result), [True, True, True, False])


@pytest.mark.parametrize("families", EVERY_METHOD)
def test_wrong_shapes_are_refused(families):
    rule = Pushforward(families, 0)
    with pytest.raises(ValueError, match=r"shape|size"):
        rule.log_density(np.ones((3, 2)), np.ones(2), np.ones(2))


def test_settings_are_checked_and_identify_the_rule():
    with pytest.raises(ValueError, match="families"):
        Pushforward(("laguerre",), 0)
    with pytest.raises(ValueError, match="level"):
        Pushforward((H,), Pushforward.MAX_LEVEL + 1)
    rule = Pushforward((H, L, H), 0)
    copy = pickle.loads(pickle.dumps(rule))
    assert {rule} == {copy}
    np.testing.assert_array_equal(copy.nodes, rule.nodes)

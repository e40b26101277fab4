"""Made problems for embedded error. Each simulator has the wrong form for its truth."""

import numpy as np
import pymc as pm

import kohmodels as km


def flat(simulator, x, truth, sd, seed, known_noise=True):
    """Return the problem with a flat prior on each parameter, and normal noise on the truth."""
    y = truth + sd * np.random.default_rng(seed).standard_normal(len(x))
    names = simulator.__code__.co_varnames[1 : simulator.__code__.co_argcount]
    priors = {name: pm.Flat.dist() for name in names}
    return km.Problem(simulator, x, y, priors, sd if known_noise else None)


def line(x, l0, l1):
    return l0 + l1 * x


def parabola(x, l0, l1, l2):
    return l0 + l1 * x + l2 * x**2


def polynomial(size, simulator=parabola, sd=0.1, known_noise=True):
    x = np.linspace(-1, 1, size)
    return flat(simulator, x, 6 + x**2 - 0.5 * (x + 1) ** 3.5, sd, size, known_noise)


def double_exponential(size):
    x = np.linspace(0, 5, size)
    truth = np.exp(-0.5 * x) + np.exp(-2 * x)
    return flat(lambda x, l1, l2: np.exp(l1 + l2 * x), x, truth, 0.02, 2017)


def sigmoid(size):
    x = np.linspace(-1, 1, size)
    return flat(lambda x, l1, l2: l2 * np.exp(l1 * x) - 2, x, np.tanh(3 * (x - 0.3)), 0.1, size)


def embedded(problem):
    """Put every parameter in one triangular Gauss-Hermite embedding."""
    return km.embedded_error(problem, km.embeddings.Gaussian(*problem.unknowns))

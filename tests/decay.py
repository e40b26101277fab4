"""A small nonlinear problem that the tests of embedded error share."""

import numpy as np
import pymc as pm
from scipy import special

import kohmodels as km
from kohmodels.graphs.evaluation import UNCOMPILED

X = np.linspace(0.2, 2, 9)
Y = 1.5 * np.exp(-0.8 * X) + 0.1 * np.sin(4 * X)
NOISE = 0.05
POINT = {"a": 1.4, "b": 0.8}
NORMAL, NORMAL_WEIGHTS = special.roots_hermitenorm(60)
NORMAL_WEIGHTS = NORMAL_WEIGHTS / NORMAL_WEIGHTS.sum()
EVEN, EVEN_WEIGHTS = special.roots_legendre(60)
EVEN_WEIGHTS = EVEN_WEIGHTS / 2


def decay(x, a, b, extra=0.0, law="exp"):
    return a * (np.exp(-b * x) if law == "exp" else 1 / (1 + b * x)) + extra * x**2


def decay_problem(noise=NOISE, **priors):
    usual = {"a": pm.Normal.dist(1, 2), "b": pm.Uniform.dist(0.1, 2), "extra": 0}
    return km.Problem(decay, X, Y, usual | priors, noise)


def draw(model, names, draws):
    return pm.draw([model[name] for name in names], draws, random_seed=0, mode=UNCOMPILED)

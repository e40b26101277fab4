"""Bayesian calibration of simulators that are known to be wrong, as PyMC models."""

from importlib.metadata import version

from kohmodels import embeddings, kernels, likelihoods
from kohmodels.analysis import (
    add_posterior_predictive,
    attribute_variance,
    chaos_coefficients,
    posterior_chaos,
    predict,
    score,
    variance_budget,
)
from kohmodels.discrepancy import Curvature, Discrepancy, Slope, Value
from kohmodels.gaussian.truncated import TruncatedMvNormal
from kohmodels.models import embedded_error, gp_discrepancy, model, no_discrepancy
from kohmodels.priors import Jeffreys, on_variance
from kohmodels.problem import Problem

__version__ = version("kohmodels")

__all__ = [
    "Curvature",
    "Discrepancy",
    "Jeffreys",
    "Problem",
    "Slope",
    "TruncatedMvNormal",
    "Value",
    "add_posterior_predictive",
    "attribute_variance",
    "chaos_coefficients",
    "embedded_error",
    "embeddings",
    "gp_discrepancy",
    "kernels",
    "likelihoods",
    "model",
    "no_discrepancy",
    "on_variance",
    "posterior_chaos",
    "predict",
    "score",
    "variance_budget",
]

"""What follows sampling. Each function takes a model and its fit."""

from kohmodels.analysis.attribution import attribute_variance
from kohmodels.analysis.chaos import chaos_coefficients, posterior_chaos
from kohmodels.analysis.prediction import add_posterior_predictive, predict, score, variance_budget
from kohmodels.analysis.sensitivity import sobol

__all__ = [
    "add_posterior_predictive",
    "attribute_variance",
    "chaos_coefficients",
    "posterior_chaos",
    "predict",
    "score",
    "sobol",
    "variance_budget",
]

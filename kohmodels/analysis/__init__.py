"""What follows sampling. Each function takes a model and its fit."""

from kohmodels.analysis.prediction import add_posterior_predictive, predict, score, variance_budget

__all__ = ["add_posterior_predictive", "predict", "score", "variance_budget"]

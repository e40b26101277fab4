"""The evidence p(y) of a PyMC model. Each family of estimators has a file."""

from kohmodels.analysis.evidences.estimation import Evidence, evidence
from kohmodels.analysis.evidences.factors import bayes_factors

__all__ = ["Evidence", "bayes_factors", "evidence"]

"""The evidence p(y) of a PyMC model. Each family of estimators has a file."""

from kohmodels.analysis.evidences.estimation import Evidence, EvidenceWarning, evidence
from kohmodels.analysis.evidences.factors import bayes_factors

__all__ = ["Evidence", "EvidenceWarning", "bayes_factors", "evidence"]

"""What follows sampling. Each function takes a model and its fit."""

from kohmodels.analysis.attribution import attribute_variance
from kohmodels.analysis.chaos import chaos_coefficients, posterior_chaos
from kohmodels.analysis.checks import Finding, Report, check
from kohmodels.analysis.evidences import Evidence, EvidenceWarning, bayes_factors, evidence
from kohmodels.analysis.prediction import add_posterior_predictive, predict, score, variance_budget
from kohmodels.analysis.priors import sample_discrepancy
from kohmodels.analysis.ranking import rank_embeddings
from kohmodels.analysis.sensitivity import sobol

__all__ = [
    "Evidence",
    "EvidenceWarning",
    "Finding",
    "Report",
    "add_posterior_predictive",
    "attribute_variance",
    "bayes_factors",
    "chaos_coefficients",
    "check",
    "evidence",
    "posterior_chaos",
    "predict",
    "rank_embeddings",
    "sample_discrepancy",
    "score",
    "sobol",
    "variance_budget",
]

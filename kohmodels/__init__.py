"""Bayesian calibration of simulators that are known to be wrong, as PyMC models."""

from importlib.metadata import version

from kohmodels import embeddings, kernels, likelihoods, surrogates
from kohmodels.analysis import (
    Evidence,
    EvidenceWarning,
    Finding,
    Report,
    add_posterior_predictive,
    attribute_variance,
    bayes_factors,
    chaos_coefficients,
    check,
    evidence,
    posterior_chaos,
    predict,
    rank_embeddings,
    sample_discrepancy,
    score,
    sobol,
    variance_budget,
)
from kohmodels.designs import design, run_design
from kohmodels.discrepancy import Curvature, Discrepancy, Slope, Value
from kohmodels.gaussian.truncated import TruncatedMvNormal
from kohmodels.models import embedded_error, gp_discrepancy, model, no_discrepancy
from kohmodels.plots import (
    plot_confounding,
    plot_discrepancy,
    plot_evidence,
    plot_parameter,
    plot_prediction,
    plot_prior_discrepancy,
    plot_sobol,
    plot_surrogate,
    plot_variance_budget,
)
from kohmodels.priors import Jeffreys, on_variance
from kohmodels.problem import Problem
from kohmodels.simulators import BlackBox, SimulatorWarning

__version__ = version("kohmodels")

__all__ = [
    "BlackBox",
    "Curvature",
    "Discrepancy",
    "Evidence",
    "EvidenceWarning",
    "Finding",
    "Jeffreys",
    "Problem",
    "Report",
    "SimulatorWarning",
    "Slope",
    "TruncatedMvNormal",
    "Value",
    "add_posterior_predictive",
    "attribute_variance",
    "bayes_factors",
    "chaos_coefficients",
    "check",
    "design",
    "embedded_error",
    "embeddings",
    "evidence",
    "gp_discrepancy",
    "kernels",
    "likelihoods",
    "model",
    "no_discrepancy",
    "on_variance",
    "plot_confounding",
    "plot_discrepancy",
    "plot_evidence",
    "plot_parameter",
    "plot_prediction",
    "plot_prior_discrepancy",
    "plot_sobol",
    "plot_surrogate",
    "plot_variance_budget",
    "posterior_chaos",
    "predict",
    "rank_embeddings",
    "run_design",
    "sample_discrepancy",
    "score",
    "sobol",
    "surrogates",
    "variance_budget",
]

"""Pictures of the results. Each returns its Matplotlib axes, or an array of them."""

from kohmodels.plots.discrepancies import plot_confounding, plot_discrepancy, plot_prior_discrepancy
from kohmodels.plots.parameters import plot_parameter
from kohmodels.plots.predictions import plot_prediction, plot_variance_budget
from kohmodels.plots.screening import plot_evidence, plot_sobol, plot_surrogate

__all__ = [
    "plot_confounding",
    "plot_discrepancy",
    "plot_evidence",
    "plot_parameter",
    "plot_prediction",
    "plot_prior_discrepancy",
    "plot_sobol",
    "plot_surrogate",
    "plot_variance_budget",
]

"""Estimators that are one mean of weights: over the prior, a proposal or the posterior."""

from dataclasses import replace

import numpy as np

from kohmodels.analysis.evidences.integrand import Integrand
from kohmodels.analysis.evidences.laplace import at_mode
from kohmodels.analysis.evidences.proposals import Proposal
from kohmodels.analysis.evidences.weights import Estimate, log_mean

_FREEDOM = 5.0  # The weights have a variance only if the proposal's tails are the heavier.


def monte_carlo(integrand: Integrand, rng: np.random.Generator, draws: int = 20_000) -> Estimate:
    """Z = E_prior[L], which few draws decide unless the data say little."""
    points = integrand(integrand.prior_draws(draws, rng))
    return log_mean(np.where(np.isfinite(points.prior), points.likelihood, -np.inf))


def importance(integrand: Integrand, rng: np.random.Generator, draws: int = 10_000) -> Estimate:
    """Z = E_q[prior × L / q], for a Student q fitted to the draws, or else at the mode."""
    fitted = integrand.draws is not None
    normal = Proposal.fitted(integrand.posterior.free) if fitted else at_mode(integrand)
    proposal = replace(normal, freedom=_FREEDOM)
    points = proposal.draw(draws, rng)
    return log_mean(integrand(points).joint - proposal.log_density(points))


def harmonic(integrand: Integrand, rng: np.random.Generator, draws: int = 0) -> Estimate:
    """1 / Z = E_posterior[1 / L], whose variance is infinite unless the data say little."""
    inverse = log_mean(-integrand.posterior.likelihood, heaviest=0.5)
    return inverse._replace(log=-inverse.log)

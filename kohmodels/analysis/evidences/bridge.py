"""Bridge sampling between the posterior and a normal that is fitted to it."""

import numpy as np
from scipy import optimize, special

from kohmodels.analysis.evidences.integrand import Integrand
from kohmodels.analysis.evidences.proposals import Proposal
from kohmodels.analysis.evidences.weights import FEWEST_EFFECTIVE, Estimate, effective_size

_LEAST_OVERLAP = 25  # In effective draws. With fewer, the error's own formula fails.


def bridge(integrand: Integrand, rng: np.random.Generator, draws: int = 4000) -> Estimate:
    """Solve n E_q[s] = m E_posterior[1 − s] for Z, where s = m p̃ / (m p̃ + n Z q).

    p̃ is prior × likelihood, q the normal, n the number of draws from q, and m the effective
    number from the posterior. This is Meng and Wong's optimal bridge. The squared error of log Z
    is the sum of the two means' squared relative errors. The first half of each chain fits q and
    the second is averaged over, since using the same draws for both biases Z downwards.
    """
    posterior = integrand.posterior
    half = posterior.free.shape[1] // 2
    proposal = Proposal.fitted(posterior.free[:, :half])
    proposed = proposal.draw(draws, rng)
    theirs = integrand(proposed).joint - proposal.log_density(proposed)
    ours = posterior.joint[:, half:] - proposal.log_density(posterior.free[:, half:])
    if not np.isfinite(theirs).any():
        return Estimate(np.nan, np.nan, ("the model has no density at any of the points tried",))
    effective = effective_size(ours)
    log_odds = np.log(effective / draws)

    def log_shares(log: float) -> tuple[np.ndarray, np.ndarray]:
        return special.log_expit(theirs + log_odds - log), special.log_expit(log - log_odds - ours)

    def imbalance(log: float) -> float:
        first, second = map(special.logsumexp, log_shares(log))
        return first - second - np.log(effective / ours.size)

    ends = min(ours.min(), theirs.max()) - 50, max(ours.max(), theirs.max()) + 50
    log = optimize.brentq(imbalance, *ends, maxiter=2000)
    shares = log_shares(log)
    first, second = (special.softmax(each) * each.size for each in shares)
    error = np.sqrt(first.var() / draws + second.var() / effective_size(second))
    doubts = []
    if effective < FEWEST_EFFECTIVE:
        doubts.append(f"the bridge rests on only {effective:.0f} effective posterior draws")
    elif (overlap := np.exp(shares[0]).sum()) < _LEAST_OVERLAP:
        doubts.append(
            f"the posterior is so far from normal that only {overlap:.0f} draws bridge it"
        )
    return Estimate(float(log), float(error), tuple(doubts))

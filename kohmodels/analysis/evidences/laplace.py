"""The normal approximation at the posterior's mode, on the free scale."""

import numpy as np
from scipy import optimize

from kohmodels.analysis.evidences.integrand import Integrand
from kohmodels.analysis.evidences.proposals import Proposal
from kohmodels.analysis.evidences.weights import Estimate, log_mean

_STEP = 0.02  # In posterior sds: wide enough for a solver's noise not to pass for curvature.
_ROUNDS = 6
_LARGEST_CORRECTION = 0.3


def laplace(integrand: Integrand, rng: np.random.Generator, draws: int = 1000) -> Estimate:
    """Return log p̃(û) + d log(2π) / 2 − log |H| / 2, with H the Hessian of −log p̃ at its mode û.

    Its error is a bias, so it has no standard error. Draws from the normal test it.
    """
    normal = at_mode(integrand)
    log = float(integrand(normal.centre[None]).joint[0] - normal.log_density(normal.centre))
    points = normal.draw(draws, rng)
    correction = log_mean(integrand(points).joint - normal.log_density(points)).log - log
    if abs(correction) <= _LARGEST_CORRECTION:
        return Estimate(log, np.nan)
    doubt = f"the posterior is not normal: reweighting moves the estimate by {correction:+.2g}"
    return Estimate(log, np.nan, (doubt,))


def at_mode(integrand: Integrand) -> Proposal:
    """Return N(û, H⁻¹). Differences stand in for derivatives, which would need compiling."""
    frame = Proposal(integrand.start, np.eye(integrand.size))
    if integrand.draws is not None:
        posterior = integrand.posterior
        best = posterior.free.reshape(-1, integrand.size)[posterior.joint.argmax()]
        frame = Proposal(best, Proposal.fitted(posterior.free).root)
    # Each round works in the last one's sds, until the curvature there is near 1.
    for _ in range(_ROUNDS):
        frame, curvatures = _refined(integrand, frame)
        if np.all((curvatures > 0.5) & (curvatures < 2)):
            return frame
    raise ValueError(
        "no mode with a normal shape was found: the posterior has a ridge, an edge or a funnel. "
        "Use method='bridge', with the result of pm.sample"
    )


def _refined(integrand: Integrand, frame: Proposal) -> tuple[Proposal, np.ndarray]:
    """Return a better frame, and the Hessian's eigenvalues in this one."""

    def cost(z: np.ndarray) -> np.ndarray:
        return -integrand(frame.centre + z @ frame.root.T).joint

    size = integrand.size
    steps = _STEP * np.eye(size)

    def with_slopes(z: np.ndarray) -> tuple[float, np.ndarray]:
        values = cost(np.vstack([z, z + steps / 20, z - steps / 20]))
        slopes = (values[1 : size + 1] - values[size + 1 :]) / (_STEP / 10)
        return min(values[0], 1e100), np.nan_to_num(slopes, posinf=0, neginf=0)

    with np.errstate(all="ignore"):
        mode = optimize.minimize(with_slopes, np.zeros(size), jac=True, tol=1e-4).x
        i, j = np.tril_indices(size)
        hessian = np.zeros((size, size))
        corners = (
            a * b * cost(mode + a * steps[i] + b * steps[j]) for a in (1, -1) for b in (1, -1)
        )
        hessian[i, j] = sum(corners) / (4 * _STEP**2)
    centre = frame.centre + frame.root @ mode
    if not np.isfinite(hessian).all():  # The steps left the support, so try shorter ones.
        return Proposal(centre, frame.root * _STEP), np.zeros(size)
    curvatures, axes = np.linalg.eigh(hessian)
    root = frame.root @ axes / np.sqrt(np.maximum(np.abs(curvatures), 1e-8))
    return Proposal.with_root(centre, root), curvatures

"""The paper's sampler for the constrained Simple Machine (its Appendix B.2), as a baseline.

δ is sampled at six points, and is its conditional mean at the others. Like the paper's, it leaves
out the truncated normal's constant.
"""

import numpy as np
from scipy import special

ANCHORS = np.linspace(0.2, 4, 6)
PINS, BOUNDED = np.zeros(2), np.array([0.5, 1.5])
NOISE_PRIOR, VARIANCE_PRIOR, PSI_PRIOR = (1.81 / 0.19, 1.62e-4 / 0.19), (2.6, 0.144), (5, 5)
STEP = 0.1  # In log ψ. About half the proposals are accepted.


def correlations(x, psi):
    """Return Σ(ψ) for δ at the anchors and δ′ at the bounded points, its inverse, and H(ψ)."""
    points = np.concatenate([PINS, ANCHORS, BOUNDED, x])
    slope = np.concatenate([[0, 1], np.zeros(6, int), [1, 1], np.zeros(len(x), int)])
    h, kind = np.subtract.outer(points, points[:10]) / psi, np.add.outer(2 * slope, slope[:10])
    full = np.exp(-(h**2)) * np.choose(
        kind, [1, 2 * h / psi, -2 * h / psi, (2 - 4 * h**2) / psi**2]
    )
    given = full[2:, 2:] - full[2:, :2] @ np.linalg.solve(full[:2, :2], full[:2, 2:])
    joint = given[:8] + 1e-12 * np.eye(8)
    root = np.linalg.cholesky(joint)
    return root, np.linalg.inv(root), np.linalg.solve(joint[:6, :6], given[8:, :6].T).T


def negative_normal(mean, sd, rng):
    return mean + sd * special.ndtri_exp(special.log_ndtr(-mean / sd) + np.log(rng.random()))


def draw_delta(residual, root, spread, variance, noise, rng):
    """Draw the two slopes in turn, and then the anchors' values given them."""
    seen = spread @ root[:6]
    inner = np.linalg.inv(np.eye(8) / variance + seen.T @ seen / noise)
    mean = (root @ inner @ (seen.T @ residual) / noise)[::-1]
    factor = np.linalg.qr((root @ np.linalg.cholesky(inner))[::-1].T, "r").T
    factor *= np.sign(factor.diagonal())
    z = rng.standard_normal(8)
    for i in range(2):
        centre = mean[i] + factor[i, :i] @ z[:i]
        z[i] = (negative_normal(centre, factor[i, i], rng) - centre) / factor[i, i]
    return (mean + factor @ z)[::-1]


def sample(x, y, steps, seed):
    """Return the chains of θ, σ², σ_ε² and ψ, without their first quarter."""
    rng = np.random.default_rng(seed)
    theta, variance, noise, psi = 0.63, 0.04, 1e-4, 2.0
    state, chain = correlations(x, psi), np.empty((steps, 4))

    def log_density(psi, state):
        root, inverse, spread = state
        misfit = np.sum((y - theta * x - spread @ delta[:6]) ** 2) / noise
        size = np.sum((inverse @ delta) ** 2) / variance
        prior = PSI_PRIOR[0] * np.log(psi) - PSI_PRIOR[1] * psi
        return prior - np.log(root.diagonal()).sum() - (misfit + size) / 2

    def inverse_gamma(prior, errors):
        return (prior[1] + errors @ errors / 2) / rng.gamma(prior[0] + len(errors) / 2)

    for step in range(steps):
        root, inverse, spread = state
        delta = draw_delta(y - theta * x, root, spread, variance, noise, rng)
        rest = y - spread @ delta[:6]
        theta = rng.normal(x @ rest / (x @ x), np.sqrt(noise / (x @ x)))
        variance = inverse_gamma(VARIANCE_PRIOR, inverse @ delta)
        noise = inverse_gamma(NOISE_PRIOR, rest - theta * x)
        if (proposal := psi * np.exp(STEP * rng.normal())) < 4:
            moved = correlations(x, proposal)
            if np.log(rng.random()) < log_density(proposal, moved) - log_density(psi, state):
                psi, state = proposal, moved
        chain[step] = theta, variance, noise, psi
    return dict(zip(("theta", "variance", "noise", "psi"), chain[steps // 4 :].T, strict=True))

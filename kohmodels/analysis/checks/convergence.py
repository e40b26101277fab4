"""Checks of the sampler."""

from collections.abc import Iterator

import numpy as np

from kohmodels.analysis.checks.report import Finding
from kohmodels.analysis.mixing import Mixing

# The usual 1.01 is often passed by chance, in the worst of several unknowns with 2,000 draws.
_LARGEST_R_HAT, _BROKEN_R_HAT = 1.02, 1.2
_FEWEST_EFFECTIVE = 200
_APART = 4.0  # In the chains' own sds.
_MOST_DIVERGING, _MOST_SATURATED = 0.002, 0.05


def is_broken(mixing: Mixing) -> bool:
    """Tell whether the draws are too far from converged to stand for a posterior."""
    return bool(mixing.names) and mixing.r_hat.max() > _BROKEN_R_HAT


def mixed(mixing: Mixing) -> Iterator[Finding]:
    """Report the gravest of: separate modes, a high R-hat, and few effective draws."""
    r_hat, ess = mixing.r_hat, np.minimum(mixing.ess("bulk"), mixing.ess("tail"))
    low, middle, high = np.quantile(mixing.values, [0.16, 0.5, 0.84], axis=2)
    gaps = np.nan_to_num(np.ptp(middle, axis=1) / np.median((high - low) / 2, axis=1))
    if r_hat.max() > _BROKEN_R_HAT and gaps.max() > _APART:
        name, centres = mixing.names[gaps.argmax()], middle[gaps.argmax()]
        heights = ""
        if (log_density := mixing.log_density) is not None:
            heights = f" Their mean log densities are {_listed(log_density.mean(axis=1))}."
        yield Finding(
            "modes",
            name,
            float(r_hat[name]),
            f"The chains have not converged: they are stuck in different modes, with {name} near "
            f"{_listed(centres)} (R-hat {r_hat[name]:.2f}).{heights}",
            "If one mode is far the best, start there with initvals= or narrow the priors. "
            "Otherwise pm.sample_smc can weigh them.",
        )
    elif r_hat.max() > _LARGEST_R_HAT:
        yield Finding(
            "r_hat",
            r_hat.idxmax(),
            float(r_hat.max()),
            f"The chains have not converged: R-hat is {r_hat.max():.3f} for {r_hat.idxmax()}, and "
            "should be near 1.01 or below.",
            "Raise tune= and draws=. If it stays, narrow the priors or fix a parameter.",
        )
    elif ess.min() < _FEWEST_EFFECTIVE:
        yield Finding(
            "ess",
            ess.idxmin(),
            float(ess.min()),
            f"The chains give only {ess.min():.0f} effective draws of {ess.idxmin()}, too few to "
            "judge convergence or to place an interval.",
            "Raise draws= until there are 400.",
        )


def divergences(mixing: Mixing) -> Iterator[Finding]:
    count, total = mixing.count("diverging"), mixing.values[0].size
    if count > _MOST_DIVERGING * total:
        yield Finding(
            "divergences",
            "sampler",
            count,
            f"{count} of {total} draws diverged, so part of the posterior may be missing.",
            "Try target_accept=0.95, and see whether the simulator fails or jumps near them.",
        )


def tree_depth(mixing: Mixing) -> Iterator[Finding]:
    count = mixing.count("maxdepth_reached", "reached_max_treedepth")
    if count > _MOST_SATURATED * (total := mixing.values[0].size):
        yield Finding(
            "tree_depth",
            "sampler",
            count,
            f"{count} of {total} draws reached the largest tree depth: the posterior is a long, "
            "thin ridge.",
            "Restate the simulator so that its parameters trade off less, or fix one of them.",
        )


def _listed(values: np.ndarray) -> str:
    return ", ".join(f"{value:.4g}" for value in values)

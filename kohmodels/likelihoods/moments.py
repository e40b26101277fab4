"""Likelihoods that use only each observation's mean and variance."""

import abc
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transform_value import TransformedValue
from pytensor.graph.traversal import ancestors

from kohmodels.embeddings.propagation import Embedded
from kohmodels.gaussian.terms import Gaussian, Term, normal_scores
from kohmodels.graphs.routines import Array
from kohmodels.graphs.trees import Tree
from kohmodels.likelihoods.base import Likelihood, Propagated, Situation, require_variance
from kohmodels.polynomials import Projection


@dataclass(frozen=True)
class MarginalGaussian(Likelihood):
    """Each observation is normal, with its own mean and variance: Πᵢ N(yᵢ; μᵢ, σᵢ² + sᵢ²).

    μ and σ² are the simulator's moments over the embedded error, and s is the noise sd.
    """

    def bind(self, situation: Situation) -> Propagated:
        require_variance(situation)
        return Propagated(*marginal_moments(situation))


class FromMoments(Likelihood):
    """The base of a likelihood of your own that takes the observations as independent.

    It shapes the posterior, the leave-one-out terms and PyMC's forward draws. ``km.predict`` and
    ``km.score`` treat the fit as they do one from :class:`MarginalGaussian`. Set
    ``normalised = False`` if :meth:`logp` is no density of y, so that it is compared with nothing.

    Examples
    --------
    >>> class Laplace(km.likelihoods.FromMoments):
    ...     def logp(self, y, mean, variance):
    ...         return pm.logp(pm.Laplace.dist(mean, (variance / 2) ** 0.5), y)
    >>> model = km.embedded_error(problem, km.embeddings.Gaussian("theta"), Laplace())
    """

    @abc.abstractmethod
    def logp(self, y: Array, mean: Array, variance: Array) -> Array:
        """Return each observation's log density. The variance includes the noise."""

    def draw(self, mean: Array, variance: Array, normals: Array) -> Array:
        """Return new observations, from one standard normal each. By default they are normal."""
        return mean + pt.sqrt(variance) * normals

    def bind(self, situation: Situation) -> Propagated:
        refuse_discrepancy(self, situation)
        if self.normalised:
            require_variance(situation)
        return _ByMoments(*marginal_moments(situation), self)


@dataclass(frozen=True)
class ABC(FromMoments):
    """Ask that the mean match the data, and that the sd match γ times the misfit.

    log L = −Σᵢ [(μᵢ − yᵢ)² + (σᵢ − γ |μᵢ − yᵢ|)²] / 2ε² − log(ε √2π), where ε is the `tolerance`,
    in the noise's units, and σ includes the noise. It is not a density of y, so it has no
    leave-one-out terms or evidence, and cannot be compared with other models.
    """

    tolerance: float
    gamma: float = 1.0

    normalised = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (isinstance(value, int | float | np.number) and 0 < value < np.inf):
                raise ValueError(f"ABC's {name} must be a positive number, got {value!r}")

    def logp(self, y: Array, mean: Array, variance: Array) -> Array:
        misfit, sd = pt.abs(mean - y), pt.sqrt(variance + 1e-200)
        distance = (misfit**2 + (sd - self.gamma * misfit) ** 2).sum()
        return -distance / (2 * self.tolerance**2) - np.log(self.tolerance * np.sqrt(2 * np.pi))


def marginal_moments(situation: Situation) -> tuple[Embedded, int | None, Projection, Term]:
    """Return the fields of a :class:`Propagated` whose term has a diagonal covariance."""
    expansion = situation.propagation.expand(situation.projection)
    term = Term("model_error", expansion.mean, expansion.variance)
    return situation.propagation.embedded, situation.order, situation.projection, term


def refuse_discrepancy(likelihood: Likelihood, situation: Situation) -> None:
    if situation.with_discrepancy:
        raise ValueError(
            f"{type(likelihood).__name__} takes the observations as independent, which a "
            "discrepancy makes them not. Use MarginalGaussian, JointGaussian or Joint"
        )


@dataclass(frozen=True)
class _ByMoments(Propagated):
    likelihood: FromMoments

    def density(self, whole: Gaussian) -> Any:
        return _MomentDensity(self.likelihood, whole.mean, whole.marginal_variance)


@dataclass(frozen=True)
class _MomentDensity(Tree):
    likelihood: FromMoments
    mean: Array
    variance: Array
    independent = True

    @property
    def normalised(self) -> bool:
        return self.likelihood.normalised

    def pointwise(self, y: Array) -> Array:
        if not self.normalised and not _for_a_sampler([self.mean, self.variance]):
            warnings.warn(
                f"{type(self.likelihood).__name__} is not a likelihood of the observations, so "
                "az.loo and az.compare mean nothing for it. Judge it on held-out data by km.score",
                UserWarning,
                stacklevel=2,
            )
        return self.likelihood.logp(y, self.mean, self.variance)

    def left_out(self, y: Array) -> tuple[Array, Array]:
        """Take each observation as normal, as predictions do."""
        return normal_scores(y - self.mean, self.variance)

    def draw(self, normals: Callable) -> Array:
        return self.likelihood.draw(self.mean, self.variance, normals(self.mean.shape))


def _for_a_sampler(tensors: list[Array]) -> bool:
    """Samplers see transformed parameters; ``pm.compute_log_likelihood`` removes the transforms."""
    return any(v.owner and isinstance(v.owner.op, TransformedValue) for v in ancestors(tensors))

"""What every likelihood offers: a term for the observations, and a spread for predictions."""

import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt

from kohmodels.data import Observations
from kohmodels.embeddings.accuracy import (
    NOTICEABLE,
    Examples,
    finer_than,
    moment_error,
    moments_of,
    projection_for,
)
from kohmodels.embeddings.propagation import Embedded, Propagation, choose, germs_from
from kohmodels.gaussian.terms import Gaussian, Term
from kohmodels.graphs.routines import Array
from kohmodels.graphs.trees import Tree
from kohmodels.observed import Calibration, Query, Spread
from kohmodels.polynomials import Projection

_PREDICTION_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Situation:
    """What a likelihood is given when a model is built."""

    propagation: Propagation  #: At the observations
    order: int | None
    examples: Examples
    y: Array
    observations: np.ndarray  #: The values of y
    others: Gaussian  #: The remaining terms, such as the noise, apart from any discrepancy
    noise: np.ndarray  #: About how large the noise variances are
    with_discrepancy: bool
    best: Mapping[str, Any]  #: The parameters in the pilot's fit

    @cached_property
    def projection(self) -> Projection:
        return projection_for(self.propagation, self.order, self.examples, self.noise)

    @property
    def noiseless(self) -> np.ndarray:
        """The observations that the embedded error alone must explain."""
        return (self.noise == 0) & (not self.with_discrepancy)


class Likelihood(abc.ABC):
    """A likelihood for embedded error. To write your own, subclass :class:`FromMoments`."""

    #: Whether all the observations share one germ, rather than each having its own.
    shares_germ: ClassVar[bool] = False
    #: Whether that germ is sampled, rather than integrated out.
    samples_germ: ClassVar[bool] = False
    #: Whether it is a density of y, which vanishes for data that the model cannot reach.
    normalised: ClassVar[bool] = True

    @abc.abstractmethod
    def bind(self, situation: Situation) -> "Propagated":
        """Add any variables to the current model, and return the embedded error's part in it."""


@dataclass(frozen=True)
class Propagated(Tree):
    """Embedded error in a model. As it stands, each prediction draws a germ of its own."""

    embedded: Embedded
    order: int | None
    projection: Projection | None
    term: Term  #: Its mean, with its Gaussian covariance or the nearest thing

    shares_germ: ClassVar[bool] = False

    def density(self, whole: Gaussian) -> Any:
        """Return the distribution of the observations, from the sum of all the terms."""
        return whole

    def propagation(self, query: Query) -> Propagation:
        """Return the simulator at the query's points, with the outputs end to end."""
        # The moments at one point need no correlations, but another quantity may mix the points.
        whole = self.shares_germ or query.other or query.normals is not None
        embedded = self.embedded.coherent(query.response.x) if whole else self.embedded
        return Propagation.of(embedded, query.response, query.values, _end_to_end)

    def projection_at(self, query: Query, propagation: Propagation) -> Projection:
        """Return a projection that is checked at the query's points, on posterior draws."""

        def examples(tensors: Callable) -> list[np.ndarray]:
            return query.examples(tensors(propagation))

        return projection_for(propagation, self.order, examples, tolerance=_PREDICTION_TOLERANCE)

    def coarseness(
        self, query: Query, data: Observations, noise: Array
    ) -> tuple[float, str] | None:
        """Return what a finer quadrature changes on a typical posterior draw, if that matters.

        The query is at the data's own points, and `noise` holds the other terms' variances.
        """
        propagation = self.propagation(query)
        finer = self.projection and finer_than(self.projection, propagation)
        if self.projection is None or finer is None:
            return None
        moments = [*moments_of(propagation, self.projection), *moments_of(propagation, finer)]
        found = query.examples([*(each[data.positions] for each in moments), noise])
        errors = [moment_error(list(e[:2]), list(e[2:4]), e[4]) for e in zip(*found, strict=True)]
        error = float(np.mean(np.nan_to_num(errors, nan=np.inf, posinf=np.inf)))
        words = (
            f"going from order {self.projection.order} to {finer.order} changes an observation's "
            f"mean or variance by {error:.1%} of its sd or variance"
        )
        return (error, words) if error > NOTICEABLE else None

    def spread(self, query: Query) -> Spread:
        """Return the error at new points: a draw of it, or else its moments."""
        return self._over_germs(query, self.propagation(query))

    def _over_germs(self, query: Query, propagation: Propagation) -> Spread:
        if query.normals is not None:
            germ = germs_from(query.normals((1, len(propagation.families))), propagation.families)
            curve = choose(propagation.at(germ), self.embedded.weights, query.normals(()))
            return Spread("model_error", sample=query.shaped(curve[0]) - query.centre)
        projection = self.projection_at(query, propagation)
        expansion = propagation.expand(projection)
        mean, variance = query.shaped(expansion.mean), query.shaped(expansion.variance)
        cost = len(projection.nodes) * len(propagation.responses)
        return Spread("model_error", mean - query.centre, variance, evaluations=cost)


def has_density(calibration: Calibration) -> bool:
    """Tell whether the likelihood is a density of y, as ABC's is not."""
    return getattr(calibration.density, "normalised", True)


def require_variance(situation: Situation) -> None:
    """Refuse an observation that has neither noise nor any error from the embedding."""
    if not situation.noiseless.any():
        return
    (variance,) = situation.examples(lambda each: [each.expand(situation.projection).variance])
    flat = situation.noiseless & (variance <= 1e-24 * variance.max()).all(axis=0)
    if flat.any():
        raise ValueError(
            f"observation {flat.argmax()} has zero noise, and the embedded parameters do not move "
            "the simulator there, so its likelihood is degenerate. Drop it, or give it some noise"
        )


def _end_to_end(outputs: list[Array]) -> Array:
    return pt.concatenate(outputs, axis=-1)

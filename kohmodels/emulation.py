"""A surrogate's error as a part of a model: a term of the likelihood, and a spread to predict."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from kohmodels.gaussian.terms import Term
from kohmodels.graphs.routines import Array
from kohmodels.graphs.store import stored
from kohmodels.graphs.trees import Tree
from kohmodels.observed import Query, Spread, observed_part
from kohmodels.problem import Problem
from kohmodels.surrogates import Surrogate
from kohmodels.surrogates.errors import Errors


@dataclass(frozen=True)
class SurrogateError(Tree):
    """The error at θ. In an embedded model it is at Λ if that is sampled, and otherwise at λ.

    Every model has one, since a prediction may go through a surrogate though the fit did not.
    """

    parameters: Mapping[str, Array]
    terms: tuple[Term, ...] = ()
    errors: Errors | None = None
    anchors: np.ndarray | None = None  #: The points whose errors the term's normals stand for

    @classmethod
    def of(cls, problem: Problem, parameters: Mapping[str, Array]) -> "SurrogateError":
        surrogate = problem.simulator
        if not isinstance(surrogate, Surrogate):
            return cls(parameters)
        points, places = surrogate.places(problem.response)
        places = places.reshape(2, -1)[:, problem.data.positions]
        anchors, values = surrogate.anchors(points, places), {**problem.fixed, **parameters}
        factor, diagonal = surrogate.loadings(points, anchors, places, values, stored)
        term = Term("surrogate", diagonal=pt.as_tensor(diagonal), factor=pt.as_tensor(factor))
        if problem.response.plain:  # To first order, an error e in f is e / f in its logarithm.
            outputs = list(problem.response.plain.stored()(parameters).values())
            term = term.scaled(1 / observed_part(outputs, problem.data, stored))
        return cls(parameters, (term,), surrogate.errors, points[anchors])

    def spread(self, query: Query) -> Spread:
        """Return the error at new points, as the term's normals and what they leave."""
        response, surrogate = query.response, query.response.simulator
        shape = len(response.outputs), response.size
        count, factor = 0, None
        if self.errors is not None and self.anchors is not None:
            count = len(self.anchors) * self.errors.mix.shape[1]
            factor = np.zeros((count, *shape))
        if not isinstance(surrogate, Surrogate):
            return Spread("surrogate", factor=factor, evaluations=count)

        points, places = surrogate.places(response)
        shared = self.anchors if surrogate.errors is self.errors else None
        known = points[:0] if shared is None else shared
        points, position = np.unique(np.vstack([known, points]), axis=0, return_inverse=True)
        anchors, moved = np.split(position.ravel(), [len(known)])
        places = np.stack([places[0], moved[places[1]]]).reshape(2, -1)
        if query.normals is not None or shared is None:  # One curve needs anchors all along it.
            anchors = surrogate.anchors(points, places, anchors.tolist())
        values = {**response.fixed, **self.parameters}
        rows, left = map(
            pt.as_tensor, surrogate.loadings(points, anchors, places, values, np.asarray)
        )
        total = len(anchors) * surrogate.errors.mix.shape[1]
        if shared is not None:
            factor, rows = query.shaped(rows[:count]), rows[count:]
        variance, sample = query.shaped(left + (rows**2).sum(axis=0)), 0.0
        if query.normals is not None:
            distinct, place = np.unique(places, axis=1, return_inverse=True)
            curve = pt.sqrt(left) * query.normals(distinct.shape[1:])[place.ravel()]
            if own := total - (0 if shared is None else count):
                curve += query.normals((own,)) @ rows
            sample = query.shaped(curve)
        cost = total + surrogate.errors.root.shape[0] * surrogate.errors.root.shape[1] // shape[0]
        spread = Spread("surrogate", 0.0, variance, sample, factor, evaluations=cost)
        return spread.scaled(pt.exp(-query.centre)) if response.plain else spread

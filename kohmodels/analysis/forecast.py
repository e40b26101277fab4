"""Reality at new points, given the data and each posterior draw.

Every source of error adds a :class:`Spread` at the new points. Those with a factor share its
normals with the observations, so the data inform them; a discrepancy is conditioned likewise.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from scipy import stats

from kohmodels.analysis.fit import Fit, Normals
from kohmodels.data import Inputs
from kohmodels.discrepancy.process import Targets
from kohmodels.gaussian.terms import Gaussian, factor_posterior, solve_diagonal
from kohmodels.graphs.routines import Array
from kohmodels.graphs.trees import Tree, join
from kohmodels.likelihoods.base import Propagated
from kohmodels.logarithms import exponential_moments, matching_normal
from kohmodels.noise import read_noise
from kohmodels.observed import Query, Spread
from kohmodels.priors import is_prior
from kohmodels.simulators import Response

SOURCES = ("surrogate", "model_error")
_TARGETS_AT_ONCE = 400


@dataclass(frozen=True)
class _Ingredients(Tree):
    """The tensors that a forecast needs from each draw. Arrays are (outputs, points)."""

    simulator: Array
    noise_sd: Array
    spreads: tuple[Spread, ...]
    density: Gaussian | None


@dataclass(frozen=True)
class Batch:
    """Some draws' results, as (draws, outputs, points) arrays. NaN marks what cannot be known."""

    place: slice
    simulator: np.ndarray
    noise_sd: np.ndarray
    errors: dict[str, np.ndarray]  #: By source: a draw of the error, or its conditional mean
    variances: dict[str, np.ndarray]
    spreads: tuple[Spread, ...]

    @property
    def reality(self) -> np.ndarray:
        return self.simulator + sum(self.errors.values())

    @property
    def mean(self) -> np.ndarray:
        """Reality, with any error that cannot be known at its prior mean of zero."""
        return self.simulator + sum(map(np.nan_to_num, self.errors.values()))

    def moments(self, exponentiate: bool) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return each draw's mean, and its variances by source, and what the noise adds."""
        mean, variances, noise = self.mean, self.variances, self.noise_sd**2
        if exponentiate:
            mean, variances = exponential_moments(mean, variances)
            inner = sum(map(np.nan_to_num, variances.values()))
            noise = np.expm1(noise) * ((mean**2 + inner) * np.exp(noise) + inner)
        return mean, variances | {"noise": noise}

    def judge(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each draw's log density at y, and its probability below y."""
        errors, variance = y - self.reality, self.noise_sd**2 + sum(self.variances.values())
        spread = next((spread for spread in self.spreads if spread.law is not None), None)
        if spread is None:
            return stats.norm.logpdf(errors, 0, np.sqrt(variance)), stats.norm.cdf(
                errors, 0, np.sqrt(variance)
            )
        results, given = np.full((2, *errors.shape), np.nan), ~np.isnan(y)
        blur = np.maximum(variance - spread.variance, 0)
        for i, (error, rest) in enumerate(zip(errors[:, given], blur[:, given], strict=True)):
            law = spread.law.of_draw(i, given.ravel())
            results[:, i, given] = law.log_density(error, rest), law.cdf(error, rest)
        return results[0], results[1]


@dataclass(frozen=True)
class Forecast:
    """A fit, and what is to be predicted from it."""

    fit: Fit
    x: Inputs
    response: Response | None  #: None in a user's own model
    other: bool  #: Whether it is a quantity other than the one observed
    noise: tuple

    @classmethod
    def of(cls, fit: Fit, x: Any, simulator: Callable | None, noise: Any) -> "Forecast":
        data, problem = fit.calibration.data, fit.calibration.problem
        inputs = data.x if x is None else data.x.like(x) if simulator is None else Inputs.read(x)
        if simulator is None:
            response = None if problem is None else problem.respond(inputs)
            outputs, size = data.outputs, inputs.size
            sds = [
                sd if x is None or getattr(sd, "ndim", 0) == 0 else None
                for sd in fit.calibration.noise
            ]
        elif problem is None:
            raise ValueError("simulator= needs a model from a factory, whose parameters are known")
        else:
            response = problem.other_quantity(simulator, inputs)
            outputs, size = _names(response), response.size
            sds = [None] * len(response.outputs)
        if noise is not None:
            stated = read_noise(noise, outputs, np.zeros((size, len(sds)), bool), inputs.labels)
            if any(map(is_prior, stated)):
                raise TypeError("noise= must be a known sd: a number, an array or a dict of these")
            sds = [old if new is None else new for old, new in zip(sds, stated, strict=True)]
        return cls(fit, inputs, response, simulator is not None, tuple(sds))

    @property
    def outputs(self) -> tuple[Hashable, ...] | None:
        return _names(self.response) if self.other else self.fit.calibration.data.outputs

    @property
    def on_log_scale(self) -> bool:
        """Whether the batches hold logarithms. Another quantity is never transformed."""
        return self.response is not None and self.response.plain is not None

    @property
    def index(self) -> pd.Index:
        size = self.x.size if self.response is None else self.response.size
        return self.x.index if size == self.x.size else pd.RangeIndex(size)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.noise), len(self.index)

    def batches(
        self, rng: np.random.Generator | None = None, distribution: bool = False
    ) -> Iterator[Batch]:
        """Yield a draw of each error if there is a generator, and otherwise its moments."""
        normals = None if rng is None else Normals(rng)
        ingredients = self._ingredients(normals, distribution)
        width = np.prod(self.shape) + len(self.fit.calibration.data.vector)
        width += 0 if self.response is None else self.response.simulator.work
        width *= max([1] + [spread.evaluations for spread in ingredients.spreads])
        for place, skeleton, values in self.fit.batches(ingredients, normals, int(width)):
            whole = join(skeleton, values)
            shape = (place.stop - place.start, *self.shape)
            errors, variances = ({name: np.zeros(shape) for name in SOURCES} for _ in range(2))
            for spread in whole.spreads:
                errors[spread.source] += spread.mean if rng is None else spread.sample
                variances[spread.source] += spread.variance
            for i in range(shape[0] if skeleton.density is not None else 0):
                one = join(skeleton, [value[i] for value in values])
                self._condition(
                    one, rng, *({k: v[i] for k, v in d.items()} for d in (errors, variances))
                )
            errors["model_error"][:, self._unknowable] = np.nan
            variances["model_error"][:, self._unknowable] = np.nan
            simulator, noise_sd = (
                np.broadcast_to(v, shape) for v in (whole.simulator, whole.noise_sd)
            )
            self._require_positive(simulator)
            yield Batch(place, simulator, noise_sd, errors, variances, whole.spreads)

    def query(self, normals: Normals | None = None, distribution: bool = False) -> Query:
        """Return the request that each source of error answers."""
        calibration = self.fit.calibration
        assert self.response is not None
        assert calibration.problem is not None
        centre = pt.stack(list(self.response(calibration.parameters).values()))
        best = calibration.problem.best
        examples = self.fit.examples
        return Query(self.response, centre, best, normals, distribution, examples, self.other)

    def _require_positive(self, simulator: np.ndarray) -> None:
        """On the log scale, an observed output that is negative has no distribution."""
        if self.on_log_scale:
            failed = np.isnan(simulator[:, list(self.fit.calibration.data.rows)]).any(axis=(0, 1))
            if failed.any():
                raise ValueError(
                    f"in some draws the simulator is negative or NaN at position {failed.argmax()} "
                    f"of x ({failed.sum()} of the points), and scale='log' needs it positive. "
                    "Leave those points out"
                )

    def _ingredients(self, normals: Normals | None, distribution: bool) -> _Ingredients:
        calibration, size = self.fit.calibration, self.shape[1]
        spreads: tuple[Spread, ...] = ()
        if self.response is not None:
            query = self.query(normals, distribution)
            simulator = query.centre
            spreads = tuple(_spread(error, query) for error in calibration.errors)
            if calibration.multiplier is not None and not self.other:
                spreads = calibration.multiplier.on_spreads(spreads, simulator)
        elif self.x is calibration.data.x:
            simulator = pt.stack(calibration.fitted)
        else:
            simulator = np.nan
        sds = [pt.broadcast_to(np.nan if sd is None else sd, (size,)) for sd in self.noise]
        coupled = any(spread.factor is not None for spread in spreads) or any(self._targets)
        return _Ingredients(
            simulator, pt.stack(sds), spreads, calibration.gaussian if coupled else None
        )

    @cached_property
    def _targets(self) -> list[list[tuple[slice, Targets]]]:
        """For each segment of the data, where its δ is wanted: whole, and in pieces."""
        return [
            [] if process is None or self.other else self._pieces(process)
            for _, process in self.fit.calibration.gaussian.segments
        ]

    def _pieces(self, process: Any) -> list[tuple[slice, Targets]]:
        """All the points, then pieces of them: marginal moments need no large covariance."""
        points = process.frame.points(self.x)
        step = max(_TARGETS_AT_ONCE, len(self.fit.calibration.data.vector))
        places = [slice(start, start + step) for start in range(0, len(points), step)]
        return [(place, process.targets(points[place])) for place in [slice(None), *places]]

    @cached_property
    def _unknowable(self) -> np.ndarray:
        """The outputs whose model error is only a discrepancy that the data say nothing of."""
        calibration = self.fit.calibration
        has_process = any(process for _, process in calibration.gaussian.segments)
        seen = [not self.other and k in calibration.data.rows for k in range(self.shape[0])]
        is_embedded = any(isinstance(error, Propagated) for error in calibration.errors)
        return (has_process and not is_embedded) & ~np.array(seen)

    def _condition(
        self, one: _Ingredients, rng: np.random.Generator | None, errors: dict, variances: dict
    ) -> None:
        """Add to one draw's errors and variances what the data say of δ and the shared normals."""
        density, data = one.density, self.fit.calibration.data
        assert density is not None
        residuals, diagonal = density.residuals(data.vector), density.diagonal
        gram, posteriors = 0.0, []
        for k, (rows, process), pieces in zip(
            data.rows, density.segments, self._targets, strict=False
        ):
            seen = residuals[:, rows], diagonal[rows]
            wanted = pieces[1:] if rng is None else pieces[:1]
            found = [(k, place, process.posterior(*seen, targets)) for place, targets in wanted]
            solve = solve_diagonal if process is None else process.solve
            gram += found[0][2].gram if found else solve(*seen).gram
            posteriors += found

        coupled = [spread for spread in one.spreads if spread.factor is not None]
        sources = np.repeat([s.source for s in coupled], [len(s.factor) for s in coupled])
        factor = np.concatenate([np.zeros((0, *self.shape)), *(s.factor for s in coupled)])
        shared, root = np.empty(0), np.empty((0, 0))
        if coupled:
            latent = factor_posterior(gram)
            shared, root = latent.mean, np.linalg.cholesky(latent.covariance)
            if rng is not None:
                shared = shared + root @ rng.standard_normal(len(shared))
            for source in SOURCES:
                errors[source] += np.tensordot(shared * (sources == source), factor, 1)
        mix = np.concatenate([[1.0], -shared])
        for k, place, posterior in posteriors:
            if rng is not None:
                errors["model_error"][k] += posterior.draw(mix, rng)
            else:
                means, variance = posterior.marginals()
                errors["model_error"][k, place] += mix @ means
                variances["model_error"][k, place] += variance
                factor[:, k, place] -= means[1:]
        if coupled and rng is None:
            # The root is triangular, so each source gets the variance left by those before it.
            shares = np.tensordot(root.T, factor, 1) ** 2
            for source in SOURCES:
                variances[source] += shares[sources == source].sum(axis=0)


def _spread(error: Any, query: Query) -> Spread:
    """On the log scale, an error that is not normal takes the normal that gives eᶻ its moments."""
    plain, moments_only = query.response.plain, query.normals is None and not query.distribution
    if plain is None or not moments_only or getattr(error, "shares_germ", True):
        return error.spread(query)
    centre = pt.exp(query.centre)
    spread = error.spread(replace(query, response=plain, centre=centre))
    mean, variance = matching_normal(centre + spread.mean, spread.variance)
    return replace(spread, mean=mean - query.centre, variance=variance)


def _names(response: Any) -> tuple[Hashable, ...] | None:
    return None if list(response.outputs) == [None] else tuple(response.outputs)

"""A quick least-squares fit that tells the sampler where to start, and on what scale.

Samplers start within about 1 of a prior's centre, which ruins a parameter of size 1e-4, or one
with a flat prior. The pilot changes no density: only the start and the coordinates.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pytensor.tensor as pt
from scipy.optimize import least_squares

from kohmodels.data import Observations
from kohmodels.graphs.evaluation import batched, evaluate
from kohmodels.priors import Prior
from kohmodels.simulators import Response

_CANDIDATES, _SEARCHES = 128, 6
_MAGNITUDES = np.outer([1, -1], 10.0 ** np.arange(-12, 12.5, 0.5)).ravel()
_MOST_SCANNED = 12  # Coordinates: a scan costs 200 runs for each.
_COSTLY_CANDIDATES, _COSTLY_SEARCHES = 24, 2  # For a black box, or a large surrogate.
_COSTLY_WORK = 2000
_START_WIDTH = 3.0  # In the fit's standard errors: wide enough for R-hat to mean something.
_RIVAL_MODE = 10.0  # Other optima within this much log density are started from too.
_BATCH_NUMBERS = 2**19
_SMALLEST_MISFIT = 1e-6  # As a share of y's sd.


@dataclass(frozen=True)
class Pilot:
    """Where each parameter starts on its prior's free scale, and what the best fit leaves over."""

    centre: Mapping[str, np.ndarray]
    width: Mapping[str, np.ndarray]
    values: Mapping[str, np.ndarray]  #: The best fit, on the parameters' own scales
    misfit: Mapping[int, float]  #: Its root mean square residual, for each observed output
    has_rivals: bool  #: Whether another optimum is nearly as good


def run_pilot(priors: Mapping[str, Prior], response: Response, data: Observations) -> Pilot:
    """Search from the best of many candidates, in coordinates w standardised by the priors."""
    frames = [_prior_frame(prior) for prior in priors.values()]
    origin, unit, proper = (np.concatenate([[], *(f[i].ravel() for f in frames)]) for i in range(3))
    bounded = np.concatenate([[], *map(_bounded, priors.values())])
    edges = np.cumsum([0, *(frame[0].size for frame in frames)])

    def by_name(vector: np.ndarray) -> dict[str, np.ndarray]:
        places = zip(priors, frames, edges, edges[1:], strict=False)
        return {name: vector[a:b].reshape(frame[0].shape) for name, frame, a, b in places}

    w = pt.tensor("w", shape=origin.shape)
    values = {name: priors[name].from_free(u) for name, u in by_name(origin + unit * w).items()}
    outputs = list(response(values).values())
    simulate = batched([w], [pt.concatenate([outputs[k][rows] for k, rows in data.rows.items()])])
    sizes = [len(rows) for rows in data.rows.values()]
    floor = _SMALLEST_MISFIT * np.array(list(data.spread.values()))
    inexact = response.simulator.typical_error(response)[list(data.rows)]
    if data.measured:
        inexact = inexact / np.exp([data.values[rows, k].mean() for k, rows in data.rows.items()])
    floor = np.maximum(floor, inexact)
    step, work = response.simulator.resolution, sum(sizes) + int(response.simulator.work)

    def errors(points: np.ndarray) -> np.ndarray:
        return simulate(points)[0] - data.vector

    def misfit(points: np.ndarray) -> np.ndarray:
        """Each output's root mean square error, for one point or for rows of them."""
        rows, firsts = np.atleast_2d(points), np.cumsum([0, *sizes[:-1]])
        batches = np.array_split(rows, min(len(rows), 1 + len(rows) * work // _BATCH_NUMBERS))
        squares = np.vstack([np.add.reduceat(errors(b) ** 2, firsts, axis=1) for b in batches])
        return np.maximum(np.sqrt(squares / sizes), floor).reshape(*points.shape[:-1], -1)

    def surprise(points: np.ndarray) -> np.ndarray:
        """The priors as residuals. Towards a bound, a log density falls only linearly in w."""
        return proper * points / np.where(bounded, (1 + points**2 / 4) ** 0.25, 1)

    def unfitness(points: np.ndarray) -> np.ndarray:
        """The negative log likelihood, with each output's noise set to its misfit."""
        total = np.log(misfit(points)) @ sizes
        return np.where(np.isfinite(total), total, np.inf)[()]

    def cost(points: np.ndarray) -> np.ndarray:
        return unfitness(points) + np.sum(surprise(points) ** 2, axis=-1) / 2

    with np.errstate(all="ignore"):
        powers = np.hstack([np.empty((len(_MAGNITUDES), 0)), *map(_powers_of_ten, priors.values())])
        powers = (powers - origin) / unit
        if step is None and response.simulator.work < _COSTLY_WORK:
            candidates = _candidates(powers)
            # Half the starts ignore the priors, whose bulk may be a plateau far from any good fit.
            # The best candidates tend to share one ridge, so the largest values are scanned too.
            largest = np.where(np.isfinite(powers), powers, 0)[np.argmax(_MAGNITUDES)]
            rough = [*_best_distinct(candidates, unfitness), 1 - proper, largest]
            starts = [_scan(point, powers, unfitness) for point in rough]
            starts += [*_best_distinct(candidates, cost), 1 - proper]
        else:
            starts = _few_starts(powers, proper, cost)
        if np.isinf(min(map(cost, starts), default=np.inf)):
            raise ValueError(
                "the simulator returns NaN or infinity wherever it was tried in the priors' "
                "range. Check it at every x (for 0/0 or log 0), and check the priors"
                + ". On the log scale it must be positive"
                * bool(data.measured)
            )
        rounding = 1e-13 * np.abs(origin) / unit
        steps = (1e-7, rounding) if step is None else (step, rounding + step**1.5)
        fits = [
            _search(start, errors, lambda p: np.repeat(misfit(p), sizes), surprise, *steps)
            for start in np.unique(starts, axis=0)
            if np.isfinite(cost(start))
        ]
        best, error = min(fits, key=lambda fit: cost(fit[0]))
        rivals = np.array([point for point, _ in fits if cost(point) <= cost(best) + _RIVAL_MODE])
    low, high = rivals.min(axis=0), rivals.max(axis=0)
    width = np.minimum(_START_WIDTH * error, np.where(proper, 1, np.abs(best) + error))
    width = np.maximum(width, (high - low) / 2)
    at_best = [value[0] for value in batched([w], list(values.values()))(best[None])]
    return Pilot(
        by_name(origin + unit * (low + high) / 2),
        by_name(unit * width),
        dict(zip(priors, at_best, strict=True)),
        dict(zip(data.rows, misfit(best).tolist(), strict=True)),
        bool(np.any(high - low > error)),
    )


def _prior_frame(prior: Prior) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the prior's centre and scale on its free scale, and whether it has any."""
    if prior.draws is None:
        return np.zeros(prior.free_shape), np.ones(prior.free_shape), np.zeros(prior.free_shape)
    value = pt.tensor(shape=prior.shape)
    (free,) = batched([value], [prior.to_free(value)])(prior.draws)
    # A vague prior's draws can round onto its bound, which is infinitely far away on this scale.
    low, middle, high = np.quantile(
        np.nan_to_num(free, posinf=40, neginf=-700), [0.16, 0.5, 0.84], 0
    )
    centre = evaluate([prior.to_free(prior.typical)])[0]
    return (
        np.where(np.abs(centre - middle) < (high - low) / 4, centre, middle),
        (high - low) / 2,
        np.ones_like(middle),
    )


def _bounded(prior: Prior) -> np.ndarray:
    """Tell whether each free coordinate stands for a value that has a bound."""
    return np.resize(np.isfinite(prior.support).any(axis=0), prior.free_shape).ravel()


def _powers_of_ten(prior: Prior) -> np.ndarray:
    """Return the free coordinates of each magnitude, as rows that are not finite out of range."""
    value = pt.tensor(shape=prior.shape)
    powers = np.multiply.outer(_MAGNITUDES, np.ones(prior.shape))
    return batched([value], [prior.to_free(value)])(powers)[0].reshape(len(powers), -1)


def _candidates(powers: np.ndarray) -> np.ndarray:
    """Spread points over the priors' bulk, and over magnitudes, since vague priors hide those."""
    rng = np.random.default_rng(0)
    bulk, mixed = rng.normal(size=(2, _CANDIDATES, powers.shape[1]))
    for column, choices in zip(mixed.T, powers.T, strict=True):
        if np.isfinite(choices).sum() > 1:
            column[:] = rng.choice(choices[np.isfinite(choices)], _CANDIDATES)
    alike = np.unique(np.where(np.isfinite(powers), powers, 0), axis=0)
    return np.vstack([np.zeros(powers.shape[1]), alike, bulk, mixed])


def _few_starts(powers: np.ndarray, proper: np.ndarray, cost: Callable) -> list[np.ndarray]:
    """Return the best of a few points that work. None is extreme, which could stall a solver."""
    powers = np.where(np.abs(powers) <= np.where(proper, 3, 1e3), powers, np.inf)
    centre, *others = _candidates(powers)
    shuffled = np.random.default_rng(0).permutation(others)
    costs = ((cost(point), point) for point in [centre, 1 - proper, *shuffled])
    working = islice((pair for pair in costs if np.isfinite(pair[0])), _COSTLY_CANDIDATES)
    return [point for _, point in sorted(dict(working).items())[:_COSTLY_SEARCHES]]


def _best_distinct(points: np.ndarray, cost: Callable) -> np.ndarray:
    """Return the few best points, with only one from each plateau."""
    _, first = np.unique(np.round(cost(points), 1), return_index=True)
    return points[first[:_SEARCHES]]


def _scan(point: np.ndarray, powers: np.ndarray, cost: Callable) -> np.ndarray:
    """Move one coordinate at a time to its best magnitude: a wrong one often has no slope."""
    for i in [*range(len(point))] * 2 if len(point) <= _MOST_SCANNED else ():
        moves = np.where(np.arange(len(point)) == i, powers[np.isfinite(powers[:, i])], point)
        moves = np.vstack([point, moves])
        point = moves[np.argmin(cost(moves))]
    return point


def _search(
    start: np.ndarray,
    errors: Callable,
    sd: Callable,
    surprise: Callable,
    step: float,
    least: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a local optimum and its standard errors."""
    point, slopes = start, np.empty((0, len(start)))

    def residuals(point: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return np.append(errors(point[None]) / scale, surprise(point))

    def jacobian(point: np.ndarray, scale: np.ndarray) -> np.ndarray:
        steps, here = step * np.abs(point) + least + 1e-13 * (point == 0), errors(point[None])
        changes, lost = np.zeros((len(point), len(scale))), np.ones(len(point), bool)
        for growth in (1, 1e3, 1e3, 1e3, 1e3, 1e3):  # A step too small to tell grows until it does.
            steps[lost] *= growth
            changes[lost] = (errors(point + np.diag(steps)[lost]) - here) / scale
            lost = np.abs(changes).max(axis=1) < 1e-8
            if not lost.any():
                break
        of_priors = np.diag(surprise(point + 1e-6) - surprise(point)) / 1e-6
        return np.nan_to_num(np.vstack([changes.T / steps, of_priors]), posinf=0, neginf=0)

    # The misfit weighs the data. At first it is too large, and would let the priors win.
    for trust in (10, 1, 1) if len(start) else ():
        point = least_squares(
            residuals,
            point,
            jacobian,
            args=(sd(point) / trust,),
            x_scale="jac",
            ftol=1e-6,
            xtol=None,
            gtol=1e-15,
            max_nfev=40,
        ).x
        slopes = jacobian(point, sd(point))
    norms = np.linalg.norm(slopes, axis=0)
    norms[norms == 0] = 1
    information = (slopes / norms).T @ (slopes / norms) + 1e-6 * np.eye(len(start))
    return point, np.sqrt(np.diag(np.linalg.inv(information))) / norms

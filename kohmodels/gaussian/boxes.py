"""The mass that a Gaussian puts in a box, and exact draws from inside it."""

from collections.abc import Sequence

import numpy as np

from kohmodels.gaussian import sequential
from kohmodels.gaussian.sequential import LOG_ABOVE, LOG_BELOW, RECORD_ROWS, X
from kohmodels.gaussian.tilting import tilt, tilt_adjoint
from kohmodels.graphs.routines import Matrix, Vector, helper, routine

_SHIFTS = 8
_FIRST_POINTS, _MOST_POINTS = 8, 2**13
_KOROBOV = 17797  # Generates a lattice that stays even each time its points double.


@helper
def _uniform(state: np.ndarray) -> float:
    """Return the next number of a SplitMix64 stream, which leaves every global generator alone."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2.0**52


@helper
def _set_level(record: Matrix, i: int, level: float) -> None:
    record[LOG_BELOW, i], record[LOG_ABOVE, i] = np.log(level), np.log1p(-level)


@routine
def log_box_mass(
    mean: Vector, covariance: Matrix, lower: Vector, upper: Vector, tolerance: float
) -> tuple[float, float, Vector, Matrix, Vector, Vector]:
    """Return log P(lower < v < upper), its standard error, and its gradients.

    Tilted walks are averaged over shifted copies of a lattice, whose points double until the
    copies agree to the tolerance. The shifts are fixed, so the result is a plain function.
    """
    q = len(mean)
    box = sequential.standardise(mean, covariance, lower, upper)
    ceiling, state = tilt(box)
    record, bar, x_bar = np.empty((RECORD_ROWS, q)), np.zeros(box.shape), np.empty(q)
    sums, stream = np.zeros(_SHIFTS), np.zeros(1, np.uint64)
    done, count, total, error = 0, _FIRST_POINTS, np.nan, np.inf
    while error > tolerance and count <= _MOST_POINTS and np.isfinite(ceiling):
        stream[0] = 0
        for copy in range(_SHIFTS):
            start = stream[0]
            # Doubling a lattice adds its odd points.
            for point in range(1 if done else 0, count, 2 if done else 1):
                stream[0], multiple = start, point
                for i in range(q):
                    folded = abs(2 * ((multiple / count + _uniform(stream)) % 1) - 1)
                    _set_level(record, i, min(max(folded, 1e-16), 1 - 1e-16))
                    multiple, x_bar[i] = multiple * _KOROBOV % count, 0.0
                weight = np.exp(sequential.walk(box, record) - ceiling)
                if weight > 0:
                    sums[copy] += weight
                    sequential.walk_adjoint(box, record, weight, x_bar, bar)
        done, count, total, squares = count, 2 * count, 0.0, 0.0
        for copy in range(_SHIFTS):
            total += sums[copy]
        for copy in range(_SHIFTS):
            squares += (sums[copy] * _SHIFTS / total - 1) ** 2
        error = np.sqrt(squares / (_SHIFTS * (_SHIFTS - 1)))
    for i in range(len(bar)):
        for j in range(q):
            bar[i, j] /= total
    tilt_adjoint(box, state, bar)
    mean_bar, covariance_bar, lower_bar, upper_bar = sequential.standardise_adjoint(box, bar)
    value = ceiling + np.log(total / (_SHIFTS * done)) if total > 0 else np.nan
    return value, error, mean_bar, covariance_bar, lower_bar, upper_bar


@log_box_mass.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    return [*(cotangents[0] * gradient for gradient in outputs[2:]), None]


@routine
def log_orthant_mass(covariance: Matrix, signs: Vector) -> tuple[float, Matrix]:
    """Return log P(sᵢvᵢ > 0 for all i) for up to three centred normals, and its gradient.

    The probability is 2^−q (1 + (2/π) Σ_(i<j) arcsin(sᵢ sⱼ ρᵢⱼ)).
    """
    q = len(signs)
    total, gradient = 1.0, np.zeros((q, q))
    for i in range(q):
        for j in range(i):
            scale = signs[i] * signs[j] / np.sqrt(covariance[i, i] * covariance[j, j])
            correlation = covariance[i, j] * scale
            total += 2 / np.pi * np.arcsin(correlation)
            slope = 1 / np.pi / np.sqrt(1 - correlation**2)
            gradient[i, j] = gradient[j, i] = slope * scale
            gradient[i, i] -= slope * correlation / covariance[i, i]
            gradient[j, j] -= slope * correlation / covariance[j, j]
    for i in range(q):
        for j in range(q):
            gradient[i, j] /= total
    return np.log(total) - q * np.log(2.0), gradient


@log_orthant_mass.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    return [cotangents[0] * outputs[1], None]


@routine
def draw_in_box(
    seeds: Vector, mean: Vector, covariance: Matrix, lower: Vector, upper: Vector
) -> Matrix:
    """Return one exact draw for each seed: a tilted walk, accepted in proportion to its weight."""
    box = sequential.standardise(mean, covariance, lower, upper)
    ceiling, _ = tilt(box)
    draws, record = np.empty((len(seeds), len(mean))), np.empty((RECORD_ROWS, len(mean)))
    stream = np.zeros(1, np.uint64)
    for row in range(len(seeds)):
        stream[0] = np.uint64(seeds[row])
        for _attempt in range(10**6):
            for i in range(len(mean)):
                _set_level(record, i, _uniform(stream))
            if not sequential.walk(box, record) < ceiling + np.log(_uniform(stream)):
                break
        else:
            raise ValueError("the bounds leave the normal distribution almost no room to draw in")
        sequential.place(box, record[X], mean, lower, upper, draws[row])
    return draws

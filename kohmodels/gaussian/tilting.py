"""The tilt that makes a sequential walk's weights most nearly constant (Botev's minimax tilt).

Without it, a box in the tails has its mass underestimated by orders of magnitude. Let xᵢ's normal
be centred so that (A x)ᵢ is centred on sᵢ, and let Ψᵢ be the mean of the standard normal cut to
what the box then leaves. With A x = s + Ψ, the tilt is μ = x − Ψ at the minimum over s of

    f = Σ (xᵢ² − Ψᵢ²) / 2 − log Pᵢ,

which is convex in t = s + Ψ. No walk then has a log weight above −f.
"""

import numpy as np

from kohmodels.gaussian import tails
from kohmodels.gaussian.lapack import cholesky, outer, solve_triangular
from kohmodels.gaussian.sequential import HIGH, LOW, TILT
from kohmodels.graphs.routines import Matrix, Vector, helper

_S, _X, _MEAN, _VARIANCE, _BY_LOW, _BY_HIGH = range(6)


@helper
def _objective(box: Matrix, state: Matrix, first: bool) -> float:
    """Complete the state from its row s. At first, s follows the untilted walk's means."""
    total = 0.0
    for i in range(box.shape[1]):
        before = 0.0
        for j in range(i):
            before += box[i, j] * state[_X, j]
        if first:
            state[_S, i] = before
        low, high = box[LOW, i] - state[_S, i], box[HIGH, i] - state[_S, i]
        mean, state[_VARIANCE, i], state[_BY_LOW, i], state[_BY_HIGH, i] = tails.moments(low, high)
        state[_MEAN, i], state[_X, i] = mean, state[_S, i] + mean - before
        total += (state[_X, i] ** 2 - mean**2) / 2 - tails.log_mass(low, high)
    return total


@helper
def _unit_inverse(box: Matrix) -> Matrix:
    q = box.shape[1]
    inverse = np.zeros((q, q))
    for i in range(q):
        inverse[i, i] = 1.0
        for k in range(i):
            for j in range(k + 1):
                inverse[i, j] -= box[i, k] * inverse[k, j]
    return inverse


@helper
def _apply(matrix: Matrix, vector: Vector, transposed: bool) -> Vector:
    result = np.zeros(len(vector))
    for i in range(len(vector)):
        for j in range(len(vector)):
            result[i] += (matrix[j, i] if transposed else matrix[i, j]) * vector[j]
    return result


@helper
def _solve_hessian(inverse: Matrix, state: Matrix, vector: Vector) -> Vector:
    """Return H⁻¹ b, where H = A⁻ᵀA⁻¹ + diag(1 / variance − 1) is f's Hessian in t."""
    hessian, result = outer(inverse, inverse), vector.copy().reshape((1, len(vector)))
    for i in range(len(vector)):
        hessian[i, i] += max(1 / state[_VARIANCE, i] - 1, 1e-14 * hessian[i, i])
    cholesky(hessian)
    solve_triangular(hessian, result, False)
    solve_triangular(hessian, result, True)
    return result[0]


@helper
def tilt(box: Matrix) -> tuple[float, Matrix]:
    """Set the box's tilt by damped Newton steps. Return the largest log weight, and the state."""
    q = box.shape[1]
    state, trial, inverse = np.empty((6, q)), np.empty((6, q)), _unit_inverse(box)
    value = _objective(box, state, True)
    for _ in range(500):
        slope = _apply(inverse, state[_X], True)
        for i in range(q):
            slope[i] -= state[_MEAN, i]
        step, promise = _solve_hessian(inverse, state, slope), 0.0
        for i in range(q):
            promise += step[i] * slope[i]
        size, reached = 1.0, np.inf
        while size > 1e-12 and promise > 1e-14 * (1 + abs(value)):
            for i in range(q):
                trial[_S, i] = state[_S, i] - size * step[i] / state[_VARIANCE, i]
            reached = _objective(box, trial, False)
            if reached < value - 1e-4 * size * promise:
                break
            size /= 2
        if not reached < value:
            break
        state, trial, value = trial, state, reached
    for i in range(q):
        box[TILT, i] = state[_X, i] - state[_MEAN, i]
    return -value, state


@helper
def tilt_adjoint(box: Matrix, state: Matrix, bar: Matrix) -> None:
    """Pass the gradient in the tilt on to the rest of the box, through A⁻ᵀx − Ψ = 0."""
    inverse, tilt_bar = _unit_inverse(box), bar[TILT]
    direct = _apply(inverse, tilt_bar, True)
    t_bar = direct.copy()
    for i in range(len(t_bar)):
        t_bar[i] += (1 / state[_VARIANCE, i] - 1) * tilt_bar[i]
    multiplier = _solve_hessian(inverse, state, t_bar)
    once = _apply(inverse, multiplier, False)
    twice = _apply(inverse, once, True)
    for i in range(len(t_bar)):
        mean_bar = (multiplier[i] - tilt_bar[i]) / state[_VARIANCE, i]
        bar[LOW, i] += mean_bar * state[_BY_LOW, i]
        bar[HIGH, i] += mean_bar * state[_BY_HIGH, i]
        for j in range(i):
            bar[i, j] += state[_MEAN, i] * once[j] + (twice[i] - direct[i]) * state[_X, j]

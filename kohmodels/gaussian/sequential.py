"""A Gaussian vector inside a box, one coordinate at a time.

Write v = m + D A x, with D A the Cholesky factor of the covariance and A unit lower triangular.
Once x₁ … xᵢ₋₁ are chosen, the box confines xᵢ to an interval. Taking xᵢ as a quantile of a normal
cut to that interval maps the unit cube onto the box. This one walk whitens the vector for a
sampler, integrates the box's mass, and proposes forward draws.
"""

from collections.abc import Sequence

import numpy as np

from kohmodels.gaussian import tails
from kohmodels.gaussian.lapack import cholesky
from kohmodels.graphs.routines import Matrix, Vector, helper, inner_loop, or_zeros, routine

# Rows of the record that a walk keeps. The last four are derivatives in the interval's two ends.
LOG_BELOW, LOG_ABOVE, X, _Z, _LOG_MASS, _Z_LOW, _Z_HIGH, _MASS_LOW, _MASS_HIGH = range(9)
RECORD_ROWS = 9

# A standardised box is one matrix: A's q rows, then these four. Its gradient has the same layout.
SCALE, LOW, HIGH, TILT = -4, -3, -2, -1


@helper
def standardise(mean: Vector, covariance: Matrix, lower: Vector, upper: Vector) -> Matrix:
    """Return the box for A x, with no tilt."""
    q = len(mean)
    box, factor = np.zeros((q + 4, q)), covariance.copy()
    cholesky(factor)
    for i in range(q):
        scale = box[SCALE, i] = factor[i, i]
        for j in range(i + 1):
            box[i, j] = factor[i, j] / scale
        box[LOW, i], box[HIGH, i] = (lower[i] - mean[i]) / scale, (upper[i] - mean[i]) / scale
    return box


@helper
def standardise_adjoint(box: Matrix, bar: Matrix) -> tuple[Vector, Matrix, Vector, Vector]:
    """Return the gradients in the mean, the covariance and the bounds, from that in the box."""
    q = box.shape[1]
    mean_bar, lower_bar, upper_bar = np.empty(q), np.empty(q), np.empty(q)
    factor, factor_bar, covariance_bar = np.zeros((q, q)), np.zeros((q, q)), np.empty((q, q))
    for i in range(q):
        scale, shrunk = box[SCALE, i], 0.0
        lower_bar[i], upper_bar[i] = bar[LOW, i] / scale, bar[HIGH, i] / scale
        mean_bar[i] = -lower_bar[i] - upper_bar[i]
        for end in (LOW, HIGH):
            if np.isfinite(box[end, i]):
                shrunk += bar[end, i] * box[end, i]
        for j in range(i):
            factor[i, j], factor_bar[i, j] = box[i, j] * scale, bar[i, j] / scale
            shrunk += bar[i, j] * box[i, j]
        factor[i, i], factor_bar[i, i] = scale, bar[SCALE, i] - shrunk / scale
    for i in range(q - 1, -1, -1):  # Cholesky's loop, backwards.
        for j in range(i, -1, -1):
            rest_bar = factor_bar[i, j] / factor[j, j] / (2 if i == j else 1)
            covariance_bar[i, j] = covariance_bar[j, i] = rest_bar / (1 if i == j else 2)
            factor_bar[j, j] -= rest_bar * factor[i, j]
            for k in range(j):
                factor_bar[i, k] -= rest_bar * factor[j, k]
                factor_bar[j, k] -= rest_bar * factor[i, k]
    return mean_bar, covariance_bar, lower_bar, upper_bar


@inner_loop
def walk(box: Matrix, record: Matrix) -> float:
    """Set record[X] from the quantile levels in the record, and return the log importance weight.

    xᵢ is drawn around the tilt μᵢ, so the weight is Π Pᵢ exp(μᵢ²/2 − μᵢxᵢ), with Pᵢ the mass of
    its interval. The weight's mean over the cube is the mass of the box, whatever the tilt.
    """
    log_weight = 0.0
    for i in range(box.shape[1]):
        centre = tilt = box[TILT, i]
        for j in range(i):
            centre += box[i, j] * record[X, j]
        low, high = box[LOW, i] - centre, box[HIGH, i] - centre
        below, above = record[LOG_BELOW, i], record[LOG_ABOVE, i]
        z, mass = tails.quantile(low, high, below, above), tails.log_mass(low, high)
        record[X, i], record[_Z, i], record[_LOG_MASS, i] = tilt + z, z, mass
        record[_Z_LOW, i] = np.exp(above + (z - low) * (z + low) / 2)
        record[_Z_HIGH, i] = np.exp(below + (z - high) * (z + high) / 2)
        record[_MASS_LOW, i] = -np.exp(tails.log_pdf(low) - mass)
        record[_MASS_HIGH, i] = np.exp(tails.log_pdf(high) - mass)
        log_weight += mass - tilt * (z + tilt / 2)
    return log_weight


@inner_loop
def walk_adjoint(
    box: Matrix, record: Matrix, weight_bar: float, x_bar: Vector, bar: Matrix
) -> None:
    """Add a walk's gradient to `bar`. On return, `x_bar` holds the gradient in each cut normal."""
    for i in range(box.shape[1] - 1, -1, -1):
        z_bar = x_bar[i] - weight_bar * box[TILT, i]
        low_bar = z_bar * record[_Z_LOW, i] + weight_bar * record[_MASS_LOW, i]
        high_bar = z_bar * record[_Z_HIGH, i] + weight_bar * record[_MASS_HIGH, i]
        centre_bar = -low_bar - high_bar
        bar[LOW, i] += low_bar
        bar[HIGH, i] += high_bar
        bar[TILT, i] += x_bar[i] + centre_bar - weight_bar * record[X, i]
        for j in range(i):
            bar[i, j] += centre_bar * record[X, j]
            x_bar[j] += centre_bar * box[i, j]
        x_bar[i] = z_bar


@inner_loop
def place(box: Matrix, x: Vector, mean: Vector, lower: Vector, upper: Vector, v: Vector) -> None:
    """Set v = m + D A x, clipped so that rounding cannot leave the box."""
    for i in range(len(v)):
        total = 0.0
        for j in range(i + 1):
            total += box[i, j] * x[j]
        v[i] = min(max(mean[i] + box[SCALE, i] * total, lower[i]), upper[i])


@inner_loop
def _walk_from_normals(box: Matrix, u: Vector, record: Matrix) -> float:
    """Walk at the levels Φ(u), and return log |∂v/∂u|."""
    for i in range(len(u)):
        record[LOG_BELOW, i], record[LOG_ABOVE, i] = tails.log_cdf(u[i]), tails.log_cdf(-u[i])
    log_jacobian = walk(box, record)
    for i in range(len(u)):
        log_jacobian += np.log(box[SCALE, i]) + (record[X, i] ** 2 - u[i] ** 2) / 2
    return log_jacobian


@routine
def into_box(
    u: Matrix, mean: Vector, covariance: Matrix, lower: Vector, upper: Vector
) -> tuple[Matrix, Vector]:
    """Map each row of u into the box, and return the log Jacobian determinants too."""
    box, record = standardise(mean, covariance, lower, upper), np.empty((RECORD_ROWS, len(mean)))
    v, log_jacobian = np.empty(u.shape), np.empty(len(u))
    for row in range(len(u)):
        log_jacobian[row] = _walk_from_normals(box, u[row], record)
        place(box, record[X], mean, lower, upper, v[row])
    return v, log_jacobian


@routine
def _into_box_adjoint(
    u: Matrix,
    mean: Vector,
    covariance: Matrix,
    lower: Vector,
    upper: Vector,
    v_bar: Matrix,
    jacobian_bar: Vector,
) -> tuple[Matrix, Vector, Matrix, Vector, Vector]:
    q = len(mean)
    box, record = standardise(mean, covariance, lower, upper), np.empty((RECORD_ROWS, q))
    bar, u_bar, x_bar = np.zeros(box.shape), np.empty(u.shape), np.empty(q)
    for row in range(len(u)):
        _walk_from_normals(box, u[row], record)
        for i in range(q):
            x_bar[i] = jacobian_bar[row] * record[X, i]
            bar[SCALE, i] += jacobian_bar[row] / box[SCALE, i]
            for j in range(i + 1):
                bar[SCALE, i] += v_bar[row, i] * box[i, j] * record[X, j]
                bar[i, j] += v_bar[row, i] * box[SCALE, i] * record[X, j]
                x_bar[j] += v_bar[row, i] * box[SCALE, i] * box[i, j]
        walk_adjoint(box, record, jacobian_bar[row], x_bar, bar)
        for i in range(q):
            slope = np.exp(record[_LOG_MASS, i] + (record[X, i] ** 2 - u[row, i] ** 2) / 2)
            u_bar[row, i] = x_bar[i] * slope - jacobian_bar[row] * u[row, i]
    mean_bar, covariance_bar, lower_bar, upper_bar = standardise_adjoint(box, bar)
    for row in range(len(u)):
        for i in range(q):
            mean_bar[i] += v_bar[row, i]
    return u_bar, mean_bar, covariance_bar, lower_bar, upper_bar


@into_box.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    return _into_box_adjoint(*inputs, *or_zeros(cotangents, outputs))


@routine
def out_of_box(v: Matrix, mean: Vector, covariance: Matrix, lower: Vector, upper: Vector) -> Matrix:
    """Invert :func:`into_box`."""
    box = standardise(mean, covariance, lower, upper)
    u, x = np.empty(v.shape), np.empty(len(mean))
    for row in range(len(v)):
        for i in range(len(mean)):
            centre = 0.0
            for j in range(i):
                centre += box[i, j] * x[j]
            x[i] = (v[row, i] - mean[i]) / box[SCALE, i] - centre
            u[row, i] = tails.normal_score(box[LOW, i] - centre, box[HIGH, i] - centre, x[i])
    return u

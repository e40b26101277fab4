"""Choosing the quadrature: exact for a polynomial, and otherwise refined until it settles."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from kohmodels.embeddings.propagation import Propagation
from kohmodels.graphs.routines import Array
from kohmodels.polynomials import Projection
from kohmodels.polynomials.projection import matrix_size

#: Maps a function of a propagation, which returns tensors, to their values in some example cases.
type Examples = Callable[[Callable[[Propagation], list[Array]]], list[np.ndarray]]

MOMENT_TOLERANCE = 1e-3
NOTICEABLE = 2e-2  #: An error in the moments, as a share of the sd or variance, worth a warning
_ORDERS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 26, 32, 48, 64)
# Entries of a projection matrix that we accept: by choice, for an exact answer, and at all.
_AFFORDABLE, _EXACT, _LARGEST = 3e5, 3e6, 4e7
_MOST_TENSOR_NODES = 1000


class QuadratureWarning(UserWarning):
    """No affordable rule resolves the simulator over the range of its embedded error."""


def projection_for(
    propagation: Propagation,
    order: int | None,
    examples: Examples,
    noise: Any = 0.0,
    tolerance: float = MOMENT_TOLERANCE,
) -> Projection:
    """Return the projection of this order, or of the lowest order that gives the right moments."""
    families, degree = propagation.families, propagation.degree
    if degree == 1 or not families:
        return Projection.linear(families)
    if degree <= (order or _ORDERS[-1]) and matrix_size(len(families), int(degree)) <= _EXACT:
        return Projection.smallest(families, int(degree))
    if order is not None:
        return _of_order(families, order)

    def moments(projection: Projection) -> list[np.ndarray]:
        return examples(lambda each: moments_of(each, projection))

    sizes = {each: matrix_size(len(families), each) for each in _ORDERS}
    usable = [each for each in _ORDERS if sizes[each] <= _AFFORDABLE] or [1]
    # The first order beyond those only serves to judge the last.
    judge = [each for each in _ORDERS if each > usable[-1] and sizes[each] <= _LARGEST][:1]
    rules = (Projection.smallest(families, each) for each in usable + judge)
    return settle(rules, moments, lambda a, b: moment_error(a, b, noise), tolerance, "order")


def finer_than(projection: Projection, propagation: Propagation) -> Projection | None:
    """Return a rule to judge this one by, or None if it is exact or no finer one is affordable."""
    families, order = propagation.families, projection.order
    if not families or propagation.degree <= order:
        return None
    fine = [k for k in _ORDERS if k > order and matrix_size(len(families), k) <= _LARGEST]
    # Neighbouring orders can agree by symmetry, so skip one if that is cheap.
    cheap = [k for k in fine[:2] if matrix_size(len(families), k) <= _EXACT]
    return Projection.smallest(families, (cheap or fine[:1])[-1]) if fine else None


def settle[T](
    rules: Iterable[T],
    results: Callable,
    error: Callable,
    tolerance: float,
    what: str,
    noticeable: float = NOTICEABLE,
) -> T:
    """Return the first rule whose results the next one confirms, or else the best confirmed."""
    best, least = None, np.inf
    for rule, found, finer in _with_next(rules, results):
        gap = np.inf if finer is None else error(found, finer)
        if best is None or gap < least:
            best, least = rule, gap
        if gap <= tolerance:
            break
    if best is None:
        raise ValueError(
            "the simulator returns NaN or infinity within a few sds of the embedded error. Keep "
            "the parameter in range with scale='log' or 'logit', or use a Uniform embedding"
        )
    if least > noticeable:
        warnings.warn(
            f"no affordable quadrature settles: the best {what} is still off by about {least:.2g}. "
            "Over the embedded error the simulator is rough, very nonlinear or undefined. Embed "
            "fewer parameters, narrow the prior of the spread, or keep the error in range with "
            "scale='log' or 'logit'",
            QuadratureWarning,
            stacklevel=2,
        )
    return best


def _with_next(rules: Iterable, results: Callable) -> Iterator[tuple]:
    """Yield each rule with its results and the next rule's, until those stop being finite."""
    previous = None
    for rule in rules:
        found = results(rule)
        if not all(np.isfinite(values).all() for values in found):
            break
        if previous is not None:
            yield (*previous, found)
        previous = rule, found
    if previous is not None:
        yield (*previous, None)


def moment_error(coarse: list[np.ndarray], fine: list[np.ndarray], noise: Any) -> float:
    """Return the largest change in the mean, in sds, or in the variance, as a share of it."""
    total = fine[1] + noise
    total = total + 1e-6 * total.mean() + (1e-9 * fine[0]) ** 2 + 1e-300  # Rounding is no error.
    return max(
        (np.abs(coarse[0] - fine[0]) / np.sqrt(total)).max(),
        (np.abs(coarse[1] - fine[1]) / total).max(),
    )


def moments_of(propagation: Propagation, projection: Projection) -> list[Array]:
    expansion = propagation.expand(projection)
    return [expansion.mean, expansion.variance]


def _of_order(families: tuple[str, ...], order: int) -> Projection:
    """Use 2 × order + 1 points a germ, or for many germs a sparse rule with an order to spare."""
    if (2 * order + 1) ** len(families) <= _MOST_TENSOR_NODES:
        return Projection.tensor(families, order, 2 * order + 1)
    if (size := matrix_size(len(families), order)) > _LARGEST:
        raise ValueError(
            f"order {order} in {len(families)} germs needs a projection of {8e-9 * size:.2g} GB, "
            f"and the limit is {8e-9 * _LARGEST:.2g}. Lower the order, or embed fewer parameters"
        )
    spare = matrix_size(len(families), order + 1) <= _AFFORDABLE
    return Projection.smallest(families, order + spare).truncated(order)

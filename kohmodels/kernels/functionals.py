"""What can be asked of a process: its value, or a derivative along one input, at a point."""

import numpy as np
from numpy.typing import ArrayLike

from kohmodels.graphs.routines import Array, namespace

#: A table of functionals has a row for each: the point's coordinates, then these three columns.
AXIS, ORDER, NUGGET = -3, -2, -1


def functionals(
    points: Array, order: ArrayLike = 0, axis: ArrayLike = 0, nugget: ArrayLike = 0
) -> Array:
    """Return the table for derivatives of some order, along some axis, at (n, d) points.

    A nugget inflates a functional's own variance by that share, which keeps a covariance among
    nearly dependent functionals invertible.
    """
    xp = namespace(points)
    ones = xp.ones_like(points[:, :1])
    columns = [ones * np.reshape(column, (-1, 1)) for column in (axis, order, nugget)]
    return xp.concatenate([points, *columns], axis=1)

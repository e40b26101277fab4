"""A few points that stand for many."""

from collections.abc import Callable, Sequence

import numpy as np


def pivots(
    column: Callable[[int], np.ndarray],
    variances: np.ndarray,
    most: int,
    tolerance: np.ndarray | float,
    first: Sequence[int] = (),
) -> np.ndarray:
    """Pick points, each the least well known from those before it, by pivoted Cholesky.

    `column(i)` is every point's covariance with point i. The search begins with `first`, and ends
    when no point has more variance left than its tolerance.
    """
    left, chosen = variances.copy(), []
    root = np.zeros((min(most, len(left)), len(left)))
    for rank in range(len(root)):
        pivot = first[rank] if rank < len(first) else int(np.argmax(left / tolerance))
        if rank >= max(len(first), 1) and not (left > tolerance).any():
            break
        if left[pivot] > 0:
            root[rank] = (column(pivot) - root[:rank, pivot] @ root[:rank]) / np.sqrt(left[pivot])
        left -= root[rank] ** 2
        left[pivot] = -np.inf
        chosen.append(pivot)
    return np.array(chosen)

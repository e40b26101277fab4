"""Shares of a chaos expansion's variance that do not depend on how its germs are ordered.

A player's Shapley share is what learning its value adds to Var E[f | what is known], averaged over
every order in which the players could be learnt.
"""

from collections.abc import Iterator, Sequence
from itertools import permutations
from math import factorial

import numpy as np

from kohmodels.polynomials.basis import Basis
from kohmodels.polynomials.projection import Projection

_MOST_ORDERINGS = 48


def orderings(labels: Sequence[str]) -> Iterator[np.ndarray]:
    """Yield every order of the players, or for many a fixed sample, each with its reverse.

    The sample follows the sorted labels, so it is the same however the players are listed.
    """
    base = np.argsort(labels)
    if factorial(len(base)) <= _MOST_ORDERINGS:
        yield from map(np.array, permutations(base))
        return
    rng = np.random.default_rng(0)
    for _ in range(_MOST_ORDERINGS // 2):
        order = rng.permutation(base)
        yield from (order, order[::-1])


def independent_shares(basis: Basis, players: Sequence[np.ndarray]) -> np.ndarray:
    """Return each player's share of each term: an equal one for all whose germs it involves."""
    involved = np.array([basis.degrees[:, germs].any(axis=1) for germs in players], dtype=float)
    involved = involved.reshape(len(players), len(basis))
    return involved / np.maximum(involved.sum(axis=0), 1)


def sequential_shares(basis: Basis, germs: np.ndarray) -> np.ndarray:
    """Return, for these germs learnt in turn, which terms each is the last to enter."""
    present = basis.degrees[:, germs] > 0
    later = np.cumsum(present[:, ::-1], axis=1)[:, ::-1]
    return (present & (later == 1)).T.astype(float)


def rotated(
    coefficients: np.ndarray, projection: Projection, germs: np.ndarray, rotations: np.ndarray
) -> np.ndarray:
    """Return (draws, terms, outputs) coefficients in new normal germs η, where ξ = R η.

    A rotation keeps a polynomial's total degree, so projecting it again is exact.
    """
    nodes = np.repeat(projection.nodes[None], len(rotations), axis=0)
    nodes[..., germs] = projection.nodes[:, germs] @ rotations.transpose(0, 2, 1)
    return projection.matrix @ projection.basis(nodes) @ coefficients

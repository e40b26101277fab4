"""Non-intrusive spectral projection: chaos coefficients from a function's values at nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import comb, prod

import numpy as np
from scipy import special

from kohmodels.polynomials.basis import HERMITE, Basis, multi_indices, polynomials


@dataclass(frozen=True, eq=False)
class Projection:
    """The linear map c = matrix @ f(nodes), which approximates c_k = E[f Ψ_k].

    The mean of f is c₀, and its variance is the sum of the other squares. Every rule here is
    exact when f is a polynomial of the basis's order.
    """

    basis: Basis
    nodes: np.ndarray  #: (nodes, germs)
    matrix: np.ndarray  #: (terms, nodes)

    @classmethod
    def tensor(cls, families: Sequence[str], order: int, points: int) -> "Projection":
        """Use the product of Gauss rules with this many points, more than the order, a germ."""
        basis = Basis.total_degree(families, order)
        nodes, weights = _product_rule(families, [points] * len(families))
        return cls(basis, nodes, basis(nodes).T * weights)

    @classmethod
    def sparse(cls, families: Sequence[str], order: int) -> "Projection":
        """Use Smolyak's combination of small tensor projections.

        Each projects only on the terms that it resolves. One sparse quadrature rule applied to
        every term would instead mix up the high ones.
        """
        basis, dimension = Basis.total_degree(families, order), len(families)
        columns: dict[tuple, np.ndarray] = {}
        for gap in range(min(order, dimension - 1) + 1):
            for levels in multi_indices(dimension, order - gap):
                nodes, weights = _product_rule(families, levels + 1)
                resolved = (basis.degrees <= levels).all(axis=1)
                shares = (-1) ** gap * comb(dimension - 1, gap) * weights[:, None]
                for node, row in zip(nodes, shares * basis.select(resolved)(nodes), strict=True):
                    columns.setdefault(tuple(node), np.zeros(len(basis)))[resolved] += row
        return cls(basis, np.array(list(columns)), np.column_stack(list(columns.values())))

    @classmethod
    def linear(cls, families: Sequence[str]) -> "Projection":
        """Use the origin and one step along each germ, which is all that a linear f needs."""
        basis = Basis.total_degree(families, 1)
        nodes = np.eye(len(families) + 1)[:, 1:]
        return cls(basis, nodes, np.linalg.inv(basis(nodes)))

    @classmethod
    def smallest(cls, families: Sequence[str], order: int) -> "Projection":
        """Use whichever of the tensor and the sparse rule has fewer nodes."""
        if (order + 1) ** len(families) <= sparse_nodes(len(families), order):
            return cls.tensor(families, order, order + 1)
        return cls.sparse(families, order)

    @property
    def order(self) -> int:
        return int(self.basis.degrees.sum(axis=1).max())

    def truncated(self, order: int) -> "Projection":
        """Keep the terms up to this order."""
        terms = self.basis.degrees.sum(axis=1) <= order
        return Projection(self.basis.select(terms), self.nodes, self.matrix[terms])


def sparse_nodes(dimension: int, order: int) -> int:
    """Return a bound on the number of nodes in a sparse rule, without building it."""
    return comb(2 * dimension + order, order)


def matrix_size(dimension: int, order: int) -> int:
    """Return a bound on the number of entries in the smallest projection of this order."""
    nodes = min((order + 1) ** dimension, sparse_nodes(dimension, order))
    return nodes * comb(dimension + order, order)


def _product_rule(families: Sequence[str], counts: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    rules = [_gauss_rule(family, count) for family, count in zip(families, counts, strict=True)]
    nodes, repeats = np.empty((prod(counts), len(rules))), prod(counts)
    for j, (points, _) in enumerate(rules):
        repeats //= len(points)
        nodes[:, j] = np.resize(np.repeat(points, repeats), len(nodes))
    return nodes, reduce(np.kron, [weights for _, weights in rules], np.ones(1))


def _gauss_rule(family: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    points, _ = (special.roots_hermitenorm if family == HERMITE else special.roots_legendre)(count)
    points = (points - points[::-1]) / 2 + 0.0  # Exactly symmetric, so that rules share their 0.
    return points, 1 / (polynomials(family, count - 1, points) ** 2).sum(axis=1)

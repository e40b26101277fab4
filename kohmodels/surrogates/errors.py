"""A surrogate's error: correlated across points and outputs, and scaled to its validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kohmodels.graphs.routines import Array
from kohmodels.surrogates.loadings import folded, load
from kohmodels.surrogates.pivots import pivots

_MOST_COPIES = 32  # Of a process. What more would add across outputs counts as independent.
_MOST_NORMALS, _FEWEST_ANCHORS = 200, 12
_UNEXPLAINED = 1e-3  # The share of a point's variance that may count as independent.


class Process(Protocol):
    """A covariance over the inputs."""

    @property
    def nugget(self) -> float:
        """The further variance that only identical points share."""

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray: ...

    def variance(self, points: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Errors:
    """Output k's error is Σ mix[g, j, k] e_gj(x), plus a little that is independent.

    Each e_gj has the covariance P_g(x, x') ± b_g(x, θ) · b_g(x', θ), where b_g is `root[g]` times
    the surrogate's features. Those with the same j are driven by the same normals.
    """

    processes: tuple[Process, ...]
    root: np.ndarray  #: (G, r, features)
    kinds: np.ndarray  #: (features,): those with one number are the same function of θ
    sign: float
    mix: np.ndarray  #: (G, J, outputs)
    independent: np.ndarray  #: (outputs,)

    def anchors(
        self,
        points: np.ndarray,
        counts: np.ndarray,
        at_inputs: np.ndarray,
        features: Sequence[np.ndarray],
        first: Sequence[int] = (),
    ) -> np.ndarray:
        """Pick the points whose errors fix the others', judged at a few settings' features."""
        parts, repeated = [], counts > 1  # Replicates share the nugget, so there it is no noise.
        for g, process in enumerate(self.processes):
            for each in features:
                b = (at_inputs[g] * each[g]) @ self.root[g].T
                own = process.variance(points) + self.sign * (b**2).sum(axis=1)
                parts.append((g, b, own, np.mean(own + process.nugget)))
        nugget = sum(self.processes[g].nugget / size for g, _, _, size in parts)
        smooth = sum(own / size for _, _, own, size in parts)

        def column(i: int) -> np.ndarray:
            prior = [process(points, points[i : i + 1])[:, 0] for process in self.processes]
            return np.sum([(prior[g] + self.sign * b @ b[i]) / size for g, b, _, size in parts], 0)

        most = len(first) + max(_MOST_NORMALS // self.mix.shape[1], _FEWEST_ANCHORS)
        tolerance = (_UNEXPLAINED * np.maximum(smooth, 0) + nugget) / counts
        return pivots(column, smooth + nugget * repeated, most, tolerance, first)

    def loadings(
        self,
        points: np.ndarray,
        anchors: np.ndarray,
        at_inputs: np.ndarray,
        features: Array,
        places: np.ndarray,
        keep: Callable,
    ) -> tuple[Array, Array]:
        """Return the factor, with J rows for each anchor in turn, and the remainder's variance.

        `places` holds the output and the point of each result. `keep` puts an array in the graph.
        """
        order = np.concatenate([anchors, np.setdiff1d(np.arange(len(points)), anchors)])
        points, fixed = points[order], np.eye(len(order), len(anchors))
        prior = [
            np.column_stack(
                [
                    p(points, points[: len(anchors)]) + p.nugget * fixed,
                    p.variance(points) + p.nugget,
                ]
            )
            for p in self.processes
        ]
        at_inputs, distinct = folded(at_inputs[:, order], self.root, self.kinds)
        arrays = [np.concatenate(a) for a in (at_inputs, self.root, prior, self.mix)]
        where = np.stack([places[0], np.argsort(order)[places[1]]])
        factor, diagonal, _, _ = load(features, *map(keep, [*arrays, where, distinct]), self.sign)
        if self.independent.any():
            diagonal = diagonal + keep(self.independent[places[0]])
        return factor, diagonal


def covariance_root(errors: np.ndarray, settings: int) -> tuple[np.ndarray, np.ndarray]:
    """Return F and d, where Fᵀ F + diag(d) estimates the second moment of a new row of errors.

    An estimate from s settings is uncertain, so it gets the factor s / (s − 2) of Student's t.
    It also misses directions that no setting happened to show, which get the effective rank over s.
    """
    size = np.sqrt(np.mean(errors**2, axis=0))
    standard = errors / np.where(size > 0, size, 1) / np.sqrt(len(errors))
    size *= np.sqrt(settings / (settings - 2))
    if len(size) == 1:
        return size[None], np.zeros(1)
    _, singular, axes = np.linalg.svd(standard, full_matrices=False)
    unseen = max((singular**2).sum() ** 2 / ((singular**4).sum() or 1), 1) / settings
    root = singular[:, None] * axes
    if len(size) <= _MOST_COPIES:
        whole = np.linalg.cholesky(root.T @ root + unseen * np.eye(len(size)))
        return whole.T * size, np.zeros(len(size))
    kept = min(_MOST_COPIES, max(1, np.count_nonzero(singular**2 > unseen)))
    return root[:kept] * size, ((root[kept:] ** 2).sum(axis=0) + unseen) * size**2

"""An embedding whose error varies with the inputs."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.spatial.distance import cdist

from kohmodels.data import Inputs
from kohmodels.embeddings.base import Embedding, Perturbation
from kohmodels.embeddings.forms import check_order
from kohmodels.embeddings.setting import Setting
from kohmodels.frame import Frame
from kohmodels.graphs.routines import Array
from kohmodels.graphs.trees import changed
from kohmodels.kernels.base import as_names
from kohmodels.polynomials import HERMITE, LEGENDRE, Basis
from kohmodels.polynomials.basis import polynomials
from kohmodels.priors import check_scale, is_prior, register

_SHAPE_SD = 0.7  # Of each coefficient of the log sd.
_UNEXPLAINED = 1e-4  # The share of the field's variance that its germs may miss.
_MOST_GERMS = 1000


@dataclass(frozen=True, eq=False, init=False)
class Field(Embedding):
    """An error that varies with x: y = f(x; λ + s(x) g(x)), with g a unit normal process.

    The data set the sd, log s(x) = log(spread) + Σ βₖ Pₖ(x), where the Pₖ are Legendre polynomials
    of each input over the data's range. Beyond that range s keeps its last value.

    Parameters
    ----------
    inputs
        The columns of x that the error depends on; by default each number that varies.
    order
        The degree of the polynomials.
    length
        The distance over which g stays correlated, as in a squared exponential: a number, or one
        for each input. It is stated, never inferred, because a marginal likelihood looks at one
        point at a time. By default g is the same everywhere.
    """

    inputs: tuple[Hashable, ...] | None
    order: int
    length: np.ndarray | None

    varies = True

    def __init__(
        self,
        *names: str,
        spread: Any = None,
        scale: str | None = None,
        inputs: Any = None,
        order: int = 2,
        length: Any = None,
    ) -> None:
        super().__init__(*names, spread=spread, scale=scale)
        if is_prior(length):
            raise ValueError(
                "a Field's length must be a number: a marginal likelihood holds no information "
                "on it, so its posterior would only repeat its prior"
            )
        vars(self).update(
            inputs=as_names(inputs), order=check_order(order), length=check_scale(length, "length")
        )

    def bind(self, setting: Setting) -> "FieldPerturbation":
        if vectors := [name for name, link in setting.links.items() if link.lower.ndim]:
            raise ValueError(f"a Field takes scalar parameters, and {vectors[0]!r} is not one")
        frame, count = Frame.of(setting.problem.data, self.inputs), len(self.names)
        if self.length is not None and self.length.size not in (1, len(frame.inputs)):
            raise ValueError(f"length needs one value, or one for each of {list(frame.inputs)}")
        for name in self.names:
            _require_pointwise(setting, name)
        sd, allowed = setting.spread()
        terms = [f"{name}: {k}" for name in frame.inputs for k in range(1, self.order + 1)]
        dims = setting.dims("embedded", setting.labels) + setting.dims("field_term", terms)
        zeros = np.zeros((count, len(terms)))
        prior = pm.Normal.dist(zeros, _SHAPE_SD)
        shape = register(setting.name("shape"), prior, dims=dims, centre=zeros, width=0.3)
        basis, identity = Basis.linear([HERMITE] * count), np.eye(count)
        constant = setting.links, basis, sd, identity, identity, allowed
        return FieldPerturbation(
            *constant, frame=frame, order=self.order, shape=shape, length=self.length
        )


@dataclass(frozen=True)
class FieldPerturbation(Perturbation):
    """Marginal moments need one germ a parameter. Curves need one for each landmark."""

    frame: Any = None
    order: int = 0
    shape: Array = None
    length: np.ndarray | None = None
    landmarks: np.ndarray | None = None

    @property
    def families(self) -> tuple[str, ...]:
        return self.basis.families * (1 if self.landmarks is None else len(self.landmarks))

    def apply(
        self, centres: Mapping[str, Array], germs: Array, x: Inputs, keep: Callable
    ) -> dict[str, Array]:
        points = self.frame.points(x)
        scaled = np.clip(2 * points / self.frame.spans, -1, 1)
        trend = polynomials(LEGENDRE, self.order, scaled)[..., 1:].reshape(len(points), -1)
        sds = self.sd[:, None] * pt.exp(self.shape @ keep(trend.T))
        loadings, count = keep(self._loadings(points)), len(self.links)
        return {
            name: link.shift(centres[name], sds[j] * pt.dot(germs[:, j::count], loadings))
            for j, (name, link) in enumerate(self.links.items())
        }

    def example(self, values: Mapping[str, Any], x: Inputs) -> dict[str, np.ndarray]:
        return {name: np.full(x.size, values[name], dtype=float) for name in self.links}

    def germ_at(self, centres: Mapping[str, Array], values: Mapping[str, Array]) -> None:
        return None

    def coherent(self, x: Inputs) -> Self:
        """Pick as landmarks the points least explained by those before, by pivoted Cholesky."""
        if self.length is None:
            return self
        points = self.frame.points(x) / self.length
        old = points[:0] if self.landmarks is None else self.landmarks
        chosen: list[int] = []
        rows = _explained(old, points)
        left = 1 - (rows**2).sum(axis=0)
        while left.max() > _UNEXPLAINED:
            if len(chosen) == _MOST_GERMS:
                raise ValueError(
                    f"the Field's length is so short that it needs over {_MOST_GERMS} germs"
                )
            chosen.append(pivot := int(left.argmax()))
            row = _correlation(points[[pivot]], points)[0] - rows[:, pivot] @ rows
            rows = np.vstack([rows, row / np.sqrt(left[pivot])])
            left -= rows[-1] ** 2
        return changed(self, landmarks=np.vstack([old, points[chosen]]))

    def probe(self, sd: Array) -> Self:
        return changed(
            self, sd=sd, shape=np.zeros((len(self.links), len(self.frame.inputs) * self.order))
        )

    def _loadings(self, points: np.ndarray) -> np.ndarray:
        """Return g's loadings on the germs, scaled so that its variance is 1 everywhere."""
        if self.landmarks is None:
            return np.ones((1, len(points)))
        loadings = _explained(self.landmarks, points / self.length)
        return loadings / np.linalg.norm(loadings, axis=0)


def _explained(landmarks: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the loadings of E[g | g at the landmarks]. A later landmark changes no earlier row."""
    factor = np.linalg.cholesky(_correlation(landmarks, landmarks))
    return np.linalg.solve(factor, _correlation(landmarks, points))


def _correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.exp(-cdist(a, b, "sqeuclidean") / 2)


def _require_pointwise(setting: Setting, name: str) -> None:
    """Check that the output at each point depends on the parameter's value there, and no other."""
    problem, size = setting.problem, setting.problem.data.x.size
    step = setting.sensitivity[1][setting.labels.index(name)] / 10
    here, there = problem.best[name], setting.links[name].shift(problem.best[name], step)
    mixed = np.arange(size) % 3 == 1
    field = problem.response.varied({name: np.full(size, here, dtype=float)}, {})
    both, low, high = (
        np.stack(list(field.at({**problem.best, name: pt.where(where, there, here)}).values()))
        for where in (mixed, np.zeros(size, bool), np.ones(size, bool))
    )
    if not np.all(np.abs(both - np.where(mixed, high, low)) <= 1e-6 * np.abs(high - low).max()):
        raise ValueError(
            f"a Field gives the simulator one value of {name!r} for each point, so the output at "
            "a point must depend on that point's value alone. This simulator mixes them"
        )

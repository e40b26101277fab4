"""Embeddings whose error is the same at every x."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from kohmodels.embeddings.base import Embedding, Perturbation, SpreadRange
from kohmodels.embeddings.setting import Setting
from kohmodels.graphs.routines import Array, Matrix, Vector, routine
from kohmodels.polynomials import HERMITE, LEGENDRE, Basis
from kohmodels.priors import Prior, is_prior, register

_LKJ_SHAPE = 2.0
_HIGHER_TERM_SHRINKAGE = 0.5


@dataclass(frozen=True, eq=False, init=False)
class Gaussian(Embedding):
    """First-order Gauss-Hermite: δ = A ξ, with ξ standard normal and A lower triangular.

    Parameters
    ----------
    spread
        The prior of each sd, or its value. The default is half-normal, on the scale of the error
        that would move the output by the sd of y.
    scale
        ``"linear"``, ``"log"`` or ``"logit"``: where the error is added.
    correlated
        Whether the errors are correlated, under an LKJ(2) prior. If not, A is diagonal.
    covariance
        A prior on A Aᵀ, such as ``pm.Wishart.dist``, or its value. It replaces `spread`.
    within
        Cut the spread's prior so that λ ± `within` sds stays in the support of λ's prior. The
        tails beyond still reach the simulator.
    """

    correlated: bool
    covariance: Any
    within: float | None

    def __init__(
        self,
        *names: str,
        spread: Any = None,
        scale: str | None = None,
        correlated: bool = True,
        covariance: Any = None,
        within: float | None = None,
    ) -> None:
        super().__init__(*names, spread=spread, scale=scale)
        if covariance is not None and (spread is not None or within or not correlated):
            raise ValueError("covariance= replaces spread=, correlated= and within=")
        if within is not None and not (isinstance(within, Real) and 0 < float(within) < np.inf):
            raise ValueError(f"within must be a positive number of sds, got {within!r}")
        vars(self).update(correlated=correlated, covariance=covariance, within=within)

    @property
    def reach(self) -> float | None:
        return self.within

    @property
    def is_bounded(self) -> bool:
        return False

    def bind(self, setting: Setting) -> Perturbation:
        count = len(setting.labels)
        basis, identity = Basis.linear([HERMITE] * count), np.eye(count)
        if self.covariance is not None:
            return Perturbation(setting.links, basis, *self._from_covariance(setting), True)
        sd, allowed = setting.spread(reach=self.within)
        correlated = self.correlated and count > 1
        directions = _correlation_factor(setting) if correlated else identity
        return Perturbation(setting.links, basis, sd, directions, identity, allowed, correlated)

    def _from_covariance(self, setting: Setting) -> tuple[Array, Array, np.ndarray, SpreadRange]:
        count = len(setting.labels)
        prior = Prior.checked(self.covariance, "covariance") if is_prior(self.covariance) else None
        typical = np.array(self.covariance, dtype=float) if prior is None else prior.typical
        square = typical.shape == (count, count) and np.allclose(typical, typical.T)
        if not (square and np.all(np.linalg.eigvalsh(typical) > 0)):
            raise ValueError(f"covariance must be a positive definite {count} × {count} matrix")
        examples = typical[None] if prior is None or prior.draws is None else prior.draws
        sds = np.sqrt(np.diagonal(examples, axis1=1, axis2=2))
        allowed = SpreadRange(setting.sensitivity[1], sds.min(axis=0), sds.max(axis=0))
        matrix = (
            pt.as_tensor(typical) if prior is None else register(setting.name("matrix"), prior.dist)
        )
        sd = pt.sqrt(pt.diagonal(matrix))
        typical_directions = np.linalg.cholesky(typical) / np.sqrt(np.diag(typical))[:, None]
        return sd, pt.linalg.cholesky(matrix) / sd[:, None], typical_directions, allowed


class Uniform(Embedding):
    """First-order Legendre-uniform: δⱼ = αⱼ ξⱼ, with each ξⱼ uniform on [−1, 1].

    `spread` is the prior of each half-width αⱼ, or its value. The whole range stays inside the
    support of λ's prior: the spread's prior is cut at the room that λ leaves, or, for a fixed
    spread, λ's prior is cut to leave it room.
    """

    reach = 1.0

    def bind(self, setting: Setting) -> Perturbation:
        count = len(setting.labels)
        sd, allowed = setting.spread("half_width", per_sd=np.sqrt(3), reach=1.0)
        basis = Basis.linear([LEGENDRE] * count)
        return Perturbation(setting.links, basis, sd, np.eye(count), np.eye(count), allowed)


@dataclass(frozen=True, eq=False, init=False)
class Chaos(Embedding):
    """A polynomial of the germ: δⱼ = Σ_(k>0) αⱼₖ Ψₖ(ξ), which can be skewed or heavy-tailed.

    `spread` is the prior of each δⱼ's sd. Relative to the linear term in its own germ, which is
    kept positive, a term of degree p has a normal prior with sd 2^(1−p).

    Parameters
    ----------
    order
        The degree of the polynomial.
    germ
        ``"hermite"`` for normal germs, or ``"legendre"`` for uniform ones. The latter give a
        bounded error, which is kept inside the support of λ's prior unless the spread is fixed.
    correlated
        Whether each parameter depends on the germs of those before it, too.
    """

    order: int
    germ: str
    correlated: bool

    def __init__(
        self,
        *names: str,
        spread: Any = None,
        scale: str | None = None,
        order: int = 2,
        germ: str = HERMITE,
        correlated: bool = False,
    ) -> None:
        super().__init__(*names, spread=spread, scale=scale)
        if germ not in (HERMITE, LEGENDRE):
            raise ValueError(f"germ must be {HERMITE!r} or {LEGENDRE!r}, got {germ!r}")
        vars(self).update(order=check_order(order), germ=germ, correlated=correlated)

    @property
    def reach(self) -> float | None:
        inferred = self.spread is None or is_prior(self.spread)
        return np.sqrt(3) if self.germ == LEGENDRE and inferred else None

    def bind(self, setting: Setting) -> Perturbation:
        count = len(setting.labels)
        basis = Basis.total_degree([self.germ] * count, self.order).select(slice(1, None))
        allowed_germs = np.tri(count, dtype=bool) if self.correlated else np.eye(count, dtype=bool)
        uses = ~((basis.degrees > 0) & ~allowed_germs[:, None]).any(axis=-1)
        basis, uses = basis.select(uses.any(axis=0)), uses[:, uses.any(axis=0)]
        own = np.eye(count, len(basis))
        rows, terms = np.nonzero(uses & (own == 0))
        widths = _HIGHER_TERM_SHRINKAGE ** (basis.degrees.sum(axis=1)[terms] - 1)

        def directions(ratios: Array) -> Array:
            raw = pt.as_tensor(own)[rows, terms].set(ratios)
            return raw / pt.sqrt((raw**2).sum(axis=1, keepdims=True))

        chosen = own
        if len(rows):
            names = basis.labels
            labels = [f"{setting.labels[j]}: {names[k]}" for j, k in zip(rows, terms, strict=True)]
            ratios = pm.Normal.dist(0, widths)
            dims = setting.dims("chaos_term", labels)
            chosen = directions(
                register(
                    setting.name("shape"), ratios, dims=dims, centre=0 * widths, width=widths / 2
                )
            )
        # Legendre polynomials peak at the germ's ends.
        reach = self.reach and pt.sqrt(chosen**2 + 1e-4) @ basis(np.ones(count))
        sd, allowed = setting.spread(reach=reach)
        typical = own.copy()
        typical[rows, terms] = widths / 2
        typical /= np.linalg.norm(typical, axis=1, keepdims=True)
        return Perturbation(
            setting.links, basis, sd, chosen, typical, allowed, self.correlated and count > 1
        )


def check_order(order: Any) -> int:
    """Refuse anything but a positive whole number."""
    if isinstance(order, bool) or not isinstance(order, int | np.integer) or order < 1:
        raise ValueError(f"order must be a whole number from 1 up, got {order!r}")
    return int(order)


def _correlation_factor(setting: Setting) -> Array:
    """Add an LKJ correlation matrix by its partial correlations, and return its Cholesky factor.

    Under LKJ(η), in column j, independently, (z + 1)/2 ~ Beta(b, b), b = η + (d − 2 − j)/2.
    """
    labels = setting.labels
    rows, columns = np.tril_indices(len(labels), -1)
    shape = _LKJ_SHAPE + (len(labels) - 2 - columns) / 2
    pairs = [f"{labels[j]}, {labels[i]}" for i, j in zip(rows, columns, strict=True)]
    shares = register(
        setting.name("dependence"), pm.Beta.dist(shape, shape), dims=setting.dims("pair", pairs)
    )
    return _factor(2 * shares - 1, len(labels))


@routine
def _factor(partial: Vector, count: int) -> Matrix:
    """Each row spends its unit length in turn: L_ij = z_ij √(1 − Σ_(k<j) L_ik²)."""
    factor = np.zeros((count, count))
    for i in range(count):
        left = 1.0
        for j in range(i):
            z = partial[i * (i - 1) // 2 + j]
            factor[i, j] = z * left
            left *= np.sqrt(1 - z * z)
        factor[i, i] = left
    return factor


@routine
def _factor_adjoint(partial: Vector, factor: Matrix, factor_bar: Matrix) -> Vector:
    partial_bar = np.empty(len(partial))
    for i in range(len(factor)):
        left, later = factor[i, i], factor_bar[i, i] * factor[i, i]
        for j in range(i - 1, -1, -1):
            z = partial[i * (i - 1) // 2 + j]
            left /= np.sqrt(1 - z * z)
            partial_bar[i * (i - 1) // 2 + j] = factor_bar[i, j] * left - later * z / (1 - z * z)
            later += factor_bar[i, j] * factor[i, j]
    return partial_bar


@_factor.pullback
def _(inputs: Sequence, outputs: Sequence, cotangents: Sequence) -> list:
    return [_factor_adjoint(inputs[0], *outputs, *cotangents), None]

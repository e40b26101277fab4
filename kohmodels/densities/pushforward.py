"""The distribution of f(ξ) plus normal noise, from f's values on fixed nodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from kohmodels.densities.grids import Grid
from kohmodels.densities.samples import Sample
from kohmodels.graphs.routines import Array, Matrix, Vector, namespace

_IS_NORMAL = {"hermite": True, "legendre": False}


@dataclass(frozen=True)
class Pushforward:
    r"""The density of each of several observations, with the germ integrated out.

    .. math:: p(y_i) = \int N(y_i;\, f_i(\xi),\, v_i)\, \pi(\xi)\, d\xi

    With one or two germs an interpolant of f is integrated. It continues as a straight line beyond
    a normal germ's outer nodes, and the noise sd has a floor of about 1e-5 of f's spread. With more
    germs the result is a kernel density estimate, exact only for a linear f of normal germs.

    Parameters
    ----------
    families
        For each independent entry of ξ, ``"hermite"`` (standard normal) or ``"legendre"``
        (uniform on [−1, 1]).
    level
        From 0 to ``MAX_LEVEL``. The change to the next level estimates a level's error.
    """

    families: tuple[str, ...]
    level: int

    MAX_LEVEL: ClassVar[int] = 5

    def __post_init__(self) -> None:
        if not self.families or not set(self.families) <= set(_IS_NORMAL):
            raise ValueError(
                f"families must hold one or more of {list(_IS_NORMAL)}, got {self.families!r}"
            )
        if self.level not in range(self.MAX_LEVEL + 1):
            raise ValueError(f"level must be from 0 to {self.MAX_LEVEL}, got {self.level!r}")

    @cached_property
    def nodes(self) -> Matrix:
        """The germ values at which f is needed, shape (Q, d)."""
        return self._method.nodes

    def log_density(self, values: Array, y: Array, variance: Array) -> Array:
        """Return log p(yᵢ), given f on the nodes, shape (Q, N), and y and v, shape (N,).

        Arrays give an array. Tensors give a tensor, differentiable in all three arguments.
        """
        xp = namespace(values, y, variance)
        convert = np.asarray if xp is np else xp.as_tensor
        return self._method.log_density(convert(values), convert(y), convert(variance))

    def cdf(self, values: Matrix, y: Vector, variance: Vector) -> Vector:
        """Return P(Yᵢ ≤ yᵢ), for NumPy arrays shaped as in :meth:`log_density`."""
        return self._method.cdf(np.asarray(values), np.asarray(y), np.asarray(variance))

    @cached_property
    def _method(self) -> Grid | Sample:
        normal = tuple(_IS_NORMAL[family] for family in self.families)
        return (Grid if len(normal) <= 2 else Sample)(normal, self.level)

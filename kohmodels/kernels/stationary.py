"""Kernels that depend on the distance between points alone."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from kohmodels.graphs.routines import Array, namespace
from kohmodels.graphs.trees import changed
from kohmodels.kernels import blocks
from kohmodels.kernels.base import Kernel, as_names
from kohmodels.kernels.scales import Scales, checked, stated
from kohmodels.priors import Prior, is_distribution

# With a half-normal amplitude of scale 1, δ is a product of two standard normals. This is the 99%
# point of its absolute value, whose density is 2 K₀(z) / π.
_RARE_SIZE = 3.6042


@dataclass(frozen=True, eq=False)
class Stationary(Kernel):
    """k(x, x') = a² ρ(r), with r² = Σ ((xⱼ − x'ⱼ) / ℓⱼ)².

    Parameters
    ----------
    amplitude
        The sd a of the process, in y's units: a number or a prior. The default is half-normal,
        with the sd of y as its scale, or the simulator's misfit if that is larger.
    length
        The lengths ℓ, in each input's units: a number, a prior, or one of either for each input.
        The default is log-normal about half the input's range, with a log sd of 0.8.
    inputs
        The names (or numbers) of the columns of x that the process depends on.
    """

    amplitude: Any = None
    length: Any = None
    _: KW_ONLY
    inputs: Any = None

    profile: ClassVar[int]
    half_distance: ClassVar[float]  #: Where ρ falls to ½

    def __post_init__(self) -> None:
        amplitude, length = checked(self.amplitude, "amplitude"), checked(self.length, "length")
        self.__dict__.update(amplitude=amplitude, length=length, inputs=as_names(self.inputs))

    @classmethod
    def within(cls, size: float, changes_over: Sequence, *, inputs: Any = None) -> Self:
        """Return the kernel for "δ stays within ±size, and changes over distances from b to c".

        At any x, |δ| exceeds `size` with probability 1%. The distance at which δ's correlation
        falls to ½ lies between b and c with probability 90%. `changes_over` is (b, c), or one such
        pair for each input.
        """
        size, ends = checked(size, "size"), checked(changes_over, "changes_over")
        if not isinstance(size, np.ndarray) or not isinstance(ends, np.ndarray):
            raise TypeError("size and changes_over must be numbers")
        if ends.shape[-1:] != (2,) or not np.all(ends[..., 0] < ends[..., 1]):
            raise ValueError(f"changes_over must be (b, c) with b < c, got {changes_over}")
        low, high = np.log(ends / cls.half_distance).T
        length = pm.LogNormal.dist((low + high) / 2, (high - low) / (2 * special.ndtri(0.95)))
        return cls(pm.HalfNormal.dist(size / _RARE_SIZE), length, inputs=inputs)

    def bind(self, scales: Scales) -> tuple[Self, ...]:
        axes, amplitude = scales.axes(self.inputs), scales.amplitude(self.amplitude)
        median = scales.length_share * scales.spans[axes if len(axes) > 1 else axes[0]]
        length = scales.length(self.length, median, [scales.inputs[axis] for axis in axes])
        length = length if len(axes) > 1 else length[..., None]
        if axes != list(range(len(scales.inputs))):  # Along the others, it never changes.
            everywhere = pt.full((*scales.size.shape, len(scales.inputs)), np.inf, "float64")
            length = everywhere[..., axes].set(length)
        return tuple(
            changed(self, amplitude=amplitude[k], length=length[k]) for k in scales.outputs
        )

    def stated(self, points: TensorVariable) -> Self:
        length = pt.broadcast_to(stated(self.length), (points.shape[1],))
        return changed(self, amplitude=stated(self.amplitude, 1.0), length=length)

    def block(self, rows: Array, columns: Array | None = None) -> Array:
        symmetric = columns is None
        others = rows if symmetric else columns
        return blocks.covariance(
            rows, others, self.amplitude, self.length, self.profile, int(symmetric)
        )

    def variance(self, points: Array) -> Array:
        return self.amplitude**2 * namespace(points, self.amplitude).ones(points.shape[0])

    @property
    def shape_length(self) -> tuple[Array, Callable[[float], Kernel]]:
        return self.length[0], lambda ell: changed(self, amplitude=1.0, length=np.array([ell]))


class SquaredExponential(Stationary):
    """Infinitely smooth: ρ(r) = exp(−r² / 2). A paper's exp(−(d/ψ)²) has ψ = √2 × `length`."""

    profile = blocks.SQUARED_EXPONENTIAL
    smoothness = np.inf
    half_distance = 1.17741

    @property
    def resolution(self) -> tuple[Array, Array, int]:
        return self.amplitude, self.length, 0

    @property
    def factors(self) -> tuple[Kernel, Kernel]:
        second = changed(self, amplitude=1.0, length=self.length[1:])
        return changed(self, length=self.length[:1]), second

    def is_resolved_above(self, shortest: Array) -> bool:
        lengths = Prior(self.length).draws if is_distribution(self.length) else self.length
        if not isinstance(lengths, np.ndarray):
            return True
        lengths = np.median(lengths, axis=0) if is_distribution(self.length) else lengths
        return bool(np.all(lengths > shortest))


class Matern52(Stationary):
    """Twice differentiable: ρ(r) = (1 + √5 r + 5r² / 3) exp(−√5 r)."""

    profile = blocks.MATERN_52
    smoothness = 2
    half_distance = 1.04212


class Matern32(Stationary):
    """Once differentiable: ρ(r) = (1 + √3 r) exp(−√3 r)."""

    profile = blocks.MATERN_32
    smoothness = 1
    half_distance = 0.96899

"""Kernels that depend on the distance between points alone."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from kohmodels.graphs.routines import Array, namespace
from kohmodels.graphs.store import stored
from kohmodels.graphs.trees import changed
from kohmodels.kernels import blocks
from kohmodels.kernels.base import Kernel, Scales, as_names
from kohmodels.priors import (
    Jeffreys,
    OnVariance,
    Prior,
    check_scale,
    is_distribution,
    register_scale,
)

# The default length is log-normal: its median is this share of the span, and this is its log sd.
_LENGTH_SHARE, _LENGTH_SPREAD = 0.5, 0.8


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

    def __post_init__(self) -> None:
        for name in ("amplitude", "length"):
            spec = getattr(self, name)
            if isinstance(spec, Jeffreys):
                raise ValueError(
                    f"a Jeffreys prior on a kernel's {name} makes the posterior improper, since "
                    "the data cannot rule out its extremes. Use a proper prior, or the default"
                )
            object.__setattr__(self, name, check_scale(spec, f"the kernel's {name}"))
        object.__setattr__(self, "inputs", as_names(self.inputs))

    def bind(self, scales: Scales) -> tuple[Self, ...]:
        outputs = scales.size.shape
        amplitude = register_scale(
            f"{scales.name}_amplitude",
            self.amplitude,
            pm.HalfNormal.dist(stored(scales.size)),
            scales.start,
            scales.output_dims,
        )
        median = _LENGTH_SHARE * (scales.spans if scales.input_dims else scales.spans[0])
        length = register_scale(
            f"{scales.name}_length",
            self.length,
            pm.LogNormal.dist(stored(np.log(median)), _LENGTH_SPREAD),
            np.broadcast_to(median, outputs + np.shape(median)),
            scales.output_dims + scales.input_dims,
        )
        length = length if scales.input_dims else length[..., None]
        return tuple(
            changed(self, amplitude=amplitude[index], length=length[index])
            for index in np.ndindex(outputs)
        )

    def block(self, rows: Array, columns: Array | None = None) -> Array:
        symmetric = columns is None
        others = rows if symmetric else columns
        return blocks.covariance(
            rows, others, self.amplitude, self.length, self.profile, int(symmetric)
        )

    def variance(self, points: Array) -> Array:
        return self.amplitude**2 * namespace(points, self.amplitude).ones(points.shape[0])

    def full(self, X: Any, Xs: Any = None, **derivatives: Any) -> Array:
        return Kernel.full(self._known(X), X, Xs, **derivatives)

    def diag(self, X: Any) -> Array:
        return Kernel.diag(self._known(X), X)

    def _known(self, X: Any) -> Self:
        """Return this kernel with a length for each input, as ``pm.gp`` needs it."""
        amplitude: Any = 1.0 if self.amplitude is None else self.amplitude
        for value in (amplitude, self.length):
            if (
                value is None
                or isinstance(value, OnVariance)
                or (is_distribution(value) and not value.name)
            ):
                raise TypeError(
                    "as a pm.gp covariance, a kernel takes numbers or the model's own variables "
                    f"for its amplitude and length, not priors or defaults; got {value!r}"
                )
        length = pt.broadcast_to(pt.as_tensor(self.length), (self._points(X).shape[1],))
        return changed(self, amplitude=pt.as_tensor(amplitude), length=length)


class SquaredExponential(Stationary):
    """Infinitely smooth: ρ(r) = exp(−r² / 2). A paper's exp(−(d/ψ)²) has ψ = √2 × `length`."""

    profile = blocks.SQUARED_EXPONENTIAL
    smoothness = np.inf

    @property
    def resolution(self) -> tuple[Array, Array]:
        return self.amplitude, self.length

    def is_resolved_above(self, shortest: float) -> bool:
        lengths = Prior(self.length).draws if is_distribution(self.length) else self.length
        return not isinstance(lengths, np.ndarray) or bool(np.median(lengths) > shortest)


class Matern52(Stationary):
    """Twice differentiable: ρ(r) = (1 + √5 r + 5r² / 3) exp(−√5 r)."""

    profile = blocks.MATERN_52
    smoothness = 2


class Matern32(Stationary):
    """Once differentiable: ρ(r) = (1 + √3 r) exp(−√3 r)."""

    profile = blocks.MATERN_32
    smoothness = 1

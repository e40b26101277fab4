"""The scale on which error is added to a parameter."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from kohmodels.graphs.routines import Array

SCALES = ("linear", "log", "logit")
_FAR = 1e100  # Stands in for infinity, which would spoil gradients.


@dataclass(frozen=True, eq=False)
class Link:
    """Λ = g⁻¹(g(λ) + δ), for a parameter whose prior lies between `lower` and `upper`.

    g is the identity, log |λ − c| or the logit of λ's place between the bounds. The origin c is
    the prior's bound if it has just one, and otherwise 0.
    """

    scale: str
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def choose(
        cls, name: str, scale: str | None, support: tuple[np.ndarray, np.ndarray], confined: bool
    ) -> "Link":
        """Check the user's choice. A `confined` error keeps itself inside the support."""
        lower, upper = support
        two_sided = np.all(np.isfinite(lower) & np.isfinite(upper))
        if scale is None and not confined and np.any(np.isfinite(lower) | np.isfinite(upper)):
            raise ValueError(
                f"the prior of {name!r} lies between {lower} and {upper}, and an unbounded error "
                f"would leave that range. Choose scale={'logit' if two_sided else 'log'!r} or a "
                "Uniform embedding to stay inside it, or scale='linear' to allow that (the scales "
                "are 'linear', 'log' and 'logit')"
            )
        if scale == "logit" and not two_sided:
            raise ValueError(f"scale='logit' needs a prior on {name!r} with two finite bounds")
        if scale == "log" and confined and two_sided and np.any((lower < 0) & (upper > 0)):
            raise ValueError(
                f"the prior of {name!r} allows both signs, so its bounds have no place on the log "
                "scale. Use scale='linear' or 'logit'"
            )
        return cls(scale or "linear", lower, upper)

    def shift(self, centre: Array, error: Array) -> Array:
        """Return Λ."""
        if self.scale == "linear":
            return centre + error
        if self.scale == "log":
            return self._origin + (centre - self._origin) * pt.exp(error)
        return self.lower + (self.upper - self.lower) * pt.sigmoid(self(centre) + error)

    def __call__(self, value: Array) -> Array:
        """Return g(value)."""
        if self.scale == "linear":
            return pt.as_tensor(value)
        if self.scale == "log":
            return pt.log(pt.abs(value - self._origin))
        return pt.log(value - self.lower) - pt.log(self.upper - value)

    def log_slope(self, value: Array) -> Array:
        """Return log |g'(value)|, up to a constant."""
        if self.scale == "logit":
            return -pt.log(value - self.lower) - pt.log(self.upper - value)
        return -self(value) if self.scale == "log" else 0.0

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The range of g over the support."""
        if self.scale == "linear":
            return self.lower, self.upper
        if self.scale == "logit":
            return np.full_like(self.lower, -np.inf), np.full_like(self.upper, np.inf)
        low, high = self.lower - self._origin, self.upper - self._origin
        with np.errstate(divide="ignore"):
            return np.log(np.abs(np.clip(0, low, high))), np.log(np.maximum(-low, high))

    @property
    def is_limited(self) -> bool:
        """Whether some error would take Λ out of the support."""
        return bool(np.isfinite(self.limits).any())

    def gaps(self, value: Array) -> tuple[Array, Array]:
        """Return how far g(value) is from each of its limits."""
        low, high = np.clip(self.limits, -_FAR, _FAR)
        return self(value) - low, high - self(value)

    @property
    def _origin(self) -> np.ndarray:
        below, above = np.isfinite(self.lower), np.isfinite(self.upper)
        return np.where(below & ~above, self.lower, np.where(above & ~below, self.upper, 0.0))


def room_of(links: Mapping[str, Link], centres: Mapping[str, Array]) -> Array | None:
    """Return each entry's largest |δ| that keeps Λ in the support, or None if any δ does."""
    if not any(link.is_limited for link in links.values()):
        return None
    return pt.concatenate([pt.minimum(*g.gaps(centres[name])).ravel() for name, g in links.items()])

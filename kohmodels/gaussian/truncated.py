"""The truncated multivariate normal, as a PyMC distribution."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from kohmodels.gaussian.boxes import draw_in_box, log_box_mass
from kohmodels.gaussian.conditioning import condition, log_density
from kohmodels.gaussian.sequential import into_box, out_of_box

#: The standard error allowed in the logarithm of the normalising constant.
MASS_TOLERANCE = 3e-3


class TruncatedMvNormalRV(SymbolicRandomVariable):
    name = "truncated_mv_normal"
    extended_signature = "[rng],[size],(q),(q,q),(q),(q),(),(q),(q,q)->[rng],(q)"
    _print_name = ("TruncatedMvNormal", r"\operatorname{TruncatedMvNormal}")

    @classmethod
    def rv_op(
        cls, *parameters: TensorVariable, size: Any = None, rng: Any = None
    ) -> TensorVariable:
        rng = pt.random.shared_rng(seed=None) if rng is None else rng
        size = normalize_size_param(size)
        inner = [parameter.type() for parameter in parameters]
        next_rng, seeds = pt.random.integers(0, 2**53, size=size, rng=rng, return_next_rng=True)
        draws = draw_in_box(seeds.ravel(), *inner[:4]).reshape((*seeds.shape, inner[0].shape[0]))
        draws = pt.specify_shape(draws, (*seeds.type.shape, *inner[0].type.shape))
        return cls([rng, size, *inner], [next_rng, draws])(rng, size, *parameters)


class TruncatedMvNormal(Continuous):
    r"""A multivariate normal confined to a box, and normalised.

    .. math:: p(v) = \frac{N(v; \mu, \Sigma)}{P(l < V < u)}, \qquad l < v < u

    The constant is integrated by tilted quasi-Monte Carlo, to a standard error of 0.003 in its
    logarithm. Forward draws are exact.

    Parameters
    ----------
    mu, cov
        The mean (q,) and covariance (q, q) before truncation.
    lower, upper
        The bounds, which may be infinite.
    log_mass
        :math:`\log P(l < V < u)`, where a cheaper formula is known.
    guide
        A mean and covariance against which samplers see `v` whitened; by default `mu` and `cov`.
        It changes the sampler's geometry, never the density.
    """

    rv_type = TruncatedMvNormalRV
    rv_op = TruncatedMvNormalRV.rv_op

    @classmethod
    def dist(
        cls,
        mu: Any,
        cov: Any,
        lower: Any = -np.inf,
        upper: Any = np.inf,
        *,
        log_mass: Any = None,
        guide: Sequence | None = None,
        **kwargs: Any,
    ) -> TensorVariable:
        cov = pt.as_tensor(cov).astype("float64")
        vectors = [pt.as_tensor(value).astype("float64") for value in (mu, lower, upper)]
        if cov.ndim != 2 or any(vector.ndim > 1 for vector in vectors):
            raise ValueError("cov must be one matrix, and mu, lower and upper numbers or vectors")
        mu, lower, upper = [v if v.ndim else pt.full(cov.shape[0], v) for v in vectors]
        if log_mass is None:
            log_mass = log_box_mass(mu, cov, lower, upper, MASS_TOLERANCE)[0]
        extras = [pt.as_tensor(value) for value in (log_mass, *(guide or (mu, cov)))]
        return super().dist([mu, cov, lower, upper, *extras], **kwargs)

    def support_point(  # type: ignore[misc]
        rv: TensorVariable, size: TensorVariable, *parameters: TensorVariable
    ) -> TensorVariable:
        shape = parameters[0].shape if rv_size_is_none(size) else (*size, parameters[0].shape[0])
        return Whitened().backward(pt.zeros(shape), *parameters)

    def logp(value: TensorVariable, *parameters: TensorVariable) -> TensorVariable:  # type: ignore[misc]
        mu, cov, lower, upper, log_mass = parameters[:5]
        if value.ndim == 1:
            fused = condition((value - mu)[None], cov, 0)
            normal = log_density(fused.logdet, fused.gram[0, 0], value.shape[0])
        else:
            normal = pm.logp(pm.MvNormal.dist(mu, cov), value)
        inside = pt.all((lower <= value) & (value <= upper), axis=-1)
        return pt.switch(inside, normal - log_mass, -np.inf)


class Whitened(Transform):
    """Maps standard normal coordinates into the box, by the guide's conditional quantiles."""

    name = "whitened"
    ndim_supp = 1

    def forward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        return _like(out_of_box(*self._arguments(value, inputs)), value)

    def backward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        return _like(into_box(*self._arguments(value, inputs))[0], value)

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        return _like(into_box(*self._arguments(value, inputs))[1], pt.as_tensor(value)[..., 0])

    @staticmethod
    def _arguments(value: TensorVariable, inputs: Sequence) -> tuple:
        lower, upper, _, mean, covariance = inputs[-5:]
        value = pt.as_tensor(value)
        rows = value[None] if value.ndim == 1 else value.reshape((-1, value.shape[-1]))
        return rows, mean, covariance, lower, upper


def _like(rows: TensorVariable, template: TensorVariable) -> TensorVariable:
    template = pt.as_tensor(template)
    result = rows[0] if template.ndim < rows.ndim else rows.reshape(template.shape)
    return pt.specify_shape(result, template.type.shape)


@_default_transform.register(TruncatedMvNormalRV)
def _(op: TruncatedMvNormalRV, rv: TensorVariable) -> Transform:
    return Whitened()

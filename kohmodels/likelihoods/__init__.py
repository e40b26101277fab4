"""How observations are compared with a simulator whose parameters are random."""

from kohmodels.likelihoods.base import Likelihood
from kohmodels.likelihoods.joint import Joint, JointGaussian
from kohmodels.likelihoods.marginal import Marginal
from kohmodels.likelihoods.moments import ABC, FromMoments, MarginalGaussian

__all__ = [
    "ABC",
    "FromMoments",
    "Joint",
    "JointGaussian",
    "Likelihood",
    "Marginal",
    "MarginalGaussian",
]

"""Model error inside the simulator's parameters: each embedding maps a germ to their values."""

from kohmodels.embeddings.accuracy import QuadratureWarning
from kohmodels.embeddings.base import Embedding
from kohmodels.embeddings.categorical import Categorical
from kohmodels.embeddings.field import Field
from kohmodels.embeddings.forms import Chaos, Gaussian, Uniform

__all__ = ["Categorical", "Chaos", "Embedding", "Field", "Gaussian", "QuadratureWarning", "Uniform"]

"""Stand-ins for the posterior, on which a quadrature is checked before any sampling."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt

from kohmodels.embeddings.accuracy import moments_of
from kohmodels.embeddings.propagation import Propagation
from kohmodels.graphs.evaluation import batched
from kohmodels.graphs.routines import Array
from kohmodels.graphs.trees import changed
from kohmodels.polynomials import Projection

_TRIALS, _KEPT = 48, 3
_PLAUSIBLE = 3.0  # In log likelihood, below the best trial.
_MARGIN = 1.2


@dataclass(frozen=True)
class Probes:
    """The widest spreads that explain the pilot's misfit about as well as any, at the pilot's λ."""

    propagation: Propagation
    best: Mapping[str, Any]
    y: np.ndarray
    noise: np.ndarray

    def __call__(self, tensors: Callable[[Propagation], list[Array]]) -> list[np.ndarray]:
        """Evaluate some functions of the propagation at each probe."""
        return self._evaluate(tensors, self._spreads)

    @cached_property
    def _spreads(self) -> np.ndarray:
        perturbations, families = self.propagation.embedded.perturbations, self.propagation.families
        guess, low, high = (
            np.concatenate([[], *(getattr(each.range, field) for each in perturbations)])
            for field in ("guess", "low", "high")
        )
        rng = np.random.default_rng(0)
        together, apart = (
            rng.uniform(-1, 0.6, (_TRIALS, 1)),
            rng.uniform(-0.7, 0, (_TRIALS, len(guess))),
        )
        trials = np.unique(
            np.clip(guess * 10 ** (together + apart * (len(guess) > 1)), low, high), axis=0
        )
        rule = Projection.smallest(families, 2 if len(families) < 16 else 1)
        mean, variance = self._evaluate(lambda each: moments_of(each, rule), trials)
        with np.errstate(all="ignore"):
            total = variance + self.noise + 1e-300
            cost = np.nan_to_num(
                (np.log(total) + (self.y - mean) ** 2 / total).sum(axis=1) / 2, nan=np.inf
            )
        plausible = trials[cost <= cost.min() + _PLAUSIBLE]
        widest = plausible[np.argsort(((plausible / guess) ** 2).sum(axis=1))[-_KEPT:]]
        return np.clip(_MARGIN * widest, low, high)

    def _evaluate(self, tensors: Callable, spreads: np.ndarray) -> list[np.ndarray]:
        embedded, sd = self.propagation.embedded, pt.tensor(shape=spreads.shape[1:])
        edges = pairwise(np.cumsum([0, *(len(each.labels) for each in embedded.perturbations)]))
        typical = changed(
            embedded,
            centres=self.best,
            perturbations=tuple(
                p.probe(sd[a:b]) for p, (a, b) in zip(embedded.perturbations, edges, strict=True)
            ),
            choices=tuple(
                changed(each, probabilities=np.full(len(each.options), 1 / len(each.options)))
                for each in embedded.choices
            ),
        )
        function = batched([sd], tensors(changed(self.propagation, embedded=typical)))
        results = [function(row[None]) for row in spreads]
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

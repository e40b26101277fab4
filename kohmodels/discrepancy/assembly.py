"""From what a user states of a discrepancy to a process for each output."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from kohmodels.data import Observations
from kohmodels.discrepancy import sketch
from kohmodels.discrepancy.constraints import Constraint
from kohmodels.discrepancy.domain import Domain
from kohmodels.discrepancy.facts import Facts
from kohmodels.discrepancy.knowledge import Knowledge
from kohmodels.discrepancy.process import Process
from kohmodels.discrepancy.sites import MOST_SITES, Sites, shortest_length
from kohmodels.graphs.routines import Array
from kohmodels.graphs.store import stored
from kohmodels.kernels import Kernel, SquaredExponential
from kohmodels.kernels.functionals import functionals
from kohmodels.kernels.scales import Scales


@dataclass(frozen=True)
class Assembly:
    """A discrepancy's statement, with the data that it applies to."""

    kernel: Kernel
    constraints: Sequence[Constraint]
    mean: Any
    chosen: Sequence[Hashable] | None
    name: str
    data: Observations

    @cached_property
    def domain(self) -> Domain:
        return Domain.for_kernel(self.data, self.kernel)

    @cached_property
    def outputs(self) -> list[int]:
        """The positions of the outputs that get a discrepancy."""
        if self.chosen is None:
            return list(self.data.rows)
        chosen = {self.data.position(name, "the discrepancy") for name in self.chosen}
        if not chosen or not chosen <= set(self.data.rows):
            raise ValueError(f"outputs must name observed outputs, got {list(self.chosen)}")
        return sorted(chosen)

    @cached_property
    def output_dims(self) -> tuple[str, ...]:
        """The dimension of an unknown that each output has, which this adds to the model."""
        if not self.data.outputs:
            return ()
        dim = "output" if self.outputs == list(self.data.rows) else f"{self.name}_output"
        pm.modelcontext(None).add_coord(dim, self.data.names(self.outputs))
        return (dim,)

    def mean_of(self, output: int) -> Any:
        """Return an output's prior mean: a number or a function."""
        means = self.mean
        if isinstance(means, Mapping):
            means = {self.data.position(name, "the mean"): mean for name, mean in means.items()}
            if extra := self.data.names(sorted(set(means) - set(self.outputs))):
                raise ValueError(f"the mean names {extra[0]!r}, which has no discrepancy")
            return means.get(output, 0.0)
        return means if output in self.outputs else 0.0

    def mean_at_data(self) -> np.ndarray:
        """Return the prior mean of δ at each observation."""
        places = self.data.x.points(self.domain.inputs)
        rows = self.data.rows.items()
        return np.concatenate(
            [self.domain.derivatives(self.mean_of(k), places[r]) for k, r in rows]
        )

    def processes(
        self,
        size: Mapping[int, float],
        start: Mapping[int, float],
        residuals: Mapping[int, Array] | None = None,
        dense: bool = False,
    ) -> dict[int, Process]:
        """Add the kernel's variables, and return each output's process, given its pins only.

        `size` scales each output's default amplitude, and `start` is a first guess at it. The
        `residuals` show how closely an interval's points must lie, or else the prior does.
        """
        domain, points = self.domain, self.domain.points(self.data.x)
        sites = [Sites.of(points[self.data.rows[k]]) for k in self.outputs]
        self._check_size(max(len(each.t) for each in sites), dense)
        groups = self._constraints_by_output()
        sizes, starts = (
            np.array([each[k] for k in self.outputs] if self.data.outputs else each[0])
            for each in (size, start)
        )
        frame = domain.inputs, domain.centre, domain.spans
        scales = Scales(
            self.name, *frame, sizes, starts, self.output_dims, domain.weight_columns(points)
        )
        processes = {}
        for k, kernel, where in zip(self.outputs, self.kernel.bind(scales), sites, strict=True):
            numeric = sketch.Sketch(kernel)
            if any(each.between is not None for each in groups[k]):
                table = functionals(points[self.data.rows[k]])
                numeric = (
                    sketch.fitted(kernel, table, residuals[k])
                    if residuals
                    else sketch.roughest(kernel, table)
                )
            elif groups[k]:
                numeric = sketch.typical(kernel)
            known = Knowledge.gather(groups[k], Facts(domain, numeric, self.mean_of(k)))
            pins = stored(known.values) if len(known.values) else None
            processes[k] = Process(kernel, where.stored(), domain, known, stored(known.table), pins)
        return processes

    def _constraints_by_output(self) -> dict[int, list[Constraint]]:
        groups: dict[int, list] = {k: [] for k in self.outputs}
        for constraint in self.constraints:
            k = self.outputs[0] if len(self.outputs) == 1 else None
            if constraint.output is not None:
                k = self.data.position(constraint.output, str(constraint))
            if k not in groups:
                names = self.data.names(self.outputs)
                raise ValueError(f"{constraint} needs output= to name one of {names}")
            groups[k].append(constraint)
        return groups

    def _check_size(self, count: int, dense: bool) -> None:
        if count <= MOST_SITES:
            return
        inputs = len(self.domain.inputs)
        shortest = shortest_length(inputs) * self.domain.spans
        smooth = inputs == 1 or (inputs == 2 and isinstance(self.kernel, SquaredExponential))
        if dense or not smooth or not self.kernel.is_resolved_above(shortest):
            raise ValueError(
                f"δ at {count} distinct points needs a dense covariance of {8e-9 * count**2:.1f} "
                f"GB, and the limit is {MOST_SITES} points. A squared exponential has no limit "
                f"while its length exceeds 1/{1 / shortest_length(1):.0f} of the range of one "
                f"input, or 1/{1 / shortest_length(2):.0f} of that of each of two. Otherwise "
                "round x, so that points become replicates"
            )

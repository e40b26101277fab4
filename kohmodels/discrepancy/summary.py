"""A discrepancy's share of a model's statement."""

from typing import Any

from kohmodels.discrepancy.assembly import Assembly
from kohmodels.statement import Facts, digest, facts_of


def summary(assembly: Assembly, rho: Any) -> Facts:
    """Return what was stated of δ. The user's functions count by their values at the data."""
    data, domain = assembly.data, assembly.domain
    facts = facts_of("kernel", assembly.kernel) | facts_of("rho", rho)
    if len(data.x.numeric()) > 1:
        facts["δ's inputs"] = ", ".join(map(str, domain.inputs))
    if domain.weights:
        places = data.x.points(domain.inputs)
        for number, weight in enumerate(domain.weights, 1):
            facts[f"scaling function {number}"] = digest(domain.derivatives(weight, places))
    return facts | {
        "δ's outputs": ", ".join(map(str, data.names(assembly.outputs))),
        "δ's mean": digest(assembly.mean_at_data()),
        "the constraints": "; ".join(sorted(set(_constraints(assembly)))),
    }


def _constraints(assembly: Assembly) -> list[str]:
    """Return a line for each point or interval, so that their grouping does not matter."""
    lines, inputs = [], assembly.domain.inputs
    for each in assembly.constraints:
        places = each.places(inputs) if each.between is None else each.between[None]
        along = f" along {inputs[each.axis(inputs)]}" if each.order and len(inputs) > 1 else ""
        output = f" of {each.output}" if len(assembly.outputs) > 1 else ""
        start = f"δ{'′' * each.order}{output}{along} {'at' if each.between is None else 'between'}"
        for place, *limits in zip(places, *each.limits(len(places)), strict=True):
            lines.append(f"{start} {_text(place)} within {_text(limits)}")
    return lines


def _text(values: Any) -> str:
    return "(" + ", ".join(f"{value + 0.0:.10g}" for value in values) + ")"

"""Frozen dataclasses that hold tensors, taken apart and put together again.

This is how one description of a model serves three uses: with the model's random variables, with
a sampler's value variables, and with the numbers of one posterior draw.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from pytensor.graph import Variable


class Tree:
    """Marks a dataclass whose fields, and the tuples and dicts in them, may hold tensors."""


@dataclasses.dataclass(frozen=True)
class _Slot:
    index: int


def split(tree: Any) -> tuple[Any, list[Variable]]:
    """Return a skeleton that holds no tensor, and the distinct tensors taken out of it."""
    slots: dict[Variable, _Slot] = {}
    skeleton = _map(tree, Variable, lambda tensor: slots.setdefault(tensor, _Slot(len(slots))))
    return skeleton, list(slots)


def join(skeleton: Any, values: Sequence) -> Any:
    """Fill a skeleton from :func:`split` with values in place of its tensors."""
    return _map(skeleton, _Slot, lambda slot: values[slot.index])


def changed[T](tree: T, **fields: Any) -> T:
    """Return a copy with some fields replaced, skipping the checks meant for users' arguments."""
    twin = object.__new__(type(tree))
    vars(twin).update(vars(tree), **fields)
    return twin


def _map(node: Any, leaf: type, function: Callable) -> Any:
    if isinstance(node, leaf):
        return function(node)
    if type(node) is tuple:
        return tuple([_map(item, leaf, function) for item in node])
    if type(node) is dict:
        return {key: _map(item, leaf, function) for key, item in node.items()}
    if isinstance(node, Tree):
        return changed(node, **_map(vars(node), leaf, function))
    return node

"""What the signature of a user's function says of its parameters."""

import inspect
from collections.abc import Callable


def accepted_by(function: Callable, names: list[str]) -> list[str]:
    """Return those of the names that ``f(x, **parameters)`` takes."""
    _, *rest = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in rest):
        return names
    return [name for name in names if name in {parameter.name for parameter in rest}]


def check_signature(function: Callable, names: list[str], what: str = "simulator") -> None:
    """Refuse a function that cannot be called with x and these names."""
    signature = inspect.signature(function)
    try:
        signature.bind(None, **dict.fromkeys(names))
    except TypeError as error:
        raise ValueError(
            f"the priors name {names}, but the {what} takes {signature}: {error}. "
            "It is called as f(x, **parameters), with a prior or a number for each parameter"
        ) from None

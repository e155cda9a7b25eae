"""Checks of the numbers and choices that users pass."""

import operator
from typing import Any, TypeVar, get_args

Choice = TypeVar("Choice")


def whole_number(name: str, value: Any, least: int = 0, most: int = 2**63 - 1) -> int:
    """Return `value` as an int, or raise an error that names the argument."""
    try:
        if isinstance(value, bool):  # It is most likely a flag in the wrong place.
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r:.80}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if number > most:
        raise ValueError(f"{name} must be at most {most}, not {number}")
    return number


def one_of(name: str, value: Choice, choices: object) -> Choice:
    """Return `value` if the `Literal` type `choices` has it, or raise an error that lists them."""
    if value not in get_args(choices):
        raise ValueError(f"{name} must be one of {get_args(choices)}, not {value!r:.80}")
    return value

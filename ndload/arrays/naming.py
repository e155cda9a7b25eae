"""Gives the arrays that an iterator is passed their names, and checks that they belong together."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ndload.arrays.source import Source
from ndload.engine.desc import default_names


def named(arrays: object, default_name: str) -> dict[str, Any]:
    """Return one array, a list of arrays, a dict of them or None as a new dict."""
    if arrays is None:
        return {}
    if isinstance(arrays, Mapping):
        return dict(arrays)
    # A list of numbers, or of lists of numbers, is one array.
    if isinstance(arrays, list | tuple) and all(map(_has_rows, arrays)):
        return dict(zip(default_names(default_name, len(arrays)), arrays, strict=True))
    return {default_name: arrays}


def _has_rows(value: object) -> bool:
    return isinstance(value, Source) or bool(getattr(value, "shape", ()))


def by_name(argument: str, value: object, names: Mapping[str, object]) -> dict[str, Any]:
    """Return an argument that is one value, or a dict of some, as a value for each name."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(names, value)
    if unknown := value.keys() - names.keys():
        raise ValueError(f"{argument} names {unknown.pop()!r}, but the arrays are {list(names)}")
    return dict.fromkeys(names) | dict(value)


def joined(data: dict[str, Any], label: dict[str, Any]) -> dict[str, Any]:
    """Return the named data and labels as one dict."""
    if not data:
        raise ValueError("data must hold at least one array")
    for name, value in label.items():
        if isinstance(value, int | np.integer):
            raise TypeError(f"the second argument is the labels; did you mean batch_size={value}?")
        if name in data:
            raise ValueError(f"data and label both have an array named {name!r}")
    return data | label


def common_length(fields: list[Any], advice: str = "") -> int:
    """Return the number of samples in each of `fields`, which have a `name` and a length."""
    first = fields[0]
    for other in fields:
        if len(other) != len(first):
            counts = f"{first.name!r} has {len(first)} samples but {other.name!r} has {len(other)}"
            raise ValueError(counts + advice)
    return len(first)

"""Lets JAX take a batch apart, so that a jitted function can be passed one whole."""

import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, Self

import numpy as np

# A compiled function depends on the values of these. All other attributes are its inputs.
STATIC = ("_data_fields", "_label_fields", "bucket_key", "num_graphs")
Structure = tuple[tuple[str, ...], tuple[tuple[str, Any], ...]]

_registered: set[type] = set()


class Pytree:
    """A class that JAX learns of when an instance is made after JAX has been imported."""

    def __new__(cls, *_: object, **__: object) -> Self:
        if cls not in _registered and "jax" in sys.modules:
            trees = import_module("jax").tree_util  # This waits if a thread is still importing it.
            with suppress(ValueError):  # Another thread came first.
                trees.register_pytree_node(cls, _flatten, partial(_unflatten, cls))
            _registered.add(cls)
        return super().__new__(cls)


def _flatten(record: Any) -> tuple[list[Any], Structure]:
    inputs = vars(record).copy()
    inputs.pop("_known", None)  # a cache
    if "_edge_ids" in inputs:
        inputs["_edge_ids"] = record.edge_ids
    if type(inputs.get("seed")) is int:  # JAX would take it for an int32, which is too small.
        inputs["seed"] = np.uint32(inputs["seed"])
    static = {name: inputs.pop(name) for name in STATIC if name in inputs}
    hashable = [(name, tuple(own) if type(own) is list else own) for name, own in static.items()]
    return list(inputs.values()), (tuple(inputs), tuple(hashable))


def _unflatten(kind: type, structure: Structure, values: list[Any]) -> Any:
    names, static = structure
    record: Any = object.__new__(kind)
    vars(record).update(zip(names, values, strict=True))
    vars(record).update(static)
    return record

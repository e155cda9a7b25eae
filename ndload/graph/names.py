"""The names of node types and relations, as users give them."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

Relation = tuple[str, str, str]

# A plain graph is kept as a typed one with this one node type and this one relation. Users' names
# cannot be empty, so they never clash with these.
UNTYPED = ""
PLAIN = (UNTYPED, UNTYPED, UNTYPED)


@contextlib.contextmanager
def naming(part: Relation | str) -> Iterator[None]:
    """Put the node type or relation that is at fault before an error's message."""
    try:
        yield
    except (IndexError, TypeError, ValueError) as error:
        if part not in (UNTYPED, PLAIN):
            error.args = (f"{part!r}: {error}",)
        raise


def are_names(names: Collection[object]) -> bool:
    return all(isinstance(name, str) and name != UNTYPED for name in names)


def as_mapping(value: object, name: str) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping | None):
        raise TypeError(f"for a HeteroGraph, {name} must be a dict, not a {type(value).__name__}")
    return value or {}


def find_type(kind: object, kinds: Collection[str]) -> str:
    """Return `kind` if it is a node type."""
    if not isinstance(kind, str) or kind not in kinds:
        raise ValueError(f"{kind!r} is not a node type; the graph has {list(kinds)}")
    return kind


def find_relation(key: object, relations: Collection[Relation]) -> Relation:
    """Return the relation that a triple or a name stands for."""
    if isinstance(key, tuple) and key in relations:
        return key
    matches = [relation for relation in relations if relation[1] == key]
    if not matches:
        raise ValueError(f"{key!r} is not a relation; the graph has {list(relations)}")
    if len(matches) > 1:
        raise ValueError(f"{key!r} could be any of {matches}; give the whole triple")
    return matches[0]


def by_relation(values: object, name: str, relations: Collection[Relation]) -> dict[Relation, Any]:
    """Return a dict whose keys are relations, in full."""
    given = as_mapping(values, name)
    named: dict[str, list[Relation]] = {}
    for relation in relations if given else ():
        named.setdefault(relation[1], []).append(relation)
    found = {find_relation(key, named.get(key, relations)): value for key, value in given.items()}
    if len(found) < len(given):
        raise ValueError(f"{name} has a relation both by its name and in full")
    return found

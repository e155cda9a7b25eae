"""Joins a list of separate graphs into the arrays of a `GraphSet`."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ndload._base.arguments import one_of
from ndload._base.arrays import as_array
from ndload.arrays.ragged import Ragged

Level = Literal["node", "edge", "graph"]
Lengths = Mapping[str, list[int | None]]  # By field, its rows in each graph; None for a scalar.

NODE_NAMES = ("x", "pos", "z")  # PyG's names for the features, places and elements of atoms
ADVICE = "Pass fields={name: 'node', 'edge' or 'graph'} with the fields to keep"


def flatten_graphs(graphs: Iterable[object], fields: Mapping[str, Level] | None) -> dict[str, Any]:
    """Return the arguments of `GraphSet`."""
    dicts = [_as_dict(graph, number) for number, graph in enumerate(graphs)]
    if fields is None:
        names = dict.fromkeys(name for graph in dicts for name in graph)
        levels = {name: _level_by_name(name) for name in names}
        for name in ("edge_index", "num_nodes"):
            levels.pop(name, None)
    else:
        levels = {name: one_of(f"fields[{name!r}]", fields[name], Level) for name in fields}
    columns = {name: _column(dicts, name) for name in levels}
    lengths = {name: [len(a) if a.ndim else None for a in own] for name, own in columns.items()}

    edges = _column(dicts, "edge_index")
    for number, ends in enumerate(edges):
        if ends.size and (ends.ndim != 2 or len(ends) != 2):
            raise ValueError(f"edge_index of graph {number} has shape {ends.shape}, not (2, edges)")
    counts = {"node": _count_nodes(dicts, levels, lengths), "edge": [a.size // 2 for a in edges]}
    arguments: dict[str, Any] = {
        "num_nodes": counts["node"],
        "num_edges": counts["edge"],
        "edge_index": np.hstack([a for a in edges if a.size] or [np.empty((2, 0), np.int64)]),
    }
    for name, arrays in columns.items():
        fits = [level for level, own in counts.items() if lengths[name] == own]
        if len({array.shape for array in arrays}) == 1:
            fits.append("graph")
        level = levels[name] or _only(fits, name)
        if level == "graph":
            if level not in fits:
                raise ValueError(f"the graph field {name!r} must have one shape in all graphs")
            arrays = [array if array.shape[:1] == (1,) else array[None] for array in arrays]
        elif level not in fits:
            number = list(map(operator.eq, lengths[name], counts[level])).index(False)
            raise ValueError(
                f"graph {number} has {counts[level][number]} {level}s, but its {level} field "
                f"{name!r} has shape {arrays[number].shape}. {ADVICE}"
            )
        arguments.setdefault(f"{level}_fields", {})[name] = _joined(arrays, name)
    return arguments


def _only(fits: list[str], name: str) -> str:
    """Return the one kind that a field's shapes fit."""
    if len(fits) != 1:
        raise ValueError(
            f"the shapes of {name!r} fit {' and '.join(fits) or 'no'} fields: a node or edge "
            f"field has a row for each, and a graph field has one shape in all. {ADVICE}"
        )
    return fits[0]


def _as_dict(graph: Any, number: int) -> Mapping[str, Any]:
    if isinstance(graph, Mapping):
        return graph
    if hasattr(graph, "edge_index") and hasattr(graph, "items"):  # PyG's Data
        return dict(graph.items()) | {"num_nodes": graph.num_nodes}
    raise TypeError(f"graph {number} is a {type(graph).__name__}, not a dict or PyG's Data")


def _level_by_name(name: str) -> Level | None:
    if name in NODE_NAMES or name.startswith("node_"):
        return "node"
    return "edge" if name.startswith("edge_") else None


def _column(dicts: list[Mapping[str, Any]], name: str) -> list[NDArray[Any]]:
    for number, graph in enumerate(dicts):
        if graph.get(name) is None:
            raise ValueError(f"graph {number} has no {name!r}")
    return [as_array(graph[name], repr(name)) for graph in dicts]


def _count_nodes(
    dicts: list[Mapping[str, Any]], levels: Mapping[str, Level | None], lengths: Lengths
) -> list[int]:
    if all("num_nodes" in graph for graph in dicts):
        return [graph["num_nodes"] for graph in dicts]
    for name, level in levels.items():
        if level == "node":
            pairs = zip(dicts, lengths[name], strict=True)
            return [graph.get("num_nodes", length or 0) for graph, length in pairs]
    raise ValueError(f"the graphs need 'num_nodes', or a field that shows it. {ADVICE}")


def _joined(arrays: list[NDArray[Any]], name: str) -> NDArray[Any]:
    try:
        return Ragged.from_list(arrays).values
    except (TypeError, ValueError) as error:
        raise type(error)(f"the graphs' {name!r} cannot be joined: {error}. {ADVICE}") from None

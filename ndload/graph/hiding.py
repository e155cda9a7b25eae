"""Which edges would give away whether a pair of nodes is linked."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ndload.graph.base import BaseGraph
from ndload.graph.checks import Ids
from ndload.graph.names import Relation, find_relation
from ndload.graph.times import LATEST

Relations = Relation | str | Sequence[Relation | str]


class Side(NamedTuple):
    """A relation that holds the pairs."""

    number: int
    is_reversed: bool  # It holds them from target to source.
    is_timed: bool  # Its edges have times, so those before a pair's own are history.
    holds_targets: bool  # It is the pairs' own relation, in their direction.


def sides_of(graph: BaseGraph, relation: Relation, reverses: Relations | None) -> list[Side]:
    """Return where the pairs of `relation` are to be hidden. `reverses` is the user's choice."""
    opposite = [key for key in graph._relations if (key[2], key[0]) == (relation[0], relation[2])]
    if reverses is None:
        # A relation within one type may hold both directions of an undirected edge.
        mirrors = [key for key in opposite if key == relation or _mirrors(graph, relation, key)]
    else:
        given = [reverses] if isinstance(reverses, str) or reverses in opposite else reverses
        mirrors = [find_relation(key, graph._relations) for key in given]
    if wrong := [key for key in mirrors if key not in opposite]:
        raise ValueError(f"{wrong[0]} does not lead from {relation[2]!r} to {relation[0]!r}")
    # Where a pair's reverse is hidden in its own relation, so are the mirrors of that reverse.
    forwards = mirrors if relation in mirrors else [relation]
    return [
        Side(number, is_reversed, edges.edge_times is not None, key == relation and not is_reversed)
        for is_reversed, keys in ((False, forwards), (True, mirrors))
        for number, (key, edges) in enumerate(graph._relations.items())
        if key in keys
    ]


def check_future(graph: BaseGraph, side: Side, src: Ids, dst: Ids, times: Ids) -> None:
    """Raise if earlier pairs would see later ones, as edges that have no times."""
    key = list(graph._relations)[side.number]
    if side.is_timed or key[0] in graph._node_times or key[2] in graph._node_times:
        return
    later = times > times.min(initial=LATEST)
    tails, heads = (dst, src) if side.is_reversed else (src, dst)
    if (graph._relations[key].finder.positions(tails[later], heads[later]) >= 0).any():
        raise ValueError(
            f"the pairs have times, but {key!r} holds them as edges without times, so it would "
            "show the future. Give that relation times too, or leave the pairs out of it."
        )


def _mirrors(graph: BaseGraph, relation: Relation, other: Relation) -> bool:
    """Whether `other` has the name that PyG gives a reverse, or just the same edges reversed."""
    if other[1] == f"rev_{relation[1]}" or relation[1] == f"rev_{other[1]}":
        return True
    edges, other_edges = graph._relations[relation], graph._relations[other]
    if len(edges.indices) != len(other_edges.indices):
        return False
    width = graph._sizes[relation[2]]
    keys = edges.indices.astype(np.int64) * width + edges.targets()
    reversed_keys = other_edges.targets() * width + other_edges.indices
    return np.array_equal(np.sort(keys), np.sort(reversed_keys))

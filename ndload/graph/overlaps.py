"""Relations that hold one another's edges. One without times would show the other's future."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ndload.graph.checks import Ids, StoredIds
from ndload.graph.edges import Edges
from ndload.graph.names import Relation, naming
from ndload.graph.times import as_times

Ends = tuple[StoredIds, StoredIds]  # The sources and the targets of a relation's edges.
Lists = dict[Relation, Ends]


PROBES = 256  # So many edges, evenly spread, stand for a relation, which may not fit in memory.
CHANCE = 1e-9  # An overlap that is likelier than this, as in a tiny graph, is an accident.


def check_untimed(relations: Mapping[Relation, Edges], sizes: Mapping[str, int]) -> None:
    """Raise if a relation without times is a part of one with times, in either direction.

    It cannot just share them: a purchase is a part of the views, but comes later.
    """
    timed = {key: edges for key, edges in relations.items() if edges.edge_times is not None}
    probed: dict[tuple[str, str], list[tuple[Relation, Ids]]] = {}
    for key, edges in relations.items():
        if timed and key not in timed and (count := len(edges.indices)):
            positions = np.linspace(0, count - 1, PROBES, dtype=edges.indptr.dtype)
            rows = edges.indptr.searchsorted(positions, "right") - 1
            targets = rows if edges.rows is None else edges.rows[rows]
            ends = np.array([edges.indices[positions], targets], np.int64)
            probed.setdefault((key[0], key[2]), []).append((key, ends))
            probed.setdefault((key[2], key[0]), []).append((key, ends[::-1]))
    # One look-up of all their first edges rules most out, however many relations there are.
    firsts = {kinds: np.stack([e[:, 0] for _, e in own], 1) for kinds, own in probed.items()}
    for key, edges in timed.items():
        if (kinds := (key[0], key[2])) not in probed:
            continue
        for number in np.flatnonzero(edges.finder.positions(*firsts[kinds]) >= 0):
            other, ends = probed[kinds][number]
            found = np.unique(edges.finder.positions(*ends))
            density = min(len(edges.indices) / (sizes[key[0]] * sizes[key[2]]), 1)
            if found[0] >= 0 and density ** len(found) < CHANCE:
                raise ValueError(
                    f"{other!r} has no times, but its edges are among those of {key!r}, so it "
                    "would show the future. Give it times too: early ones, if it was always known."
                )


def mirrored_times(
    lists: Lists, edge_times: Mapping[Relation, ArrayLike]
) -> dict[Relation, ArrayLike]:
    """Return times for the reverses that were given none, which would show the future."""
    untimed = [key for key in lists if edge_times.get(key) is None]
    timed: dict[tuple[object, ...], list[Relation]] = {}
    for key, times in edge_times.items():
        if untimed and times is not None:
            timed.setdefault(_signature(key[0], key[2], *lists[key]), []).append(key)
    found: dict[Relation, ArrayLike] = {}
    for reverse in untimed if timed else ():
        dst, src = lists[reverse]
        # The last relation that matches decides.
        for key in reversed(timed.get(_signature(reverse[2], reverse[0], src, dst), [])):
            if (places := _places_in(lists[key], (src, dst))) is not None:
                with naming(key):
                    found[reverse] = as_times(edge_times[key], "edge_times", len(src))[places]
                break
    return found


def _signature(source: str, target: str, src: StoredIds, dst: StoredIds) -> tuple[object, ...]:
    """What relations with the same edges in any order have in common, and few others do."""
    products = np.einsum("i,i", src, dst, dtype=np.int64)
    return source, target, len(src), int(src.sum()), int(dst.sum()), int(products)


def _places_in(edges: Ends, shuffled: Ends) -> slice | Ids | None:
    """Return the index that turns `edges` into `shuffled`, or None if they are other edges."""
    if all(map(np.array_equal, edges, shuffled)):
        return slice(None)
    places = np.empty(len(edges[0]), np.int64)
    places[np.lexsort(shuffled)] = np.lexsort(edges)  # This pairs the two in sorted order.
    moved = [ids[places] for ids in edges]
    return places if all(map(np.array_equal, moved, shuffled)) else None

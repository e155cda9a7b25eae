"""Induced subgraphs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ndload._core.idmap import IdMap
from ndload._core.induced import induced_edges
from ndload.graph.checks import as_nodes
from ndload.graph.subgraph import Subgraph

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ndload.graph.graph import Graph


def induced_subgraph(graph: Graph, nodes: ArrayLike) -> Subgraph:
    """See `Graph.subgraph`."""
    ids = as_nodes(nodes, graph.num_nodes, check=False)
    edges, pool = graph._edges, graph._pool
    try:
        id_map = graph._spare_maps.pop()
    except IndexError:
        id_map = IdMap(graph.num_nodes)
    pieces = induced_edges(edges.csr, ids, id_map, pool)
    graph._spare_maps.append(id_map)
    count = sum(piece.shape[1] for piece in pieces)
    found = np.concatenate(pieces, axis=1, out=pool.empty((3, count), np.int64))
    # The edges count as one hop that adds no nodes.
    return Subgraph(ids, found[:2], edges.lazy_ids(found[2]), [len(ids), 0], [count])

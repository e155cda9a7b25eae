"""What a type checker knows in a user's program. mypy checks this file, and nothing runs it."""

from typing import assert_type

import ndload


def subgraphs(plain: ndload.Graph, typed: ndload.HeteroGraph) -> None:
    assert_type(next(ndload.NeighborIter(plain, None, [1], 2)).subgraph, ndload.Subgraph)
    assert_type(next(ndload.LinkIter(typed, [0], [1], [1], 2)).subgraph, ndload.HeteroSubgraph)


def through_wrappers(plain: ndload.Graph) -> None:
    links = ndload.LinkIter(plain, [0], [1], [1], 2)
    for batch in ndload.PrefetchingIter(ndload.ResizeIter(links, 3)):
        assert_type(batch.subgraph, ndload.Subgraph)

"""Random walks."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING

import numpy as np

from ndload._core.arguments import whole_number
from ndload._core.walks import walk
from ndload.graph.checks import as_nodes, as_seed

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from ndload.graph.checks import Rng
    from ndload.graph.graph import Graph


def random_walks(
    graph: Graph, nodes: ArrayLike, length: int, *, p: float = 1.0, q: float = 1.0, rng: Rng = None
) -> NDArray[np.int64]:
    """See `Graph.random_walks`."""
    if graph._clock is not None:
        raise ValueError(
            "the graph has times, and a walk could cross edges from the future. To ignore the "
            "times, walk on Graph(graph.indptr, graph.indices, weights=graph.weights)."
        )
    starts = as_nodes(nodes, graph.num_nodes)
    length = whole_number("length", length, 0, (1 << 31) - 1)
    factors = _as_factor("p", p), _as_factor("q", q)
    walks: NDArray[np.int64] = graph._pool.empty((len(starts), length + 1), np.int64)
    walk(graph._edges.csr, starts, *factors, as_seed(rng), walks)
    return walks


def _as_factor(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 1e-100 <= float(value) <= 1e100:
        raise ValueError(f"{name} must be above 0 and finite, from 1e-100 to 1e100, not {value}")
    return float(value)

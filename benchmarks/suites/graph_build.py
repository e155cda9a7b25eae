"""Building a graph from an edge list

One thread groups int32 edges, in random order, by target. SciPy's `tocsr` also sorts each row and
merges repeated edges, so its grouping step, the private `coo_tocsr`, is timed alone too. Each
library carries the edges' numbers along.
"""

import numpy as np

from benchmarks.harness import Case, Contender


def edge_list(num_nodes, num_edges):
    return np.random.default_rng(0).integers(num_nodes, size=(2, num_edges), dtype=np.int32)


def ndload_build(num_nodes, num_edges):
    import ndload

    src, dst = edge_list(num_nodes, num_edges)

    def run():
        ndload.Graph.from_edges(src, dst, num_nodes=num_nodes)

    return run


def scipy_build(num_nodes, num_edges, merge):
    from scipy.sparse import _sparsetools, coo_array

    src, dst = edge_list(num_nodes, num_edges)
    numbers = np.arange(num_edges, dtype=np.int32)
    matrix = coo_array((numbers, (dst, src)), (num_nodes, num_nodes))

    def run():
        if merge:
            matrix.tocsr()
        else:
            out = np.empty(num_nodes + 1, np.int32), np.empty_like(src), np.empty_like(src)
            _sparsetools.coo_tocsr(num_nodes, num_nodes, num_edges, dst, src, numbers, *out)

    return run


def cases():
    contenders = [
        Contender("ndload", "ndload", ndload_build),
        Contender("SciPy", "ndload", scipy_build, {"merge": True}, "scipy"),
        Contender("SciPy, grouping alone", "ndload", scipy_build, {"merge": False}),
    ]
    for title, nodes, edges, rounds in (
        ("100M edges, 2.45M nodes", 2_450_000, 100_000_000, 2),
        ("2.2M edges, 170k nodes", 170_000, 2_200_000, 7),
    ):
        sizes = {"num_nodes": nodes, "num_edges": edges}
        yield Case(title, contenders, sizes.copy, rounds=rounds)

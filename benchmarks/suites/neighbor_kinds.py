"""Weighted, disjoint, temporal and typed neighbour sampling

One thread, 1,024 seeds and fanouts 15, 10, 5, on the graphs of the `neighbors` suite.
Weights are uniform in (0, 1]. Between half and all of the edges are visible at a seed's time.
The typed graphs have two node types and four relations, each with fanouts 8, 5, 3; there pyg-lib
returns each edge's CSR position, and ndload keeps it to look up the edge's id on first use.
"""

from benchmarks import graphs
from benchmarks.harness import Case
from benchmarks.samplers import GRAPHBOLT, NDLOAD, NDLOAD_TYPED, PYG_LIB, PYG_LIB_TYPED


def work(name, count, files=(), **arguments):
    def inputs():
        paths = {key: make(name) for key, make in {"csr": graphs.csr, **dict(files)}.items()}
        return {"fanouts": [15, 10, 5], "batch_size": 1024, "count": count} | paths | arguments

    return inputs


def cases():
    pair = [NDLOAD, PYG_LIB]
    times = {"times": graphs.edge_times}
    for name, count in ("large", 2), ("small", 4):
        yield Case(
            f"Weighted, {name}",
            [*pair, GRAPHBOLT],
            work(name, count // 2, {"weights": graphs.weights}),
            rounds=3,
        )
        yield Case(f"Disjoint, {name}", pair, work(name, count, flags=["disjoint"]))
        yield Case(f"Temporal, uniform, {name}", pair, work(name, count, times))
        yield Case(f"Temporal, most recent, {name}", pair, work(name, count, times, flags=["last"]))
        typed = work(name, count, {"csr": graphs.typed_csr}, fanouts=[8, 5, 3])
        yield Case(f"Typed, {name}", [NDLOAD_TYPED, PYG_LIB_TYPED], typed)

"""MXNet's graph operators

One thread, with new vertices for every call, on a SciPy csr array of 46,000 vertices and 2M edges:
about the most vertices that MXNet accepts. `max_num_vertices` is large enough for every sample.
MXNet runs with `NaiveEngine`, which spares it the hand-over to another thread.
"""

import os

import numpy as np

from benchmarks import graphs
from benchmarks.harness import Case, Contender, cached
from benchmarks.samplers import repeat

SIZE = 46_000


def small_enough():
    def write(path):
        indptr, indices = graphs.community_graph(SIZE, 2_000_000, np.random.default_rng(0))
        np.savez(path, indptr=indptr, indices=indices.astype(np.int64))

    return cached("contrib-csr.npz", write)


def operators(csr, operator, options, engine=None, **work):
    indptr, indices = graphs.load_csr(csr)
    parts = np.arange(len(indices)), indices, indptr
    weights = np.random.default_rng(1).random(SIZE, np.float32)
    if engine:
        os.environ["MXNET_ENGINE_TYPE"] = engine
        os.environ["OMP_NUM_THREADS"] = "1"
        from mxnet import nd

        contrib, wait = nd.contrib, nd.waitall
        graph = nd.sparse.csr_matrix(parts, shape=(SIZE, SIZE), dtype=np.int64)
        weights = nd.array(weights)
    else:
        from scipy.sparse import csr_array

        from ndload import contrib

        graph, wait = csr_array(parts, (SIZE, SIZE)), int
    function = getattr(contrib, operator)

    def convert(ids):
        ids = np.sort(ids) if operator == "dgl_subgraph" else ids
        return nd.array(ids, dtype=np.int64) if engine else ids

    def arguments(ids):
        ids = convert(ids)
        if operator == "dgl_graph_compact":
            vertices, edges, _ = contrib.dgl_csr_neighbor_uniform_sample(graph, ids, **options)
            size = int(vertices[-1].asscalar() if engine else vertices[-1])
            return (edges, vertices), {"graph_sizes": size, "return_mapping": False}
        rest = {"edge_id": (ids, ids), "dgl_adjacency": ()}.get(operator, (ids,))
        return (graph, weights, *rest) if "non_uniform" in operator else (graph, *rest), options

    def call(prepared):
        function(*prepared[0], **prepared[1])
        wait()
        return 1

    return repeat(call, indptr, convert=arguments, **work)


CONTENDERS = [
    Contender("ndload", "ndload", operators),
    Contender("MXNet", "mxnet", operators, {"engine": "NaiveEngine"}, "mxnet"),
]


def case(title, operator, batch_size, count, **options):
    work = {"operator": operator, "batch_size": batch_size, "count": count, "options": options}
    return Case(title, CONTENDERS, lambda: {"csr": small_enough()} | work)


def cases():
    for kind in "uniform", "non_uniform":
        operator = f"dgl_csr_neighbor_{kind}_sample"
        for seeds, count, limit in (1024, 4, SIZE), (32, 60, 4000):
            title = f"`{operator}`, {seeds:,} seeds, 2 hops of 10"
            options = {"num_hops": 2, "num_neighbor": 10, "max_num_vertices": limit}
            yield case(title, operator, seeds, count, **options)
        yield case(f"`{operator}`, 5 seeds, 1 hop of 2", operator, 5, 500)
    title = "`dgl_subgraph`, 4% of the vertices, with the mapping"
    yield case(title, "dgl_subgraph", SIZE // 25, 20, return_mapping=True)
    yield case("`edge_id`, 10,000 pairs", "edge_id", 10_000, 4)
    for seeds, count, limit in (1024, 2, SIZE), (5, 100, 200):
        options = {"num_hops": 2, "num_neighbor": 5, "max_num_vertices": limit}
        title = f"`dgl_graph_compact`, {seeds:,} seeds, 2 hops of 5"
        yield case(title, "dgl_graph_compact", seeds, count, **options)
    yield case("`dgl_adjacency`", "dgl_adjacency", 1, 4)

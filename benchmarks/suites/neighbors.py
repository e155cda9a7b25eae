"""Uniform neighbour sampling

One thread samples and relabels, with new seeds for every batch. Every library returns the CSR
position of each edge. DGL expands each node again at every layer, so it is compared by the time
for each sampled edge.

The graphs are synthetic. *Large* has 2.45M nodes and 114M edges, like ogbn-products, and *small*
170k and 2.2M, like ogbn-arxiv; both have log-normal degrees, communities and shuffled ids. *R-MAT*
has 2.1M nodes and 32M edges, with hubs of over 100,000 neighbours.
"""

from benchmarks import graphs
from benchmarks.harness import Case, Contender
from benchmarks.samplers import DGL, NDLOAD, PYG_LIB

FANOUTS = [15, 10, 5]


def work(name, **arguments):
    return lambda: {"csr": graphs.csr(name), "fanouts": FANOUTS, "batch_size": 1024} | arguments


def threads(csr, fanouts, batch_size, count, num_threads):
    from concurrent.futures import ThreadPoolExecutor

    import ndload

    indptr, indices = graphs.load_csr(csr)
    graph = ndload.Graph(indptr, indices)
    batches = graphs.seed_batches(indptr, batch_size, count)()
    pool = ThreadPoolExecutor(num_threads)

    def sample(seeds):
        return graph.sample_neighbors(seeds, fanouts).num_edges

    return lambda: len(list(pool.map(sample, batches)))


def cases():
    for name, count in ("large", 4), ("small", 12), ("R-MAT", 12):
        title = f"1,024 seeds, fanouts 15, 10, 5, {name}"
        yield Case(title, [NDLOAD, PYG_LIB], work(name, count=count))
        per_edge = work(name, count=count, per_edge=True)
        yield Case(f"{title}, per edge", [NDLOAD, DGL], per_edge)
        tiny = work(name, count=300, batch_size=32, fanouts=[10, 10])
        yield Case(f"32 seeds, fanouts 10, 10, {name}", [NDLOAD, PYG_LIB], tiny)
    for name, count in ("large", 64), ("small", 160):
        yield Case(
            f"Two threads, 1,024 seeds, {name}",
            [
                Contender("ndload", "ndload", threads, {"num_threads": 2}),
                Contender("ndload, one thread", "ndload", threads, {"num_threads": 1}),
            ],
            work(name, count=count),
        )

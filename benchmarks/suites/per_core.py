"""What one core loads

The time and the size of each batch of `NeighborIter` with `num_threads=0`, for 1,024 shuffled seeds
and fanouts 15, 10, 5. The large graph is that of the `neighbors` suite, and its features are 100
float32 for each node. The graph of a billion edges has 20 million nodes with 50 uniformly random
neighbours each. Its samples hardly overlap, which makes them as large as these fanouts allow.
"""

import numpy as np

from benchmarks.harness import Case, Contender
from benchmarks.suites.graph_loaders import FANOUTS, epoch, load, work


def large(with_features, **inputs):
    import ndload

    indptr, indices, x, _, seeds = load(**inputs)
    features = x if with_features else None
    graph = ndload.Graph(indptr, indices)
    return ndload.NeighborIter(graph, seeds, FANOUTS, 1024, features=features, num_threads=0)


def billion(nodes=20_000_000, degree=50):
    import ndload

    rng = np.random.default_rng(0)
    indices = rng.integers(nodes, size=nodes * degree, dtype=np.int32)
    graph = ndload.Graph(np.arange(nodes + 1) * degree, indices)
    seeds = rng.choice(nodes, 12 * 1024, replace=False)
    return ndload.NeighborIter(graph, seeds, FANOUTS, 1024, num_threads=0)


def timed(**inputs):
    return epoch(large(**inputs) if inputs else billion())


def counted(**inputs):
    batches = large(**inputs)
    return lambda: np.mean([batch.subgraph.num_nodes for batch in batches])


def cases():
    def case(title, prepare, inputs=dict, rounds=3, **keywords):
        return Case(title, [Contender("ndload", "ndload", prepare)], inputs, rounds, **keywords)

    def on_large(with_features):
        return lambda: work("large", 12, links=False)() | {"with_features": with_features}

    yield case("Large graph, sample", counted, on_large(False), 1, timed=False, unit="nodes")
    yield case("Large graph, sampling", timed, on_large(False))
    yield case("Large graph, sampling and features", timed, on_large(True))
    yield case("A billion edges, sampling", timed)

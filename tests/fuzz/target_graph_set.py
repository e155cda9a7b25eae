"""`GraphSet` files, read whole and mapped. The batches of one must hold its arrays."""

import io

import numpy as np

from ndload import GraphIter, GraphSet

WORDS = [b"node_fields", b"num_nodes", b"edge_index", b'"x"', b'"y"', b"null", b"[]", b"-1"]
MOST_NODES = 10**6  # A count needs no bytes in the file, and a batch has an entry for each node.


def seeds():
    structure = [2, 0, 3], [1, 0, 2], [[0, 0, 2], [1, 1, 0]]
    fields = {
        "node_fields": {"x": np.ones((5, 2), "f2")},
        "edge_fields": {"bond": np.arange(3, dtype="u1")},
        "graph_fields": {"y": [0.5, 1, 2]},
    }
    for graphs in GraphSet(*structure), GraphSet(*structure, **fields):
        graphs.save(file := io.BytesIO())
        yield file.getvalue()


def run(data, path):
    for mmap in True, False:
        graphs = GraphSet.load(path, mmap=mmap)
        if not len(graphs) or graphs.num_nodes.sum() > MOST_NODES:
            continue
        try:
            (batch,) = GraphIter(graphs, len(graphs), num_shapes=1, num_threads=0)
        except ValueError as error:  # A mapped set's edges are checked only here.
            assert mmap and "an edge at a node that it lacks" in str(error)
            continue
        for name, array in (graphs.node_fields | graphs.edge_fields | graphs.graph_fields).items():
            assert batch[name][: len(array)].tobytes() == array.tobytes()
        sources, targets = batch.batch[batch.edge_index]
        assert np.array_equal(sources, targets)

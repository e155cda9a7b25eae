"""Sizes beyond 32 bits, for real. Zeros that are never written take neither memory nor disk."""

import sys

import numpy as np
import pytest
import scipy.sparse

import ndload
from tests.files.holes import FileWithHoles

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs files with holes")
BIG = 2**31
MARKS = [0, BIG - 1, BIG, BIG + 2**24 - 1]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    vector = np.zeros(BIG + 2**24, np.uint8)
    vector[MARKS] = 1, 2, 3, 4
    arrays = {"vector": vector, "matrix": vector.reshape(-1, 2**12), "last": np.arange(3)}
    path = tmp_path_factory.mktemp("large") / "large.params"
    with FileWithHoles(path) as file:
        ndload.save(file, arrays)
    assert path.stat().st_size > 2**32
    yield path
    path.unlink()


def test_inspect(path):
    shapes = [info.shape for info in ndload.inspect(path)]
    assert shapes == [(BIG + 2**24,), (2**19 + 2**12, 2**12), (3,)]


def test_map(path):
    arrays = ndload.load(path, mmap=True)
    assert arrays["vector"][MARKS].tolist() == [1, 2, 3, 4]
    assert arrays["matrix"].flat[MARKS].tolist() == [1, 2, 3, 4]
    assert arrays["last"].tolist() == [0, 1, 2]


def test_load(path):
    arrays = ndload.load(path, names=["matrix", "last"])
    assert arrays["matrix"].flat[MARKS].tolist() == [1, 2, 3, 4]
    assert np.count_nonzero(arrays["matrix"]) == 4
    assert arrays["last"].tolist() == [0, 1, 2]


def test_batch_more_than_2_to_the_31_rows(path):
    vector = ndload.load(path, mmap=True)["vector"]
    with ndload.NDArrayIter(vector, batch_size=4) as batches:
        assert len(batches) == len(vector) // 4
        assert batches.load(np.array(MARKS), 0).data[0].tolist() == [1, 2, 3, 4]
    # Equal rows, so that a shuffled batch does not fetch the whole file.
    rows = np.broadcast_to(np.uint8(7), 2**33)
    with ndload.NDArrayIter(rows, batch_size=100, shuffle=True) as batches:
        batch = next(batches)
    assert batch.index.max() > 2**32 and len(set(batch.index)) == 100
    assert batch.data[0].tolist() == [7] * 100


def test_batch_rows_beyond_4_gib(path):
    matrix = ndload.load(path, mmap=True)["matrix"]
    parts = len(matrix) // 2
    with ndload.NDArrayIter(matrix, batch_size=2, num_parts=parts, part_index=parts - 1) as batches:
        (batch,) = batches
    assert batch.index[-1] == len(matrix) - 1
    assert batch.data[0][-1, -1] == 4


def test_sparse_arrays_with_a_huge_dimension():
    matrix = scipy.sparse.csr_array(([1.0], [2**33], [0, 0, 1]), (2, 2**34))
    rows = ndload.RowSparse([[5.0]], [2**33], (2**34, 1))
    for loaded in ndload.load_frombuffer(ndload.save_tobuffer([matrix, rows])):
        assert 2**34 in loaded.shape and loaded.indices.tolist() == [2**33]


def test_a_graph_with_more_than_2_to_the_31_edges(tmp_path):
    # Node 0 has 2**31 loops, and the edges of the others come after those.
    indices = np.zeros(BIG + 3, np.int32)
    indices[BIG:] = 2, 0, 1
    with FileWithHoles(tmp_path / "graph") as file:
        ndload.Graph(np.array([0, BIG, BIG + 2, BIG + 3]), indices).save(file)
    graph = ndload.Graph.load(tmp_path / "graph", mmap=True)
    (tmp_path / "graph").unlink()
    assert graph.num_edges == BIG + 3
    sample = graph.sample_neighbors([2], [5, 5, 8], rng=0)
    assert sorted(sample.nodes) == [0, 1, 2]
    assert sorted(sample.edge_ids[:3]) == [BIG, BIG + 1, BIG + 2]
    assert len(set(sample.edge_ids[3:])) == 8 and 2**28 < sample.edge_ids[3:].max() < BIG
    with ndload.NeighborIter(graph, [2], [1], 1, features=np.float32([10, 11, 12])) as batches:
        assert next(batches).data[0].tolist() == [12, 11]

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

import ndload
from ndload import NDArrayIter, Ragged, Source
from ndload._core.arrays.gather import DenseRows
from ndload._core.base.pool import Pool
from ndload.testing import check_iterator

X = np.arange(120, dtype=np.float32).reshape(40, 3)
SEQUENCES = [list(range(i, i + 1 + i % 7)) for i in range(40)]


class Wrapped(Source):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return self.rows.shape[0] if hasattr(self.rows, "shape") else len(self.rows)

    def take(self, index):
        if isinstance(self.rows, list):
            return [self.rows[i] for i in index]
        return self.rows[index]


class Shared(Wrapped):
    thread_safe = True


@pytest.mark.parametrize("kind", [Wrapped, Shared])
def test_a_source_keeps_every_promise(kind):
    check_iterator(lambda **options: NDArrayIter(kind(X), kind(X[:, 0]), 6, True, **options))


def test_shape_and_dtype_are_found_from_a_row():
    fields = {
        "dense": Wrapped(X),
        "sparse": Wrapped(scipy.sparse.csr_array(X)),
        "text": Wrapped([str(i) for i in range(40)]),
        "tokens": Ragged.from_list(SEQUENCES),
    }
    it = NDArrayIter(fields, batch_size=8, shuffle=True)
    assert [(desc.shape, desc.dtype) for desc in it.provide_data] == [
        ((8, 3), np.float32),
        ((8, 3), np.float32),
        ((8,), object),
        ((8, None), np.int64),
    ]
    for batch in it:
        assert np.array_equal(batch["dense"], X[batch.index])
        assert np.array_equal(batch["sparse"].toarray(), X[batch.index])
        assert batch["text"] == [str(i) for i in batch.index]
        assert [each.tolist() for each in batch["tokens"]] == [SEQUENCES[i] for i in batch.index]


def test_a_list_of_sources_is_several_fields():
    batch = next(NDArrayIter([Wrapped(X), X + 1], batch_size=4, dtype="f8"))
    assert np.array_equal(batch.data, [X[:4], X[:4] + 1])
    assert batch.data[0].dtype == np.float64


def test_an_empty_source_gives_no_batches():
    it = NDArrayIter(Wrapped(X[:0]), batch_size=4)
    assert list(it) == [] and it.provide_data[0].shape == (4, 3)


def test_a_source_that_loses_a_row_is_named():
    class Distinct(Wrapped):
        def take(self, index):
            return self.rows[index[index != 5]]

    it = NDArrayIter({"x": Distinct(X)}, batch_size=8)
    with pytest.raises(ValueError, match=r"Distinct.take, .*'x', returned 7 rows when asked for 8"):
        next(it)


def test_a_source_that_returns_no_rows_is_named():
    class Forgetful(Wrapped):
        def take(self, index):
            self.rows[index]

    with pytest.raises(TypeError, match=r"Forgetful.take, the source of 'data', must return"):
        NDArrayIter(Forgetful(X))


def test_a_source_cannot_change_the_index_of_its_batch():
    class Shifting(Wrapped):
        def take(self, index):
            index += 1
            return index

    batch = next(NDArrayIter(Shifting(X), X, 4))
    assert batch.index.tolist() == [0, 1, 2, 3] and np.array_equal(batch.label[0], X[:4])


def test_a_source_has_its_rows_first():
    with pytest.raises(ValueError, match="'data' is a Source, so its layout must begin with N"):
        NDArrayIter(Wrapped(X), layout="TN")


def test_a_source_pickles_its_mapped_arrays_by_path(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(100_000))
    source = Wrapped(np.load(tmp_path / "x.npy", mmap_mode="r"))
    pickled = pickle.dumps(NDArrayIter(source, batch_size=3))
    assert len(pickled) < 10_000
    assert next(pickle.loads(pickled))["data"].tolist() == [0, 1, 2]
    assert copy.copy(source).rows is source.rows


def test_sources_serve_as_the_features_and_labels_of_a_graph():
    graph = ndload.Graph.from_edges(np.arange(40), (np.arange(40) + 1) % 40)
    sources = {"features": Wrapped(X), "labels": Wrapped(X[:, 0]), "edge_features": Wrapped(-X)}
    for batch in ndload.NeighborIter(graph, None, [2], 8, shuffle=True, **sources):
        assert np.array_equal(batch.data[0], X[batch.subgraph.nodes])
        assert np.array_equal(batch.data[1], -X[batch.subgraph.edge_ids])
        assert np.array_equal(batch.label[0], X[batch.index, 0])


@pytest.mark.parametrize("width", [1, 32])
def test_batches_that_are_gathered_together_share_no_memory(width):
    x = np.zeros((20_000, width), np.float32)
    for batch in list(NDArrayIter(x, batch_size=256, shuffle=True))[:-1]:
        array = batch["data"]
        held = array if array.base is None else memoryview(array.base)
        assert held.nbytes <= 2 * array.nbytes


def test_the_kernel_refuses_rows_that_arrays_in_turns_do_not_have():
    first, empty = np.arange(6).reshape(3, 2), np.arange(6).reshape(3, 2)[:0]
    rows = DenseRows(first, 0, "x", Pool(), (empty,))
    assert rows.take_many([np.array([0, 4, 8])])[0].tolist() == [[0, 1], [4, 5], [2, 3]]
    for number in (-2, 1):
        with pytest.raises(IndexError, match=f"no row {number}"):
            rows.take_many([np.array([number])])
    for unlike in (first[:, :1], first[::2], first.astype("f8")):
        with pytest.raises(ValueError, match="not laid out alike"):
            DenseRows(first, 0, "x", Pool(), (unlike,))

"""Files and iterator states that version 0.1.0 wrote still mean the same."""

import numpy as np
import pytest
import scipy.sparse

import ndload
from ndload import recordio
from tests.stored import cases
from tests.stored.cases import FILES

mapped_or_not = pytest.mark.parametrize("mmap", [False, True])


@pytest.mark.parametrize("name", cases.ITERATORS)
def test_a_state_resumes_with_the_same_batches(name):
    cases.check_states(name)


def assert_edges(edge_ids, sources, targets, src, dst, wanted):
    assert sorted(edge_ids) == np.flatnonzero(wanted).tolist()
    assert np.array_equal(sources, src[edge_ids]) and np.array_equal(targets, dst[edge_ids])


@mapped_or_not
@pytest.mark.parametrize("name", cases.GRAPHS)
def test_a_graph_has_its_edges_and_their_values(name, mmap):
    graph = ndload.Graph.load(FILES / f"{name}.graph", mmap=mmap)
    targets = np.repeat(np.arange(cases.COUNT), np.diff(graph.indptr))
    assert_edges(graph.edge_ids, graph.indices, targets, cases.SRC, cases.DST, np.ones(90))
    for attribute in ("weights", "edge_times", "node_times"):
        expected = cases.GRAPHS[name].get(attribute)
        if expected is not None and attribute != "node_times":
            expected = expected[graph.edge_ids]
        np.testing.assert_equal(getattr(graph, attribute), expected)


@mapped_or_not
@pytest.mark.parametrize(
    ("name", "options", "wanted"),
    [
        ("typed", {}, np.ones(90)),
        ("typed_weighted", {}, cases.WEIGHTS > 0),
        ("typed_timed", {"times": np.full(29, 8)}, cases.TIMES <= 8),
    ],
)
def test_a_typed_graph_gives_its_edges(name, options, wanted, mmap):
    graph = ndload.HeteroGraph.load(FILES / f"{name}.graph", mmap=mmap)
    assert graph.num_nodes == {"user": cases.COUNT, "film": 29}
    assert graph.num_edges == {cases.RATES: 90, cases.FOLLOWS: 40}
    sample = graph.sample_neighbors(("film", np.arange(29)), [90], **options)
    users, films = sample.edge_index[cases.RATES]
    ends = sample.nodes["user"][users], sample.nodes["film"][films]
    assert_edges(sample.edge_ids[cases.RATES], *ends, cases.SRC, cases.DST, wanted)


@mapped_or_not
@pytest.mark.parametrize("name", cases.RAGGED)
def test_a_ragged_file_has_its_sequences(name, mmap):
    ragged = ndload.Ragged.load(FILES / f"{name}.ragged", mmap=mmap)
    for found, sequence in zip(ragged, cases.RAGGED[name], strict=True):
        np.testing.assert_array_equal(found, sequence, strict=True)


@mapped_or_not
def test_ndarray_files_have_their_arrays(mmap):
    named, listed = (ndload.load(FILES / name, mmap=mmap) for name in ("named.nd", "list.nd"))
    assert list(named) == list(cases.ARRAYS)
    for arrays in (named.values(), listed):
        for found, array in zip(arrays, cases.ARRAYS.values(), strict=True):
            if scipy.sparse.issparse(array):
                found, array = found.toarray(), array.toarray()
            np.testing.assert_array_equal(found, array, strict=True)


def test_records_are_found_by_position_and_by_key():
    records = recordio.RecordFile(FILES / "plain.rec")
    assert [bytes(record) for record in records] == list(cases.RECORDS.values())
    assert {key: bytes(records.read(key)) for key in records.keys} == cases.RECORDS


def test_image_records_have_their_pixels_and_labels():
    images = recordio.ImageRecords(FILES / "images.rec")
    assert len(images) == cases.COUNT
    for key, (image, label) in enumerate(images):
        assert image.shape == (6, 6, 3) and (image == key).all() and label == key % 3

import pickle

import numpy as np
import pytest

from ndload import FormatError, NDArrayIter, open_dataset
from ndload.datasets import parquet
from ndload.engine.plans import windows
from ndload.testing import check_iterator

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


@pytest.mark.parametrize("kept", [0, 1 << 20])
@pytest.mark.parametrize("nulls", [False, True])
def test_columns_come_side_by_side_and_are_decoded_once(tmp_path, monkeypatch, kept, nulls):
    monkeypatch.setattr("ndload.datasets.matrix.KEPT_BYTES", kept)
    numbers, row = np.random.default_rng(0).random((600, 4)), np.arange(600)
    columns = {"row": row, "a": numbers[:, 0], "odd": row % 2 == 1, "e": numbers[:, 1:].tolist()}
    left_out = row % 50 == 7
    columns["a"] = pa.array(columns["a"], mask=left_out if nulls else None)
    pq.write_table(pa.table(columns), tmp_path / "x.parquet", 6)
    expected = np.column_stack([numbers[:, 1:], row % 2, numbers[:, 0]]).astype(np.float32)
    monkeypatch.setattr(windows, "WINDOW_BYTES", 2000)
    calls, chunk = [], parquet.ParquetTable.chunk
    monkeypatch.setattr(parquet.ParquetTable, "chunk", lambda *a: calls.append(a[1:]) or chunk(*a))
    train = open_dataset(tmp_path).select(~left_out)
    matrix = train.matrix(["e", "odd", "a"])
    it = NDArrayIter(matrix, train["row"], 16, shuffle=True)
    assert it.provide_data[0].shape == (16, 5)
    batches = list(it)
    assert len(calls) == len(set(calls)) == 400
    for x, rows in batches + list(pickle.loads(pickle.dumps(it))):
        assert x.dtype == np.float32 and np.array_equal(x, expected[rows])
    assert np.array_equal(matrix.take([0, 587]), expected[[0, 599]])
    check_iterator(lambda **o: NDArrayIter(matrix, None, 100, shuffle=True, **o))


def test_a_list_of_another_length_raises_unless_it_is_left_out():
    data = open_dataset(pa.table({"e": [[1], [2, 3], [4, 5, 6], [7, 8]]}))
    with pytest.raises(FormatError, match="'e', row 1 has 2 numbers, but the first row has 1"):
        data.matrix("e").take([0, 1])
    assert data.select([3, 1]).matrix("e", "int64").take([0, 1]).tolist() == [[7, 8], [2, 3]]
    assert list(NDArrayIter(data.select([]).matrix("e"))) == []


def test_what_a_matrix_cannot_hold_is_refused():
    data = open_dataset(pa.table({"text": ["1"], "id": [2**40 + 1]}))
    with pytest.raises(TypeError, match="'text' does not hold numbers"):
        data.matrix(data.columns)
    with pytest.raises(ValueError, match="'id'"):
        data.matrix("id").take([0])
    assert open_dataset(pa.table({"id": [2**40 + 1, 3]})).matrix("id").take([1]).tolist() == [[3]]
    for names in [], ["id", "id"]:
        with pytest.raises(ValueError, match="each once"):
            data.matrix(names)

import numpy as np
import pytest

from ndload import FormatError, LibSVMIter
from ndload.text import chunks as text


@pytest.fixture
def read(tmp_path):
    def read(content, width=4, **options):
        (tmp_path / "rows").write_bytes(content.encode())
        [(data, label)] = LibSVMIter(tmp_path / "rows", width, batch_size=10**6, **options)
        data.check_format()
        assert data.has_canonical_format
        return data.toarray().tolist(), label.tolist()

    return read


@pytest.mark.parametrize(
    "content",
    [
        "1 0:2 3:0.5\n-1\n",
        "\ufeff+1 0:2 3:.5 \r\n\r\n-1.0 ",
        "# rows\n  1\t0:2e0  3:5E-1# first\r-1 # 2:2\r",
        "1 qid:7 3:0.5 0:2\n-1 qid:8\n",
    ],
)
def test_ways_of_writing(read, content):
    assert read(content) == ([[2, 0, 0, 0.5], [0, 0, 0, 0]], [1, -1])


def test_losses_that_are_asked_for(read):
    assert read("1:0.3 2:5", drop_weights=True) == ([[0, 0, 5, 0]], [1])
    assert read("16777217 0:16777217", 1, dtype="float32") == ([[2**24]], [2**24])


def test_base_and_width(read, tmp_path):
    assert read("0 1:5 4:6", zero_based=False)[0] == [[5, 0, 0, 6]]
    assert read("0 2:5", width=None)[0] == [[0, 0, 5]]
    assert read("0 2:5", width=None, zero_based=False)[0] == [[0, 5]]
    assert LibSVMIter(f"{tmp_path / 'rows'}?indexing_mode=1").provide_data[0].shape == (1, 2)
    (tmp_path / "wide").write_text(f"0 {2**40}:1")
    assert next(LibSVMIter(tmp_path / "wide")).data[0].indices.tolist() == [2**40]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 4:1 9:2", "index in '4:1' is outside the range 0 to 3.*zero_based=False"),
        ("1 -1:1", "index in '-1:1' is outside"),
        ("1 3:1 1:2 1:5", "index '1' appears more than once"),
        ("1 1:2 1:5", "index '1' appears more than once"),
        ("1 1 2", "'1' is not of the form index:value"),
        ("1 1.0:2", "'1.0:2' is not of the form"),
        ("1 1:", "value in '1:'"),
        ("1 1:2,5", "value in '1:2,5'"),
        ("1 1:1e39", "value in '1:1e39' is not a float32"),
        ("1,2 1:1", "starts with '1,2'"),
        ("1:0.5 2:3", "starts with '1:0.5'.*drop_weights=True"),
        ("16777217 1:1", "float32 would round '16777217'"),
        ("1 1:-16777217", "float32 would round '1:-16777217'"),
        ("cat 1:1", "starts with 'cat'"),
        ("1 qid:x 1:1", "'qid:x'"),
    ],
)
def test_errors(read, monkeypatch, content, message):
    monkeypatch.setattr(text, "CHUNK_BYTES", 64)
    with pytest.raises(FormatError, match=f"line 201: .*{message}"):
        read("1 0:1\r\n\r\n" * 100 + content)


def test_other_errors(read):
    with pytest.raises(FormatError, match="zero_based=True"):
        read("1 0:1", zero_based=False)
    with pytest.raises(FormatError, match="no rows"):
        read("# nothing\n")
    with pytest.raises(ValueError, match="needs label_libsvm"):
        read("1 0:1", label_shape=(3,))


@pytest.mark.parametrize("memory_limit", [None, 0])
def test_many_chunks(read, monkeypatch, memory_limit):
    monkeypatch.setattr(text, "CHUNK_BYTES", 301)
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(500, 30)) * (rng.random((500, 30)) < rng.random((500, 1)) ** 3)
    content = "".join(
        f"{i} {' '.join(f'{j}:{row[j]}' for j in rng.permutation(np.flatnonzero(row)))}\n"
        for i, row in enumerate(dense)
    )
    found = read(content, 30, dtype="float64", memory_limit=memory_limit)
    assert found == (dense.tolist(), list(range(500)))


def test_shards_keep_rows_and_labels_together(tmp_path):
    data, labels = tmp_path / "data", tmp_path / "labels"
    data.write_text("".join(f"0 0:{i}{' ' * 200 * (i < 9)}\n" for i in range(1, 61)))
    labels.write_text("".join(f"0 1:{i}\n" for i in range(1, 61)))
    batches = []
    for part in (0, 1):
        batches += LibSVMIter(data, (1,), 1, labels, (2,), num_parts=2, part_index=part)
    assert sorted((x[0, 0], y[0, 1]) for x, y in batches) == [(i, i) for i in range(1, 61)]
    labels.write_text("0 1:1\n")
    with pytest.raises(FormatError, match="60 samples"):
        LibSVMIter(data, label_libsvm=labels)


def test_heart_scale(real_data):
    path = real_data / "tabular" / "heart_scale.libsvm"
    with pytest.raises(FormatError, match=r"line 1: .*zero_based=False"):
        LibSVMIter(path, (13,))
    [(data, label)] = LibSVMIter(path, (13,), 270, zero_based=False)
    expected = np.zeros((270, 13), np.float32)
    for row, line in enumerate(path.read_text().splitlines()):
        first, *entries = line.split()
        assert label[row] == int(first)
        for index, value in (entry.split(":") for entry in entries):
            expected[row, int(index) - 1] = float(value)
    np.testing.assert_array_equal(data.toarray(), expected)

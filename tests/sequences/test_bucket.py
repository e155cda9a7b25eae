import pickle

import numpy as np
import pytest

from ndload import BucketIter, PrefetchingIter, Ragged, ResizeIter
from ndload.testing import check_iterator


def sequences(count, seed=0, trailing=(), dtype=np.int32, longest=14):
    rng = np.random.default_rng(seed)
    shapes = [(length, *trailing) for length in rng.integers(0, longest, count)]
    return [rng.integers(1, 100, shape).astype(dtype) for shape in shapes]


def translation(count=60):
    data = {"source": sequences(count, 1, (3,), np.float32), "target": sequences(count, 2)}
    return data, {"topic": np.arange(count) % 7}


def assert_padded(batch, name, source, pad_value, time_major=False):
    """Compare one field with the plain way of padding it."""
    width, first = batch.bucket_key, source[0]
    expected = np.full((len(batch.index), width, *first.shape[1:]), pad_value, first.dtype)
    lengths = np.zeros(len(batch.index), np.int64)
    for row, sample in enumerate(batch.index[batch.valid]):
        lengths[row] = min(len(source[sample]), width)
        expected[row, : lengths[row]] = source[sample][:width]
    mask = np.arange(width) < lengths[:, None]
    if time_major:
        expected, mask = expected.swapaxes(0, 1), mask.T
    np.testing.assert_array_equal(batch[name], expected, strict=True)
    np.testing.assert_array_equal(batch.lengths[name], lengths, strict=True)
    np.testing.assert_array_equal(batch.masks[name], mask, strict=True)
    assert batch[name].flags.c_contiguous


@pytest.mark.parametrize(
    "arguments",
    [
        {"batch_size": 6},
        {"max_tokens": 60, "layout": "TNC", "last_batch_handle": "pad"},
        {"batch_size": 4, "max_tokens": 40, "buckets": 3, "last_batch_handle": "discard"},
        {"batch_size": 6, "buckets": [4, 9], "too_long": "drop"},
    ],
)
def test_promises(arguments):
    data, label = translation()
    check_iterator(lambda **options: BucketIter(data, label, **arguments, **options))


@pytest.mark.parametrize("layout", [None, "NTC", "TN", "TNC"])
def test_several_fields(layout):
    data, label = translation()
    pads = {"source": -np.inf, "target": -1}
    it = BucketIter(data, label, 8, pad_value=pads, layout=layout, last_batch_handle="pad")
    time_major = layout in ("TN", "TNC")
    assert [d.layout for d in it.provide_data] == (["TNC", "TN"] if time_major else ["NTC", "NT"])
    for batch in it:
        for name in data:
            assert_padded(batch, name, data[name], pads[name], time_major)
        assert batch["topic"].tolist() == (batch.index % 7).tolist()
        longest = [max(len(data[name][i]) for name in data) for i in batch.index]
        assert {min(b for b in it.buckets if b >= n) for n in longest} == {batch.bucket_key}
        assert (batch.provide_data, batch.provide_label) == it.describe(batch.bucket_key)


@pytest.mark.parametrize("layout", ["NT", "TN"])
@pytest.mark.parametrize(
    ("dtype", "trailing"),
    [
        ("u1", ()),
        ("i2", ()),
        ("f4", ()),
        ("i8", ()),
        ("c16", (2, 3)),
        ("f4", (1500,)),
        ("i4", (0,)),
    ],
)
def test_items_of_any_size(layout, dtype, trailing):
    data = sequences(150, 0, trailing, dtype)
    for batch in BucketIter(data, batch_size=100, buckets=1, pad_value=7, layout=layout):
        assert_padded(batch, "data", data, 7, layout == "TN")


@pytest.mark.parametrize("handle", ["pad", "discard"])
def test_one_shape_for_each_bucket(handle):
    it = BucketIter(
        sequences(500, longest=40), max_tokens=200, pad_to_multiple=8, last_batch_handle=handle
    )
    assert it.shapes == [(25, 8), (12, 16), (8, 24), (6, 32), (5, 40)]
    assert {batch["data"].shape for batch in it} == set(it.shapes)


def test_too_long_is_counted():
    data = [np.arange(1, length + 1) for length in (2, 9, 4, 7)]
    it = BucketIter(data, batch_size=2, buckets=[2, 4], too_long="truncate")
    assert (it.num_truncated, it.num_dropped, it.padding_fraction) == (2, 0, 0)
    for batch in it:
        assert_padded(batch, "data", data, 0)
    it = BucketIter(data, max_tokens=6, too_long="drop")
    assert (it.num_truncated, it.num_dropped) == (0, 2)
    assert sorted(i for batch in it for i in batch.index) == [0, 2]
    assert "dropped as too long: 2" in it.summary()


def test_a_bucket_beyond_the_budget_is_cut_to_it():
    assert BucketIter([[1], [1] * 5], max_tokens=6, buckets=[2, 10]).shapes == [(3, 2), (1, 6)]


def test_nothing_to_serve():
    for it in (BucketIter([], None, 2), BucketIter([[1, 2]], max_tokens=1, too_long="drop")):
        assert (list(it), len(it), it.buckets, it.padding_fraction) == ([], 0, [], 0)
        assert "all" in it.summary()


def test_padding_fraction_is_that_of_the_batches():
    it = BucketIter(*translation(300), 8, buckets=[3, 8, 11], too_long="truncate")
    masks = np.concatenate([mask.ravel() for batch in it for mask in batch.masks.values()])
    assert it.padding_fraction == pytest.approx(1 - masks.mean())


def test_summary_and_plot():
    it = BucketIter([[1], [1, 2], [1, 2], [1] * 5], batch_size=2, buckets=[2, 5])
    assert [line.split() for line in it.summary().splitlines()] == [
        ["length", "samples", "batches", "padding"],
        ["2", "3", "2", "16.7%"],
        ["5", "1", "1", "0.0%"],
        ["all", "4", "3", "9.1%"],
    ]
    axes = it.plot(pytest.importorskip("matplotlib.figure").Figure().subplots())
    assert [line.get_xdata()[0] for line in axes.lines] == [2, 5]
    assert [bar.get_height() for bar in axes.patches] == [0, 1, 2, 0, 0, 1]


@pytest.mark.parametrize(
    "wrap", [lambda it: it.map(lambda b: b), lambda it: ResizeIter(it, 25), PrefetchingIter]
)
def test_wrappers_pass_everything_through(wrap):
    data, label = translation()
    inner = BucketIter(data, label, 8, layout="TN", last_batch_handle="pad")
    with wrap(inner) as it:
        assert it.default_bucket_key == 13 and it.batch_size == 8
        assert it.provide_data[1].shape == (None, 8)
        for batch in it:
            assert_padded(batch, "target", data["target"], 0, time_major=True)
            assert batch.provide_data[1].shape == (batch.bucket_key, 8)


def test_a_subclass_extends_load():
    class Doubled(BucketIter):
        def load(self, index, seed):
            batch = super().load(index, seed)
            batch.data[0] *= 2
            return batch

    data = sequences(30)
    for batch in Doubled(data, batch_size=7, last_batch_handle="pad"):
        assert_padded(batch, "data", [2 * each for each in data], 0)


def test_load_by_hand():
    it = BucketIter([[1], [2, 3, 4]], batch_size=2, buckets=[2, 4])
    assert it.load([0], 0)["data"].tolist() == [[1, 0]]
    assert it.load([0, 1], 0)["data"].tolist() == [[1, 0, 0, 0], [2, 3, 4, 0]]
    with pytest.raises(IndexError):
        it.load([-1], 0)


def test_offsets_edited_later_cut_no_sequence():
    offsets = np.array([0, 2, 4])
    ragged = Ragged(np.arange(4), offsets)
    it = BucketIter(ragged, batch_size=2, shuffle=False)
    offsets[1] = 1
    assert next(it)["data"].tolist() == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="read-only"):
        ragged.offsets[1] = 1


def test_offsets_forced_out_of_range_are_an_error():
    ragged = Ragged.from_list([[1], [2]])
    it = BucketIter(ragged, batch_size=2)
    ragged.offsets.flags.writeable = True
    ragged.offsets[2] = 10**12
    with pytest.raises(ValueError, match="offsets of 'data' changed at sequence 1"):
        next(it)


def test_a_mapped_iterator_pickles_small_and_in_place(tmp_path):
    Ragged.from_list(sequences(5000)).save(tmp_path / "r.nd")
    it = BucketIter(Ragged.load(tmp_path / "r.nd", mmap=True), batch_size=8)
    next(it)
    pickled = pickle.dumps(it)
    assert len(pickled) < 5000
    np.testing.assert_array_equal(next(pickle.loads(pickled))["data"], next(it)["data"])


def test_lists_of_numbers_and_arrays_are_one_row_a_sample():
    batch = next(BucketIter([[1], [2, 3]], {"a": [5, 6], "b": np.eye(2)}, 2, shuffle=False))
    assert batch["a"].tolist() == [5, 6] and batch["b"].shape == (2, 2)
    assert list(batch.lengths) == ["data"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"label": 2}, "did you mean batch_size=2"),
        ({"label": [1]}, "'data' has 2 samples but 'softmax_label' has 1"),
        ({"label": {"data": [1, 2]}}, "both have an array named 'data'"),
        ({"data": np.ones((2, 3))}, "no field holds sequences"),
        ({"data": [np.ones(1, np.uint8)], "pad_value": -1}, "is -1, which uint8 cannot hold"),
        ({"pad_value": 0.5}, "is 0.5, which int64 cannot hold"),
        ({"pad_value": {"dta": 1}}, "pad_value names 'dta'"),
        ({"layout": "NCT"}, "must be 'NT', 'TN'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        BucketIter(**{"data": [[1], [2, 3]], "batch_size": 2} | arguments)


def test_without_threads_nothing_is_read_early():
    values = np.zeros(400, int)
    it = BucketIter(Ragged(values, np.arange(0, 401, 2)), batch_size=2, num_threads=0)
    next(it)
    values[:] = 1
    assert next(it)["data"].all()

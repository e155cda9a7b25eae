"""A source of sequences gives the batches that the same sequences give from memory."""

import numpy as np
import pytest

from ndload import BucketIter, BucketSentenceIter, PackedIter, Ragged, Source
from ndload.testing import check_iterator

RNG = np.random.default_rng(0)
TOKENS = [RNG.integers(1, 999, n).astype(np.uint16) for n in [0, 0, 0, *RNG.integers(0, 30, 37)]]
FRAMES = [RNG.random((len(each), 3), np.float32) for each in TOKENS]


class Measured(Source):
    def __init__(self, rows):
        self.rows, self.taken = rows, []

    def __len__(self):
        return len(self.rows)

    def take(self, index):
        self.taken += index.tolist()
        return [self.rows[i] if len(self.rows[i]) else [] for i in index]


class Listed(Measured):
    def __init__(self, rows):
        super().__init__(rows)
        self.lengths = [len(row) for row in rows]


class Joined(Listed):
    thread_safe = True

    def take(self, index):
        return Ragged.from_list(self.rows).take(index)


class Numbers(Source):
    def __len__(self):
        return len(TOKENS)

    def take(self, index):
        return index


MAKERS = [
    lambda wrap, **options: BucketIter(
        {"frames": wrap(FRAMES)}, {"text": wrap(TOKENS), "id": Numbers()}, 3, layout="TN", **options
    ),
    lambda wrap, **options: BucketIter(
        wrap(TOKENS), None, 3, buckets=[1, 20], too_long="truncate", **options
    ),
    lambda wrap, **options: BucketSentenceIter(wrap(TOKENS), 4, **options),
    lambda wrap, **options: BucketSentenceIter(wrap(TOKENS), 4, dtype="float32", **options),
    lambda wrap, **options: PackedIter(wrap(TOKENS), 16, 4, **options),
    lambda wrap, **options: PackedIter(wrap(TOKENS), 24, 4, too_long="drop", **options),
]
PARTS = ("index", "pad", "lengths", "masks", "position_ids", "segment_ids", "cu_seqlens")


def contents(batch):
    arrays = [*batch.data, *batch.label]
    return arrays, [each.dtype for each in arrays], [getattr(batch, part, None) for part in PARTS]


@pytest.mark.parametrize("kind", [Measured, Listed, Joined])
@pytest.mark.parametrize("make", MAKERS)
def test_batches_equal_those_from_memory(make, kind):
    it, expected = (make(wrap, last_batch_handle="pad") for wrap in (kind, list))
    assert it.provide_data == expected.provide_data and it.summary() == expected.summary()
    for _ in range(2):
        np.testing.assert_equal(list(map(contents, it)), list(map(contents, expected)))


@pytest.mark.parametrize("make", MAKERS[::2])
def test_every_promise_is_kept(make):
    check_iterator(lambda **options: make(Joined, **options))


@pytest.mark.parametrize(
    "make",
    [
        lambda source: BucketIter(source, None, 4),
        lambda source: BucketSentenceIter(source, 4),
        lambda source: PackedIter(source, 32, 2),
    ],
)
def test_a_sequence_is_read_once_and_only_for_its_batch(make):
    source = Listed(TOKENS[3:])
    it = make(source)
    assert len(source.taken) == 1
    source.taken.clear()
    next(it)
    assert len(source.taken) < len(source) / 2
    for _ in range(len(it) - 1):
        next(it)
    assert len(source.taken) == len(set(source.taken)) >= np.count_nonzero(source.lengths)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1, 2, 3], "sample 1 of 'data' has 3 steps, but the lengths of its Listed say 2"),
        ([1, 0.5], r"sample 1 of 'data' is 0\.5, which int64 cannot hold"),
        ([[1], [2]], r"sample 1 of 'data' has steps of shape \(1,\)"),
    ],
)
def test_a_sequence_unlike_what_was_planned_is_named(row, message):
    source = Listed([[1, 2], [3, 4]])
    source.rows[1] = row
    for it in BucketIter(source, None, 1), PackedIter(source, 2, 1):
        with pytest.raises(ValueError, match=message):
            list(it)


def test_lengths_of_another_count_are_refused():
    source = Listed(TOKENS)
    source.lengths.pop()
    with pytest.raises(ValueError, match="one number for each of 40 samples"):
        BucketIter(source, None, 2)


def test_an_empty_source_gives_no_batches():
    assert list(BucketIter(Listed([]), None, 2)) == list(PackedIter(Measured([]), 4, 2)) == []

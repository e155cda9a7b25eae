import pickle
from itertools import pairwise

import numpy as np
import pytest

from ndload import PackedIter, Ragged, Source
from ndload.testing import check_iterator


def numbered(lengths, dtype=np.int64):
    """Sequences in which every token is different, and none is 0."""
    offsets = np.cumsum([0, *lengths])
    return Ragged(np.arange(1, offsets[-1] + 1).astype(dtype), offsets)


def random_lengths(count, longest, seed=0):
    return np.random.default_rng(seed).integers(0, longest, count)


def segments_of(batch):
    """Return a batch's segments, after checking each of its arrays against them."""
    data, label = batch
    segments, bounds = [], [0]
    for row, ids in enumerate(batch.segment_ids):
        assert ids.tolist() == sorted(ids, key=lambda number: number or np.inf)
        for number in range(1, ids.max() + 1):
            tokens = data[row, ids == number].tolist()
            assert label[row, ids == number].tolist() == [*tokens[1:], -100]
            assert batch.position_ids[row, ids == number].tolist() == list(range(len(tokens)))
            segments.append(tokens)
            bounds.append(bounds[-1] + len(tokens))
        bounds += [(row + 1) * len(ids)] * int(ids[-1] == 0)
    padding = batch.segment_ids == 0
    assert (label[padding] == -100).all() and not data[padding].any()
    assert not batch.position_ids[padding].any() and padding[~batch.valid].all()
    assert batch.cu_seqlens.tolist() == bounds and batch.cu_seqlens.dtype == np.int32
    assert batch.max_seqlen == np.diff(bounds).max()
    return segments


def all_segments(batches):
    return sorted(segment for batch in batches for segment in segments_of(batch))


@pytest.mark.parametrize("handle", ["keep", "pad", "discard"])
def test_promises(handle):
    data = numbered(random_lengths(80, 25))
    check_iterator(lambda **o: PackedIter(data, 16, 4, last_batch_handle=handle, **o))


@pytest.mark.parametrize("dtype", [np.int64, np.int16, np.uint16])
@pytest.mark.parametrize("length", [1, 7, 32])
def test_every_token_once_across_ranks(dtype, length):
    data = numbered(random_lengths(60, 40), dtype)
    pieces = [
        each[at : at + length].tolist() for each in data for at in range(0, len(each), length)
    ]
    ranks = [
        PackedIter(data, length, 16, last_batch_handle="pad", num_parts=3, part_index=rank)
        for rank in range(3)
    ]
    for _ in range(2):
        assert all_segments(batch for it in ranks for batch in it) == pieces
    assert ranks[0].num_split == (data.lengths > length).sum()
    data, label = ranks[0].load([0], 0)
    assert (data.dtype, label.dtype) == (np.int64, np.int64)


class Lists(Source):
    """Sequences that are read batch by batch."""

    def __init__(self, rows):
        self.rows = list(rows)

    def __len__(self):
        return len(self.rows)

    def take(self, index):
        return [self.rows[at] for at in index]


@pytest.mark.parametrize("form", [list, Lists])
@pytest.mark.parametrize("dtype", [None, np.uint16, np.int32, np.float32])
@pytest.mark.parametrize("given", ["loss_mask", "labels", "loss_mask labels"])
def test_targets_follow_their_tokens(form, dtype, given):
    data, rng = numbered(random_lengths(50, 30), np.int32), np.random.default_rng(0)
    masks = [(rng.random(len(each)) < 0.7).astype(dtype or bool) for each in data]
    labels = [np.where(rng.random(len(each)) < 0.7, 2 * each, -100) for each in data]
    fields = {"loss_mask": form(masks), "labels": form(labels)}
    options = {name: fields[name] for name in given.split()}
    options |= {"too_long": "split", "last_batch_handle": "pad", "ignore_label": -1}
    seen = 0
    for batch in PackedIter(form(data), 16, 7, dtype=dtype, **options):
        assert batch["data"].dtype == (dtype or np.int64)
        tokens, label = (array.ravel() for array in batch)
        for number, (a, b) in zip(batch.sequence_index, pairwise(batch.cu_seqlens), strict=True):
            if number < 0:
                assert not tokens[a:b].any() and (label[a:b] == -1).all()
                continue
            start = data[number].tolist().index(tokens[a])
            targets = labels[number] if "labels" in given else data[number]
            is_target = (targets != -100) & (masks[number] > 0 if "loss_mask" in given else True)
            expected = np.where(is_target, targets, -1)[start + 1 : start + b - a]
            assert tokens[a:b].tolist() == data[number][start : start + b - a].tolist()
            assert label[a:b].tolist() == [*expected, -1]
            seen += b - a
    assert seen == len(data.values)


def test_promises_with_a_mask():
    data = numbered(random_lengths(80, 16))
    mask = [(each % 3 > 0).tolist() for each in data]
    check_iterator(lambda **o: PackedIter(data, 16, 4, loss_mask=mask, **o))


def test_too_long():
    data = numbered([2, 5, 0, 1])
    it = PackedIter(data, 3, 2, too_long="truncate")
    assert all_segments(it) == [[1, 2], [3, 4, 5], [8]] and it.num_truncated == 1
    it = PackedIter(data, 3, 2, too_long="drop")
    assert all_segments(it) == [[1, 2], [8]] and it.num_dropped_sequences == 1
    assert "too long (drop): 1" in it.summary()
    with pytest.raises(ValueError, match=r"sample 1 has length 5, beyond length=3.*too_long"):
        PackedIter(data, 3, 2, too_long="error")


def test_no_more_rows_than_plain_best_fit():
    rng = np.random.default_rng(1)
    for _ in range(100):
        lengths, rooms = rng.integers(rng.integers(1, 20), rng.integers(20, 51), 60), []
        for length in sorted(lengths, reverse=True):
            room = min((room for room in rooms if room >= length), default=None)
            if room is not None:
                rooms.remove(room)
            rooms.append((room or 50) - length)
        it = PackedIter(data := numbered(lengths), 50, 64)
        assert it.num_samples <= len(rooms)
        assert all_segments(it) == [each.tolist() for each in data]


def test_rows_are_over_99_percent_full():
    rng = np.random.default_rng(2)
    # Best fit alone leaves 4% of the second empty.
    for lengths in (rng.lognormal(3, 0.6, 20_000).astype(int), rng.integers(30, 70, 20_000)):
        it = PackedIter(numbered(lengths), 512, 32)
        full = np.concatenate([batch.segment_ids > 0 for batch in it]).mean()
        assert full > 0.99 and it.padding_fraction == pytest.approx(1 - full)


def test_sequences_get_new_neighbours_each_epoch():
    it = PackedIter(numbered(random_lengths(2000, 20)), 64, 8)
    first, second = (
        {pair for batch in it for pair in pairwise(each[0] for each in segments_of(batch))}
        for _ in range(2)
    )
    assert len(first & second) < 0.05 * len(first)


@pytest.mark.parametrize(("shortest", "length"), [(20, 128), (200, 1280)])
def test_rows_are_full_without_short_sequences(shortest, length):
    data = numbered(np.random.default_rng(3).integers(shortest, 2 * shortest + 1, 3000))
    it = PackedIter(data, length, 64)
    assert it.padding_fraction < 0.01
    assert all_segments(it) == [each.tolist() for each in data]


def test_documents_of_rare_lengths_change_rows():
    lengths = np.random.default_rng(4).lognormal(7, 0.8, 1500).astype(int).clip(1, 8000)
    data = numbered(lengths, np.int32)
    it, epochs = PackedIter(data, 8192, 16), []
    for _ in range(2):
        rows, tokens = set(), []
        for batch in it:
            real = batch.segment_ids > 0
            firsts = real & (batch.position_ids == 0)
            rows |= {frozenset(row[at]) for row, at in zip(batch["data"], firsts, strict=True)}
            tokens.append(batch["data"][real])
            inner = batch.label[0] != -100
            assert (batch.label[0][inner] == batch["data"][inner] + 1).all()
        assert np.array_equal(np.sort(np.concatenate(tokens)), data.values)
        assert set().union(*rows) == set(data.values[data.offsets[:-1]])
        epochs.append(rows)
    assert len(epochs[0] & epochs[1]) < 0.15 * len(rows) and it.padding_fraction < 0.01


def test_rows_that_roll_over_keep_their_tokens():
    data = numbered([2] * 20)
    it = PackedIter(data, 4, 4, last_batch_handle="roll_over")
    assert all_segments([*it, *it]) == sorted([each.tolist() for each in data] * 2)


def test_states_and_pickles():
    it = PackedIter(numbered(random_lengths(99, 9)), 12, 4)
    it.set_epoch(3)
    next(it)
    assert all_segments([next(pickle.loads(pickle.dumps(it)))]) == all_segments([next(it)])
    with pytest.raises(ValueError, match="saved with lengths="):
        PackedIter(numbered(random_lengths(99, 9)[::-1]), 12, 4).load_state_dict(it.state_dict())


def test_the_rows_are_pinned():
    """Saved states depend on them."""
    it = PackedIter(numbered([3, 2, 2, 3, 1, 2, 3]), 8, 2, seed=5)
    assert next(it)["data"].tolist() == [[11, 12, 13, 6, 7, 14, 15, 16], [4, 5, 1, 2, 3, 8, 9, 10]]
    it = PackedIter(numbered([3, 2, 2, 3, 2, 2]), 7, 2, seed=5)  # Best fit needs three rows.
    assert next(it)["data"].tolist() == [[4, 5, 11, 12, 1, 2, 3], [13, 14, 6, 7, 8, 9, 10]]


def test_nothing_to_pack():
    assert list(PackedIter([[], []], 4, 2)) == list(PackedIter([], 4, 2)) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"length": 0}, "length must be at least 1"),
        ({"data": [np.ones((2, 3))]}, "only tokens"),
        ({"too_long": "wrap"}, "too_long must be one of"),
        ({"dtype": np.uint8, "pad_value": 256}, "uint8 cannot hold"),
        ({"data": [[1], [256]], "dtype": np.uint8}, "sample 1 of 'data' is 256"),
        ({"loss_mask": [[1], [0]]}, "loss_mask has 2 sequences, but the data has 1"),
        ({"labels": [[1, 2]]}, "sequence 0 has 1 tokens, but 2 values in labels"),
        ({"loss_mask": [[-100]]}, "sample 0 of 'loss_mask' is -100"),
        ({"data": [[1] * 5], "loss_mask": [[1] * 5]}, "sample 0 has length 5"),
        ({"data": [[1] * 5], "labels": [[1] * 5]}, "sample 0 has length 5"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        PackedIter(**{"data": [[1]], "length": 4, "batch_size": 2} | arguments)

import json
from collections import Counter

import numpy as np
import pytest

from ndload import BucketSampler, DataBatch, IndexedIter, NDArrayIter
from ndload.testing import check_iterator


class Lazy(IndexedIter):
    """Pads to the batch's longest sample, as a user's own load would."""

    def __init__(self, lengths, batch_size=None, **options):
        super().__init__(len(lengths), batch_size, lengths=lengths, **options)
        self.sizes = np.asarray(lengths)

    def load(self, index, seed):
        return DataBatch(np.arange(self.sizes[index].max()) < self.sizes[index, None])


def lengths_of(count, seed=0):
    return np.random.default_rng(seed).lognormal(2, 0.7, count).astype(int)


def ranks_of(lengths, num_parts, **options):
    return [Lazy(lengths, num_parts=num_parts, part_index=r, **options) for r in range(num_parts)]


def real(batches):
    return [sample for batch in batches for sample in batch.index[batch.valid].tolist()]


def random_settings(rng):
    sizes = [
        {"batch_size": int(rng.integers(1, 9))},
        {"max_tokens": int(rng.integers(20, 90))},
        {"batch_size": int(rng.integers(1, 9)), "max_tokens": int(rng.integers(20, 90))},
    ]
    return sizes[rng.integers(3)] | {"num_parts": int(rng.integers(1, 6))}


@pytest.mark.parametrize("handle", ["keep", "pad", "discard"])
def test_a_subclass_with_lengths_keeps_the_promises(handle):
    check_iterator(lambda **o: Lazy(lengths_of(90), 5, last_batch_handle=handle, **o))


def test_a_subclass_with_lengths_reports_its_buckets():
    it = Lazy([1, 2, 7, 8], 2, buckets=[8, 2, 50, 2])
    assert (it.buckets, it.default_bucket_key) == ([2, 8], 8)
    assert it.padding_fraction == pytest.approx(2 / 20)
    assert it.provide_data[0].shape == (2, None)
    assert not hasattr(NDArrayIter(np.zeros(3)), "default_bucket_key")


@pytest.mark.parametrize("handle", ["keep", "pad", "discard"])
def test_random_epochs(handle):
    rng = np.random.default_rng(1)
    for _ in range(150):
        lengths = rng.integers(0, 21, rng.choice([0, 3, 9, 30, 120]))
        settings = random_settings(rng)
        buckets = [None, 3, [2, 5, 9, 14, 20]][rng.integers(3)]
        ranks = ranks_of(lengths, buckets=buckets, last_batch_handle=handle, **settings)
        steps = list(zip(*ranks, strict=True))
        batches = [batch for step in steps for batch in step]
        served = real(batches)
        assert len(steps) == len(ranks[0])
        assert len(set(served)) == len(served) == len(lengths) - ranks[0].num_dropped
        assert handle == "discard" or ranks[0].num_dropped == 0
        for batch in batches:
            full = min(
                settings.get("batch_size", 99), settings.get("max_tokens", 9999) // batch.bucket_key
            )
            assert 0 < len(batch.index) <= full and lengths[batch.index].max() <= batch.bucket_key
            assert handle == "keep" or len(batch.index) == full
        if handle == "discard":
            assert all(len({batch.bucket_key for batch in step}) == 1 for step in steps)
        elif not all(batch.valid.any() for batch in batches):
            assert len(lengths) < len(batches)  # Filler only where samples are too few.


def test_descriptors_hold_for_time_major_and_flat_arrays():
    class Other(Lazy):
        def load(self, index, seed):
            mask = super().load(index, seed).data[0]
            return DataBatch([mask.T, mask[mask]])

    it = Other(lengths_of(203) + 1, 8)
    assert [desc.shape for desc in it.provide_data] == [(None, None), (None,)]


@pytest.mark.parametrize("handle", ["pad", "discard"])
def test_descriptors_come_from_full_batches(handle):
    it = Lazy(lengths_of(203) + 1, 8, last_batch_handle=handle)
    mapped = it.map(lambda batch: DataBatch(batch.data[0].reshape(8, -1, 1)))
    assert mapped.provide_data[0].shape == (8, None, 1)


def test_lengths_from_a_function_are_checked():
    with pytest.raises(ValueError, match="one number for each of 5 samples"):
        IndexedIter.__init__(Lazy([1], 1), 5, 2, lengths=lambda: np.array([1, 2, 3]))


def test_ranks_share_a_bucket_in_every_step():
    for step in zip(*ranks_of(lengths_of(3000), 4, batch_size=16), strict=True):
        assert len({batch.bucket_key for batch in step}) == 1
        assert not any(batch.pad for batch in step)


def test_only_buckets_too_small_for_all_ranks_mix():
    ranks = ranks_of([1] * 40 + [5] * 3 + [9], 4, batch_size=4, buckets=[1, 5, 9])
    keys = [sorted(batch.bucket_key for batch in step) for step in zip(*ranks, strict=True)]
    assert sorted(keys) == [[1] * 4] * 3 + [[5, 5, 5, 9]]


def test_buckets_join_where_that_avoids_filler():
    shares = [list(it) for it in ranks_of([1, 5, 9], 2, batch_size=2, buckets=[1, 5, 9])]
    assert [(sorted(each.index), each.bucket_key) for (each,) in shares] == [([0, 1], 5), ([2], 9)]


@pytest.mark.parametrize("too_long", ["truncate", "drop"])
def test_resuming_twice_with_other_settings(too_long):
    rng = np.random.default_rng(2)
    for _ in range(60):
        lengths, served, state = rng.integers(0, 30, 150), [], None
        buckets = [None, 4, [5, 12, 30]][rng.integers(3)]
        for leg in range(3):
            settings = random_settings(rng)
            ranks = ranks_of(lengths, buckets=buckets, too_long=too_long, **settings)
            for it in ranks if state else ():
                it.load_state_dict(json.loads(json.dumps(state)))
            steps = ranks[0].remaining if leg == 2 else rng.integers(ranks[0].remaining + 1)
            served += real([next(it) for it in ranks for _ in range(steps)])
            state = ranks[-1].state_dict()
        limit = settings.get("max_tokens", 99) if too_long == "drop" else 99
        missing = sorted(set(range(150)) - set(served))
        assert len(served) == len(set(served))
        assert len(missing) == ranks[0].num_dropped and (lengths[missing] > limit).all()


@pytest.mark.parametrize(
    "change",
    [{"lengths": [2, 1, 3]}, {"buckets": [3]}, {"pad_to_multiple": 2}, {"too_long": "drop"}],
)
def test_a_state_of_other_data_is_refused(change):
    state = Lazy([1, 2, 3], 2).state_dict()
    with pytest.raises(ValueError, match=f"saved with {next(iter(change))}="):
        Lazy(**{"lengths": [1, 2, 3], "batch_size": 2} | change).load_state_dict(state)


def test_batches_are_formed_anew_with_no_trend():
    lengths = lengths_of(20_000)
    it = BucketSampler(lengths, 16)
    first, second = list(it), list(it)
    assert len(first) == len(second)
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < 3
    longest = [lengths[batch].max() for batch in first]
    assert abs(np.corrcoef(longest, range(len(first)))[0, 1]) < 0.1


def test_discard_drops_other_samples_each_epoch():
    it = Lazy(lengths_of(200), 16, last_batch_handle="discard")
    assert it.num_dropped > 0
    assert len(Counter(sample for _ in range(12) for sample in real(it))) == 200


def test_without_shuffling_buckets_and_samples_are_in_order():
    it = BucketSampler([9, 1, 9, 1, 1], 2, buckets=[1, 9], shuffle=False)
    assert list(it) == list(it) == [[1, 3], [4], [0, 2]]


def test_the_order_is_pinned():
    """Saved states depend on it."""
    lengths = [(7 * i) % 11 + 1 for i in range(20)]
    it = BucketSampler(lengths, 4, seed=5)
    it.set_epoch(1)
    assert (it.buckets, list(it)) == (
        [2, 4, 8, 11],
        [[13, 2, 16, 5], [7, 12, 18], [3, 17, 6, 14], [1, 4, 15, 10], [0, 19, 11, 8], [9]],
    )
    it = BucketSampler(lengths, max_tokens=24, seed=5, num_parts=2, part_index=1)
    it.load_state_dict(
        {
            "version": 1,
            "plan": "by length",
            "num_samples": 20,
            "seed": 5,
            "shuffle": True,
            "lengths": "crc32:a89af421",
            "buckets": None,
            "pad_to_multiple": 1,
            "too_long": "error",
            "epoch": 1,
            "legs": [
                {
                    "epoch": 1,
                    "steps": 2,
                    "num_parts": 1,
                    "batch_size": 4,
                    "max_tokens": None,
                    "last_batch_handle": "keep",
                }
            ],
        }
    )
    assert list(it) == [[15], [6], [11, 0], [14], [1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lengths": [1, -2]}, r"lengths\[1\] is -2"),
        ({"lengths": [1.5, 2]}, r"lengths\[0\] is 1.5"),
        ({"lengths": [1, np.nan]}, r"lengths\[1\] is nan"),
        ({"lengths": [[1], [2]]}, "one number for each"),
        ({"lengths": [1, 2**62]}, "sample 1 has length"),
        ({"batch_size": None}, "batch_size, max_tokens or both"),
        ({"buckets": 0}, "buckets must be at least 1"),
        ({"buckets": []}, "buckets is empty"),
        ({"buckets": [2, 5]}, "sample 1 has length 9, beyond the largest bucket, 5.*too_long"),
        ({"max_tokens": 8}, "sample 1 has length 9, beyond max_tokens=8.*too_long"),
        ({"max_tokens": 10, "pad_to_multiple": 8}, "beyond max_tokens=10 with pad_to_multiple=8"),
        ({"max_tokens": 10, "pad_to_multiple": 16}, "no row fits"),
        ({"too_long": "split"}, "too_long must be one of"),
        ({"last_batch_handle": "roll_over"}, "planned by count"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        Lazy(**{"lengths": [1, 9], "batch_size": 2} | arguments)

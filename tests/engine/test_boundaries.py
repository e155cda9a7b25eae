from itertools import combinations

import numpy as np
import pytest

from ndload import IndexedIter
from ndload.sequences.bucket_sampler import ListLoad


def choose(lengths, buckets=None, batch_size=1, multiple=1, **options):
    it = IndexedIter(
        len(lengths),
        batch_size,
        lengths=lengths,
        buckets=buckets,
        pad_to_multiple=multiple,
        load=ListLoad(),
        **options,
    )
    return np.array(it.buckets)


def padded_size(lengths, buckets):
    return np.asarray(buckets)[np.searchsorted(buckets, lengths)].sum()


def padding(lengths, buckets):
    return 1 - lengths.sum() / padded_size(lengths, buckets)


def samples_in(lengths, buckets):
    return np.bincount(np.searchsorted(buckets, lengths))


def all_choices(lengths, count):
    *shorter, longest = np.unique(lengths)
    return [[*some, longest] for some in combinations(shorter, count - 1)]


def small_cases(count):
    rng = np.random.default_rng(0)
    for case in range(count):
        # Evenly spread lengths make many choices tie.
        yield np.arange(1, case + 2) if case < 10 else rng.choice(rng.integers(1, 40, 9), 30)


@pytest.mark.parametrize("multiple", [1, 4])
def test_a_count_of_buckets_matches_brute_force(multiple):
    for lengths in small_cases(50):
        rounded = -(-lengths // multiple) * multiple
        for count in range(1, len(set(rounded)) + 1):
            buckets = choose(lengths, count, multiple=multiple)
            least = min(padded_size(lengths, each) for each in all_choices(rounded, count))
            assert (len(buckets), padded_size(lengths, buckets)) == (count, least)


def test_more_buckets_than_lengths():
    assert choose([3, 9, 3, 5], 100).tolist() == [3, 5, 9]


@pytest.mark.parametrize("count", [2, 7, 1000, 70_000])
def test_100000_distinct_lengths_are_cut_evenly(count):
    widths = np.diff(choose(np.arange(1, 100_001), count), prepend=0)
    assert len(widths) == count and np.ptp(widths) <= 1


@pytest.mark.parametrize("batch_size", [1, 3, 7])
def test_the_default_is_the_fewest_full_buckets_under_5_percent(batch_size):
    for lengths in small_cases(40):
        full = [
            each
            for count in range(1, len(set(lengths)) + 1)
            for each in all_choices(lengths, count)
            if count == 1 or samples_in(lengths, each).min() >= batch_size
        ]
        buckets = choose(lengths, batch_size=batch_size)
        assert buckets.tolist() in full
        if good := [each for each in full if 20 * lengths.sum() > 19 * padded_size(lengths, each)]:
            assert padding(lengths, buckets) < 0.05 and len(buckets) == len(good[0])
        else:
            least = min(padded_size(lengths, each) for each in full)
            assert padded_size(lengths, buckets) <= least + lengths.sum() / 100


def test_an_outlier_gets_a_thin_bucket_unless_that_would_be_discarded():
    lengths = np.append(np.random.default_rng(1).integers(5, 60, 20_000), 50_000)
    buckets = choose(lengths, batch_size=64)
    assert padding(lengths, buckets) < 0.05 <= padding(lengths, choose(lengths, len(buckets) - 1))
    buckets = choose(lengths, batch_size=64, last_batch_handle="discard", num_parts=4, part_index=0)
    assert samples_in(lengths, buckets).min() >= 4 * 64


def test_no_bucket_has_length_zero():
    assert choose([0, 0, 0]).tolist() == [1]
    assert choose([0, 0, 1, 1], 2).tolist() == [1]

"""Bucket boundaries

The figure is the share of padding when each of 100,000 sequences is padded to the longest in
its bucket, with ndload's boundaries and with those of lhotse's `estimate_duration_buckets`.
"""

from functools import partial

import numpy as np

from benchmarks import corpora
from benchmarks.harness import Case, Contender


def ndload_padding(distribution, count):
    import ndload

    lengths = corpora.lengths(distribution, 100_000)
    return lambda: 100 * ndload.BucketSampler(lengths, 64, buckets=count).padding_fraction


def lhotse_padding(distribution, count):
    from types import SimpleNamespace

    from lhotse.dataset.sampling.dynamic_bucketing import estimate_duration_buckets

    lengths = corpora.lengths(distribution, 100_000)
    bins = estimate_duration_buckets([SimpleNamespace(duration=n) for n in lengths], count)
    buckets = np.searchsorted(bins, lengths, "right")
    groups = [lengths[buckets == bucket] for bucket in np.unique(buckets)]
    return lambda: 100 * (1 - lengths.sum() / sum(len(each) * each.max() for each in groups))


def cases():
    contenders = [
        Contender("ndload", "ndload", ndload_padding),
        Contender("lhotse", "torch", lhotse_padding, package="lhotse"),
    ]
    for distribution in corpora.DISTRIBUTIONS:
        for count in (7, 32) if distribution == "log-normal" else (16,):
            given = partial(dict, distribution=distribution, count=count)
            title = f"padding with {count} buckets, {distribution} lengths"
            yield Case(title, contenders, given, rounds=1, fresh=True, timed=False, unit="%")

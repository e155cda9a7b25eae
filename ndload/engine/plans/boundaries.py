"""Chooses the bucket lengths that need the least padding.

The padded size of a run of sorted lengths is a Monge cost, so the least total is convex in the
number of buckets. Putting a price on a bucket and searching for the right price therefore finds
the exact optimum for any count, in a few dozen linear passes.

Saved states depend on these choices, ties included.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from ndload._core.engine.boundaries import cheapest_cuts
from ndload.engine.plans.base import Ints

PADDING_PERCENT = 5


class _Cutter:
    """Cuts distinct, rising `lengths` into buckets, each of `least[its last]` samples or more."""

    def __init__(self, lengths: Ints, counts: Ints, least: Ints | int = 1) -> None:
        self.lengths = lengths
        self.before = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
        latest = np.searchsorted(self.before, self.before[1:] - least, "right") - 1
        latest[-1] = max(latest[-1], 0)  # All samples together are a bucket, however few.
        self.latest = latest.astype(np.int64)

    def at(self, price: int) -> Ints:
        return cheapest_cuts(self.lengths, self.before, self.latest, price)

    def samples(self, cuts: Ints) -> Ints:
        return np.diff(self.before[cuts])

    def size(self, cuts: Ints) -> int:
        """Return the tokens and padding in all buckets."""
        return int(self.samples(cuts) @ self.lengths[cuts[1:] - 1])

    def lowest_price(self, enough: Callable[[Ints], bool]) -> int:
        one_bucket = int(self.before[-1]) * int(self.lengths[-1])
        return bisect_left(range(one_bucket), True, key=lambda price: enough(self.at(price)))

    def exactly(self, count: int, price: int) -> Ints:
        """Return the best `count` buckets, a number between those at `price` and just below it."""
        few = self.at(price)
        extra = count + 1 - len(few)
        if extra <= 0 or price == 0:
            return few
        # Both cuts are optimal at `price`, and so is a switch from one to the other at a place
        # where a bucket of `many` lies inside one of `few`.
        many = self.at(price - 1)
        switch = int(np.argmax(many[extra + 1 : count + 1] <= few[1:])) + 1
        return np.concatenate([many[: switch + extra], few[switch:]])

    def fewest(self, tokens: int) -> Ints:
        """Return the fewest buckets that meet the padding target, or come near the least."""
        allowed = (100 * tokens - 1) // (100 - PADDING_PERCENT)
        if (least := self.size(self.at(0))) > allowed:
            allowed = least + tokens // 100
        price = self.lowest_price(lambda cuts: self.size(cuts) > allowed)
        few = self.at(price)
        excess = self.size(few) - allowed
        # Each further bucket saves exactly `price`.
        return few if excess <= 0 else self.exactly(len(few) - 1 - (-excess // price), price)


def best_buckets(lengths: Ints, counts: Ints, count: int) -> Ints:
    """Return at most `count` bucket lengths for `counts[i]` samples of each of `lengths`."""
    cutter = _Cutter(lengths, counts)
    price = cutter.lowest_price(lambda cuts: len(cuts) <= count + 1)
    return lengths[cutter.exactly(count, price)[1:] - 1]


def default_buckets(lengths: Ints, counts: Ints, tokens: int, full: Ints, all_full: bool) -> Ints:
    """Return the fewest bucket lengths that keep the padding of `tokens` real ones under 5%.

    A bucket of `lengths[i]` is thin below `full[i]` samples. Unless `all_full` is set, up to 1%
    of the samples may be in thin buckets: one outlier should not stretch a whole batch.
    """
    free = _Cutter(lengths, counts)
    cuts = free.fewest(tokens)
    samples = free.samples(cuts)
    if in_thin := samples[samples < full[cuts[1:] - 1]].sum():
        thick = _Cutter(lengths, counts, full).fewest(tokens)
        on_target = 100 * tokens > (100 - PADDING_PERCENT) * free.size(thick)
        if all_full or 100 * in_thin >= counts.sum() or (on_target and len(thick) <= len(cuts)):
            cuts = thick
    return lengths[cuts[1:] - 1]

"""Cuts buckets into batches, and deals the batches into steps of one for each rank."""

from __future__ import annotations

import numpy as np

from ndload._core.engine.shuffle import Permutation
from ndload.engine.plans.base import (
    Ints,
    Plan,
    Samples,
    Schedule,
    Settings,
    order_seed,
    with_filler,
)

# The columns of `Steps.table`: a batch's group (a bucket with samples), where it starts in the
# group's order, its number of samples, and its number of filler rows.
GROUP, START, COUNT, PAD = range(4)


class Steps:
    """The steps over `members`, whose bucket b is `members[starts[b]:starts[b + 1]]`.

    `table[step, rank]` describes a batch. Epochs differ only in the order of each group and of the
    steps, so all have the same length.
    """

    def __init__(
        self, members: Ints, starts: Ints, buckets: Ints, rows: Ints, settings: Settings
    ) -> None:
        parts, handle = settings.num_parts, settings.last_batch_handle
        used = np.flatnonzero(np.diff(starts[: len(buckets) + 1]))
        ends = starts[used + 1]
        if handle == "discard":
            batches = np.diff(ends, prepend=0) // rows[used] // parts * parts
        else:
            skipped, batches = _fewest_merges(ends, rows[used], parts)
            used, ends = used[skipped:], ends[skipped:]
        samples, rows = np.diff(ends, prepend=0), rows[used]
        self.groups = np.split(members, ends)[:-1]
        self.buckets: list[int] = buckets[used].tolist()
        self.batches = batches
        if handle == "discard":
            samples = batches * rows
        self.num_dropped = len(members) - int(samples.sum())

        table = _deal(_cut(samples, rows, batches, parts), batches, parts)
        least = rows[table[:, GROUP]] if handle == "pad" else 1
        table[:, PAD] = np.maximum(least - table[:, COUNT], 0)
        self.table = table.reshape(-1, parts, 4)


class LengthSchedule(Schedule):
    """`steps` in one epoch's order, with that epoch's order of each bucket."""

    def __init__(self, plan: Plan, steps: Steps, epoch: int, leg: int) -> None:
        options = plan.options
        self.table, self.num_steps = steps.table, len(steps.table)
        self.num_dropped = steps.num_dropped
        self.order = Permutation(self.num_steps, order_seed(options, epoch, leg, 0))
        # Bucket lengths are the keys of their shuffles; none is 0.
        self.groups = [
            (Permutation(len(members), order_seed(options, epoch, leg, bucket), members), bucket)
            for members, bucket in zip(steps.groups, steps.buckets, strict=True)
        ]

    def samples(self, numbers: range, rank: int) -> list[Samples]:
        found: list[Samples] = []
        batches = self.table[self.order.take(numbers.start, len(numbers)), rank]
        for group, start, count, pad in batches.tolist():
            order, bucket = self.groups[group]
            found.append((with_filler(order.take(start, count), order, pad), pad, bucket))
        return found

    def taken_before(self, number: int) -> Ints:
        """Return the samples that all ranks get in the first `number` steps."""
        if number > self.num_steps:
            raise ValueError("the state is damaged: it is past the end of its epoch")
        group, start, count, _ = self.table[self.order.take(0, number)].reshape(-1, 4).T
        taken = [np.empty(0, np.int64)]
        by_group = np.argsort(group, kind="stable")
        cuts = np.searchsorted(group[by_group], np.arange(len(self.groups) + 1))
        for (order, _), low, high in zip(self.groups, cuts, cuts[1:], strict=False):
            own = by_group[low:high]
            skips = start[own] - (np.cumsum(count[own]) - count[own])
            places = np.repeat(skips, count[own]) + np.arange(count[own].sum())
            taken.append(order.take(0, order.size)[places])
        return np.concatenate(taken)


def _fewest_merges(ends: Ints, rows: Ints, parts: int) -> tuple[int, Ints]:
    """Return how many of the shortest buckets join the next, and the batches in those left.

    Buckets are joined only to avoid filler, where nearly all batches would have one sample.
    """
    for skipped in range(min(len(ends), 2 * parts)):
        batches = _count_batches(np.diff(ends[skipped:], prepend=0), rows[skipped:], parts)
        if batches.sum() % parts == 0:
            return skipped, batches
    return 0, _count_batches(np.diff(ends, prepend=0), rows, parts)


def _count_batches(samples: Ints, rows: Ints, parts: int) -> Ints:
    """Return each bucket's number of batches: whole steps if possible, each and in all."""
    fewest = -(-samples // rows)
    whole = -(-fewest // parts) * parts
    batches = np.where(whole <= samples, whole, fewest)
    over = int(batches.sum()) % parts
    if over == 0:
        return batches
    # Buckets that already share a step with others change first, then the longest.
    order = np.lexsort([-np.arange(len(batches)), batches % parts == 0])
    for room, change in ((samples - batches, parts - over), (batches - fewest, -over)):
        if room.sum() >= abs(change):
            taken = np.diff(np.minimum(np.cumsum(room[order]), abs(change)), prepend=0)
            batches[order] += np.sign(change) * taken
            break
    return batches


def _cut(samples: Ints, rows: Ints, batches: Ints, parts: int) -> Ints:
    """Return the batches by group: full steps, then a tail whose samples are shared evenly."""
    full = np.minimum((samples - batches) // np.maximum(rows - 1, 1), batches) // parts * parts
    size, larger = np.divmod(samples - full * rows, np.maximum(batches - full, 1))
    runs = np.stack([full, larger, batches - full - larger], 1).ravel()
    table = np.zeros((batches.sum(), 4), np.int64)
    table[:, GROUP] = np.repeat(np.arange(len(samples)), batches)
    table[:, COUNT] = sizes = np.repeat(np.stack([rows, size + 1, size], 1).ravel(), runs)
    table[:, START] = np.cumsum(sizes) - sizes - np.repeat(np.cumsum(samples) - samples, batches)
    return table


def _deal(table: Ints, batches: Ints, parts: int) -> Ints:
    """Order batches so that steps have one bucket, and those left over have similar ones."""
    odd = batches % parts
    if not odd.any():
        return table
    runs = np.stack([batches - odd, odd], 1).ravel()
    left_over = np.repeat(np.tile([False, True], len(batches)), runs)
    empty = np.zeros((-len(table) % parts, 4), np.int64)
    empty[:, GROUP] = table[left_over][-1, GROUP]
    return np.concatenate([table[~left_over], table[left_over], empty])

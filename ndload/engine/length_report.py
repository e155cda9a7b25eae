"""What an iterator that is planned by length tells of its buckets."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndload._base.extras import require
from ndload._base.lazy import lazy
from ndload.engine.plans.base import Ints
from ndload.engine.plans.length import LengthPlan

REPORTED = ("buckets", "default_bucket_key", "num_truncated", "padding_fraction", "plot", "summary")


class LengthReport:
    """What `BucketIter`, `BucketSampler` and any subclass that passes `lengths` can report."""

    def __init__(self, plan: LengthPlan) -> None:
        self._plan = plan

    @lazy
    def buckets(self) -> list[int]:
        """The lengths of the buckets that have samples, in order."""
        return [int(bucket) for bucket in self._plan.buckets]

    @lazy
    def default_bucket_key(self) -> int:
        """The length of the largest bucket."""
        return int(self._plan.buckets.max(initial=0))

    @lazy
    def num_truncated(self) -> int:
        """The number of samples that `too_long="truncate"` shortens."""
        plan = self._plan
        if plan.too_long != "truncate":
            return 0
        lengths, counts = plan.histogram
        return int(counts[lengths > plan.buckets.max(initial=0)].sum())

    @lazy
    def padding_fraction(self) -> float:
        """The share of padding in the real rows of an epoch that drops no remainder."""
        _, tokens, size = self._totals()
        return float(1 - tokens.sum() / size.sum()) if len(size) else 0.0

    def summary(self) -> str:
        """Return a table of each bucket's length, samples, batches on all ranks, and padding."""
        plan = self._plan
        samples, tokens, size = self._totals()
        by_bucket = dict(zip(plan.steps.buckets, plan.steps.batches, strict=True))
        batches = [by_bucket.get(bucket, 0) for bucket in plan.buckets]
        rows = [
            *zip(plan.buckets, samples, batches, 1 - tokens / size, strict=True),
            ("all", samples.sum(), sum(batches), self.padding_fraction),
        ]
        lines = [f"{'length':>8} {'samples':>12} {'batches':>10} {'padding':>8}"]
        lines += ["{:>8} {:>12,} {:>10,} {:>8.1%}".format(*row) for row in rows]
        too_long = plan.num_samples - samples.sum()
        losses = {
            "truncated": self.num_truncated,
            "dropped as too long": too_long,
            "discarded in each epoch": plan.steps.num_dropped - too_long,
        }
        return "\n".join(lines + [f"samples {what}: {n:,}" for what, n in losses.items() if n])

    def plot(self, ax: Any = None) -> Any:
        """Draw the histogram of lengths with the buckets' boundaries.

        Args:
            ax: The matplotlib Axes to draw on. By default, those of a new figure.

        Returns:
            The Axes.
        """
        plan = self._plan
        if ax is None:
            ax = require("matplotlib.pyplot", "plot").subplots()[1]
        lengths, counts = plan.histogram
        end = int(lengths.max(initial=0)) + 1
        width = -(-end // 200)  # Whole numbers of lengths in each bar, or the bars would ripple.
        ax.hist(lengths, np.arange(0, end + width, width) - 0.5, weights=counts)
        for bucket in plan.buckets:
            ax.axvline(bucket, color="black", linewidth=0.6)
        title = f"{len(plan.buckets)} buckets, {self.padding_fraction:.1%} padding"
        ax.set(xlabel="length", ylabel="samples", title=title)
        return ax

    def _field_lengths(self) -> list[Ints]:
        """Return the lengths of each array that is padded to the bucket."""
        return [self._plan.lengths]

    def _totals(self) -> tuple[Ints, Ints, Ints]:
        """Return each bucket's samples, real tokens, and tokens with padding."""
        plan = self._plan
        buckets, fields = plan.buckets, self._field_lengths()
        if len(buckets) == 0:
            return buckets, buckets, buckets
        lengths, counts = plan.histogram
        places = np.searchsorted(buckets, lengths)
        if plan.too_long == "truncate":
            places = np.minimum(places, len(buckets) - 1)
        samples = np.bincount(places, counts)[: len(buckets)].astype(np.int64)
        members = np.concatenate(plan.steps.groups)
        tokens = sum(np.minimum(field[members], buckets[-1]) for field in fields)
        sums = np.add.reduceat(tokens, np.cumsum(samples) - samples)
        return samples, sums, samples * buckets * len(fields)

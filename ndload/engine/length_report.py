"""What an iterator that is planned by length tells of its buckets."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.extras import require
from ndload.engine.plans.length import LengthPlan

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Ints = NDArray[np.int64]


class LengthReport:
    """Attributes of iterators that were given lengths. Others raise AttributeError for them.

    They are cached properties, so that a subclass is free to assign the same names.
    """

    @property
    def _by_length(self) -> LengthPlan:
        plan = getattr(self, "_plan", None)
        if not isinstance(plan, LengthPlan):
            raise AttributeError(f"this {type(self).__name__} has no buckets: it has no lengths")
        return plan

    @cached_property
    def buckets(self) -> list[int]:
        """The lengths of the buckets that have samples, in order."""
        return [int(bucket) for bucket in self._by_length.buckets]

    @cached_property
    def default_bucket_key(self) -> int:
        """The length of the largest bucket."""
        return int(self._by_length.buckets.max(initial=0))

    @cached_property
    def num_truncated(self) -> int:
        """The number of samples that `too_long="truncate"` shortens."""
        plan = self._by_length
        lengths, counts = plan.histogram
        beyond = counts[lengths > plan.buckets.max(initial=0)]
        return int(beyond.sum()) if plan.too_long == "truncate" else 0

    @cached_property
    def padding_fraction(self) -> float:
        """The share of padding in the real rows of an epoch that drops no remainder."""
        _, tokens, size = self._totals()
        return float(1 - tokens.sum() / size.sum()) if len(size) else 0.0

    def summary(self) -> str:
        """Return a table of each bucket's length, samples, batches on all ranks, and padding."""
        plan = self._by_length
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
        """Draw the histogram of lengths with the buckets' boundaries, and return the Axes."""
        plan = self._by_length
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
        return [self._by_length.lengths]

    def _totals(self) -> tuple[Ints, Ints, Ints]:
        """Return each bucket's samples, real tokens, and tokens with padding."""
        plan = self._by_length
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

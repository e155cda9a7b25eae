"""Whether loading is what a training loop waits for."""

from __future__ import annotations

from typing import NamedTuple


class Stats(NamedTuple):
    """What `stats()` returns. It prints as one line.

    Attributes:
        batches: How many batches the loop has had.
        elapsed: The seconds from asking for the first of them to getting the last.
        waited: The seconds of those that the loop spent waiting for batches.
        loading: The seconds that loads took, added up over threads or processes.
        threads: How many threads or processes load ahead of the loop.
    """

    batches: int
    elapsed: float
    waited: float
    loading: float
    threads: int

    def __str__(self) -> str:
        share = self.waited / self.elapsed if self.elapsed else 0
        where = "in the loop's own thread"
        if self.threads:
            where = "on 1 thread" if self.threads == 1 else f"on {self.threads} threads"
        return (
            f"{self.batches:,} batches in {self.elapsed:.3g} s: the loop waited "
            f"{self.waited:.3g} s ({share:.0%}), and loads took {self.loading:.3g} s {where}"
        )

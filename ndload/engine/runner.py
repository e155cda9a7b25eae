"""Runs the loads of consecutive steps, in the caller or ahead of it on threads."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from ndload._base.cores import usable_cores
from ndload._base.workers import Task, Workers

# Handing a load to a thread and back costs tens of microseconds; quicker loads stay in the caller.
WORTH_A_THREAD_SECONDS = 200e-6
# Making each batch of a group holds the GIL, so threads cannot share that much of its time.
BATCH_SECONDS = 2e-6
# How many more slow loads than quick ones, or the reverse, it takes to change that decision.
EVIDENCE = 3
MAX_DEFAULT_THREADS = 8
# The most small batches that share one load, and so its calls and its hand-over.
GROUP_STEPS = 128
# The variables in which launchers give the number of ranks on this machine.
LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def default_threads() -> int:
    """Return how many threads this rank's share of the cores can keep busy."""
    counts = (os.environ.get(name, "") for name in LOCAL_RANKS)
    ranks = next((int(count) for count in counts if count.isdecimal()), 1)
    share = min(usable_cores() // max(ranks, 1), MAX_DEFAULT_THREADS)
    return share if share > 1 else 0


class Engine:
    """Delivers steps in order, with at most two more loads than threads ahead of the caller.

    With `num_threads=None` it times the loads, and uses threads while they are slow enough to gain.
    """

    def __init__(self, num_threads: int | None) -> None:
        self._automatic = num_threads is None
        self.num_threads = default_threads() if num_threads is None else num_threads
        self._threaded = bool(num_threads)
        self._slowness = 0
        self._workers: Workers | None = None
        self._ahead: deque[tuple[range, Task]] = deque()
        self._group = 0

    def stop(self) -> None:
        """Drop what was loaded ahead, and end the threads."""
        self._group = 0
        if self._workers is not None:
            workers, self._workers, self._ahead = self._workers, None, deque()
            workers.stop()

    def take(self, load: Callable[[range], list[Any]], step: int, end: int, most: int) -> list[Any]:
        """Return the batches of some steps from `step`, which follows the last call's or a `stop`.

        `load` returns the batches of up to `most` consecutive steps, all before `end`.
        """
        if self._workers is not None and self._workers.forked:
            self.stop()
        ahead = self._ahead
        if self._threaded and (ahead or step + max(self._group, 1) < end or not self._automatic):
            workers = self._workers = self._workers or Workers(self.num_threads)
            start = ahead[-1][0].stop if ahead else step
            while start < end and len(ahead) < self.num_threads + 2:
                steps = self._steps_from(start, end, most)
                ahead.append((steps, workers.submit(partial(load, steps))))
                start = steps.stop
        steps, task = ahead.popleft() if ahead else (self._steps_from(step, end, most), None)
        if task is not None and task.wait():
            batches: list[Any] = task.outcome()
            seconds = task.seconds or 0.0
        else:
            began = perf_counter()
            batches = load(steps)
            seconds = perf_counter() - began
        if self._automatic and len(steps) == most:
            self._weigh(seconds - BATCH_SECONDS * (most - 1))
        return batches

    def _steps_from(self, start: int, end: int, most: int) -> range:
        """Groups start small and grow, so that a look at the first batch costs little."""
        count = min(self._group or -(-most // 8), most)
        self._group = 4 * count
        return range(start, min(start + count, end))

    def _weigh(self, seconds: float) -> None:
        if seconds > WORTH_A_THREAD_SECONDS:
            self._slowness = min(self._slowness + 1, EVIDENCE)
        elif self._slowness:
            self._slowness -= 1
        if self._slowness in (0, EVIDENCE):
            self._threaded = self._slowness > 0 and self.num_threads > 0

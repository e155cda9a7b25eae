"""Runs the loads of consecutive steps, in the caller or ahead of it on threads."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from ndload.iterators.workers import Task, Workers

# Handing a load to a thread and back costs tens of microseconds; quicker loads stay in the caller.
WORTH_A_THREAD_SECONDS = 200e-6
# How many more slow loads than quick ones, or the reverse, it takes to change that decision.
EVIDENCE = 3
MAX_DEFAULT_THREADS = 8
# The variables in which launchers give the number of ranks on this machine.
LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def default_threads() -> int:
    """Return how many threads this rank's share of the cores can keep busy."""
    cores = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    counts = (os.environ.get(name, "") for name in LOCAL_RANKS)
    ranks = next((int(count) for count in counts if count.isdecimal()), 1)
    share = min(allowed // max(ranks, 1), MAX_DEFAULT_THREADS)
    return share if share > 1 else 0


class Engine:
    """Delivers loads in order, at most two more than its threads ahead of the caller.

    With `num_threads=None` it times the loads, and uses threads while they are slow enough to gain.
    """

    def __init__(self, num_threads: int | None) -> None:
        self._automatic = num_threads is None
        self._threads = default_threads() if num_threads is None else num_threads
        self._threaded = bool(num_threads)
        self._slowness = 0
        self._workers: Workers | None = None
        self._ahead: deque[Task] = deque()  # the steps from the next one on

    def take(self, load: Callable[[int], Any], step: int, end: int) -> Any:
        """Return `load(step)`. Call `stop` first unless this follows the last call's step."""
        if self._workers is not None and self._workers.forked:
            self.stop()
        if self._threaded and (self._ahead or step + 1 < end or not self._automatic):
            if self._workers is None:
                self._workers = Workers(self._threads)
            for later in range(step + len(self._ahead), min(step + self._threads + 2, end)):
                self._ahead.append(self._workers.submit(partial(load, later)))
        if self._ahead and (task := self._ahead.popleft()).wait():
            result, seconds = task.outcome(), task.seconds or 0.0
        else:
            start = perf_counter()
            result = load(step)
            seconds = perf_counter() - start
        if self._automatic and (self._slowness or seconds > WORTH_A_THREAD_SECONDS):
            self._weigh(seconds)
        return result

    def stop(self) -> None:
        """Drop what was loaded ahead, and end the threads."""
        workers, self._workers, self._ahead = self._workers, None, deque()
        if workers is not None:
            workers.stop()

    def _weigh(self, seconds: float) -> None:
        if seconds > WORTH_A_THREAD_SECONDS:
            self._slowness = min(self._slowness + 1, EVIDENCE)
        else:
            self._slowness -= 1
        if self._slowness in (0, EVIDENCE):
            self._threaded = self._slowness > 0 and self._threads > 0

"""The engine: loads consecutive steps in groups, in the caller or ahead of it on threads."""

from __future__ import annotations

from collections import deque
from functools import partial
from time import perf_counter, thread_time
from typing import Any

from ndload._base.machine import default_threads
from ndload._base.threads import Task, Workers
from ndload.engine.batch import Functions
from ndload.engine.job import Job

# Handing a load to a thread and back costs tens of microseconds; quicker loads stay in the caller.
WORTH_A_THREAD_SECONDS = 200e-6
# How many more slow loads than quick ones, or the reverse, it takes to change that decision.
EVIDENCE = 3
# Small steps are loaded in groups, which share the calls and the hand-over. A group ends at
# whichever of these it reaches first: beyond them it gains nothing, and delays its first batch.
GROUP_STEPS = 128
GROUP_BYTES = 4 << 20
GROUP_SECONDS = 2e-3


class Runner:
    """Delivers steps in order, with at most two more groups than threads ahead of the caller.

    Args:
        num_threads: The user's choice. With None it times the loads, and uses threads while they
            are slow enough to gain. With 0 it loads nothing before it is asked to.
        thread_safe: Whether None may lead to threads.
    """

    def __init__(self, num_threads: int | None, thread_safe: bool) -> None:
        self._asked, self._thread_safe = num_threads, thread_safe
        #: The batches of the last group that have not been delivered, last first.
        self.ready: list[Any] = []
        self.num_threads = num_threads or 0  # those to use now
        self.seconds = 0.0  # that all delivered loads took
        self._slowness = 0
        self._step_seconds = GROUP_SECONDS  # how long a step took lately
        self._workers: Workers | None = None
        self._ahead: deque[tuple[range, Task]] = deque()
        self._last_size = 0  # of the last group since the start or a `stop`

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self._asked, self._thread_safe)

    def stop(self) -> None:
        """Drop what was loaded ahead, and end the threads."""
        self.ready, self._last_size = [], 0
        if self._workers is not None:
            workers, self._workers, self._ahead = self._workers, None, deque()
            workers.stop()

    def load(self, job: Job, steps: range, functions: Functions) -> None:
        """Make the first few of `steps` ready. They follow the last call's, or a `stop`."""
        if self._workers is not None and self._workers.forked:
            self.stop()
        most = self._largest_group(None if functions else job.load.step_bytes)
        # Unless they were asked for, threads are not started for an epoch's last group.
        if self.num_threads and (self._ahead or self._asked or len(steps) > most):
            self._submit(job, steps, functions, most)
        group, task = self._ahead.popleft() if self._ahead else (self._group(steps, most), None)
        if task is not None and task.wait():
            batches, wall, seconds = task.outcome()
        else:
            began = perf_counter()
            batches = job.run(group, functions)
            wall = seconds = perf_counter() - began
        if len(batches) < len(group):  # What is ahead lies beyond a step that failed.
            self.stop()
        self.ready = batches[::-1]
        self.seconds += wall
        self._step_seconds = seconds / len(group)
        if self._asked is None and self._thread_safe and 2 * len(group) > most:
            self._weigh(seconds - job.load.serial_seconds * len(group))

    def _largest_group(self, step_bytes: int | None) -> int:
        if step_bytes is None or self._asked == 0:
            return 1
        by_time = int(GROUP_SECONDS / max(self._step_seconds, 1e-9))
        return max(min(GROUP_STEPS, GROUP_BYTES // max(step_bytes, 1), by_time), 1)

    def _group(self, steps: range, most: int) -> range:
        """Groups start small and grow, so that a look at the first batch costs little."""
        if self._last_size != most:
            self._last_size = min(max(4 * self._last_size, most // 8, 1), most)
        return steps[: self._last_size]

    def _submit(self, job: Job, steps: range, functions: Functions, most: int) -> None:
        if self._workers is None:
            self._workers = Workers(self.num_threads)
        if self._ahead:
            steps = range(self._ahead[-1][0].stop, steps.stop)
        while steps and len(self._ahead) < self.num_threads + 2:
            group = self._group(steps, most)
            task = self._workers.submit(partial(_timed, job, group, functions))
            self._ahead.append((group, task))
            steps = steps[len(group) :]

    def _weigh(self, seconds: float) -> None:
        if seconds > WORTH_A_THREAD_SECONDS:
            self._slowness = min(self._slowness + 1, EVIDENCE)
        else:
            self._slowness = max(self._slowness - 1, 0)
        if self._slowness == 0:
            self.num_threads = 0
        elif self._slowness == EVIDENCE and not self.num_threads:
            self.num_threads = default_threads()


def _timed(job: Job, group: range, functions: Functions) -> tuple[list[Any], float, float]:
    """Return a group's batches, the seconds that they took, and those that count as their work."""
    began, began_working = perf_counter(), thread_time()
    batches = job.run(group, functions)
    wall = perf_counter() - began
    # On a thread, quick steps mostly wait for the GIL. If that counted, they would stay there.
    # Slow ones may be waiting for a disk, which is a reason to.
    if wall < WORTH_A_THREAD_SECONDS * len(group):
        return batches, wall, thread_time() - began_working
    return batches, wall, wall

"""Threads that run calls in the background, and that never outlive their owner.

`concurrent.futures` would do, except that it joins its threads at exit with no time limit: one
load that is stuck on a dead disk or an empty queue would hang the process.
"""

from __future__ import annotations

import itertools
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from ndload._base.machine import most_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

# How long stopping waits for calls that are under way. A slower thread ends with its call.
PATIENCE_SECONDS = 2.0
REQUESTS = 16  # How many are sent to a server at once, to hide its latency.


class Task:
    """One call, and then its outcome."""

    __slots__ = ("call", "done", "error", "result", "started")

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call: Callable[[], Any] | None = call
        self.result: Any = None
        self.error: BaseException | None = None
        self.started = False
        self.done = threading.Lock()
        self.done.acquire()

    def wait(self) -> bool:
        """Block until the task is over, and return whether the call was made."""
        with self.done:
            return self.started

    def outcome(self) -> Any:
        """Return what the call returned, or raise what it raised."""
        if self.error is None:
            return self.result
        try:
            raise self.error
        finally:
            del self  # The traceback holds this frame, and the task holds the error.


class Workers:
    """Threads that start calls in the order submitted. They stop when this object is dropped."""

    def __init__(self, count: int) -> None:
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._pid = os.getpid()
        stopping: list[bool] = []
        threads: list[threading.Thread] = []
        #: Skips the calls that have not started, and ends the threads. It also runs at exit.
        self.stop = weakref.finalize(self, _stop, self._pid, self._tasks, stopping, threads)
        self._threads = threads
        with suppress(RuntimeError):  # No thread starts at exit, or past a limit of the process.
            for _ in range(count):
                thread = threading.Thread(
                    target=_serve, args=(self._tasks, stopping), name="ndload", daemon=True
                )
                thread.start()
                threads.append(thread)

    @property
    def forked(self) -> bool:
        """Whether this is a copy in a child process, which has none of the threads."""
        return os.getpid() != self._pid

    def submit(self, call: Callable[[], Any]) -> Task:
        """Queue a call, or make it now if there are no threads."""
        task = Task(call)
        if self._threads:
            self._tasks.put(task)
        else:
            _run(task, [])
        return task


def map_in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Iterator[Result]:
    """Yield `work(item)` for each item in order, a few ahead, on up to `threads` threads."""
    return _map_on(min(threads or most_threads(), most_threads()), work, items)


def map_requests(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map_in_threads`, for work that mostly waits, and so needs no core for each thread."""
    return _map_on(REQUESTS, work, items)


def _map_on(count: int, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    items = iter(items)
    first = list(itertools.islice(items, 2))
    if len(first) < 2 or count == 1:
        yield from map(work, itertools.chain(first, items))
        return
    workers, pending = Workers(count), deque[Task]()
    try:
        for item in itertools.chain(first, items):
            pending.append(workers.submit(partial(work, item)))
            if len(pending) > 2 * count:
                yield _first_outcome(pending)
        while pending:
            yield _first_outcome(pending)
    finally:
        workers.stop()
        for task in pending:  # Nothing may go on reading a file that the caller is about to close.
            task.wait()


def run_all(work: Callable[[Item], object], items: Iterable[Item], threads: int) -> None:
    """Call `work` on each item, on up to `threads` threads."""
    deque(map_in_threads(work, items, max(threads, 1)), maxlen=0)


def _first_outcome(tasks: deque[Task]) -> Any:
    tasks[0].wait()
    return tasks.popleft().outcome()


def _serve(tasks: SimpleQueue[Task | None], stopping: list[bool]) -> None:
    while _run(tasks.get(), stopping):
        pass
    tasks.put(None)  # Pass the word to the next thread.


def _run(task: Task | None, stopping: list[bool]) -> bool:
    """A function of its own, so that an idle thread holds no batch and no iterator."""
    if task is None:
        return False
    if task.call and not stopping:
        task.started = True
        try:
            task.result = task.call()
        except BaseException as error:
            task.error = error
    task.call = None
    task.done.release()
    del task  # An error's traceback holds this frame.
    return True


def _stop(
    pid: int, tasks: SimpleQueue[Task | None], stopping: list[bool], threads: list[threading.Thread]
) -> None:
    if os.getpid() != pid:
        return
    stopping.append(True)
    tasks.put(None)
    # A worker gets here when it drops the last reference to its iterator.
    if threading.current_thread() not in threads:
        deadline = time.monotonic() + PATIENCE_SECONDS
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))

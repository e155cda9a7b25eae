"""One iterator that a thread of its own keeps ahead, and that can go back to what was delivered."""

from __future__ import annotations

import copy
from collections import deque
from typing import Any, NamedTuple

from ndload._base.threads import Task, Workers
from ndload.engine.epochs import EpochIter
from ndload.engine.state import State

AHEAD = 2
END = object()


class Feed:
    """One iterator, the thread that advances it, and the batches that it is ahead by."""

    def __init__(self, inner: EpochIter[Any]) -> None:
        self.inner, self.pull = inner, _Pull(inner)
        self.workers: Workers | None = None
        self.ahead: deque[Task] = deque()
        self.state: State | None = None  # after the last batch delivered, while ahead

    def head(self) -> Any:
        """Return the next batch, or END, and leave it in place."""
        while True:
            self.start()
            if self.ahead[0].wait():
                break
            self.ahead.popleft()  # It was skipped when the thread stopped.
        if self.ahead[0].error is not None:
            task = self.ahead.popleft()
            self.settle()
            task.outcome()
        return self.ahead[0].result.batch

    def start(self) -> None:
        if self.workers is not None and self.workers.forked:
            self.settle()
        if not self.ahead and self.inner._resumable:
            self.state = self.inner.state_dict()
        if self.workers is None:
            for task in self.ahead:  # A call that outlasted the old thread's stop must end first.
                task.wait()
            self.workers = Workers(1)
            self.pull.failed = False
        while len(self.ahead) < AHEAD:
            self.ahead.append(self.workers.submit(self.pull))

    def deliver(self) -> None:
        self.state = self.ahead.popleft().result.state
        self.start()

    def stop(self) -> None:
        if self.workers is not None and not self.workers.forked:
            self.workers.stop()
            self.workers = None
        self.inner._end_threads()

    def settle(self) -> None:
        """Stop, and bring the iterator back to the last batch delivered if it can go back."""
        self.stop()
        forked, self.workers = self.workers is not None, None
        if forked and not self.inner._resumable:
            raise RuntimeError(
                "this PrefetchingIter was running when the process forked, and what it wraps "
                "cannot be resumed. Create it in the child process"
            )
        ahead, self.ahead = self.ahead, deque()
        moved = forked or [task for task in ahead if task.wait()]
        if moved and self.state is not None:
            restored = self.inner._progress.restored
            self.inner.load_state_dict(self.state)
            self.inner._progress.restored = restored  # This was no resume of the user's.

    def run_out(self) -> None:
        """End the iterator's epoch after the last batch delivered."""
        self.stop()
        pulled = self.ahead[0].result if self.ahead else None
        if pulled is not None and pulled.batch is END:
            self.state = None  # It is there already, and need not go back.
        self.settle()
        self.inner._run_out()

    def saved(self) -> State:
        if self.ahead and self.state is not None:
            return copy.deepcopy(self.state)
        return self.inner.state_dict()


class _Pulled(NamedTuple):
    batch: Any
    state: State | None  # the iterator's, after that batch


class _Pull:
    """The call that a feed's thread repeats. After an error it takes nothing more."""

    def __init__(self, inner: EpochIter[Any]) -> None:
        self.inner, self.failed = inner, False

    def __call__(self) -> _Pulled:
        if self.failed:
            return _Pulled(END, None)
        try:
            batch = self.inner.next()
            return _Pulled(batch, self.inner.state_dict() if self.inner._resumable else None)
        except StopIteration:
            return _Pulled(END, None)
        except BaseException:
            self.failed = True
            raise

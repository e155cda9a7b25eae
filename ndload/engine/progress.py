"""What the rules for epochs need to know of how an iterator has been used."""

from __future__ import annotations

import os
import threading
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

from ndload.engine.state import State


class Restored(NamedTuple):
    """A state that was loaded, and the epoch in which `set_epoch` goes back to it."""

    epoch: int
    state: State
    after_a_look: tuple[int, int]  # the epoch and the steps done, once one batch has been taken
    looks: int = 0  # how often it has gone back from there


@dataclass(eq=False)
class Progress:
    """An iterator shares this with its `map`s. A copy is in no loop, and has a lock of its own."""

    taken: bool = False  # a batch, since construction, reset(), set_epoch() or load_state_dict()
    ran_out: bool = False  # StopIteration was raised
    failed: bool = False  # the last attempt at a batch raised, so that batch is still the next
    left_loop: bool = False  # the last batch went to a `for` loop that has ended since
    restored: Restored | None = None

    def __post_init__(self) -> None:
        self.loop: object = None  # stands for the `for` loop that is running; all others are void
        self.loops_begun = 0
        self.lock = threading.RLock()
        _ALIVE.add(self)

    def arrive(self, restored: Restored | None = None) -> None:
        """Note that the iterator was moved, and has given nothing since."""
        self.taken = self.ran_out = self.failed = self.left_loop = False
        self.restored = restored

    def __reduce__(self) -> tuple[Any, ...]:
        return Progress, (self.taken, self.ran_out, self.failed, self.left_loop, self.restored)


_ALIVE: weakref.WeakSet[Progress] = weakref.WeakSet()


def _renew_locks() -> None:
    """A lock that another thread held at a fork would never be released in the child."""
    for progress in _ALIVE:
        progress.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)

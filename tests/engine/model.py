"""The rules for epochs as plain lists, for test_model.py to compare iterators with."""

import copy
from typing import NamedTuple


def key(batch):
    """What tells a batch from every other: its real samples and, if it has one, its seed."""
    if isinstance(batch, list):
        return tuple(batch), None
    return tuple(batch.index[batch.valid].tolist()), batch.seed


class Planned(NamedTuple):
    keys: tuple  # one for each rank
    state_before: dict


class Base:
    """An epoch and its pending steps. They come from bare iterators that only ever run one loop."""

    def __init__(self, make, parts, rank):
        self.make, self.parts, self.rank = make, parts, rank
        self.epoch = 0
        self._plan(lambda it: None)

    def _plan(self, start):
        ranks = [self.make(num_parts=self.parts, part_index=r) for r in range(self.parts)]
        for it in ranks:
            start(it)
        states = [ranks[0].state_dict()]
        first = [(key(batch), states.append(ranks[0].state_dict()))[0] for batch in ranks[0]]
        steps = zip(first, *(map(key, it) for it in ranks[1:]), strict=True)
        self.pending, self.last_state = list(map(Planned, steps, states)), states[-1]

    def samples_left(self):
        return sorted(n for step in self.pending for samples, _ in step.keys for n in samples)

    def seek(self, epoch):
        self.epoch = epoch
        self._plan(lambda it: it.set_epoch(epoch))

    def resume_on(self, parts, rank):
        self.parts, self.rank, before = parts, rank, self.samples_left()
        if self.pending:
            state = self.pending[0].state_before
            self._plan(lambda it: it.load_state_dict(state))
        assert self.samples_left() == before

    def next_epoch(self):
        self.seek(self.epoch + 1)

    @property
    def remaining(self):
        return len(self.pending)

    def take(self):
        step, self.pending = self.pending[0], self.pending[1:]
        return step.keys[self.rank]

    def fork(self):
        return copy.copy(self)


class Mixed(Base):
    """Where a mixture's epoch begins depends on where the last one was left."""

    def seek(self, epoch):
        self._move_on(epoch, lambda it: it._go_to(epoch))

    def next_epoch(self):
        self._move_on(self.epoch + 1, lambda it: it._roll_on())

    def _move_on(self, epoch, move):
        state = self.pending[0].state_before if self.pending else self.last_state

        def start(it):
            it.load_state_dict(state)
            move(it)

        self.epoch = epoch
        self._plan(start)


class Resized:
    def __init__(self, inner, size, reset_internal):
        self.inner, self.size, self.reset_internal = inner, size, reset_internal
        self.epoch, self.remaining, self.start = 0, size, None

    def take(self):
        if self.remaining == self.size:
            self.start = self.inner.fork()
        if not self.inner.remaining:
            self.inner.next_epoch()
        self.remaining -= 1
        return self.inner.take()

    def finish(self):
        while self.remaining:
            self.take()

    def next_epoch(self):
        if self.reset_internal:
            self.finish()
            self.inner.next_epoch()
        self.epoch, self.remaining, self.start = self.epoch + 1, self.size, None

    def seek(self, epoch):
        if epoch == self.epoch and self.start is not None:
            self.inner, self.remaining = self.start.fork(), self.size
        elif epoch < self.epoch or (epoch == self.epoch and self.remaining < self.size):
            self.inner.seek(0)
            self.epoch, self.remaining, self.start = 0, self.size, None
        while self.epoch < epoch:
            self.finish()
            self.next_epoch()

    def resume_on(self, parts, rank):
        self.inner.resume_on(parts, rank)
        self.start = None

    def fork(self):
        twin = copy.copy(self)
        twin.inner = self.inner.fork()
        return twin

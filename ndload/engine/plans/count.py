"""Plans that cut an order of the samples into batches of a given count."""

from __future__ import annotations

from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from ndload._base.arguments import whole_number
from ndload._core.engine.shuffle import Permutation
from ndload.engine.options import Options
from ndload.engine.plans.base import (
    Ints,
    Leg,
    Plan,
    Samples,
    Schedule,
    Settings,
    even_share,
    order_seed,
    with_filler,
)


def plan_by_count(num_samples: int | None, batch_size: int | None, options: Options) -> Plan:
    """Return the plan that `options` ask for."""
    batch_size = whole_number("batch_size", batch_size, 1)
    kind = RollOverPlan if options.last_batch_handle == "roll_over" else CountPlan
    return kind(num_samples, batch_size, None, options).with_options(options)


def _batch_size(settings: Settings) -> int:
    return whole_number("batch_size", settings.batch_size, 1)


class CountPlan(Plan):
    """Each step takes the next stretch of the epoch's order, so what is done is always a prefix."""

    kind = "by count"

    def order(self, epoch: int) -> Permutation:
        """Return an epoch's order."""
        return Permutation(self.num_samples, order_seed(self.options, epoch))

    def schedule(self, epoch: int, legs: tuple[Leg, ...]) -> Schedule:
        order, start = self.order(epoch), 0
        for leg in legs:
            start = CountSchedule(order, start, leg.settings).taken_before(leg.steps)
        return CountSchedule(order, start, self.settings)


class CountSchedule(Schedule):
    """Full steps, then a tail of one or two steps whose samples are shared evenly."""

    def __init__(self, order: Permutation, start: int, settings: Settings) -> None:
        self.order, self.start = order, start
        self.parts, self.size = settings.num_parts, _batch_size(settings)
        self.pad_to = self.size if settings.last_batch_handle == "pad" else 1
        self.full_steps, self.tail_samples = divmod(order.size - start, self.parts * self.size)
        if settings.last_batch_handle == "discard":
            self.num_dropped, self.tail_samples = self.tail_samples, 0
        self.num_steps = self.full_steps + 1 if self.tail_samples else self.full_steps
        # With too few left to give each rank one, the step before shares its samples too.
        if 0 < self.tail_samples < self.parts and self.full_steps and self.size > 1:
            self.full_steps -= 1
            self.tail_samples += self.parts * self.size

    def span(self, number: int, rank: int) -> tuple[int, int]:
        """Return where one batch's real samples start in the order, and how many they are."""
        if number < self.full_steps:
            return self.start + (number * self.parts + rank) * self.size, self.size
        batches = (self.num_steps - self.full_steps) * self.parts
        batch = (number - self.full_steps) * self.parts + rank
        offset, count = even_share(self.tail_samples, batches, batch)
        return self.start + self.full_steps * self.parts * self.size + offset, count

    def taken_before(self, number: int) -> int:
        if number >= self.num_steps:
            return self.order.size - self.num_dropped
        return self.span(number, 0)[0]

    def samples(self, numbers: range, rank: int) -> list[Samples]:
        full = range(numbers.start, min(numbers.stop, self.full_steps))
        found: list[Samples] = []
        if len(full) > 1:  # One call is quicker. Copies keep a kept batch from holding them all.
            start, _ = self.span(full.start, rank)
            rows = self.order.runs(start, self.size, len(full), self.parts * self.size)
            found = [(row.copy(), 0, None) for row in rows]
        for number in numbers[len(found) :]:
            start, count = self.span(number, rank)
            pad = max(self.pad_to - count, 0)
            found.append((with_filler(self.order.take(start, count), self.order, pad), pad, None))
        return found


class Order(Protocol):
    """An epoch's samples, by position."""

    def take(self, start: int, count: int) -> Ints: ...


@runtime_checkable
class Ordered(Protocol):
    """A plan whose epochs are orders of single samples, which can be cut anywhere."""

    num_samples: int

    def order(self, epoch: int) -> Order: ...
    def identity(self) -> dict[str, Any]: ...


class Stream:
    """A plan's orders, one epoch after another without end. Threads share it."""

    def __init__(self, plan: Ordered) -> None:
        self._plan = plan
        self._latest: tuple[int, Order] | None = None

    def take(self, position: int, count: int) -> Ints:
        """Return the samples at one or more positions."""
        pieces, end, size = [], position + count, self._plan.num_samples
        while position < end:
            epoch, offset = divmod(position, size)
            latest = self._latest
            if latest is None or latest[0] != epoch:
                self._latest = latest = epoch, self._plan.order(epoch)
            pieces.append(latest[1].take(offset, min(end - position, size - offset)))
            position += len(pieces[-1])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


class RollOverPlan(Plan):
    """The epochs' orders form one stream, which is cut into full batches."""

    kind = "by count, with roll_over"
    carries_over = True

    def with_options(self, options: Options) -> Self:
        if options.num_parts > 1:
            raise ValueError(
                "last_batch_handle='roll_over' is for one rank; "
                f"with num_parts={options.num_parts} use 'keep', 'pad' or 'discard'"
            )
        return super().with_options(options)

    def schedule(self, epoch: int, legs: tuple[Leg, ...]) -> Schedule:
        return RollOverSchedule(self, epoch, self.start_of(epoch, legs))

    def order(self, epoch: int) -> Order:
        """Return an epoch's order."""
        return Permutation(self.num_samples, order_seed(self.options, epoch))

    def start_of(self, epoch: int, legs: tuple[Leg, ...]) -> int:
        """Return where in the stream the first batch that is left of `epoch` starts."""
        # Batches are cut from the last change of batch size on: `origin`, in `origin_epoch`.
        origin = origin_epoch = start = 0
        for leg in (*legs, Leg(epoch, 0, self.settings)):
            size = _batch_size(leg.settings)
            start = origin
            if leg.epoch > origin_epoch:
                start += (leg.epoch * self.num_samples - origin) // size * size
            origin, origin_epoch = start + leg.steps * size, leg.epoch
        return start


class RollOverSchedule(Schedule):
    def __init__(self, plan: RollOverPlan, epoch: int, start: int) -> None:
        self.plan, self.start, self.size = plan, start, _batch_size(plan.settings)
        self.num_steps = ((epoch + 1) * plan.num_samples - start) // self.size
        if self.num_steps < 0:
            raise ValueError(f"the state is damaged: it is past the end of epoch {epoch}")
        self._stream = Stream(plan)

    def samples(self, numbers: range, rank: int) -> list[Samples]:
        rows = self._stream.take(self.start + numbers.start * self.size, len(numbers) * self.size)
        return [(row.copy(), 0, None) for row in rows.reshape(-1, self.size)]

"""The plan that mixes the samples of other plans by weight.

A mixture is an endless stream of numbered *draws*, which its epochs and steps cut up as a plan by
count would. The weights alone say whose each draw is. A source's draws go through its own epochs,
here called *passes*. So all that the past leaves behind is how many draws each source has had.
"""

from __future__ import annotations

import copy
import heapq
import json
import math
import zlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ndload._base.arguments import whole_number
from ndload._core.engine.interleave import deal, tally
from ndload._core.engine.shuffle import Permutation
from ndload.engine.load import Step
from ndload.engine.options import Options
from ndload.engine.plans.base import Ahead, Ints, Leg, Plan, Samples, Schedule
from ndload.engine.plans.count import CountSchedule, Ordered, Stream
from ndload.engine.plans.windows import Route, WindowPlan
from ndload.engine.state import State, from_state

# Sample numbers stay below this, which leaves int64 room for the sums that are made of them.
MAX_NUMBER = 2**62
# Several steps are drawn in one go, with the other ranks' rows between them, if a step has at most
# this many of those. They cost about as much as a call for the step would.
MOST_WASTED_DRAWS = 128


class Interleave:
    """Whose each draw is. Sources of weight 0 get none.

    The tree is Huffman's, so the weights on the way up from a source grow at least as Fibonacci's
    numbers do. Each fork is out by at most half a draw, which reaches the source divided by that
    growth: under 1.7 draws in all since the start, and so under 3.4 in any stretch.
    """

    def __init__(self, names: Sequence[str], weights: Sequence[float]) -> None:
        # Names break ties, so that ranks agree even if their dicts are in different orders.
        heap = [(weight, names[node], node) for node, weight in enumerate(weights) if weight]
        heapq.heapify(heap)
        children: list[tuple[int, int]] = []
        shares = []
        while len(heap) > 1:
            (light, name, first), (heavy, _, second) = heapq.heappop(heap), heapq.heappop(heap)
            heapq.heappush(heap, (light + heavy, name, len(names) + len(children)))
            children.append((first, second))
            shares.append(int(light / (light + heavy) * 2**64))
        forks = np.array(children, np.int64).reshape(-1, 2), np.array(shares, np.uint64)
        self._tree = *forks, len(names), heap[0][2]

    def deal(self, first: int, count: int) -> tuple[Ints, Ints]:
        """Return the source of consecutive draws, and how many that has had before each."""
        return deal(*self._tree, first, count)

    def tally(self, draws: int) -> Ints:
        """Return how many of the first `draws` each source gets."""
        return tally(*self._tree, draws)


class Numbering:
    """A mixture's sample number stands for a source, a pass, and a sample of that source."""

    def __init__(self, keys: Sequence[Hashable], sizes: Sequence[int]) -> None:
        self.keys = list(keys)
        self.sizes = np.maximum(sizes, 1, dtype=np.int64)  # An empty source is never drawn.

    def join(self, sources: Ints, passes: Ints, samples: Ints) -> Ints:
        """Return the mixture's numbers."""
        return (passes * self.sizes[sources] + samples) * len(self.keys) + sources

    def split(self, numbers: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the sources, passes and samples."""
        rest, sources = np.divmod(numbers, len(self.keys))
        passes, samples = np.divmod(rest, self.sizes[sources])
        return sources, passes, samples


class Origin(NamedTuple):
    """The point from which a plan's weights and settings hold."""

    epoch: int
    epoch_start: int  # that epoch's first draw
    leg_start: int  # the first draw under these settings
    offsets: Ints  # each source's real count of draws, less what these weights would have given it
    absent: Mapping[str, Any]  # what the state said of sources that are not in the mixture now


class MixPlan(Plan):
    """Mixes the orders of `plans`. `identities` say what each one's sample numbers mean."""

    kind = "mixture"

    def __init__(
        self,
        plans: Mapping[Hashable, Ordered],
        identities: Sequence[State],
        weights: Sequence[float],
        num_samples: int,
        batch_size: int,
        options: Options,
    ) -> None:
        super().__init__(num_samples, batch_size, None, options)
        self.plans, self.weights = list(plans.values()), list(weights)
        self.names = [str(key) for key in plans]
        self.numbering = Numbering(list(plans), [plan.num_samples for plan in self.plans])
        self.interleave = Interleave(self.names, weights)
        self.origin = Origin(0, 0, 0, np.zeros(len(plans), np.int64), {})
        self._checksums = [
            f"{zlib.crc32(json.dumps(plan.identity() | own, sort_keys=True).encode()):08x}"
            for plan, own in zip(self.plans, identities, strict=True)
        ]

    def identity(self) -> dict[str, Any]:
        return {"plan": self.kind, "seed": self.options.seed}

    def schedule(self, epoch: int, legs: tuple[Leg, ...]) -> Schedule:
        # The origin has all that the legs did.
        first, cut = self._cut(epoch)
        most = first + cut.order.size + self.origin.offsets.max().item()
        if (most + self.numbering.sizes.max().item()) * len(self.plans) >= MAX_NUMBER:
            raise ValueError(f"epoch {epoch} ends at row {most:,}, which is too many to number")
        return _MixSchedule(self, epoch, first, cut)

    def _steps(self, taken: int) -> CountSchedule:
        """Return the steps of an epoch that follow its first `taken` rows."""
        return CountSchedule(Permutation(max(self.num_samples, taken), None), taken, self.settings)

    def _cut(self, epoch: int) -> tuple[int, CountSchedule]:
        """Return an epoch's first draw and its steps. What one leaves over begins the next."""
        origin, whole = self.origin, self._steps(0)
        rows = whole.taken_before(whole.num_steps)
        if epoch < origin.epoch:
            return max(origin.epoch_start - (origin.epoch - epoch) * rows, 0), whole
        rest = self._steps(origin.leg_start - origin.epoch_start)
        if epoch == origin.epoch:
            return origin.epoch_start, rest
        end = origin.epoch_start + rest.taken_before(rest.num_steps)
        return end + (epoch - origin.epoch - 1) * rows, whole

    def counts(self, epoch: int, step: int) -> Ints:
        """Return how many rows each source has given before a step, over all ranks."""
        first, cut = self._cut(epoch)
        return self.origin.offsets + self.interleave.tally(first + cut.taken_before(step))

    # Sample numbers.

    def stamp(self, batch: Any, step: Step) -> Any:
        super().stamp(batch, step)
        batch.source, _, batch.index = self.numbering.split(step.index)
        return batch

    def name_of(self, sample: int) -> tuple[Hashable, int]:
        (source,), _, (own,) = self.numbering.split(np.array([sample]))
        return self.numbering.keys[source], int(own)

    # State.

    def progress(self, epoch: int, step: int) -> State:
        first, cut = self._cut(epoch)
        counts = self.counts(epoch, step).tolist()
        present = {
            name: {"drawn": count, "size": plan.num_samples, "checksum": checksum}
            for name, count, plan, checksum in zip(
                self.names, counts, self.plans, self._checksums, strict=True
            )
        }
        return {
            "num_samples": self.num_samples,
            "epoch_start": first,
            "leg_start": first + cut.start,
            "drawn": first + cut.taken_before(step),
            "sources": copy.deepcopy(dict(self.origin.absent)) | present,
        }

    def continuing(self, state: Mapping[str, Any]) -> tuple[Self, Mapping[str, Any]]:
        """Return the plan in which each source carries on from `state`, and the state for it."""
        position = from_state(self, {}, state)
        if position.step and state.get("num_samples") != self.num_samples:
            # An epoch of another length is cut anew from here, as it is for other settings.
            state = {**state, "legs": [*state["legs"], {**state["legs"][-1], "steps": 0}]}
            position = from_state(self, {}, state)
        try:
            drawn = whole_number("drawn", state["drawn"], most=MAX_NUMBER)
            leg_start = whole_number("leg_start", state["leg_start"], most=drawn)
            epoch_start = whole_number("epoch_start", state["epoch_start"], most=leg_start)
            saved = {name: _read_source(entry) for name, entry in state["sources"].items()}
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the state is damaged: {error!r}") from None
        counts = [self._count_in(saved, source) for source in range(len(self.plans))]
        offsets = np.array(counts, np.int64) - self.interleave.tally(drawn)
        absent = {name: saved[name] for name in sorted(saved.keys() - set(self.names))}
        start = leg_start if position.step else drawn
        plan = self._from(Origin(position.epoch, epoch_start, start, offsets, absent))
        if epoch_start + plan._cut(position.epoch)[1].taken_before(position.step) != drawn:
            raise ValueError(f"the state is damaged: its steps do not add up to {drawn:,} rows")
        return plan, state

    def _count_in(self, saved: Mapping[str, State], source: int) -> int:
        name = self.names[source]
        count: int = saved[name]["drawn"] if name in saved else 0
        if count and saved[name]["checksum"] != self._checksums[source]:
            raise ValueError(
                f"cannot resume: source {name!r} has other samples, or another seed or shuffle, "
                f"than when the state was saved (then {saved[name]['size']:,} samples, now "
                f"{self.plans[source].num_samples:,}). To start it afresh, give it a new name"
            )
        return count

    def beginning(self, epoch: int, from_epoch: int, from_step: int) -> Self:
        """An epoch that is left early ends there, so that no source passes over any samples.

        Earlier weights are not kept, so the sources go back by today's, as far as they can.
        """
        first, cut = self._cut(from_epoch)
        if epoch == from_epoch + 1 and (taken := cut.taken_before(from_step)):
            end = first + taken
            return self._from(Origin(epoch, end, end, self.origin.offsets, self.origin.absent))
        if epoch > self.origin.epoch:
            return self
        if epoch == 0:
            return self._from(Origin(0, 0, 0, np.zeros_like(self.origin.offsets), {}))
        first, _ = self._cut(epoch)
        offsets = np.maximum(self.origin.offsets, -self.interleave.tally(first))
        return self._from(Origin(epoch, first, first, offsets, self.origin.absent))

    def _from(self, origin: Origin) -> Self:
        plan = copy.copy(self)
        plan.origin = origin
        return plan


def _read_source(entry: Mapping[str, Any]) -> State:
    return {
        "drawn": whole_number("drawn", entry["drawn"], most=MAX_NUMBER),
        "size": whole_number("size", entry["size"]),
        "checksum": str(entry["checksum"]),
    }


class _MixSchedule(Schedule):
    """The steps of `cut`, whose row 0 is draw `first`."""

    def __init__(self, plan: MixPlan, epoch: int, first: int, cut: CountSchedule) -> None:
        self.plan, self.epoch, self.first, self.cut = plan, epoch, first, cut
        self.num_steps, self.num_dropped = cut.num_steps, cut.num_dropped
        self._streams = list(map(Stream, plan.plans))
        self._by_window = {
            source: own
            for source, own in enumerate(plan.plans)
            if isinstance(own, WindowPlan) and plan.weights[source]
        }
        self._routes: dict[int, Route] = {}  # through the latest pass of each of those

    def blocks_ahead(self, number: int, rank: int) -> Ahead | None:
        """Return the sources' blocks, numbered `block * num_sources + source`."""
        if not self._by_window:
            return None
        counts, blocks, steps = self.plan.counts(self.epoch, number), [], self.num_steps
        for source, own in self._by_window.items():
            epoch, place = divmod(counts.item(source), own.num_samples)
            if source not in self._routes or self._routes[source].order.epoch != epoch:
                most = self.cut.parts * self.cut.size  # that a step takes of one source
                self._routes[source] = Route(own.order(epoch), [range(own.num_samples)], most)
            ahead = self._routes[source].ahead_of(place)
            blocks += [block * len(counts) + source for block in ahead.blocks]
            steps = min(steps, ahead.steps)
        return Ahead(blocks, steps)

    def samples(self, numbers: range, rank: int) -> list[Samples]:
        found: list[Samples] = []
        full = range(numbers.start, min(numbers.stop, self.cut.full_steps))
        shape = len(full), self.cut.parts, self.cut.size
        if len(full) > 1 and (self.cut.parts - 1) * self.cut.size <= MOST_WASTED_DRAWS:
            drawn = self._take(self.cut.span(full.start, 0)[0], math.prod(shape))
            found = [(row.copy(), 0, None) for row in drawn.reshape(shape)[:, rank]]
        for number in numbers[len(found) :]:
            start, count = self.cut.span(number, rank)
            pad = max(self.cut.pad_to - count, 0)
            # Filler repeats the batch's own rows or, if it has none, the row before.
            index = self._take(start, count) if count else self._take(start - 1, 1)
            found.append((np.resize(index, count + pad) if pad else index, pad, None))
        return found

    def _take(self, start: int, count: int) -> Ints:
        plan, first = self.plan, self.first + start
        sources, before = plan.interleave.deal(first, count)
        # Each source's draws are consecutive, so they are one run of its stream.
        firsts, offsets = plan.interleave.tally(first), plan.origin.offsets
        counts = plan.interleave.tally(first + count) - firsts
        used = counts.nonzero()[0]
        runs = np.array([used, (firsts + offsets)[used], counts[used]]).T.tolist()
        taken = np.concatenate([self._streams[source].take(at, size) for source, at, size in runs])
        samples = taken[(counts.cumsum() - counts - firsts)[sources] + before]
        passes = (before + offsets[sources]) // plan.numbering.sizes[sources]
        return plan.numbering.join(sources, passes, samples)

"""Plans for samples that are stored in blocks, which are opened about once an epoch.

An epoch's order is a series of windows, each a few blocks whose samples are shuffled together.
It depends on the seed and the blocks alone. Each rank takes one contiguous run of it, and after a
resume on other settings, what is left of the runs is joined and cut again.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.arguments import whole_number
from ndload._core.engine.shuffle import Permutation
from ndload.engine.blocks import Blocks, Stored, joint_bytes, stored_alike
from ndload.engine.options import Options
from ndload.engine.plans.base import Ahead, Leg, Plan, Schedule, Settings, checksum, order_seed
from ndload.engine.plans.count import CountSchedule, RollOverPlan, RollOverSchedule, plan_by_count

if TYPE_CHECKING:
    from ndload.engine.plans.base import Ints, Samples

# These decide the order that a seed gives, so saved states depend on them.
WINDOW_BYTES = 256 << 20
# Few blocks mix sorted data poorly, so a window grows to hold this many, up to GROWTH times.
WINDOW_BLOCKS, GROWTH = 32, 4
# If even then it holds fewer than this, the samples are shuffled fully, whatever that costs.
FEWEST_BLOCKS = 8
INDEX_BYTES = 8  # A window's order takes this much for each sample.

# Without a shuffle, each block is a window. So many are open, or a quarter of WINDOW_BYTES.
MOST_AHEAD = 32
MAX_PARTS = 1 << 20  # Each rank's run is worked out, so a damaged state must not claim more.


def plan_reading(sources: Sequence[Stored], batch_size: int | None, options: Options) -> Plan:
    """Return the plan by count for a load whose sample i is row i of each of `sources`.

    The load lists the same sources in `Load.sources`, so that their blocks are opened ahead.
    """
    if alike := [blocks for _, blocks in stored_alike(sources)]:
        counts = np.diff(alike[0].bounds)
        nbytes = joint_bytes(alike) + INDEX_BYTES * counts
        blocks = alike[0]._replace(nbytes=np.where(counts > 0, nbytes, 0))
        if _suit_windows(blocks, options.shuffle):
            kind = RollingWindowPlan if options.last_batch_handle == "roll_over" else WindowPlan
            batch_size = whole_number("batch_size", batch_size, 1)
            return kind(blocks, batch_size, options).with_options(options)
    return plan_by_count(len(sources[0]), batch_size, options)


def _num_windows(blocks: Blocks) -> int:
    total, used = int(blocks.nbytes.sum()), int(np.count_nonzero(blocks.nbytes))
    size = min(max(WINDOW_BYTES, WINDOW_BLOCKS * total // used), GROWTH * WINDOW_BYTES)
    return -(-total // size)


def _suit_windows(blocks: Blocks, shuffle: bool) -> bool:
    if not blocks.nbytes.any():
        return False
    if not shuffle:  # The order is given, and it may jump from block to block.
        return blocks.rows is None
    windows = _num_windows(blocks)
    return windows == 1 or bool(np.count_nonzero(blocks.nbytes) >= FEWEST_BLOCKS * windows)


class WindowOrder:
    """One epoch's order. Threads share it."""

    def __init__(self, blocks: Blocks, options: Options, epoch: int) -> None:
        self.blocks, self.options, self.epoch = blocks, options, epoch
        self.size = int(blocks.bounds[-1])
        self.dealt = np.flatnonzero(blocks.nbytes)  # the blocks, window by window
        cuts = np.arange(len(self.dealt))
        if options.shuffle:
            windows = _num_windows(blocks)
            self.dealt = self._deal(self.dealt, windows)
            # Cut by size, so that no window exceeds its share by more than one block.
            sizes = blocks.nbytes[self.dealt]
            middles = np.cumsum(sizes) - (sizes + 1) // 2
            _, cuts = np.unique(middles // -(-int(sizes.sum()) // windows), return_index=True)
        #: Where each window starts among `dealt`, and in the order. Both end with the total.
        self.cuts: list[int] = [*cuts.tolist(), len(self.dealt)]
        counts = np.add.reduceat(np.diff(blocks.bounds)[self.dealt], cuts)
        self.starts = list(accumulate(counts.tolist(), initial=0))
        self._recent: dict[int, Permutation] = {}

    def _deal(self, blocks: Ints, windows: int) -> Ints:
        """Deal each run of `windows` neighbours at random, one to a window.

        This is stratified sampling: if the data is sorted, each window still spans all of it.
        """
        places = np.arange(len(blocks))
        keys = Permutation(len(blocks), order_seed(self.options, self.epoch)).take(0, len(blocks))
        blocks = np.roll(blocks, keys[0])  # Each epoch has other runs.
        shuffled = blocks[np.lexsort((np.roll(keys, keys[-1]), places // windows))]
        return shuffled[np.argsort(places % windows, kind="stable")]

    def window_at(self, position: int) -> int:
        """Return the window that has a position of the order."""
        return bisect_right(self.starts, position) - 1

    def blocks_of(self, window: int) -> Ints:
        """Return a window's blocks."""
        return self.dealt[self.cuts[window] : self.cuts[window + 1]]

    def take(self, start: int, count: int) -> Ints:
        """Return the samples at `count` positions from `start`, in a new array."""
        if not self.options.shuffle:
            return np.arange(start, start + count, dtype=np.int64)
        pieces, stop = [], start + count
        while start < stop:
            window = self.window_at(start)
            end = min(stop, self.starts[window + 1])
            pieces.append(self._shuffled(window).take(start - self.starts[window], end - start))
            start = end
        return _joined(pieces)

    def _shuffled(self, window: int) -> Permutation:
        if (order := self._recent.get(window)) is None:
            bounds, rows = self.blocks.bounds, self.blocks.rows
            samples = _joined([np.arange(bounds[b], bounds[b + 1]) for b in self.blocks_of(window)])
            seed = order_seed(self.options, self.epoch, window)
            order = Permutation(len(samples), seed, samples if rows is None else rows[samples])
            # A slower thread may still be in the window before. A new dict needs no lock.
            self._recent = dict([*self._recent.items()][-1:]) | {window: order}
        return order


class Route:
    """The windows that one rank goes through, given its rising spans of the order."""

    def __init__(self, order: WindowOrder, spans: list[range], batch_size: int) -> None:
        self.order, self.spans, self.batch_size = order, spans, batch_size
        ends = [(order.window_at(span[0]), order.window_at(span[-1])) for span in spans]
        self.windows = sorted({each for first, last in ends for each in range(first, last + 1)})
        # The windows from `_current` on have `_blocks`, and reach to the position `_end`.
        self._current, self._end = -1, 0
        self._blocks: list[int] = []

    def ahead_of(self, position: int) -> Ahead:
        """Return the blocks of the window at `position`, and of the next."""
        order, current = self.order, self.order.window_at(position)
        if current != self._current:
            self._current, self._blocks, nbytes = current, [], 0
            first = bisect_right(self.windows, current) - 1
            for window in self.windows[first : first + MOST_AHEAD]:
                self._blocks += order.blocks_of(window).tolist()
                self._end = order.starts[window + 1]
                if window != current:
                    nbytes += int(order.blocks.nbytes[order.blocks_of(window)].sum())
                if 4 * nbytes >= WINDOW_BYTES:
                    break
        covered = (range(max(s.start, position), min(s.stop, self._end)) for s in self.spans)
        return Ahead(self._blocks, max(sum(map(len, covered)) // self.batch_size, 1))


class WindowPlan(Plan):
    """Each rank takes a contiguous run of the windows' order, in batches of a given count."""

    kind = "by window"

    def __init__(self, blocks: Blocks, batch_size: int, options: Options) -> None:
        super().__init__(int(blocks.bounds[-1]), batch_size, None, options)
        self.blocks = blocks

    def identity(self) -> dict[str, Any]:
        if not self.options.shuffle:
            return super().identity()
        vectors = [vector for vector in self.blocks if vector is not None]
        return super().identity() | {"blocks": checksum(*vectors)}

    def order(self, epoch: int) -> WindowOrder:
        """Return an epoch's order."""
        return WindowOrder(self.blocks, self.options, epoch)

    def schedule(self, epoch: int, legs: tuple[Leg, ...]) -> Schedule:
        order, left = self.order(epoch), [range(self.num_samples)]
        for leg in legs:
            left = _WindowSchedule(order, left, leg.settings).left_after(leg.steps)
        return _WindowSchedule(order, left, self.settings)


class _WindowSchedule(Schedule):
    """Joins `spans` of the order and cuts them into runs. A *place* counts along the join."""

    def __init__(self, order: WindowOrder, spans: list[range], settings: Settings) -> None:
        self.order, self.spans = order, spans
        self.places = list(accumulate(map(len, spans), initial=0))
        # Batches are as large as in a plan by count. Only their samples differ.
        self.sizes = CountSchedule(Permutation(self.places[-1], None), 0, settings)
        self.num_steps, self.num_dropped = self.sizes.num_steps, self.sizes.num_dropped
        ranks = range(whole_number("num_parts", settings.num_parts, 1, MAX_PARTS))
        self.runs = list(accumulate((self._taken(self.num_steps, r) for r in ranks), initial=0))
        self._routes: dict[int, Route] = {}

    def _taken(self, steps: int, rank: int) -> int:
        """Return how many samples a rank takes in its first `steps` steps."""
        sizes = self.sizes
        tail = range(sizes.full_steps, min(steps, self.num_steps))
        full = min(steps, sizes.full_steps) * sizes.size
        return full + sum(sizes.span(number, rank)[1] for number in tail)

    def _between(self, start: int, stop: int) -> list[range]:
        """Return the spans of the order between two places."""
        found, number = [], bisect_right(self.places, start) - 1
        while start < stop:
            offset = self.places[number]
            found.append(self.spans[number][start - offset : stop - offset])
            start, number = self.places[number + 1], number + 1
        return found

    def left_after(self, steps: int) -> list[range]:
        """Return the spans that no rank has taken after `steps` steps."""
        left = []
        for rank, (start, stop) in enumerate(pairwise(self.runs)):
            left += self._between(start + self._taken(steps, rank), stop)
        return left + self._between(self.runs[-1], self.places[-1])

    def _take(self, start: int, stop: int) -> Ints:
        spans = self._between(start, stop)
        return _joined([self.order.take(span.start, len(span)) for span in spans])

    def samples(self, numbers: range, rank: int) -> list[Samples]:
        sizes, start = self.sizes, self.runs[rank] + self._taken(numbers.start, rank)
        counts = [sizes.span(number, rank)[1] for number in numbers]
        taken = self._take(start, start + sum(counts))  # One call is quicker.
        found: list[Samples] = []
        for first, last in pairwise(accumulate(counts, initial=0)):
            index, pad = taken[first:last], max(sizes.pad_to - (last - first), 0)
            if first == last:  # Filler comes from nearby, where the blocks are open.
                before = max(start + first - 1, 0)
                index = self._take(before, before + 1)
            found.append((np.resize(index, last - first + pad) if pad else index.copy(), pad, None))
        return found

    def blocks_ahead(self, number: int, rank: int) -> Ahead | None:
        start, stop = self.runs[rank : rank + 2]
        if start == stop:
            return None
        if rank not in self._routes:
            self._routes[rank] = Route(self.order, self._between(start, stop), self.sizes.size)
        place = min(start + self._taken(number, rank), stop - 1)
        return self._routes[rank].ahead_of(self._between(place, place + 1)[0].start)


class RollingWindowPlan(WindowPlan, RollOverPlan):
    """The windows' orders form one stream, which is cut into full batches."""

    kind = "by window, with roll_over"

    def schedule(self, epoch: int, legs: tuple[Leg, ...]) -> Schedule:
        return _RollingSchedule(self, epoch, self.start_of(epoch, legs))


class _RollingSchedule(RollOverSchedule):
    def __init__(self, plan: RollingWindowPlan, epoch: int, start: int) -> None:
        super().__init__(plan, epoch, start)
        self._origin = epoch * plan.num_samples
        self._route = Route(plan.order(epoch), [range(plan.num_samples)], self.size)
        # The first batch may begin with what the last window of the epoch before has left.
        self._left_over: list[int] = []
        if start < self._origin:
            before = plan.order(epoch - 1)
            self._left_over = before.blocks_of(before.window_at(before.size - 1)).tolist()

    def blocks_ahead(self, number: int, rank: int) -> Ahead:
        position = self.start + number * self.size - self._origin
        if position >= 0:
            return self._route.ahead_of(position)
        return Ahead([*self._left_over, *self._route.ahead_of(0).blocks], 1)


def _joined(pieces: list[Ints]) -> Ints:
    if len(pieces) == 1:
        return pieces[0]
    return np.concatenate([np.empty(0, np.int64), *pieces])

"""The plan that fills batches up to budgets of several kinds, such as nodes and edges."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndload._base.arguments import whole_number
from ndload._core.engine.next_fit import next_fit
from ndload._core.engine.shuffle import Permutation
from ndload.engine.load import Step
from ndload.engine.options import Options
from ndload.engine.plans.base import (
    Ints,
    Leg,
    Plan,
    Samples,
    Schedule,
    Settings,
    checksum,
    order_seed,
)
from ndload.engine.plans.shapes import choose_shapes, fitting

UNLIMITED = 2**63 - 1
# Shapes are chosen from about so many trial batches, in at most so many orders of the samples.
TRIAL_BATCHES, TRIAL_ORDERS = 2000, 50


class SizePlan(Plan):
    """Each batch takes the next samples of the epoch's order while they fit (next-fit packing).

    What is done is always a prefix of the order. With `num_shapes`, a step's `bucket_key` numbers
    the first of `shapes` that holds the batches of all ranks. Its index is filled up to one more
    than that shape's samples, so that there is always a filler row for padding to belong to.

    Args:
        sizes: For each kind, how many each sample has.
        budgets: For each kind, the most in a batch, or None.
    """

    kind = "by size"

    def __init__(
        self,
        sizes: dict[str, Ints],
        budgets: dict[str, int | None],
        batch_size: int | None,
        num_shapes: int | None,
        options: Options,
    ) -> None:
        handle = options.last_batch_handle
        if handle == "roll_over" or (handle == "pad" and num_shapes is None):
            raise ValueError(
                f"last_batch_handle={handle!r} is for batches by count alone. Use 'keep' or "
                "'discard', and num_shapes for batches of a fixed size"
            )
        #: A row for the samples themselves, and then one for each kind.
        self.sizes = np.stack([np.ones_like(next(iter(sizes.values()))), *sizes.values()])
        if batch_size is not None:
            batch_size = whole_number("batch_size", batch_size, 1)
        super().__init__(self.sizes.shape[1], batch_size, None, options)
        checked = tuple(_checked(kind, sizes[kind], budgets[kind]) for kind in sizes)
        self.settings = self.settings._replace(budgets=checked)
        self._checksum = checksum(self.sizes[1:])
        self.shapes = None
        if num_shapes is not None:
            self.shapes = choose_shapes(self._trials(), self._bound(), num_shapes)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"sizes": self._checksum}

    def limits(self, settings: Settings) -> Ints:
        """Return the budget for each row of `sizes`."""
        given = settings.batch_size, *settings.budgets  # They may come from a saved state.
        limits = [UNLIMITED if each is None else whole_number("a limit", each, 1) for each in given]
        return np.array(limits, np.int64)

    def running_totals(self, order: Ints) -> Ints:
        """Return how much of each kind comes before each place in `order`, and before its end."""
        before = np.zeros((len(self.sizes), len(order) + 1), np.int64)
        np.cumsum(self.sizes.take(order, axis=1), axis=1, out=before[:, 1:])
        return before

    def schedule(self, epoch: int, legs: tuple[Leg, ...]) -> Schedule:
        order = Permutation(self.num_samples, order_seed(self.options, epoch))
        left = order.take(0, order.size)
        for leg in legs:
            cuts = _SizeSchedule(self, left, leg.settings).cuts
            if leg.steps * leg.settings.num_parts >= len(cuts):
                raise ValueError("the state is damaged: it is past the end of its epoch")
            left = left[cuts[leg.steps * leg.settings.num_parts] :]
        return _SizeSchedule(self, left, self.settings)

    def step_of(self, index: Ints, seed: int, epoch: int) -> Step:
        if self.shapes is None:
            return super().step_of(index, seed, epoch)
        number = int(fitting(self.shapes, self.sizes[:, index].sum(1)[None])[0])
        if number == len(self.shapes):
            raise ValueError(f"these {len(index)} samples are too large for every shape")
        filled = _filled(index, int(self.shapes[number, 0]) + 1)
        return Step(filled, seed, len(filled) - len(index), number, epoch)

    def probes(self) -> list[Ints]:
        return [np.zeros(1, np.int64)] if self.num_samples else []  # More might not fit.

    def _trials(self) -> Ints:
        """Return the sizes of batches in orders of their own, which no seed or rank bears on."""
        found: list[Ints] = []
        for seed in range(TRIAL_ORDERS) if self.options.shuffle else [None]:
            order = Permutation(self.num_samples, seed)
            before = self.running_totals(order.take(0, order.size))
            cuts = next_fit(before, self.limits(self.settings))
            totals = np.diff(before[:, cuts]).T
            found.append(totals[:-1] if len(totals) > 1 else totals)  # The last is not typical.
            if sum(map(len, found)) >= TRIAL_BATCHES:
                break
        return np.concatenate(found)

    def _bound(self) -> Ints:
        """Return sizes that no batch exceeds, in any order."""
        bound: Ints = self.sizes.sum(1)
        for weights, budget in zip(self.sizes, self.limits(self.settings).tolist(), strict=True):
            if budget < weights.sum():
                bound = np.minimum(bound, [_most(row, weights, budget) for row in self.sizes])
        return bound


class _SizeSchedule(Schedule):
    """Batch b has the samples `order[cuts[b]:cuts[b + 1]]`, and ranks take batches in turn."""

    def __init__(self, plan: SizePlan, order: Ints, settings: Settings) -> None:
        self.order, self.parts = order, whole_number("num_parts", settings.num_parts, 1)
        before, limits = plan.running_totals(order), plan.limits(settings)
        cuts = next_fit(before, limits)
        if settings.last_batch_handle == "discard":
            if len(order) and (before[:, -1] - before[:, cuts[-2]] < limits).all():
                cuts = cuts[:-1]  # The samples ran out before the last batch was full.
            cuts = cuts[: (len(cuts) - 1) // self.parts * self.parts + 1]
        self.cuts = _in_whole_steps(cuts, self.parts)
        self.num_steps = (len(self.cuts) - 1) // self.parts
        self.num_dropped = len(order) - int(cuts[-1])
        self.shapes = plan.shapes
        if self.shapes is not None:
            by_batch = fitting(self.shapes, np.diff(before[:, self.cuts]).T)
            self.shape_numbers = by_batch.reshape(-1, self.parts).max(1)

    def samples(self, numbers: range, rank: int) -> list[Samples]:
        found: list[Samples] = []
        for number in numbers:
            batch = number * self.parts + rank
            index = self.order[self.cuts.item(batch) : self.cuts.item(batch + 1)]
            rows, shape = max(len(index), 1), None
            if self.shapes is not None:
                shape = self.shape_numbers.item(number)
                rows = self.shapes.item(shape, 0) + 1
            found.append((_filled(index, rows), rows - len(index), shape))
        return found


def _checked(kind: str, sizes: Ints, budget: int | None) -> int | None:
    if budget is None:
        return None
    budget = whole_number(f"max_{kind}", budget, 1)
    if too_large := int((sizes > budget).sum()):
        raise ValueError(
            f"sample {sizes.argmax()} has {sizes.max()} {kind}, and max_{kind}={budget} is too few "
            f"for {too_large} of the {len(sizes)} samples. Raise it, or leave those out"
        )
    return budget


def _filled(index: Ints, rows: int) -> Ints:
    """Return a copy of `index` with sample 0 as filler, up to `rows`."""
    filled = np.zeros(rows, np.int64)
    filled[: len(index)] = index
    return filled


def _in_whole_steps(cuts: Ints, parts: int) -> Ints:
    """Halve the largest of the last batches until each rank has as many. Parts of a batch fit."""
    head, tail = cuts[: -2 * parts], cuts[-2 * parts :]
    for _ in range(-(len(cuts) - 1) % parts):
        largest = int(np.diff(tail).argmax())
        # Halving a single sample leaves an empty batch, which gets filler.
        tail = np.insert(tail, largest + 1, (tail[largest] + tail[largest + 1] + 1) // 2)
    return np.concatenate([head, tail])


def _most(values: Ints, weights: Ints, budget: int) -> int:
    """Return Dantzig's bound for the knapsack problem: the best value if samples could be split."""
    ratios = np.divide(values, weights, out=np.full(len(values), np.inf), where=weights > 0)
    order = np.argsort(-ratios)
    taken = int(np.searchsorted(np.cumsum(weights[order]), budget, "right"))
    whole, split = order[:taken], order[taken]
    room = budget - int(weights[whole].sum())
    return int(values[whole].sum()) + int(values[split]) * room // int(weights[split])

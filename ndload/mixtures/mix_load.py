"""The load that asks each of a mixture's sources for its rows."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndload._base.lazy import lazy
from ndload._core.arrays.gather import DenseRows, row_form
from ndload._core.base.pool import Pool
from ndload._core.engine.shuffle import derive
from ndload.arrays.array_sources import DenseSource
from ndload.arrays.field import Field
from ndload.arrays.gather import GatherLoad
from ndload.engine.batch import DataBatch, generalise
from ndload.engine.blocks import Blocks, Opener, stored_alike
from ndload.engine.desc import Descriptors
from ndload.engine.indexed import IndexedIter
from ndload.engine.load import Load, RowLoad, Step
from ndload.engine.plans.base import Ints
from ndload.mixtures.joining import form_of, join
from ndload.mixtures.plan import Numbering

# Each source shows what its batches are like with this many rows. Few other sizes are the same.
EXAMPLE_ROWS = 7


class MixedBlocks:
    """Holds the blocks of a mixture's sources, by the numbers that its plan gives them."""

    identity = None
    # The plan goes by each source's own blocks. This only tells the engine that there are some.
    blocks = Blocks(np.zeros(1, np.int64), np.zeros(0, np.int64))

    def __init__(self, loads: Sequence[Load[Any]]) -> None:
        self._stored = [stored_alike(load.sources) for load in loads]
        asked = (each.num_openers for stored in self._stored for each, _ in stored)
        self.num_openers = max(asked, default=0)

    def __len__(self) -> int:
        return 0

    def hold(self, block: int) -> Opener:
        """Return what opens a block in each of its source's fields."""
        own, source = divmod(block, len(self._stored))
        openers = [each.hold(own) for each, _ in self._stored[source]]
        return lambda: [opener() for opener in openers]


class MixedRows(RowLoad[DataBatch]):
    """Reads each row from its source, all of which have one recipe, so no batches need joining."""

    def __init__(self, loads: Sequence[RowLoad[DataBatch]], numbering: Numbering) -> None:
        self._loads, self._numbering = loads, numbering

    def read(self, index: Ints) -> list[Any]:
        sources, _, samples = self._numbering.split(index)
        found = {}
        for source in set(sources.tolist()):
            try:
                found[source] = iter(self._loads[source].read(samples[sources == source]))
            except Exception as error:
                error.add_note(f"in source {self._numbering.keys[source]!r}")
                raise
        return [next(found[source]) for source in sources.tolist()]

    def assemble(self, rows: list[Any], step: Step) -> DataBatch:
        _, _, samples = self._numbering.split(step.index)
        return self._loads[0].assemble(rows, step._replace(index=samples))


class MixedArrays(DenseSource):
    """Like arrays, whose rows go by the mixture's sample numbers."""

    def __init__(self, arrays: Sequence[NDArray[Any]], name: str, pool: Pool) -> None:
        super().__init__(arrays[0], name, pool)
        self.kernel = DenseRows(arrays[0], 0, name, pool, tuple(arrays[1:]))


def _plain_fields(loads: Sequence[GatherLoad], pool: Pool) -> list[Field] | None:
    """Return fields that copy each row from its source's array, if one kernel can read them all."""
    fields = []
    for column in zip(*(load.fields for load in loads), strict=True):
        arrays = [array for field in column if (array := field.plain_array) is not None]
        if len(arrays) < len(loads) or len({row_form(array, 0) for array in arrays}) > 1:
            return None
        fields.append(Field(MixedArrays(arrays, column[0].name, pool), column[0].name, pool))
    return fields


class MixLoad(Load[DataBatch]):
    """Loads through `iterators`, and never moves them. With `skips`, a sample may be bad."""

    def __init__(
        self,
        iterators: Sequence[IndexedIter[Any]],
        numbering: Numbering,
        batch_size: int,
        skips: bool,
    ) -> None:
        self._iterators, self._numbering, self._pool = iterators, numbering, Pool()
        self._latest: dict[int, IndexedIter[Any]] = {}  # each subclass, in its latest pass
        used = [source for source, it in enumerate(iterators) if it.num_samples]
        example, form = self._example(used[0], skips)
        for source in used[1:]:
            self._compare(used[0], form, source, self._example(source, skips)[1])

        self._descs = generalise([example], batch_size, [])
        self._axes = [desc.batch_axis for side in self._descs for desc in side]
        loads = [it._make_load() for it in iterators]
        self.sources = [MixedBlocks([it._step_load for it in iterators])]
        self.thread_safe = all(load.thread_safe for load in loads)
        if self.thread_safe:
            size = sum(getattr(array, "nbytes", 0) for array in example)
            self.step_bytes = size * batch_size // EXAMPLE_ROWS
            self.serial_seconds = max(load.serial_seconds for load in loads)
        self._batch_size = batch_size

    @lazy
    def _direct(self) -> Load[DataBatch] | None:
        """A load that writes each source's rows straight to the batch, if they are all so alike."""
        loads = [it._make_load() for it in self._iterators if it.num_samples]
        if len(loads) < len(self._iterators):  # An empty source may have any fields.
            return None
        by_row = [load for load in loads if isinstance(load, RowLoad)]
        if len(by_row) == len(loads) and len({load.recipe for load in by_row}) == 1:
            return MixedRows(by_row, self._numbering)
        gathers = [load for load in loads if isinstance(load, GatherLoad)]
        if len(gathers) < len(loads) or any(self._axes):
            return None
        if (fields := _plain_fields(gathers, self._pool)) is None:
            return None
        data, label = self._descs
        return GatherLoad(fields, data + label, len(data), self._batch_size, self._pool)

    def _example(self, source: int, skips: bool) -> tuple[DataBatch, list[str]]:
        """Return a batch of one source, and its form."""
        it, key = self._iterators[source], self._numbering.keys[source]
        load, step = it._make_load(), Step(np.arange(EXAMPLE_ROWS) % it.num_samples, 0)
        try:
            batch = copy.copy(it._skipper).batch(load, step)[0] if skips else load.batch(step)
        except Exception as error:
            error.add_note(f"while loading the first samples of source {key!r}")
            raise
        try:
            if not isinstance(batch, DataBatch):
                raise TypeError(f"its batches are of type {type(batch).__name__}, not DataBatch")
            if "source" in vars(batch):
                raise TypeError("its batches have an attribute 'source' of their own")
            return batch, form_of(batch, EXAMPLE_ROWS)
        except TypeError as error:
            raise TypeError(f"source {key!r} cannot be mixed row by row: {error}") from None

    def _compare(self, one: int, form: list[str], other: int, other_form: list[str]) -> None:
        if form != other_form:
            first, second = self._numbering.keys[one], self._numbering.keys[other]
            only_first = [each for each in form if each not in other_form]
            only_second = [each for each in other_form if each not in form]
            if not only_first and not only_second:  # They differ in order.
                only_first, only_second = form, other_form
            raise ValueError(
                f"sources {first!r} and {second!r} have unlike batches: {first!r} has "
                f"[{'; '.join(only_first)}] where {second!r} has [{'; '.join(only_second)}]"
            )

    def batches(self, steps: Sequence[Step]) -> list[DataBatch]:
        return super().batches(steps) if self._direct is None else self._direct.batches(steps)

    def batch(self, step: Step) -> DataBatch:
        if self._direct is not None:
            return self._direct.batch(step)
        numbering, real = self._numbering, len(step.index) - step.pad
        sources, passes, samples = numbering.split(step.index)
        keys = passes * len(self._iterators) + sources
        order = keys.argsort(kind="stable")
        cuts = [0, *(np.flatnonzero(np.diff(keys[order])) + 1).tolist(), len(order)]
        groups, parts = [order[start:stop] for start, stop in pairwise(cuts)], []
        for rows in groups:  # Those of one pass of one source.
            source, epoch = sources.item(rows[0]), passes.item(rows[0])
            pad = np.count_nonzero(rows >= real) if step.pad else 0
            seed = derive(step.seed, source, epoch) % 2**32
            own = Step(samples[rows], seed, int(pad), None, epoch)
            try:
                parts.append(self._source_batch(source, own))
            except Exception as error:
                error.add_note(f"in pass {epoch} of source {numbering.keys[source]!r}")
                raise
            if self._iterators[source]._has_own_load:  # A subclass may sort its samples in place.
                step.index[rows] = numbering.join(sources[rows], passes[rows], own.index)
        return join(parts, groups, self._axes, self._pool)

    def _source_batch(self, source: int, step: Step) -> Any:
        it = self._iterators[source]
        if it._has_own_load:  # It may read `self.epoch`, so a copy is put in this pass.
            latest = self._latest.get(source)
            if latest is None or latest.epoch != step.epoch:
                latest = copy.copy(it)
                latest._seek(step.epoch)
            it = self._latest[source] = latest
        return it._make_load().batch(step)

    def describe(self) -> Descriptors:
        return list(self._descs[0]), list(self._descs[1])

    def close(self) -> None:
        self._pool.clear()
        self._latest = {}
        for it in self._iterators:
            it.close()

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = vars(self) | {"_latest": {}}
        state.pop("_direct", None)
        return state

"""The load that pads sequences to their step's bucket."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ndload._core.base.pool import Pool
from ndload.arrays.field import Field
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.engine.batch import DataBatch
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.load import Load, Step
from ndload.engine.plans.length import LengthPlan
from ndload.sequences.on_demand import Array, Ints
from ndload.sequences.padded import PaddedRows

# Below this size most of a batch's time goes to Python, for which threads would only compete.
SMALL_BATCH_BYTES = 1 << 17


class BucketBatch(DataBatch):
    """A batch of sequences that are padded to the length `bucket_key`.

    Attributes:
        lengths: For each field of sequences, each row's real length. It is 0 in filler rows.
        masks: For each such field, True at real steps.
    """

    lengths: dict[str, NDArray[np.int64]]
    masks: dict[str, NDArray[np.bool_]]


class Zeros:
    """A field of initial states. The None in `desc.shape` stands for a batch's rows."""

    thread_safe = True

    def __init__(self, desc: DataDesc, num_samples: int) -> None:
        self.name, self.desc, self.num_samples = desc.name, desc, num_samples
        self.row_bytes = self._zeros(1).nbytes

    def __len__(self) -> int:
        return self.num_samples

    def describe(self, batch_size: int | None) -> DataDesc:
        shape = [batch_size if size is None else size for size in self.desc.shape]
        return self.desc._replace(shape=shape)

    def take_many(self, indices: Sequence[Ints]) -> list[Array]:
        return [self._zeros(len(index)) for index in indices]

    def _zeros(self, rows: int) -> Array:
        shape = [rows if size is None else size for size in self.desc.shape]
        return np.zeros(shape, self.desc.dtype)


PlainField = Field | Zeros  # Those that need no padding.


class PadLoad(Load[BucketBatch]):
    """Pads or gathers each of `fields`. The first `num_inputs` are data, and the rest labels."""

    def __init__(
        self, fields: list[PaddedRows | PlainField], num_inputs: int, plan: LengthPlan, pool: Pool
    ) -> None:
        self.fields, self.num_inputs, self.pool = fields, num_inputs, pool
        self.sources = [field.source for field in fields if isinstance(field, PaddedRows | Field)]
        width = int(plan.buckets[0]) if len(plan.buckets) == 1 else None
        self._descs = self.describe_batch(plan.settings.batch_size, width)
        if all(field.thread_safe for field in fields):
            sizes = (len(field) * (field.row_bytes or 0) for field in fields)
            self.step_bytes = int(sum(sizes)) // max(int(plan.steps.batches.sum()), 1)
            sources = [field.source for field in fields if isinstance(field, PaddedRows)]
            may_wait = any(source.may_wait for source in sources)
            self.thread_safe = may_wait or self.step_bytes > SMALL_BATCH_BYTES

    def batch(self, step: Step) -> BucketBatch:
        return self.batches([step])[0]

    def batches(self, steps: Sequence[Step]) -> list[BucketBatch]:
        jobs = [(step.index, step.pad, step.bucket_key or 0) for step in steps]
        columns, lengths, masks = [], {}, {}
        read: dict[Source, Ragged] = {}
        for field in self.fields:
            if isinstance(field, PaddedRows):
                column, lengths[field.name], masks[field.name] = field.take(jobs, read)
            else:
                column = field.take_many([step.index for step in steps])
            columns.append(column)
        split, descs = self.num_inputs, self._descs
        batches = []
        for number, arrays in enumerate(map(list, zip(*columns, strict=True))):
            batch = BucketBatch(arrays[:split], arrays[split:], 0, None, None, *descs)
            batch.lengths, batch.masks = {}, {}
            for name in lengths:
                batch.lengths[name], batch.masks[name] = lengths[name][number], masks[name][number]
            batches.append(batch)
        return batches

    def describe(self) -> Descriptors:
        return list(self._descs[0]), list(self._descs[1])

    def describe_batch(self, rows: int | None, width: int | None) -> Descriptors:
        """Return the descriptors of batches of `rows` samples that are padded to `width`."""
        descs = [
            field.describe(rows, width) if isinstance(field, PaddedRows) else field.describe(rows)
            for field in self.fields
        ]
        return descs[: self.num_inputs], descs[self.num_inputs :]

    def close(self) -> None:
        self.pool.clear()

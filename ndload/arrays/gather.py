"""The load that takes a batch's rows from each of some fields."""

from __future__ import annotations

from collections.abc import Sequence

from ndload._core.base.pool import Pool
from ndload.arrays.field import Field
from ndload.engine.batch import DataBatch
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.load import Load, Step

INDEX_BYTES = 8


class GatherLoad(Load[DataBatch]):
    """Gathers `fields`, which `descs` describe: `num_inputs` of data, and then the labels."""

    def __init__(
        self,
        fields: list[Field],
        descs: list[DataDesc],
        num_inputs: int,
        batch_size: int,
        pool: Pool,
    ) -> None:
        self.fields, self.pool, self._num_inputs = fields, pool, num_inputs
        self.sources = [field.source for field in fields]
        self._data_descs, self._label_descs = descs[:num_inputs], descs[num_inputs:]
        self.thread_safe = all(field.thread_safe for field in fields)
        sizes = [field.row_bytes for field in fields if field.row_bytes is not None]
        if self.thread_safe and len(sizes) == len(fields):
            self.step_bytes = batch_size * (sum(sizes) + INDEX_BYTES)

    def batch(self, step: Step) -> DataBatch:
        return self._batch_of([field.take(step.index) for field in self.fields])

    def batches(self, steps: Sequence[Step]) -> list[DataBatch]:
        indices = [step.index for step in steps]
        columns = [field.take_many(indices) for field in self.fields]
        return list(map(self._batch_of, map(list, zip(*columns, strict=True))))

    def _batch_of(self, arrays: list[object]) -> DataBatch:
        data, label = arrays[: self._num_inputs], arrays[self._num_inputs :]
        return DataBatch(data, label, None, None, None, self._data_descs, self._label_descs)

    def describe(self) -> Descriptors:
        return list(self._data_descs), list(self._label_descs)

    def close(self) -> None:
        self.pool.clear()

"""The load that reads images and their labels from a RecordIO file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ndload.engine.batch import DataBatch
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.load import Load, Step

if TYPE_CHECKING:
    from ndload._core.datasets.records import IRHeader
    from ndload.images.labels import Labels
    from ndload.images.pipeline import Pipeline
    from ndload.images.records import ImageRecords


class RecordLoad(Load[DataBatch]):
    """Sends records' images through `pipeline`, and adds their labels and ids.

    Each `seed_aug` gives other random crops for the same steps.
    """

    def __init__(
        self,
        images: ImageRecords,
        labels: Labels,
        pipeline: Pipeline,
        batch_size: int,
        *,
        data_name: str,
        label_name: str,
        seed_aug: int,
    ) -> None:
        self._images, self._labels, self._pipeline = images, labels, pipeline
        self._batch_size, self._data_name, self._label_name = batch_size, data_name, label_name
        self._seed_offset = seed_aug << 64  # A step's seed has 64 bits, so no two sums are equal.
        self.thread_safe = pipeline.thread_safe

    def batch(self, step: Step) -> DataBatch:
        """Return the images numbered `step.index`."""
        images, records = self._images, self._images.records
        index = np.asarray(step.index)
        if len(index) and not 0 <= index.min() <= index.max() < len(images):
            raise IndexError(f"{records.path} has images 0 to {len(images) - 1} only")
        positions = images.positions(index).tolist()
        headers: list[IRHeader] = []

        def read() -> Iterator[memoryview]:
            for header, body in records.unpack_many(positions):
                headers.append(header)
                yield body

        seed = int(step.seed) + self._seed_offset
        data = self._pipeline.run(
            read(), len(index), seed, lambda row: records.place(positions[row])
        )
        ids = np.array([header.id for header in headers], np.uint64)
        labels = {self._label_name: self._labels.take(headers, ids, positions)}
        desc = self._pipeline.describe(self._data_name, len(index))
        batch = DataBatch([data], labels, provide_data=[desc], ids=ids)
        if self._labels.pad_value is not None:
            batch.lengths = {self._label_name: self._labels.lengths(headers)}
        return batch

    def describe(self) -> Descriptors:
        """Return the descriptors of a full batch."""
        shape = (self._batch_size, *self._labels.shape)
        label = DataDesc(self._label_name, shape, self._images.label_dtype)
        return [self._pipeline.describe(self._data_name, self._batch_size)], [label]

    def identity(self) -> dict[str, str]:
        return {"samples": "images"}

    def close(self) -> None:
        """Free the memory that is kept for later batches."""
        self._pipeline.close()

"""The load that reads images from a column, and their labels from others."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ndload._core.base.errors import FormatError
from ndload._core.base.pool import Pool
from ndload.arrays.array_sources import ObjectSource, as_source
from ndload.arrays.field import Field, take_checked
from ndload.arrays.naming import common_length
from ndload.engine.batch import DataBatch
from ndload.engine.desc import Descriptors
from ndload.engine.load import Load, Step
from ndload.images.headers import Encoded
from ndload.images.pipeline import Pipeline

IMAGES_PER_READ = 64  # Photographs can be large, so a large batch is not read all at once.


class ColumnLoad(Load[DataBatch]):
    """Sends a column of encoded images through `pipeline`, and gathers `labels`."""

    def __init__(self, images: object, labels: dict[str, object], pipeline: Pipeline) -> None:
        self._pipeline, name, pool = pipeline, pipeline.name, pipeline.pool
        if isinstance(images, list | tuple):  # NumPy's strings would drop trailing zeros.
            images = np.fromiter(images, object, len(images))
        self._images = as_source(images, name, pool)
        self._labels = [_label_field(labels[each], each, pool) for each in labels]
        self._label_descs = [field.describe(pipeline.batch_size) for field in self._labels]
        common_length([Field(self._images, name, pool), *self._labels])
        self.sources = [self._images, *(field.source for field in self._labels)]
        # Lists ask for no threads because they gain nothing from them, but decoding does.
        safe = all(each.thread_safe or isinstance(each, ObjectSource) for each in self.sources)
        self.thread_safe = safe and pipeline.thread_safe
        self.serial_seconds = pipeline.serial_seconds

    def batch(self, step: Step) -> DataBatch:
        index = step.index
        data = self._pipeline.run(
            self._read(index), len(index), int(step.seed), lambda row: self._place(index[row])
        )
        labels = [field.take(index) for field in self._labels]
        return DataBatch([data], labels, 0, None, None, [self._pipeline.desc], self._label_descs)

    def _read(self, index: NDArray[np.int64]) -> Iterator[Encoded]:
        for start in range(0, len(index), IMAGES_PER_READ):
            samples = index[start : start + IMAGES_PER_READ]
            for row, image in enumerate(take_checked(self._images, self._pipeline.name, samples)):
                if not isinstance(image, bytes | bytearray | memoryview):
                    raise FormatError(
                        f"{self._place(samples[row])} is {type(image).__name__}, not the bytes of "
                        "an image file. NDArrayIter batches pixels, and open_dataset opens files"
                    )
                yield bytes(image)

    def _place(self, sample: int) -> str:
        stored = self._images.place(int(sample))
        return f"sample {sample} ({stored})" if stored else f"sample {sample}"

    def describe(self) -> Descriptors:
        return [self._pipeline.desc], list(self._label_descs)

    def close(self) -> None:
        self._pipeline.pool.clear()


def _label_field(rows: object, name: str, pool: Pool) -> Field:
    field = Field(rows, name, pool)
    if len(field.shape) == 1 and field.dtype.kind in "iu" and field.dtype != np.int64:
        return Field(field.source, name, pool, dtype=np.int64)  # PyTorch's losses take no other.
    return field

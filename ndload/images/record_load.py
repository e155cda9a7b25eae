"""The load that reads images from a RecordIO file, and labels from their headers or a .lst file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ndload._base.arguments import whole_number
from ndload._base.casts import cast_scalar
from ndload._core.base.errors import FormatError
from ndload._core.datasets.records import IRHeader
from ndload.arrays.array_sources import check_index
from ndload.datasets.recordio.lists import read_image_list
from ndload.engine.batch import DataBatch
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.load import Load, Step
from ndload.images.pipeline import Pipeline
from ndload.images.records import ImageRecords
from ndload.text.chunks import Path


@dataclass(eq=False)
class RecordLoad(Load[DataBatch]):
    """Sends records' images through `pipeline`, and adds their labels and ids.

    A label has `width` values: by default as many as the first or, with a `pad_value` to fill up
    shorter ones, as the longest. Each `seed_aug` gives other random crops for the same steps.
    """

    images: ImageRecords
    pipeline: Pipeline
    label_name: str
    list_path: Path | None
    width: int | None
    pad_value: float | None
    seed_aug: int

    def __post_init__(self) -> None:
        images, width = self.images, self.width
        self.thread_safe = self.pipeline.thread_safe
        self.serial_seconds = self.pipeline.serial_seconds
        if self.pad_value is not None:
            if self.list_path:
                raise ValueError("label_pad_value pads the records' own labels, not a list's")
            for dtype in np.dtype(np.float32), images.label_dtype:  # It is cast with the labels.
                cast_scalar(self.pad_value, dtype, "label_pad_value")
        if self.list_path:
            ids, labels, _ = read_image_list(self.list_path)
            width = _listed_width(self.list_path, ids, labels.lengths, width)
            order = np.argsort(ids)
            self._ids = ids[order].astype(np.uint64)
            places = labels.offsets[order, None] + np.arange(width)
            self._listed: NDArray[np.float64] = labels.values[places]
        elif width is None:
            measured = np.arange(1 if self.pad_value is None else len(images))
            width = self._lengths(images.records.headers(images.positions(measured))["flag"]).max()
        self._width = whole_number("label_width", width, 1)
        self._shape = () if self._width == 1 and self.pad_value is None else (self._width,)

    def batch(self, step: Step) -> DataBatch:
        images, records = self.images, self.images.records
        check_index(step.index, records.path, len(images))
        positions = images.positions(step.index).tolist()
        headers: list[IRHeader] = []

        def read() -> Iterator[memoryview]:
            for header, body in records.unpack_many(positions):
                headers.append(header)
                yield body

        seed = int(step.seed) + (self.seed_aug << 64)  # A step's has 64 bits, so all sums differ.
        data = self.pipeline.run(
            read(), len(positions), seed, lambda row: records.place(positions[row])
        )
        ids = np.array([header.id for header in headers], np.uint64)
        found = self._from_list(ids, positions) if self.list_path else self._own(headers, positions)
        labels = {self.label_name: images.cast_labels(found, positions).reshape(-1, *self._shape)}
        batch = DataBatch([data], labels, provide_data=[self.pipeline.desc], ids=ids)
        if self.pad_value is not None:
            batch.lengths = {self.label_name: self._lengths([header.flag for header in headers])}
        return batch

    def _lengths(self, flags: ArrayLike) -> NDArray[np.int64]:
        """A flag of 0 means a label of one value. Of a face's, only the identity is used."""
        return np.array(flags, np.int64).clip(1, 1 if self.images.is_faces else None)

    def _from_list(self, ids: NDArray[np.uint64], positions: list[int]) -> NDArray[np.floating]:
        rows = np.minimum(np.searchsorted(self._ids, ids), len(self._ids) - 1)
        if (missing := self._ids[rows] != ids).any():
            row = missing.argmax()
            raise FormatError(
                f"{self.images.records.place(positions[row])}: the record's id {ids[row]} is "
                f"not in {self.list_path}"
            )
        return self._listed[rows]

    def _own(self, headers: list[IRHeader], positions: list[int]) -> NDArray[np.floating]:
        if self._width == 1 and not any(header.flag for header in headers):  # The usual case.
            return np.array([header.label for header in headers], np.float32)
        labels = np.full((len(headers), self._width), self.pad_value or 0, np.float32)
        for row, length in enumerate(self._lengths([header.flag for header in headers]).tolist()):
            if length > self._width or (length < self._width and self.pad_value is None):
                raise FormatError(
                    f"{self.images.records.place(positions[row])}: the label has {length} "
                    f"values, but label_width is {self._width}. To pad all labels to the "
                    "longest, pass label_pad_value=-1 and no label_width."
                )
            labels[row, :length] = self.images.label_of(headers[row])
        return labels

    def describe(self) -> Descriptors:
        desc = self.pipeline.desc
        shape = desc.shape[0], *self._shape
        return [desc], [DataDesc(self.label_name, shape, self.images.label_dtype)]

    def identity(self) -> dict[str, str]:
        return {"samples": "images"}

    def close(self) -> None:
        self.pipeline.pool.clear()


def _listed_width(
    path: Path, ids: NDArray[np.int64], lengths: NDArray[np.int64], width: int | None
) -> int:
    """Return how many labels to take from each line of a list: the first `width`, or all."""
    fewest, shortest = int(lengths.min()), ids[lengths.argmin()]
    if width is None and fewest < lengths.max():
        raise FormatError(
            f"{path}: id {ids[lengths.argmax()]} has {lengths.max()} labels, but id {shortest} has "
            f"{fewest}. To pad them, pack the list, and pass label_pad_value and no path_imglist."
        )
    if width is not None and not 0 < width <= fewest:
        raise ValueError(f"label_width is {width}, but {path} has {fewest} for id {shortest}")
    return width or fewest

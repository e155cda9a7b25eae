"""The labels of a batch of images: from their headers, or from a .lst file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.arguments import whole_number
from ndload._core.base.errors import FormatError
from ndload._core.datasets.records import IRHeader
from ndload.datasets.recordio.lists import read_image_list
from ndload.images.records import ImageRecords
from ndload.text.chunks import Path

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Labels:
    """Labels of `width` values, by default as many as the first has. `shape` is that of one."""

    def __init__(self, images: ImageRecords, list_path: Path | None, width: int | None) -> None:
        self._images, self._list_path = images, list_path
        if list_path:
            ids, labels, _ = read_image_list(list_path)
            if width is not None and not 0 < width <= labels.shape[1]:
                raise ValueError(f"label_width is {width}, but {list_path} has {labels.shape[1]}")
            order = np.argsort(ids)
            self._ids, self._listed = ids[order].astype(np.uint64), labels[order, :width]
            width = self._listed.shape[1]
        elif width is None:
            first, _ = images.records.unpack(images.positions(0))
            width = np.size(images.label_of(first))
        self._width = whole_number("label_width", width, 1)
        self.shape = () if self._width == 1 else (self._width,)

    def take(
        self, headers: Sequence[IRHeader], ids: NDArray[np.uint64], positions: list[int]
    ) -> NDArray[Any]:
        """Return the labels of the records at `positions`, which have these headers and ids."""
        place = self._images.records.place
        if self._list_path:
            rows = np.minimum(np.searchsorted(self._ids, ids), len(self._ids) - 1)
            for row in np.flatnonzero(self._ids[rows] != ids).tolist():
                raise FormatError(
                    f"{place(positions[row])}: the record's id {ids[row]} is not in "
                    f"{self._list_path}"
                )
            labels: NDArray[Any] = self._listed[rows]
        else:
            for header, position in zip(headers, positions, strict=True):
                width = 1 if self._images.is_faces else header.flag or 1
                if width != self._width:
                    raise FormatError(
                        f"{place(position)}: the label has {width} values, "
                        f"but label_width is {self._width}"
                    )
            scalars = self._width == 1
            values = [each.label[0] if scalars and each.flag else each.label for each in headers]
            labels = np.array(values, np.float32)
        return self._images.cast_labels(labels, positions).reshape(len(ids), *self.shape)

"""The labels of a batch of images: from their headers, or from a .lst file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ndload._base.arguments import whole_number
from ndload._base.casts import cast_scalar
from ndload._core.base.errors import FormatError
from ndload._core.datasets.records import IRHeader
from ndload.datasets.recordio.lists import read_image_list
from ndload.images.records import ImageRecords
from ndload.text.chunks import Path

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Labels:
    """Labels of `width` values each. `shape` is that of one label.

    The default width is the first label's. With a `pad_value` it is the longest's, and shorter
    labels are filled up.
    """

    def __init__(
        self,
        images: ImageRecords,
        list_path: Path | None,
        width: int | None,
        pad_value: float | None,
    ) -> None:
        self._images, self._list_path, self.pad_value = images, list_path, pad_value
        if pad_value is not None:
            if list_path:
                raise ValueError("label_pad_value pads the records' own labels, not a list's")
            for dtype in np.dtype(np.float32), images.label_dtype:  # It is cast with the labels.
                cast_scalar(pad_value, dtype, "label_pad_value")
        if list_path:
            ids, labels, _ = read_image_list(list_path)
            width = _listed_width(list_path, ids, labels.lengths, width)
            order = np.argsort(ids)
            self._ids = ids[order].astype(np.uint64)
            places = labels.offsets[order, None] + np.arange(width)
            self._listed: NDArray[np.float64] = labels.values[places]
        elif width is None and pad_value is not None:
            flags = images.records.headers(images.positions(np.arange(len(images))))["flag"]
            width = int(self._lengths(flags).max())
        elif width is None:
            first, _ = images.records.unpack(images.positions(0))
            width = np.size(images.label_of(first))
        self._width = whole_number("label_width", width, 1)
        self.shape = () if self._width == 1 and pad_value is None else (self._width,)

    def lengths(self, headers: Sequence[IRHeader]) -> NDArray[np.int64]:
        """Return the number of values in each header's label."""
        return self._lengths(np.array([header.flag for header in headers], np.int64))

    def _lengths(self, flags: NDArray[np.int64]) -> NDArray[np.int64]:
        # A flag of 0 means one value. Of a face's label, only the identity is used.
        return np.ones_like(flags) if self._images.is_faces else np.maximum(flags, 1)

    def take(
        self, headers: Sequence[IRHeader], ids: NDArray[np.uint64], positions: list[int]
    ) -> NDArray[np.generic]:
        """Return the labels of the records at `positions`, which have these headers and ids."""
        if self._list_path:
            labels = self._from_list(ids, positions)
        else:
            labels = self._from_headers(headers, positions)
        return self._images.cast_labels(labels, positions).reshape(len(ids), *self.shape)

    def _from_list(self, ids: NDArray[np.uint64], positions: list[int]) -> NDArray[np.floating]:
        rows = np.minimum(np.searchsorted(self._ids, ids), len(self._ids) - 1)
        missing = self._ids[rows] != ids
        if missing.any():
            row = missing.argmax()
            raise FormatError(
                f"{self._images.records.place(positions[row])}: the record's id {ids[row]} is "
                f"not in {self._list_path}"
            )
        return self._listed[rows]

    def _from_headers(
        self, headers: Sequence[IRHeader], positions: list[int]
    ) -> NDArray[np.floating]:
        if self._width == 1 and not any(header.flag for header in headers):  # The usual case.
            return np.array([header.label for header in headers], np.float32)[:, None]
        labels = np.full((len(headers), self._width), self.pad_value or 0, np.float32)
        for row, length in enumerate(self.lengths(headers).tolist()):
            if length > self._width or (length < self._width and self.pad_value is None):
                raise FormatError(
                    f"{self._images.records.place(positions[row])}: the label has {length} "
                    f"values, but label_width is {self._width}. To pad all labels to the "
                    "longest, pass label_pad_value=-1 and no label_width."
                )
            labels[row, :length] = self._images.label_of(headers[row])
        return labels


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

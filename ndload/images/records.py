"""A RecordIO file of labelled images, as a data set."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ndload._base.casts import cast
from ndload._base.lazy import lazy
from ndload._core.base.errors import FormatError
from ndload._core.datasets.records import IRHeader
from ndload.datasets.recordio.faces import first_identity_key, image_positions
from ndload.datasets.recordio.file import RecordFile
from ndload.images.codec import Image, decode
from ndload.text.chunks import Path

Samples = TypeVar("Samples", int, NDArray[np.int64])
LABEL_SCAN_STEP = 1 << 16  # Headers that are in memory at a time.


class ImageRecords:
    """A sequence of (RGB uint8 array, label), which any loader can use as a data set.

    An image is upright, and has the shape (height, width, 3). A label is a number or a vector.
    A face data set in the InsightFace layout yields only its images, each with its identity.

    Args:
        path: A .rec file of images.
        index: Its index, as for `RecordFile`.
        transform: Takes each image, and returns what is yielded in its place.
        label_dtype: The labels' dtype. By default float32, as stored, or int64 for faces.

    Attributes:
        records: The `RecordFile` that is read.
        is_faces: Whether the layout is InsightFace's.

    Raises:
        FormatError: The file is damaged. A bad image, or a label that `label_dtype` cannot hold,
            raises when it is read, with the record's key and offset.
        TypeError: `label_dtype` is not an integer or a float.

    Examples:
        >>> import numpy as np
        >>> from ndload import recordio
        >>> with recordio.MXRecordIO("pets.rec", "w") as writer:
        ...     writer.write(recordio.pack_img((0, 3, 0, 0), np.zeros((48, 64, 3), np.uint8)))
        >>> rgb, label = recordio.ImageRecords("pets.rec", label_dtype="int64")[0]
        >>> rgb.shape, int(label)
        ((48, 64, 3), 3)
    """

    def __init__(
        self,
        path: Path,
        index: Path | None = None,
        *,
        transform: Callable[[Image], object] | None = None,
        label_dtype: DTypeLike | None = None,
    ) -> None:
        self.records = RecordFile(path, index)
        self.transform = transform
        self._first_identity = first_identity_key(self.records)
        self.is_faces = self._first_identity is not None
        self._positions = None
        if self._first_identity is not None:
            self._positions = image_positions(self.records, self._first_identity)
        if label_dtype is None:
            label_dtype = np.int64 if self.is_faces else np.float32
        self.label_dtype = np.dtype(label_dtype)
        if self.label_dtype.kind not in "iuf":
            raise TypeError(f"label_dtype must be an integer or a float, not {self.label_dtype}")

    def __len__(self) -> int:
        return len(self.records if self._positions is None else self._positions)

    def __getitem__(self, sample: int) -> tuple[Any, np.generic | NDArray[np.generic]]:
        if not -len(self) <= operator.index(sample) < len(self):
            raise IndexError(f"no image {sample}: {self.records.path} has {len(self)}")
        position = self.positions(operator.index(sample))
        header, body = self.records.unpack(position)
        try:
            image = decode(body).copy()  # Aligned, as frameworks expect.
        except FormatError as error:
            raise FormatError(f"{self.records.place(position)}: {error}") from None
        label = self.cast_labels(np.array([self.label_of(header)], np.float32), [position])[0]
        return (self.transform(image) if self.transform else image), label

    def __repr__(self) -> str:
        return f"<ImageRecords {self.records.path!r}: {len(self)} images>"

    def positions(self, samples: Samples) -> Samples:
        """Return the position in `records` of a sample, or of each in an array."""
        return samples if self._positions is None else self._positions[samples]

    def label_of(self, header: IRHeader) -> float | NDArray[np.float32]:
        """Return the label in a header, which for a face is its identity alone."""
        label: NDArray[np.float32] = header.label
        return label[0] if self.is_faces and header.flag else label

    def cast_labels(
        self, labels: NDArray[np.floating], positions: list[int]
    ) -> NDArray[np.generic]:
        """Return these records' labels as `label_dtype`. Only a fraction may be rounded."""

        def place(position: tuple[int, ...]) -> str:
            return f"{self.records.place(positions[position[0]])}: the label"

        try:
            return cast(labels, self.label_dtype, place, measured=False)
        except ValueError as error:
            raise FormatError(f"{error}; pass another label_dtype") from None

    @lazy
    def num_classes(self) -> int | None:
        """One more than the highest label, or None if the labels are not class numbers.

        A face data set lists its identities. For any other, every record's header is read.
        """
        count, positions = 0, self.positions(np.arange(len(self)))
        if self._first_identity is not None:
            identities = np.flatnonzero(self.records.keys >= self._first_identity)
            if count := len(identities):
                # Identities can skip numbers, so look at the first image of each and at the last.
                keys = self.records.keys[positions]
                spans = (self.records.unpack(each)[0].label for each in identities.tolist())
                firsts = np.array([np.ravel(span)[0] for span in spans], np.float64)
                firsts = firsts[(firsts > 0) & (firsts < self._first_identity)].astype(np.int64)
                positions = positions[np.isin(keys, np.append(firsts, keys.max(initial=0)))]
        for start in range(0, len(positions), LABEL_SCAN_STEP):
            run = positions[start : start + LABEL_SCAN_STEP]
            headers = self.records.headers(run)
            labels = headers["label"]
            if not self.is_faces and (headers["flag"] > 1).any():
                return None
            for row in np.flatnonzero(headers["flag"]).tolist():
                labels[row] = self.records.unpack(run[row])[0].label[0]
            if not (np.isfinite(labels) & (labels >= 0) & (labels == np.floor(labels))).all():
                return None
            count = max(count, int(labels.max()) + 1)
        return count

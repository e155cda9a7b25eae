"""RecordIO files of labelled images, as one data set."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndload._base.bars import progress
from ndload._base.remote import FetchError
from ndload._core.base.errors import FormatError
from ndload._core.datasets.records import IRHeader, Reader, unpack
from ndload.arrays.nested import offsets_of
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.datasets import class_folders
from ndload.datasets.class_folders import Classes
from ndload.datasets.dataset import Dataset
from ndload.datasets.recordio.faces import first_identity_key, image_positions
from ndload.datasets.recordio.file import RecordFile
from ndload.datasets.recordio.index import find_index
from ndload.datasets.recordio.lists import read_index
from ndload.datasets.remote.columns import layout_of_spans
from ndload.datasets.request import Request
from ndload.datasets.spans import Arrays, Labels, Spans, cached_arrays, sampled_checksum
from ndload.datasets.storage import File, Storage
from ndload.files.detect import RECORDIO

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.datasets.spans import Ints

SUFFIXES, MAGICS, ARGUMENT = (".rec",), (RECORDIO,), "classes"
MAX_CLASS = 2**53  # A label that is larger is no class number.
# Labels lie in the records, so the type of remote ones is told from about this many.
SAMPLED_LABELS = 64
LARGEST_RECORD = 1 << 30  # bytes in the file
RECORDS_AT_ONCE = 1024  # So that taking all labels does not keep all images in memory.


def read(request: Request) -> Dataset:
    """Open .rec files, each with the .idx and the .classes.json beside it if it has them."""
    files, storage = request.files(SUFFIXES), request.storage
    paths = storage.map(lambda file: find_index(file.path, storage.is_file), files)
    listed = {file: storage.at(path) for file, path in zip(files, paths, strict=True) if path}
    build = partial(_build, files, listed, storage)
    index = cached_arrays(request.cache, "records index 2", [*files, *listed.values()], build)
    spans = files, index["bounds"], index["offsets"], index["sizes"]
    own = list(storage.map(partial(_classes_beside, storage), files))
    if request.classes is None:
        classes = _common_classes(files, own)
    else:
        classes = class_folders.given_classes(request.classes)
    renumber = [partial(_renumbered, *pair, classes) for pair in zip(files, own, strict=True)]
    labels: Any = index["labels"]
    text = f"{labels.dtype} {labels.shape[1:]}" if labels.ndim > 1 else str(labels.dtype)
    if "label_offsets" in index:
        labels, text = Ragged(labels, index["label_offsets"]), "sequences of float32"
    elif not files[0].is_remote and any(each not in (None, classes) for each in own):
        parts = np.split(labels, index["bounds"][1:-1])
        labels = np.concatenate([each(part) for each, part in zip(renumber, parts, strict=True)])
    contents, images = sampled_checksum(files, storage), Bodies(*spans)
    images.fetch_by(layout_of_spans(*spans[:3], images.offsets + images.sizes))
    column: Source = Labels(labels)
    if images.layout is not None:
        column = FetchedLabels(images, labels[:0], index["is_faces"], renumber)
    names = None if classes is None else class_folders.class_names(classes)
    sources, types = {"image": images, "label": column}, {"image": "bytes", "label": text}
    return Dataset("recordio", sources, types, files, names, contents)


class Record(NamedTuple):
    """A record that was unpacked, and how many bytes of its file it takes."""

    header: IRHeader
    body: Any
    size: int

    @classmethod
    def of(cls, span: bytes, file: File, offset: int) -> Record:
        """Return the record with which `span` starts."""
        try:
            record, size = Reader(np.frombuffer(span, np.uint8), "").read(0)
            return cls(*unpack(record), size)
        except FormatError:
            problem = "the record is damaged, or the .idx is another file's"
            raise FormatError(f"{file.path}: offset {offset}: {problem}") from None


class Bodies(Spans):
    """What follows each record's header."""

    is_plain = False

    def read(self, number: int, rows: Ints) -> list[Any]:
        return [record.body for record in self._records(number, rows)]

    def _records(self, number: int, rows: Ints) -> Iterator[Record]:
        for start in range(0, len(rows), RECORDS_AT_ONCE):
            some = rows[start : start + RECORDS_AT_ONCE]
            spans, offsets = super().read(number, some), self.offsets[some].tolist()
            yield from map(Record.of, spans, repeat(self.files[number]), offsets)

    def place(self, row: int) -> str:
        return f"{super().place(row)}: offset {self.offsets[row]}"


class FetchedLabels(Bodies):
    """The labels of remote records, which must be of the kind that `example` is."""

    def __init__(self, images: Bodies, example: Any, is_faces: Any, renumber: list[Any]) -> None:
        super().__init__(images.files, images.bounds, images.offsets, images.sizes)
        self.fetch_by(images.layout)
        self._example, self._is_faces, self._renumber = example, is_faces, renumber

    def example(self) -> Any:
        return self._example

    def read(self, number: int, rows: Ints) -> list[Any]:
        is_faces, example = self._is_faces[number], self._example
        labels = [_label(record.header, is_faces) for record in self._records(number, rows)]
        if isinstance(example, Ragged):
            return labels
        width = math.prod(example.shape[1:])
        for row, label in zip(rows.tolist(), labels, strict=True):
            if len(label) != width or (example.dtype == np.int64 and not _is_class(label[0])):
                raise FetchError(  # The sample is sound, so it must not be skipped.
                    f"{self.place(row)}: the label {label} is of another kind than those that were "
                    "sampled when the data set was opened. Copy the files to a disk"
                )
        stacked = np.array(labels, example.dtype).reshape(-1, *example.shape[1:])
        return list(self._renumber[number](stacked))

    def take(self, index: Ints) -> Any:
        if not (labels := super().take(index)):
            return self._example
        return Ragged.from_list(labels) if isinstance(self._example, Ragged) else np.array(labels)


class _Listed:
    """A remote file and its .idx, with what `faces` needs of a `RecordFile`."""

    def __init__(self, file: File, idx: File) -> None:
        self._file, (self.keys, self.offsets) = file, read_index(idx.local_path())
        self._sizes, start, end = _sizes(self.offsets, file).clip(0, LARGEST_RECORD), 0, 0
        if len(self.offsets):
            start, last = self.offsets.min(), int(self.offsets.argmax())
            end = self.offsets[last] + self._read(last).size
        if (start, end) != (0, file.size):
            raise FormatError(
                f"{idx.path} lists records from offset {start} to {end}, but {file.path} has "
                f"{file.size} bytes. The index is incomplete or belongs to another file"
            )

    def _read(self, position: int) -> Record:
        offset = int(self.offsets[position])
        return Record.of(self._file.read(offset, int(self._sizes[position])), self._file, offset)

    def unpack(self, position: int) -> tuple[IRHeader, Any]:
        return self._read(position)[:2]


def _sizes(offsets: Ints, file: File) -> Ints:
    """Return how far each offset is from the next one, or from the end of the file."""
    every = np.append(np.sort(offsets), file.size)
    sizes: Ints = every[np.searchsorted(every[:-1], offsets, "right")] - offsets
    return sizes


def _build(files: Sequence[File], listed: dict[File, File], storage: Storage) -> Arrays:
    def scan(file: File) -> tuple[Ints, Ints, bool, Ragged]:
        """Return the images' offsets and sizes, whether they are faces, and labels."""
        by_idx = file.is_remote and file in listed
        records: Any = _Listed(file, listed[file]) if by_idx else RecordFile(file.local_path())
        positions, first_identity = np.arange(len(records.offsets)), first_identity_key(records)
        if first_identity is not None:
            positions = image_positions(records, first_identity)
        is_faces, offsets = first_identity is not None, records.offsets
        if by_idx:
            sample = positions[:: len(positions) * len(files) // SAMPLED_LABELS + 1]
            found = [_label(records.unpack(each)[0], is_faces) for each in sample]
            labels = Ragged.from_list(found)
        else:
            labels = _labels_of(records, positions, is_faces=is_faces)
        bar.update(file.size)
        return offsets[positions], _sizes(offsets, file)[positions], is_faces, labels

    # A remote file without an index is fetched whole, and the cache may have room for just one.
    scans = storage.map(scan, files) if len(listed) == len(files) else map(scan, files)
    with progress("indexing", sum(file.size for file in files)) as bar:
        offsets, sizes, is_faces, labels = zip(*scans, strict=True)
    values, widths = [each.values for each in labels], [each.lengths for each in labels]
    return {
        "bounds": np.cumsum([0, *map(len, offsets)], dtype=np.int64),
        "offsets": np.concatenate(offsets),
        "sizes": np.concatenate(sizes),
        "is_faces": np.array(is_faces),
        **_shaped(np.concatenate(values, dtype=np.float32), np.concatenate(widths)),
    }


def _label(header: IRHeader, is_face: bool) -> NDArray[np.float32]:
    """Return a record's label as a sequence. That of a face is its identity alone."""
    return np.array(header.label, np.float32, ndmin=1)[: 1 if is_face else None]


def _is_class(values: Any) -> Any:
    return (values == np.floor(values)) & (abs(values) < MAX_CLASS)


def _labels_of(records: RecordFile, positions: Ints, *, is_faces: bool) -> Ragged:
    """Return `_label` of each of many records."""
    headers = records.headers(positions)
    widths = np.clip(headers["flag"], 1, 1 if is_faces else None).astype(np.int64)
    vectors = np.flatnonzero(headers["flag"]).tolist()
    read = [_label(records.unpack(positions[row])[0], is_faces) for row in vectors]
    values = np.repeat(headers["label"], widths)
    if read:
        values[np.repeat(headers["flag"] > 0, widths)] = np.concatenate(read)
    return Ragged(values, offsets_of(widths))


def _shaped(values: NDArray[np.float32], widths: Ints) -> Arrays:
    """Return labels as class numbers, a vector, a matrix or sequences: the first that fits."""
    if (widths == 1).all():
        return {"labels": values.astype(np.int64) if _is_class(values).all() else values}
    if (widths == widths[0]).all():
        return {"labels": values.reshape(len(widths), -1)}
    return {"labels": values, "label_offsets": offsets_of(widths)}


def _classes_beside(storage: Storage, file: File) -> Classes | None:
    path = class_folders.classes_path(file.path)
    if not storage.is_file(path):
        return None
    return class_folders.read_classes(storage.at(path).local_path())


def _common_classes(files: Sequence[File], own: list[Classes | None]) -> Classes | None:
    named = [(file, classes) for file, classes in zip(files, own, strict=True) if classes]
    for file, classes in named:
        if classes != named[0][1]:
            raise ValueError(
                f"{named[0][0].path} and {file.path} number their classes differently. Pass "
                "classes, a list of all the names, and their labels are renumbered by it"
            )
    return named[0][1] if named else None


def _renumbered(file: File, stored: Classes | None, classes: Classes | None, labels: Ints) -> Ints:
    """Return each label as the number that `classes` gives to the name that its file gives it."""
    if stored is None or classes is None or stored == classes:
        return labels
    if labels.ndim > 1 or labels.dtype != np.int64:
        raise ValueError("the records' labels are not class numbers, so they cannot be renumbered")
    new = {number: classes[name] for name, number in stored.items() if name in classes}
    if unknown := set(labels.tolist()) - new.keys():
        name = {number: name for name, number in stored.items()}.get(min(unknown), min(unknown))
        raise ValueError(f"{file.path} has the class {name!r}, which is not in classes")
    return np.array([new[number] for number in labels.tolist()], np.int64)

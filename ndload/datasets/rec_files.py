"""RecordIO files of labelled images, as one data set."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.bars import progress
from ndload._core.base.errors import FormatError
from ndload._core.datasets.records import Reader, unpack
from ndload.arrays.ragged import Ragged
from ndload.datasets import class_folders
from ndload.datasets.class_folders import Classes
from ndload.datasets.dataset import Dataset
from ndload.datasets.recordio.faces import first_identity_key, image_positions
from ndload.datasets.recordio.file import RecordFile
from ndload.datasets.recordio.index import find_index, open_index, open_reader
from ndload.datasets.request import Request
from ndload.datasets.spans import Arrays, Labels, Spans, cached_arrays
from ndload.datasets.storage import LOCAL, File, Storage

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.datasets.spans import Ints

SUFFIXES = (".rec",)
MAX_CLASS = 2**53  # A label that is larger is no class number.


def read(request: Request) -> Dataset:
    """Open .rec files, each with the .idx and the .classes.json beside it if it has them."""
    files = request.files(SUFFIXES)
    storage = request.storage
    listed = {f: storage.at(path) for f in files if (path := find_index(f.path, storage.is_file))}
    build = partial(_build, files, {} if storage is LOCAL else listed)
    index = cached_arrays(request.cache, "records index 1", [*files, *listed.values()], build)
    images = Bodies(files, index["bounds"], index["offsets"], index["sizes"])
    own = [_classes_beside(file, storage) for file in files]
    if request.classes is None:
        classes = _common_classes(files, own)
    else:
        classes = class_folders.given_classes(request.classes)
    labels: Any = index["labels"]
    if "label_offsets" in index:
        labels, text = Ragged(labels, index["label_offsets"]), "sequences of float32"
    else:
        if classes is not None and any(each not in (None, classes) for each in own):
            labels = _renumbered(labels, images, own, classes)
        text = f"{labels.dtype} {labels.shape[1:]}" if labels.ndim > 1 else str(labels.dtype)
    sources = {"image": images, "label": Labels(labels)}
    names = None if classes is None else class_folders.class_names(classes)
    return Dataset("recordio", sources, {"image": "bytes", "label": text}, files, names)


class Bodies(Spans):
    """What follows each record's header."""

    def read(self, number: int, rows: Ints) -> list[bytes]:
        bodies = []
        for row, span in zip(rows.tolist(), super().read(number, rows), strict=True):
            try:
                record, _ = Reader(np.frombuffer(span, np.uint8), "").read(0)
                bodies.append(unpack(record)[1])
            except FormatError:
                raise FormatError(f"{self.place(row)}: the record is damaged") from None
        return bodies

    def place(self, row: int) -> str:
        return f"{super().place(row)}: offset {self.offsets[row]}"


def _build(files: Sequence[File], apart: dict[File, File]) -> Arrays:
    """`apart` has the .idx of each file whose local copy does not lie beside it."""
    offsets, sizes, values, widths = [], [], [], []
    with progress("indexing", sum(file.size for file in files)) as bar:
        for file in files:
            path, listed = file.local_path(), None
            if file in apart:  # RecordFile would let an index that it is given list only a part.
                open_index(open_reader(path), listed := apart[file].local_path(), whole=True)
            records = RecordFile(path, listed)
            first_identity = first_identity_key(records)
            positions = np.arange(len(records))
            if first_identity is not None:
                positions = image_positions(records, first_identity)
            starts = records.offsets[positions]
            every = np.append(np.sort(records.offsets), file.size)
            offsets.append(starts)
            sizes.append(every[np.searchsorted(every, starts, "right")] - starts)
            labels = _labels_of(records, positions, is_faces=first_identity is not None)
            values.append(labels.values)
            widths.append(labels.lengths)
            bar.update(file.size)
    return {
        "bounds": np.cumsum([0, *map(len, offsets)], dtype=np.int64),
        "offsets": np.concatenate(offsets),
        "sizes": np.concatenate(sizes),
        **_shaped(np.concatenate(values), np.concatenate(widths)),
    }


def _labels_of(records: RecordFile, positions: Ints, *, is_faces: bool) -> Ragged:
    """Return each record's label as a sequence. That of a face is its identity alone."""
    headers = records.headers(positions)
    widths = np.clip(headers["flag"], 1, 1 if is_faces else None).astype(np.int64)
    vectors = np.flatnonzero(headers["flag"]).tolist()
    read = [records.unpack(positions[row])[0].label[: widths[row]].copy() for row in vectors]
    values = np.repeat(headers["label"], widths)
    if read:
        values[np.repeat(headers["flag"] > 0, widths)] = np.concatenate(read)
    return Ragged(values, np.append(0, np.cumsum(widths)))


def _shaped(values: NDArray[np.float32], widths: Ints) -> Arrays:
    """Return labels as class numbers, a vector, a matrix or sequences: the first that fits."""
    if (widths == 1).all():
        whole = ((values == np.floor(values)) & (np.abs(values) < MAX_CLASS)).all()
        return {"labels": values.astype(np.int64) if whole else values}
    if (widths == widths[0]).all():
        return {"labels": values.reshape(len(widths), -1)}
    return {"labels": values, "label_offsets": np.append(0, np.cumsum(widths))}


def _classes_beside(file: File, storage: Storage) -> Classes | None:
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


def _renumbered(labels: Ints, images: Bodies, own: list[Classes | None], classes: Classes) -> Ints:
    """Return each label as the number that `classes` gives to the name that its file gives it."""
    if labels.ndim > 1 or labels.dtype != np.int64:
        raise ValueError("the records' labels are not class numbers, so they cannot be renumbered")
    labels = np.array(labels)
    parts = np.split(labels, images.bounds[1:-1])
    for file, stored, part in zip(images.files, own, parts, strict=True):
        if stored is not None:
            new = {number: classes[name] for name, number in stored.items() if name in classes}
            if unknown := set(part.tolist()) - new.keys():
                names = {number: name for name, number in stored.items()}
                name = names.get(min(unknown), min(unknown))
                raise ValueError(f"{file.path} has the class {name!r}, which is not in classes")
            part[:] = [new[number] for number in part.tolist()]
    return labels

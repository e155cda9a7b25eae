"""Where each record of a RecordIO file is: read from its .idx, or rebuilt by a scan."""

from __future__ import annotations

import copyreg
import os
import weakref
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.lazy import lazy
from ndload._base.mapped import by_path, map_file, stamp_of
from ndload._core.base.errors import FormatError
from ndload._core.datasets.records import Reader
from ndload.datasets.recordio.lists import read_index
from ndload.datasets.recordio.writer import is_being_written
from ndload.text.chunks import Path

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Keys = NDArray[Any]  # Of int64, or of objects.

PROBES = 16  # How many of an index's records are checked when it is opened.
SCAN_STEP = 4096  # Records between chances to show progress, or to be interrupted.


class RecordIndex:
    """The keys and offsets of records. `name` is that of the file which lists them."""

    def __init__(self, keys: Keys, offsets: NDArray[np.int64], name: str) -> None:
        keys.flags.writeable = offsets.flags.writeable = False
        self.keys, self.offsets, self.name = keys, offsets, name
        self.key_at = _items(keys)
        self.offset_at: Sequence[int] = _items(offsets)

    @lazy
    def _sorted(self) -> tuple[Sequence[Any], Sequence[int], set[Hashable]]:
        """The keys in order, the position of each, and those that are there more than once.

        A dict would take six times the memory.
        """
        if (self.keys[1:] > self.keys[:-1]).all():
            return self.key_at, range(len(self.keys)), set()
        order = np.argsort(self.keys)
        keys = self.keys[order]
        return _items(keys), _items(order), set(keys[1:][keys[1:] == keys[:-1]].tolist())

    def position(self, key: Any) -> int:
        """Raises KeyError if `key` is absent, and FormatError if it is there twice."""
        keys, positions, repeated = self._sorted
        if key in repeated:
            raise FormatError(f"{self.name}: the key {key!r} is there more than once")
        try:
            if isinstance(key, int) and 0 <= key < len(keys) and keys[key] == key:
                return positions[key]  # Most files count their keys from 0.
            # NumPy's searchsorted would convert all the keys, to find one of another type.
            rank = bisect_left(keys, key)
            if keys[rank] == key:
                return positions[rank]
        except (TypeError, IndexError):  # The key is of another kind, or above them all.
            pass
        raise KeyError(f"{self.name} has no record with the key {key!r}")

    def offset(self, key: Hashable) -> int:
        """Return the offset of the record that has `key`."""
        return self.offset_at[self.position(key)]

    def __reduce__(self) -> tuple[type[RecordIndex], tuple[object, ...]]:
        return RecordIndex, (self.keys, self.offsets, self.name)


def _items(array: Keys) -> Sequence[Any]:
    """A view whose items are Python's own numbers, which are quicker to take and to compare."""
    return array.tolist() if array.dtype == object else array.data


def open_reader(path: Path) -> Reader:
    """A reader of the file at `path`, which notices if it shrinks and pickles by path."""
    if is_being_written(path):  # Whatever is at the path is not what has been written.
        raise ValueError(f"{path} is still being written; call close() on its writer first")
    if os.path.isdir(path):
        raise IsADirectoryError(f"{path} is a folder; `ndload pack` makes a .rec file of images")
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path} is a pipe or a device; save the records in a file first")
    # Windows has no positioned reads, but lets nobody shorten a file that is mapped.
    return Reader(_OpenFile(path) if hasattr(os, "pread") else map_file(path), os.fspath(path))


class _OpenFile:
    """A file that is open while this lives. It pickles by path, and must not change meanwhile."""

    def __init__(self, path: Path, version: object = None) -> None:
        self.descriptor, self._path = os.open(path, os.O_RDONLY), os.path.realpath(path)
        weakref.finalize(self, os.close, self.descriptor).atexit = False  # Threads may outlast it.
        self._version = stamp_of(os.fstat(self.descriptor)), os.pread(self.descriptor, 256, 0)
        if version not in (None, self._version):
            raise FormatError(f"{path} has changed since it was opened; open it again")

    def __reduce__(self) -> tuple[Any, ...]:
        _OpenFile(self._path, self._version)  # An error is clearer here than in another process.
        return _OpenFile, (self._path, self._version)


copyreg.pickle(Reader, lambda reader: (Reader, (by_path(reader.source), reader.name)))


def default_index_path(path: Path) -> str:
    """train.idx for train.rec."""
    stem, extension = os.path.splitext(path)
    if extension.lower() != ".rec":
        return os.fspath(path) + ".idx"
    return stem + (".IDX" if extension.isupper() else ".idx")


def find_index(path: Path, is_file: Callable[[str], bool] = os.path.isfile) -> str | None:
    """The index that lies beside a RecordIO file, if there is one."""
    names = default_index_path(path), os.fspath(path) + ".idx"
    return next(filter(is_file, names), None)


def open_index(reader: Reader, path: Path, *, whole: bool) -> RecordIndex:
    """Read an index, and check cheaply that it fits the file and, if `whole`, spans all of it."""
    index = RecordIndex(*read_index(path), os.fspath(path))
    count, start, end = len(index.offsets), 0, 0
    if count:
        start = int(index.offsets.min())
        # argmax would copy a read-only array.
        last = int(np.flatnonzero(index.offsets == index.offsets.max())[0])
        for position in [*range(0, count, count // PROBES + 1), count - 1, last]:
            end = reader.end(index.offset_at[position], index.key_at[position])
    if whole and (start, end) != (0, reader.size):
        raise FormatError(
            f"{path} lists records from offset {start} to {end}, but {reader.name} has "
            f"{reader.size} bytes. The index is incomplete or belongs to another file; "
            "`ndload index` rebuilds it. To read only what it lists, pass it as the index."
        )
    return index


def rebuild_index(
    reader: Reader, on_progress: Callable[[int], object] = lambda offset: None
) -> RecordIndex:
    """Scan a file. Keys count from 0: as the records' own ids say, if those are 0 to n-1.

    Packing tools store the key as the id, so this recovers the keys of shuffled and face data sets.
    """
    runs, id_runs = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    end = 0
    while end < reader.size:
        run, end = reader.scan(end, SCAN_STEP)
        runs.append(run)
        id_runs.append(reader.headers(run)["id"].astype(np.int64))
        on_progress(end)
    offsets, ids = np.concatenate(runs), np.concatenate(id_runs)
    numbers = np.arange(len(offsets), dtype=np.int64)
    keys = ids if np.array_equal(np.sort(ids), numbers) else numbers
    return RecordIndex(keys, offsets, reader.name)

"""Random access to a RecordIO file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._core.base.errors import FormatError
from ndload._core.datasets.records import IRHeader, unpack
from ndload.datasets.recordio.index import find_index, open_index, open_reader, rebuild_index
from ndload.datasets.recordio.writer import check_finished
from ndload.text.chunks import Path

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_REQUEST = 1 << 20


class RecordFile:
    """The records of a .rec file, as a sequence of bytes in the order of its index.

    `index` is the path of an .idx file, which may list only some of the records. Left out, it is
    the .idx beside the file, or is rebuilt in memory if there is none. A RecordFile can be shared
    by threads, used after a fork and pickled.
    """

    def __init__(self, path: Path, index: Path | None = None) -> None:
        self.path = os.fspath(path)
        self._reader = open_reader(path)
        check_finished(path)
        listed = find_index(path) if index is None else index
        if listed is None:
            self._index = rebuild_index(self._reader)
        else:
            self._index = open_index(self._reader, listed, whole=index is None)

    @property
    def keys(self) -> NDArray[Any]:
        """The key of each record: int64, or `str` objects if any key is not an integer."""
        return self._index.keys

    @property
    def offsets(self) -> NDArray[np.int64]:
        """Where each record starts in the file."""
        return self._index.offsets

    def __len__(self) -> int:
        return len(self._index.offsets)

    def __getitem__(self, position: int) -> bytes:
        index = self._index
        try:
            offset: object = index.offset_at[position]
        except IndexError:
            raise IndexError(f"no record {position}: {self.path} has {len(self)}") from None
        except TypeError:
            offset = None
        if type(offset) is not int:
            raise TypeError(f"records are read one at a time, by an integer, not {position!r:.60}")
        return self._reader.read(offset, index.key_at[position])[0]

    def __iter__(self) -> Iterator[bytes]:
        read = self._reader.read
        for offset, key in zip(self._index.offset_at, self._index.key_at, strict=True):
            yield read(offset, key)[0]

    def read(self, key: Any) -> bytes:
        """Return the record that has `key`. Raises KeyError if there is none."""
        return self._reader.read(self._index.table.offset(key), key)[0]

    def position(self, key: Any) -> int:
        """Return the position of the record that has `key`. Raises KeyError if there is none."""
        return self._index.table.position(key)

    def unpack(self, position: int) -> tuple[IRHeader, memoryview]:
        """Like `unpack(self[position])`, but with one copy less, and errors name the record."""
        record = self[position]
        try:
            return unpack(memoryview(record))
        except FormatError as error:
            raise FormatError(f"{self.place(position)}: {error}") from None

    def request(self, positions: Iterable[int]) -> None:
        """Start reading these records from the disk, all at once, if they are not cached."""
        offset_at, request = self._index.offset_at, self._reader.request
        count, previous = len(offset_at), -2
        for position in positions:
            if position != previous + 1:  # Reading in order is best left to the system.
                # The next offset ends the record, unless the index skips about in the file.
                size = offset_at[(position + 1) % count] - offset_at[position]
                request(offset_at[position], size if 0 < size < MAX_REQUEST else MAX_REQUEST // 8)
            previous = position

    def headers(self, positions: NDArray[np.int64] | slice) -> NDArray[np.void]:
        """Return the `flag`, scalar `label`, `id` and `id2` of many records, as one array."""
        headers = self._reader.headers(np.ascontiguousarray(self.offsets[positions]))
        unsound = headers["flag"] == 2**32 - 1
        if unsound.any():
            self.unpack(int(np.arange(len(self))[positions][unsound][0]))  # Raises, and says why.
        return headers

    def place(self, position: int) -> str:
        """Name the file, key and offset of a record, for a message."""
        return self._reader.place(self._index.offset_at[position], self._index.key_at[position])

    def __repr__(self) -> str:
        return f"<RecordFile {self.path!r}: {len(self)} records>"

"""Random access to a RecordIO file."""

from __future__ import annotations

import operator
import os
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ndload._core.base.errors import FormatError
from ndload._core.base.pages import blocks_read
from ndload._core.datasets.records import NO_HEADER, IRHeader, unpack
from ndload.datasets.recordio.index import find_index, open_index, open_reader, rebuild_index
from ndload.datasets.recordio.writer import check_finished
from ndload.text.chunks import Path

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.datasets.recordio.index import Keys

MAX_REQUEST = 1 << 20  # A larger gap between two offsets may hold records that are not listed.
USUAL_REQUEST = 1 << 17  # For a record of unknown size: enough for most photographs.
READ_BYTES = 1 << 21  # Records are read in runs of this size, each with one release of the GIL.


class RecordFile:
    """The records of a .rec file, as a sequence of bytes in the order of its index.

    It can be shared by threads, used after a fork and pickled.

    Args:
        path: The file.
        index: An .idx file, which may list only some of the records. By default it is the one
            beside the file, or is rebuilt in memory if there is none.

    Raises:
        FormatError: The file is damaged, or the index does not fit it. Opening checks a sample of
            the records, and each read checks its own.
        ValueError: The file is a pipe, or this process is still writing it.

    Examples:
        >>> from ndload.recordio import MXIndexedRecordIO, RecordFile
        >>> with MXIndexedRecordIO("words.idx", "words.rec", "w") as writer:
        ...     writer.write_idx(7, b"seven")
        ...     writer.write_idx(3, b"three")
        >>> records = RecordFile("words.rec")
        >>> records[0], records.read(3)
        (b'seven', b'three')
    """

    def __init__(self, path: Path, index: Path | None = None) -> None:
        self.path = os.fspath(path)
        self._reader = open_reader(path)
        self._is_cold = True  # Whether the last batch came from the disk. Threads may race on it.
        check_finished(path)
        listed = find_index(path) if index is None else index
        if listed is None:
            self._index = rebuild_index(self._reader)
        else:
            self._index = open_index(self._reader, listed, whole=index is None)

    @property
    def keys(self) -> Keys:
        """The key of each record: int64, or `str` objects if any key is not an integer."""
        return self._index.keys

    @property
    def offsets(self) -> NDArray[np.int64]:
        """Where each record starts in the file."""
        return self._index.offsets

    def __len__(self) -> int:
        return len(self._index.offsets)

    def __getitem__(self, position: int) -> bytes:
        try:
            offset = self._index.offset_at[operator.index(position)]
        except IndexError:
            raise IndexError(f"no record {position}: {self.path} has {len(self)}") from None
        return self._reader.read(offset, self._index.key_at[position])[0]

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self)))

    def read(self, key: Hashable) -> bytes:
        """Return the record that has `key`.

        Raises:
            KeyError: No record has it.
            FormatError: Several have it, or the record is damaged.
        """
        return self._reader.read(self._index.offset(key), key)[0]

    def position(self, key: Hashable) -> int:
        """Return the position of the record that has `key`. Raises as `read` does."""
        return self._index.position(key)

    def unpack(self, position: int) -> tuple[IRHeader, memoryview]:
        """Like `unpack(self[position])`, but with one copy less, and errors name the record."""
        record = self[position]
        try:
            return unpack(memoryview(record))
        except FormatError as error:
            raise FormatError(f"{self.place(position)}: {error}") from None

    def unpack_many(self, positions: list[int]) -> Iterator[tuple[IRHeader, memoryview]]:
        """Yield `unpack` of each position. Many records share a read, and a request to the disk."""
        before, offsets, done = blocks_read(), self.offsets[positions], 0
        if self._is_cold:
            self._request(positions)
        while done < len(positions):
            records = self._reader.read_some(offsets[done:], READ_BYTES)
            try:
                unpacked = list(map(unpack, records))
            except FormatError:
                unpacked = []
            # A record that is large or unsound is read alone, which names it in an error.
            unpacked = unpacked or [self.unpack(positions[done])]
            done += len(unpacked)
            self._is_cold = blocks_read() > before
            yield from unpacked

    def _request(self, positions: Sequence[int]) -> None:
        """Start reading these records from the disk, all at once, if they are not cached."""
        if len(positions) < 2 or positions[-1] - positions[0] == len(positions) - 1:
            return  # The system reads ahead of a sequential pass by itself.
        offset_at = self._index.offset_at
        for position in positions:
            # The next offset ends the record, unless the index skips about in the file.
            size = offset_at[(position + 1) % len(offset_at)] - offset_at[position]
            self._reader.request(
                offset_at[position], size if 0 < size < MAX_REQUEST else USUAL_REQUEST
            )

    def headers(self, positions: NDArray[np.int64] | slice) -> NDArray[np.void]:
        """Return the `flag`, scalar `label`, `id` and `id2` of many records, as one array."""
        headers = self._reader.headers(np.ascontiguousarray(self.offsets[positions]))
        unsound = headers["flag"] == NO_HEADER
        if unsound.any():
            self.unpack(int(np.arange(len(self))[positions][unsound][0]))  # Raises, and says why.
        return headers

    def place(self, position: int) -> str:
        """Name the file, key and offset of a record, for a message."""
        return self._reader.place(self._index.offset_at[position], self._index.key_at[position])

    def __repr__(self) -> str:
        return f"<RecordFile {self.path!r}: {len(self)} records>"

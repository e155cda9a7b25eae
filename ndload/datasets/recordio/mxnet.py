"""MXNet's record reader and writer classes."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np

from ndload._core.datasets.records import Reader
from ndload.datasets.recordio.index import RecordIndex, open_reader
from ndload.datasets.recordio.lists import read_index
from ndload.datasets.recordio.writer import RecordWriter, check_finished
from ndload.text.chunks import Path


class MXRecordIO:
    """Reads (`flag="r"`) or writes (`flag="w"`) a .rec file, one record after another.

    A written file appears when the writer is closed or goes out of use. If a `with` block or the
    program ends in an exception first, any older file is kept instead.
    """

    idx_path: str | None = None

    def __init__(self, uri: Path, flag: str) -> None:
        if flag not in ("r", "w"):
            raise ValueError(f"flag must be 'r' or 'w', not {flag!r}")
        self.uri, self.flag, self.writable = os.fspath(uri), flag, flag == "w"
        self.is_open = False
        self._reader: Reader | None = None
        self._writer: RecordWriter | None = None
        self._offset = 0
        self.open()

    def open(self) -> None:
        """Open the file, if it is closed."""
        if self.is_open:
            return
        if self._writer is not None:
            raise ValueError(f"opening {self.uri} again would erase it; make a new writer for that")
        if self.writable:
            self._writer = RecordWriter(self.uri, self.idx_path)
            _close_when_left(self, self._writer)
        else:
            self._open_for_reading()
        self.is_open = True

    def _open_for_reading(self) -> None:
        self._reader, self._offset = open_reader(self.uri), 0

    def close(self) -> None:
        """Close the file. For a writer, this puts it in place."""
        self.is_open, self._reader = False, None
        if self._writer is not None:
            self._writer.close()

    def reset(self) -> None:
        """Go back to the first record."""
        if self.writable:
            raise ValueError(f"resetting the writer of {self.uri} would erase what it has written")
        self.close()
        self.open()

    def write(self, buf: bytes) -> None:
        """Append a record."""
        (self._writer or self._refuse("writing")).write(buf)

    def read(self) -> bytes | None:
        """Return the next record, or None at the end of the file."""
        reader = self._reader or self._refuse("reading")
        if self._offset == reader.size:
            return None
        record: bytes
        record, self._offset = reader.read(self._offset)
        return record

    def tell(self) -> int:
        """Return the offset of the next record to be written or read."""
        return self._offset if self._writer is None else self._writer.size

    def _refuse(self, action: str) -> Any:
        raise ValueError(f"{self.uri} is not open for {action}")

    def __iter__(self) -> Iterator[bytes]:
        while (record := self.read()) is not None:
            yield record

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._writer is not None:
            self._writer.close(error)
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        if self.writable:
            raise TypeError(f"the writer of {self.uri} cannot be pickled or copied")
        # A copy starts from the first record, as in MXNet.
        return {**vars(self), "_offset": 0}


class MXIndexedRecordIO(MXRecordIO):
    """An `MXRecordIO` with an index, which gives each record a key of `key_type`."""

    def __init__(
        self, idx_path: Path, uri: Path, flag: str, key_type: Callable[[Any], Any] = int
    ) -> None:
        self.idx_path, self.key_type = os.fspath(idx_path), key_type
        super().__init__(uri, flag)

    def _open_for_reading(self) -> None:
        super()._open_for_reading()
        check_finished(self.uri)
        name = str(self.idx_path)
        keys, offsets = read_index(name, text_keys=self.key_type is not int)
        if keys.dtype == object:
            keys = np.fromiter(map(self._convert, keys), object, len(keys))
        self._index = RecordIndex(keys, offsets, name)
        for cached in "keys", "idx":
            with suppress(AttributeError):  # vars(self) would slow every attribute after it.
                delattr(self, cached)

    def _convert(self, key: str) -> Any:
        try:
            return self.key_type(key)
        except ValueError as error:
            raise ValueError(
                f"{self.idx_path}: {error}. Pass key_type=str for text keys."
            ) from None

    # These two are built on first use: for millions of records they take far more than the index.
    @cached_property
    def keys(self) -> list[Any]:
        """The keys, in the order of the index."""
        return [] if self._writer else list(self._index.keys.tolist())

    @cached_property
    def idx(self) -> dict[Any, int]:
        """The offset of each key."""
        if self._writer:
            return self._writer.offsets
        return dict(zip(self._index.key_at, self._index.offset_at, strict=True))

    def seek(self, idx: Any) -> None:
        """Make the record with key `idx` the next to be read."""
        reader = self._reader or self._refuse("reading")
        offset = self._index.table.offset(idx)
        reader.end(offset, idx)  # Else an offset at the end would read as the end of the file.
        self._offset = offset

    def read_idx(self, idx: Any) -> bytes:
        """Return the record with key `idx`. Threads may call this at once."""
        reader = self._reader or self._refuse("reading")
        record: bytes
        record, self._offset = reader.read(self._index.table.offset(idx), idx)
        return record

    def write_idx(self, idx: Any, buf: bytes) -> None:
        """Append a record with the key `idx`, which must be new."""
        key = self.key_type(idx)
        (self._writer or self._refuse("writing")).write(buf, key)
        self.keys.append(key)


def _close_when_left(owner: MXRecordIO, writer: RecordWriter) -> None:
    """Scripts written for MXNet often leave their writer open, also in a worker process."""
    from multiprocessing import util  # Unlike weakref's, its finalisers run when a worker ends.

    def close() -> None:
        # Python keeps the exception that ended a program. In a shell, it is just any earlier one.
        error = getattr(sys, "last_value", None)
        if error is None or error is earlier or not util.is_exiting() or hasattr(sys, "ps1"):
            writer.close()
        elif not writer.closed:
            writer.close(error)
            print(f"ndload: {writer.path!r} was still open, so it is not written", file=sys.stderr)

    earlier = getattr(sys, "last_value", None)
    util.Finalize(owner, close, exitpriority=0)

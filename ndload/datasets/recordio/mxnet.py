"""MXNet's record reader and writer classes."""

import os
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Literal, Self

import numpy as np

from ndload._base.lazy import lazy
from ndload._core.datasets.records import Reader
from ndload.datasets.recordio.index import RecordIndex, open_reader
from ndload.datasets.recordio.lists import read_index
from ndload.datasets.recordio.writer import RecordWriter, check_finished
from ndload.text.chunks import Path


class MXRecordIO:
    """Reads or writes a .rec file, one record after another.

    A written file appears when the writer is closed or goes out of use. If a `with` block or the
    program ends in an exception first, any older file is kept instead.

    Args:
        uri: The file's path.
        flag: "r" to read, or "w" to write.

    Raises:
        ValueError: The file to read is a pipe, or this process is still writing it.

    Examples:
        >>> from ndload.recordio import MXRecordIO
        >>> with MXRecordIO("words.rec", "w") as writer:
        ...     writer.write(b"one")
        >>> reader = MXRecordIO("words.rec", "r")
        >>> reader.read(), reader.read()
        (b'one', None)
    """

    idx_path: str | None = None

    def __init__(self, uri: Path, flag: Literal["r", "w"]) -> None:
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
        """Go back to the first record. A writer raises ValueError, as this would erase its file."""
        if self.writable:
            raise ValueError(f"resetting the writer of {self.uri} would erase what it has written")
        self.close()
        self.open()

    def write(self, buf: bytes) -> None:
        """Append the record `buf`, which is anything like bytes, of less than 512 MiB."""
        self._writing().write(buf)

    def read(self) -> bytes | None:
        """Return the next record, or None at the end of the file. Damage raises FormatError."""
        reader = self._reading()
        if self._offset == reader.size:
            return None
        record, self._offset = reader.read(self._offset)
        return record

    def tell(self) -> int:
        """Return the offset of the next record to be written or read."""
        return self._offset if self._writer is None else self._writer.size

    def _reading(self) -> Reader:
        if self._reader is None:
            raise ValueError(f"{self.uri} is not open for reading")
        return self._reader

    def _writing(self) -> RecordWriter:
        if self._writer is None:
            raise ValueError(f"{self.uri} is not open for writing")
        return self._writer

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._writer is not None:
            self._writer.close(error)
        self.close()

    def __getstate__(self) -> dict[str, object]:
        if self.writable:
            raise TypeError(f"the writer of {self.uri} cannot be pickled or copied")
        # A copy starts from the first record, as in MXNet.
        return {**vars(self), "_offset": 0}


class MXIndexedRecordIO(MXRecordIO):
    """An `MXRecordIO` with an index, which gives each record a key.

    Args:
        idx_path: The path of the index.
        uri: The path of the records.
        flag: "r" to read, or "w" to write.
        key_type: Makes a key of the index's text, and of what `write_idx` is given.

    Raises:
        FormatError: The index to read is damaged.
        ValueError: `key_type` refuses a key, or the two paths are swapped.

    Examples:
        >>> from ndload.recordio import MXIndexedRecordIO
        >>> with MXIndexedRecordIO("words.idx", "words.rec", "w") as writer:
        ...     writer.write_idx(7, b"seven")
        >>> reader = MXIndexedRecordIO("words.idx", "words.rec", "r")
        >>> reader.keys, reader.read_idx(7)
        ([7], b'seven')
    """

    def __init__(
        self,
        idx_path: Path,
        uri: Path,
        flag: Literal["r", "w"],
        key_type: Callable[[Any], Hashable] = int,
    ) -> None:
        self.idx_path, self.key_type = os.fspath(idx_path), key_type
        super().__init__(uri, flag)
        if self._writer is not None:
            self.keys, self.idx = [], self._writer.offsets

    def _open_for_reading(self) -> None:
        super()._open_for_reading()
        check_finished(self.uri)
        name = str(self.idx_path)
        keys, offsets = read_index(name, text_keys=self.key_type is not int)
        if keys.dtype == object:
            keys = np.fromiter(map(self._convert, keys), object, len(keys))
        self._index = RecordIndex(keys, offsets, name)
        for stale in "keys", "idx":
            vars(self).pop(stale, None)

    def _convert(self, key: str) -> Hashable:
        try:
            return self.key_type(key)
        except ValueError as error:
            raise ValueError(
                f"{self.idx_path}: {error}. Pass key_type=str for text keys."
            ) from None

    # A reader builds these two on first use, since they take far more memory than the index.
    @lazy
    def keys(self) -> list[Hashable]:
        """The keys, in the order of the index."""
        return list(self._index.key_at)

    @lazy
    def idx(self) -> dict[Hashable, int]:
        """The offset of each key."""
        return dict(zip(self._index.key_at, self._index.offset_at, strict=True))

    def seek(self, idx: Hashable) -> None:
        """Make the record with key `idx` the next to be read. Raises as `read_idx` does."""
        reader = self._reading()
        offset = self._index.offset(idx)
        reader.end(offset, idx)  # Else an offset at the end would read as the end of the file.
        self._offset = offset

    def read_idx(self, idx: Hashable) -> bytes:
        """Return the record with key `idx`. Threads may call this at once.

        Raises:
            KeyError: No record has that key.
            FormatError: Several have it, or the record is damaged.
        """
        reader = self._reading()
        record, self._offset = reader.read(self._index.offset(idx), idx)
        return record

    def write_idx(self, idx: Hashable, buf: bytes) -> None:
        """Append the record `buf` with the key `idx`.

        Raises:
            ValueError: The key has been written already, or an index cannot hold it.
        """
        key = self.key_type(idx)
        self._writing().write(buf, key)
        self.keys.append(key)


def _close_when_left(owner: MXRecordIO, writer: RecordWriter) -> None:
    """Scripts written for MXNet often leave their writer open, also in a worker process."""
    from multiprocessing import util  # Unlike weakref's, its finalisers run when a worker ends.

    earlier = _uncaught_error()  # A test runner or a GUI may have reported one, and gone on.

    def close() -> None:
        error = _uncaught_error()
        if error is None or error is earlier or not util.is_exiting():
            writer.close()
        elif not writer.closed:
            writer.close(error)
            print(f"ndload: {writer.path!r} was still open, so it is not written", file=sys.stderr)

    util.Finalize(owner, close, exitpriority=0)


def _uncaught_error() -> BaseException | None:
    """Return the exception that is ending the program, so that half a file replaces no whole one.

    Exit handlers are told nothing of it. Python documents both attributes that are read here:
    the last uncaught exception, and the prompt of a shell, where such an exception ends nothing.
    An `excepthook` would serve less well, since any library may replace it.
    """
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)

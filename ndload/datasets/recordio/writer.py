"""Writing records: the files, and the header of an image record."""

import numbers
import os
import struct
from collections.abc import Hashable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self

import numpy as np

from ndload._base.arrays import check_mixed
from ndload._base.atomic import atomic_write
from ndload._base.casts import cast
from ndload._core.base.errors import FormatError
from ndload._core.datasets.records import frame
from ndload.datasets.recordio.lists import index_line, is_records
from ndload.text.chunks import Path

HeaderFields = Sequence[Any]  # An IRHeader, or its four fields in a tuple or a list.

HEADER = struct.Struct("<IfQQ")
PLAIN_LABELS = {int, float, np.int32, np.int64, np.float32, np.float64}
EXACT_UP_TO = 2**24  # float32 holds every integer up to here.
FEW = 32  # Python checks this many labels sooner than NumPy does.

_open_writers: set["RecordWriter"] = set()


class RecordWriter:
    """Writes a .rec file and, if asked, its index. Neither appears until `close()`."""

    def __init__(self, path: Path, index_path: Path | None = None) -> None:
        if index_path is not None and os.path.realpath(path) == os.path.realpath(index_path):
            raise ValueError(f"the records and their index cannot both be written to {path}")
        if index_path is not None and (
            os.fspath(index_path).lower().endswith(".rec") or is_records(index_path)
        ):
            raise ValueError(f"{index_path} is for records, not an index. Are the paths swapped?")
        self.path, self.real_path = os.fspath(path), os.path.realpath(path)
        self.size = 0
        self.offsets: dict[Hashable, int] = {}
        self.closed = False
        self._index_path = None if index_path is None else os.path.realpath(index_path)
        with ExitStack() as files:
            # Files close in reverse order, so that an index never appears before its records.
            if index_path is not None:
                with suppress(FileNotFoundError):  # A name too long for the mark must fail now.
                    os.stat(unfinished_mark(path))
                self._index = files.enter_context(atomic_write(index_path))
            self._records = files.enter_context(atomic_write(path))
            self._files = files.pop_all()
        _open_writers.add(self)

    def write(self, record: bytes, key: Hashable = None) -> None:
        """Append a record, and list it in the index if it has a key."""
        if self.closed:
            raise ValueError(f"{self.path} is closed, or belongs to the parent of this process")
        if key in self.offsets:
            raise ValueError(f"{self.path}: the key {key!r} has already been written")
        line = b"" if key is None else index_line(key, self.size)
        framed = frame(record)
        try:
            self._records.write(framed)
            if line:
                self._index.write(line)
                self.offsets[key] = self.size
            self.size += len(framed)
        except BaseException as error:  # What is on disk may now end in half a record.
            self.close(error)
            raise

    def close(self, error: BaseException | None = None) -> None:
        """Put the files in place or, after an `error`, throw them away."""
        if self.closed:
            return
        self.closed = True
        _open_writers.discard(self)
        if error is not None:
            self._files.__exit__(type(error), error, error.__traceback__)
            return
        paths = self.real_path, self._index_path
        if all(each and (os.path.isfile(each) or not os.path.exists(each)) for each in paths):
            self._replace_pair()
        else:
            self._files.close()

    def disown(self) -> None:
        """Leave the files to the process that this one was forked from.

        The buffers are copies of that process's, and would be written twice. Closing the
        descriptors beneath them drops them unwritten.
        """
        self.closed = True
        self._records.raw.close()  # type: ignore[attr-defined]
        if self._index_path is not None:
            self._index.raw.close()  # type: ignore[attr-defined]

    def _replace_pair(self) -> None:
        """Two files cannot be replaced at once, so a mark warns readers until both have been."""
        mark, marked = unfinished_mark(self.path), False
        moves = {self._records: self.real_path, self._index: self._index_path}
        draft = os.fstat(self._records.fileno())
        try:
            with self._files:
                for file in moves:  # What is slow, or fails on a full disk, comes first.
                    file.flush()
                    if os.path.exists(self.real_path):
                        os.fsync(file.fileno())
                marked = not os.path.exists(mark)
                with open(mark, "w", encoding="utf-8", errors="surrogateescape") as note:
                    note.write(
                        "To finish, rename each of these that exists, and delete this file.\n"
                    )
                    note.writelines(f"{file.name} -> {path}\n" for file, path in moves.items())
        except BaseException:
            if marked and not _is_at(self.real_path, draft):  # The old pair is still whole.
                with suppress(OSError):
                    os.unlink(mark)
            raise
        with suppress(FileNotFoundError):
            os.unlink(mark)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)


def _is_at(path: str, file: os.stat_result) -> bool:
    return os.path.exists(path) and os.path.samestat(os.stat(path), file)


def unfinished_mark(path: Path) -> str:
    """The file that exists while a writer is putting `path` and its index in place."""
    return os.path.realpath(path) + ".unfinished"


def check_finished(path: Path) -> None:
    """Raise if the index of `path` may be that of the file which it replaced."""
    if os.path.exists(mark := unfinished_mark(path)):
        raise FormatError(
            f"a writer was stopped while it put {path} and its index in place, so the two may not "
            f"match. Finish as {mark} says, or write them again, or run `ndload index`."
        )


def is_being_written(path: Path) -> bool:
    """Whether this process has a writer open on `path`."""
    return any(each.real_path == os.path.realpath(path) for each in _open_writers.copy())


def _disown_writers() -> None:
    while _open_writers:
        _open_writers.pop().disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_writers)


def pack(header: HeaderFields, s: bytes) -> bytes:
    """Make a record of a header and a body.

    Args:
        header: An `IRHeader`, or its four fields. `flag` is worked out from the label, which is
            stored as float32.
        s: The body, which is usually an encoded image.

    Returns:
        The record, which `unpack` takes apart.

    Raises:
        TypeError: The header, the label or the body is of another type.
        ValueError: float32 would round a label that is an integer, or an id is out of range.

    Examples:
        >>> from ndload.recordio import IRHeader, pack, unpack
        >>> unpack(pack(IRHeader(flag=0, label=3, id=42, id2=0), b"body"))
        (IRHeader(flag=0, label=3.0, id=42, id2=0), b'body')
    """
    try:
        _, label, id_, id2 = header
    except (TypeError, ValueError):
        raise TypeError(
            f"the first argument is the header, (flag, label, id, id2), not {header!r:.60}"
        ) from None
    flag, vector = 0, b""
    if not (type(label) in PLAIN_LABELS and -EXACT_UP_TO <= label <= EXACT_UP_TO):
        stored = to_float32(label)
        if isinstance(label, numbers.Number):
            label = stored.item()
        else:
            flag, label, vector = stored.size, 0, stored.tobytes()
    try:
        return b"".join((HEADER.pack(flag, label, id_, id2), vector, s))
    except TypeError:
        raise TypeError(f"the body of a record is bytes, not {type(s).__name__}") from None
    except struct.error:
        raise ValueError(f"ids are integers from 0 to 2**64-1, not {id_!r} and {id2!r}") from None


def to_float32(label: Any) -> Any:
    """Return a label as a float32 array, unless that would round an integer or overflow."""
    values = np.asarray(label)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"a label is a number or a vector of numbers, not {label!r:.80}")
    if values.size <= FEW and all(-EXACT_UP_TO < v < EXACT_UP_TO for v in values.ravel().tolist()):
        return values.astype(np.float32)
    try:
        check_mixed(label, values, np.dtype(np.float32), "the label")
        return cast(values, np.float32, "the label", measured=True)
    except ValueError as error:
        raise ValueError(
            f"{error}: labels are float32, which holds every integer only up to {EXACT_UP_TO}. "
            "Use the header's id2 for it."
        ) from None

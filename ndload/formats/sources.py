"""Paths, URLs, files and buffers behind one interface: bytes at offsets."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._core.errors import FormatError
from ndload.formats.extras import require
from ndload.formats.mapped import map_open_file

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Enough to tell every format from its start.
HEAD_SIZE = 64


class Source:
    """`size` bytes that can be read in any order."""

    name: str
    size: int
    path: str | None = None  # set for a local file that was given by path
    memory: NDArray[np.uint8] | None = None  # all the bytes, where they can be viewed
    thread_safe = True

    def read_into(self, offset: int, out: NDArray[np.uint8]) -> None:
        """Fill `out` with the bytes from `offset`."""
        raise NotImplementedError

    def read(self, offset: int, count: int) -> bytes:
        """Return `count` bytes, or fewer at the end."""
        out = np.empty(max(0, min(count, self.size - offset)), np.uint8)
        self.read_into(offset, out)
        return out.tobytes()

    def leave_at(self, offset: int) -> None:
        """Put a caller's file at `offset`, so that it can read what follows."""


class MemorySource(Source):
    """A buffer or a mapped file."""

    memory: NDArray[np.uint8]

    def __init__(self, memory: NDArray[np.uint8], name: str) -> None:
        self.memory, self.name, self.size = memory, name, len(memory)

    def read_into(self, offset: int, out: NDArray[np.uint8]) -> None:
        out[:] = self.memory[offset : offset + len(out)]


class FileSource(Source):
    """A file that can seek, from its present position to its end."""

    def __init__(self, file: Any, name: str) -> None:
        self.file, self.name = file, name
        self.start = file.tell()
        file.seek(0, os.SEEK_END)
        self.size = max(0, file.tell() - self.start)
        self.thread_safe = is_local(file) and hasattr(os, "preadv")

    def read_into(self, offset: int, out: NDArray[np.uint8]) -> None:
        while len(out):
            if self.thread_safe:
                count = os.preadv(self.file.fileno(), [out.data], self.start + offset)
            else:
                self.file.seek(self.start + offset)
                chunk = self.file.read(min(len(out), 1 << 22))
                count = len(chunk)
                out[:count] = np.frombuffer(chunk, np.uint8)
            if not count:
                raise FormatError(
                    f"{self.name}: offset {offset}: expected {len(out)} more bytes, found the end. "
                    "The file was cut short while it was being read."
                )
            offset, out = offset + count, out[count:]

    def leave_at(self, offset: int) -> None:
        self.file.seek(self.start + offset)


class SourceFile(io.RawIOBase):
    """A source as a file, for libraries that need one."""

    def __init__(self, source: Source) -> None:
        self.source, self.position = source, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.position, self.source.size)[whence]
        if position < 0:
            raise OSError(f"offset {position} is before the start")
        self.position = position
        return position

    def read(self, size: int = -1) -> bytes:
        data = self.source.read(self.position, self.source.size if size < 0 else size)
        self.position += len(data)
        return data


def is_url(location: object) -> bool:
    """Whether `location` is for fsspec, such as "s3://..." or "simplecache::https://..."."""
    return isinstance(location, str) and bool(re.match(r"[A-Za-z][\w+.:-]+://", location))


def is_local(file: Any) -> bool:
    """Whether the descriptor of `file` holds the same bytes, as that of a gzip file does not."""
    return type(file.raw if type(file) is io.BufferedReader else file) is io.FileIO


def as_bytes(buffer: Any) -> NDArray[np.uint8]:
    """View any buffer as bytes. One with gaps is copied."""
    if isinstance(buffer, np.ndarray):
        return np.ascontiguousarray(buffer).reshape(-1).view(np.uint8)
    view = memoryview(buffer)
    return np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8)


@contextmanager
def open_source(source: Any, mmap: bool, vet: Callable[[str, bytes], object]) -> Iterator[Source]:
    """Open a path, URL, binary file or buffer.

    A stream that cannot seek is first copied to a temporary file. `vet(name, head)` sees its
    start, and can raise to spare that.
    """
    with ExitStack() as stack:
        path = None
        if is_url(source):
            name = re.sub(r"(?<=://)[^/]*@|\?.*", "", source)  # These parts can hold passwords.
            file = stack.enter_context(require("fsspec", "url").open(source, "rb", expand=False))
        elif isinstance(source, str | os.PathLike):
            name = path = os.fsdecode(source)
            file = stack.enter_context(open(path, "rb", buffering=0))
        elif hasattr(source, "read") and not hasattr(source, "move"):  # An mmap is a buffer.
            name = source.name if isinstance(getattr(source, "name", 0), str) else "<file>"
            file = source
            if isinstance(file.read(0), str):
                raise TypeError(f"{name} is open as text; open it with mode 'rb'")
        else:
            try:
                memory = as_bytes(source)
            except TypeError:
                kind = type(source).__name__
                raise TypeError(
                    f"expected a path, URL, binary file or buffer, not {kind}"
                ) from None
            yield MemorySource(memory, "<buffer>")
            return

        opened: Source
        if mmap:
            if not (_can_seek(file) and type(getattr(file, "raw", file)) is io.FileIO):
                raise ValueError(f"mmap=True needs an ordinary local file, and {name} is not one")
            file.flush()
            opened = MemorySource(map_open_file(file)[file.tell() :], name)
        elif _can_seek(file):
            opened = FileSource(file, name)
        else:
            opened, path = FileSource(_spool(file, name, vet, stack), name), None
        opened.path = path
        yield opened


def _can_seek(file: Any) -> bool:
    # fsspec's streamed HTTP files say that they can, and then refuse.
    try:
        position = file.tell()
        if not file.seekable():
            return False
        file.seek(position + 1)
        file.seek(position)
    except (AttributeError, OSError, ValueError):
        return False
    return True


def _spool(file: Any, name: str, vet: Callable[[str, bytes], object], stack: ExitStack) -> Any:
    import shutil
    import tempfile

    head = b""
    while len(head) < HEAD_SIZE and (more := file.read(HEAD_SIZE - len(head))):
        head += more
    vet(name, head)
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    copy.write(head)
    shutil.copyfileobj(file, copy, 1 << 20)
    copy.flush()
    reader = stack.enter_context(io.FileIO(copy.fileno(), closefd=False))
    reader.seek(0)
    return reader

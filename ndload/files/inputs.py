"""Paths, URLs, files and buffers behind one interface: bytes at offsets."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from mmap import PAGESIZE
from mmap import mmap as MemoryMap
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.mapped import map_open_file
from ndload._base.remote import (
    Remote,
    StorageOptions,
    is_url,
    local_path,
    public_name,
    scratch_path,
)
from ndload._core.base.errors import FormatError

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Enough to tell every format from its start.
HEAD_SIZE = 64
_FAR = 1 << 20  # A header before this offset stays cached, so that small files do.
# Is given a stream's name and first bytes, and raises if they are not worth reading on.
Vet = Callable[[str, bytes], object]


class Input:
    """`size` bytes that can be read in any order."""

    name: str
    size: int
    memory: NDArray[np.uint8] | None = None  # all the bytes, where they can be viewed
    thread_safe = True
    file: Any = None  # the file that has these bytes, from `start`
    start = 0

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
        if self.file is not None:
            self.file.seek(self.start + offset)


class MemoryInput(Input):
    """A buffer or a mapped file."""

    memory: NDArray[np.uint8]

    def __init__(self, memory: NDArray[np.uint8], name: str) -> None:
        self.memory, self.name, self.size = memory, name, len(memory)

    def read_into(self, offset: int, out: NDArray[np.uint8]) -> None:
        out[:] = self.memory[offset : offset + len(out)]


class FileInput(Input):
    """A file that can seek, from its present position to its end."""

    def __init__(self, file: Any, name: str) -> None:
        self.file, self.name = file, name
        self.start = file.tell()
        file.seek(0, os.SEEK_END)
        self.size = max(0, file.tell() - self.start)
        self.thread_safe = _is_plain(file) and hasattr(os, "preadv")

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

    def read(self, offset: int, count: int) -> bytes:
        count = max(0, min(count, self.size - offset))
        if not (self.thread_safe and count):
            return super().read(offset, count)
        position = self.start + offset
        # Linux stops reading ahead at a page that it has, so pages that were fetched for a header
        # alone would make the values take half as long again. Those are given back.
        is_header = count < PAGESIZE and offset > _FAR
        was_on_disk = is_header and not self._is_cached(position)
        data = os.pread(self.file.fileno(), count, position)
        if was_on_disk:
            first = position - position % PAGESIZE
            os.posix_fadvise(self.file.fileno(), first, 2 * PAGESIZE, os.POSIX_FADV_DONTNEED)
        return data if len(data) == count else super().read(offset, count)

    def _is_cached(self, position: int) -> bool:
        """Whether a byte is in the page cache. Where the system cannot tell, it is taken to be."""
        if hasattr(os, "RWF_NOWAIT"):
            try:
                os.preadv(self.file.fileno(), [bytearray(1)], position, os.RWF_NOWAIT)
            except OSError as error:
                return not isinstance(error, BlockingIOError)
        return True


class InputFile(io.RawIOBase):
    """A source as a file, for libraries that need one."""

    def __init__(self, source: Input) -> None:
        self.source, self.position = source, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self.position, os.SEEK_END: self.source.size}
        position = origins[whence] + offset
        if position < 0:
            raise ValueError(f"offset {position} is before the start")
        self.position = position
        return position

    def read(self, size: int = -1) -> bytes:
        data = self.source.read(self.position, self.source.size if size < 0 else size)
        self.position += len(data)
        return data


def _is_plain(file: Any) -> bool:
    """Whether the descriptor of `file` holds the same bytes, as that of a gzip file does not."""
    return type(file.raw if type(file) is io.BufferedReader else file) is io.FileIO


def as_bytes(buffer: Any) -> NDArray[np.uint8]:
    """View any buffer as bytes. One with gaps is copied."""
    if isinstance(buffer, np.ndarray):
        return np.ascontiguousarray(buffer).reshape(-1).view(np.uint8)
    try:
        view = memoryview(buffer)
    except TypeError:
        kind = type(buffer).__name__
        raise TypeError(f"expected a path, URL, binary file or buffer, not {kind}") from None
    return np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8)


@contextmanager
def open_input(
    source: Any, mmap: bool, whole: bool, vet: Vet, storage_options: StorageOptions | None
) -> Iterator[Input]:
    """Open a path, URL, binary file or buffer. `whole` says that all of it will be read.

    A stream that cannot seek is first copied to a temporary file. `vet(name, head)` sees its
    start, and can raise to spare that.
    """
    with ExitStack() as stack:
        source = local_path(source)
        file: Any
        if is_url(source):
            name = public_name(source)
            if mmap:
                raise ValueError(f"mmap=True needs a local file, and {name} is a URL")
            file = stack.enter_context(Remote(source, storage_options).open(whole))
        elif isinstance(source, str | os.PathLike):
            name = os.fsdecode(source)
            try:
                file = stack.enter_context(open(name, "rb", buffering=0))
            except IsADirectoryError as error:
                error.strerror = "Is a directory; ndload.open_dataset reads data sets in folders"
                raise
        elif hasattr(source, "read") and not isinstance(source, MemoryMap):
            name = source.name if isinstance(getattr(source, "name", 0), str) else "<file>"
            file, name = source, public_name(name)
            if isinstance(file.read(0), str):
                raise TypeError(f"{name} is open as text; open it with mode 'rb'")
        else:
            yield MemoryInput(as_bytes(source), "<buffer>")
            return

        opened: Input
        if mmap and not (_can_seek(file) and type(getattr(file, "raw", file)) is io.FileIO):
            raise ValueError(f"mmap=True needs an ordinary local file, and {name} is not one")
        if mmap or type(file) is io.BytesIO:
            file.flush()
            memory = map_open_file(file) if mmap else as_bytes(file.getvalue())
            opened = MemoryInput(memory[file.tell() :], name)
            opened.file, opened.start = file, file.tell()
        elif _can_seek(file):
            opened = FileInput(file, name)
        else:
            path = stack.enter_context(scratch_path())
            _spool(file, partial(vet, name), path)
            opened = FileInput(stack.enter_context(io.FileIO(path)), name)
        yield opened


def _can_seek(file: Any) -> bool:
    # Decompressors seek by starting again, which is slow, and fails over a pipe.
    if type(file).__module__ in ("gzip", "bz2", "lzma", "zipfile"):
        return False
    try:
        return bool(file.seekable())
    except AttributeError:
        return False


def _spool(file: Any, vet: Callable[[bytes], object], path: str) -> None:
    import shutil

    head = b""
    while len(head) < HEAD_SIZE and (more := file.read(HEAD_SIZE - len(head))):
        head += more
    vet(head)
    with open(path, "wb") as copy:
        copy.write(head)
        shutil.copyfileobj(file, copy, 1 << 20)

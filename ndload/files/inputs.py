"""Paths, URLs, files and buffers behind one interface: bytes at offsets."""

import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from mmap import PAGESIZE
from mmap import mmap as MemoryMap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndload._base.mapped import map_open_file
from ndload._base.remote import Remote, StorageOptions, is_url, local_path, public_name
from ndload._core.base.errors import FormatError
from ndload.files.detect import HEAD_SIZE, detect_format

_FAR = 1 << 20  # A header before this offset stays cached, so that small files do.


class Input:
    """`size` bytes that can be read in any order.

    They are those of a `file` that can seek, from its position to its end. If they can be viewed,
    `memory` has them too, and there need be no file.
    """

    def __init__(self, name: str, file: Any, memory: NDArray[np.uint8] | None = None) -> None:
        self.name, self.file = name, file
        self.start: int = 0 if file is None else file.tell()
        self.memory = None if memory is None else memory[self.start :]
        if self.memory is None:
            file.seek(0, os.SEEK_END)
            self.size: int = max(0, file.tell() - self.start)
        else:
            self.size = len(self.memory)
        self.is_plain = _is_plain(file) and hasattr(os, "preadv")
        self.thread_safe = self.is_plain or memory is not None

    def read_into(self, offset: int, out: NDArray[np.uint8]) -> None:
        """Fill `out` with the bytes from `offset`."""
        if self.memory is not None:
            out[:] = self.memory[offset : offset + len(out)]
            return
        while len(out):
            if self.is_plain:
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
        """Return `count` bytes, or fewer at the end."""
        count = max(0, min(count, self.size - offset))
        if self.is_plain and count and len(data := self._pread(offset, count)) == count:
            return data
        out = np.empty(count, np.uint8)
        self.read_into(offset, out)
        return out.tobytes()

    def _pread(self, offset: int, count: int) -> bytes:
        # Linux stops reading ahead at a page that it has, so pages that were fetched for a header
        # alone would make the values take half as long again. Those are given back.
        descriptor, position = self.file.fileno(), self.start + offset
        was_on_disk = False
        if count < PAGESIZE and offset > _FAR and hasattr(os, "RWF_NOWAIT"):
            try:
                os.preadv(descriptor, [bytearray(1)], position, os.RWF_NOWAIT)
            except OSError as error:  # Any other says that the file system cannot tell.
                was_on_disk = isinstance(error, BlockingIOError)
        data = os.pread(descriptor, count, position)
        if was_on_disk:
            first = position - position % PAGESIZE
            os.posix_fadvise(descriptor, first, 2 * PAGESIZE, os.POSIX_FADV_DONTNEED)
        return data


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


@contextmanager
def open_input(
    source: Any, mmap: bool, whole: bool, storage_options: StorageOptions | None
) -> Iterator[Input]:
    """Open a path, URL, binary file or buffer. `whole` says that all of it will be read."""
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
            yield Input("<buffer>", None, _as_bytes(source))
            return

        if mmap:
            if not (_can_seek(file) and type(getattr(file, "raw", file)) is io.FileIO):
                raise ValueError(f"mmap=True needs an ordinary local file, and {name} is not one")
            file.flush()
            yield Input(name, file, map_open_file(file))
        elif type(file) is io.BytesIO:
            yield Input(name, file, _as_bytes(file.getvalue()))
        elif _can_seek(file):
            yield Input(name, file)
        else:
            head = b""
            while len(head) < HEAD_SIZE and (more := file.read(HEAD_SIZE - len(head))):
                head += more
            detect_format(name, head)  # A stream of another kind may be endless.
            copy = stack.enter_context(tempfile.TemporaryFile(prefix="ndload-"))
            copy.write(head)
            shutil.copyfileobj(file, copy, 1 << 20)
            copy.seek(0)
            yield Input(name, copy.raw)


def _as_bytes(buffer: Any) -> NDArray[np.uint8]:
    """View any buffer as bytes. One with gaps is copied."""
    if isinstance(buffer, np.ndarray):
        return np.ascontiguousarray(buffer).reshape(-1).view(np.uint8)
    try:
        view = memoryview(buffer)
    except TypeError:
        kind = type(buffer).__name__
        raise TypeError(f"expected a path, URL, binary file or buffer, not {kind}") from None
    return np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8)


def _is_plain(file: object) -> bool:
    """Whether the descriptor of `file` holds the same bytes, as that of a gzip file does not."""
    return type(file.raw if type(file) is io.BufferedReader else file) is io.FileIO


def _can_seek(file: Any) -> bool:
    # Decompressors seek by starting again, which is slow, and fails over a pipe.
    if type(file).__module__ in ("gzip", "bz2", "lzma", "zipfile"):
        return False
    try:
        return bool(file.seekable())
    except AttributeError:
        return False

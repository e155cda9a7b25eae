"""Writing a file so that a failure, or a kill, leaves the old one whole."""

import ctypes
import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

_KEEP_SIZE = 1  # Linux's FALLOC_FL_KEEP_SIZE


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield the path of an empty file that replaces `path` if the block succeeds.

    Links are followed and permissions kept. A device or a pipe is yielded as it is.
    """
    try:
        old = os.stat(path)
    except FileNotFoundError:
        if not os.path.basename(path):  # "new/" means a folder, and must not become a file.
            raise
        old = None
    if old and not stat.S_ISREG(old.st_mode):
        yield os.fspath(path)
        return
    if old and not os.access(path, os.W_OK):  # A rename would ignore the write protection.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".ndload-{os.urandom(8).hex()}.tmp")
    try:
        os.close(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600 if old else 0o666))
        mode = stat.S_IMODE((old or os.stat(draft)).st_mode)
        yield draft
        if old:  # After a power cut, the rename must not have outrun the data.
            with open(draft, "r+b") as file:
                os.fsync(file.fileno())
        os.chmod(draft, mode)
        os.replace(draft, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.errno and error.filename in (draft, None):
            error.filename = os.fspath(path)
        raise


@contextmanager
def atomic_write(path: str | os.PathLike[str], min_size: int = 0) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block succeeds.

    `min_size` is a number of bytes that will surely be written.
    """
    with atomic_path(path) as draft, open(draft, "wb", 1 << 18, opener=_open_as_it_is) as file:
        _reserve(file, min_size)
        yield file


def _open_as_it_is(path: str, flags: int) -> int:
    # ext4 writes out a file that was truncated, even an empty one, while `close` waits.
    return os.open(path, flags & ~os.O_TRUNC, 0o666)


def _reserve(file: BinaryIO, size: int) -> None:
    """Ask for the disk space in one piece, which makes writing a quarter faster. It may fail.

    Where a file system cannot do this, `os.posix_fallocate` would write every block twice.
    """
    if sys.platform == "linux" and size >= 1 << 20 and sys.maxsize > 2**32:
        extent = ctypes.c_int64(0), ctypes.c_int64(size)
        ctypes.CDLL(None).fallocate(file.fileno(), _KEEP_SIZE, *extent)

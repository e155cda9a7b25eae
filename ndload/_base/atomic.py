"""Writing a file so that a failure, or a kill, leaves the old one whole."""

import ctypes
import errno
import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO

_KEEP_SIZE = 1  # Linux's FALLOC_FL_KEEP_SIZE
_WRITE_BACK_BYTES = 1 << 22
_LINUX = sys.platform == "linux" and sys.maxsize > 2**32


@contextmanager
def atomic_write(path: str | os.PathLike[str], min_size: int = 0) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block succeeds.

    Links are followed. Permissions, owner and group are kept where that is allowed. A device or a
    pipe is written as it is. `min_size` is a number of bytes that will surely be written.
    """
    try:
        old = os.stat(path)
    except FileNotFoundError:
        if not os.path.basename(path):  # "new/" means a folder, and must not become a file.
            raise
        old = None
    if old and not stat.S_ISREG(old.st_mode):
        with open(path, "wb") as device:
            yield device
        return
    if old and not os.access(path, os.W_OK):  # A rename would ignore the write protection.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    target = os.path.realpath(path) if os.path.islink(path) else os.fspath(path)
    if not os.path.isabs(target):  # The working folder may change before the block ends.
        target = os.path.join(os.getcwd(), target)
    draft = os.path.join(os.path.dirname(target), f".ndload-{os.urandom(8).hex()}.tmp")
    writer = os.getpid()
    try:
        # Until it has the old file's permissions, the draft is for its writer alone.
        opener = partial(os.open, mode=0o600 if old else 0o666)
        kind = _Replacement if old and _LINUX else io.FileIO
        with io.BufferedWriter(kind(draft, "xb", opener=opener), 1 << 18) as file:
            _reserve(file, min_size)
            yield file
        if old:  # After a power cut, the rename must not have outrun the data.
            with open(draft, "r+b") as written:
                os.fsync(written.fileno())
            _inherit(draft, old)
        os.replace(draft, target)
    except BaseException as error:
        if os.getpid() == writer:  # A forked child that leaves the block must leave the draft.
            with suppress(OSError):
                os.unlink(draft)
        if isinstance(error, OSError) and error.errno and error.filename in (draft, None):
            error.filename = os.fspath(path)
        raise


def _inherit(path: str, old: os.stat_result) -> None:
    """Give `path` the group, permissions and owner of `old`, each as far as it is allowed.

    Only root may change the owner, and some file systems, such as FAT and SMB, refuse all three.
    """
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(path, -1, old.st_gid)
    with suppress(OSError):
        os.chmod(path, stat.S_IMODE(old.st_mode))
    if hasattr(os, "chown"):  # Last, since only its owner may change a file's permissions.
        with suppress(OSError):
            os.chown(path, old.st_uid, -1)


class _Replacement(io.FileIO):
    """A file that must reach the disk, which therefore starts on it while the rest is written."""

    started = 0  # the offset up to which the disk has been told to write

    def write(self, data: Any) -> int:
        count = super().write(data)
        waiting = self.tell() - self.started
        if waiting >= _WRITE_BACK_BYTES:
            # Given this advice, Linux starts to write unwritten pages, and keeps them in memory.
            with suppress(OSError):
                os.posix_fadvise(self.fileno(), self.started, waiting, os.POSIX_FADV_DONTNEED)
            self.started += waiting
        return count


def _reserve(file: BinaryIO, size: int) -> None:
    """Ask for the disk space in one piece, which makes writing a quarter faster. It may fail.

    Where a file system cannot do this, `os.posix_fallocate` would write every block twice.
    """
    if _LINUX and size >= 1 << 20:
        extent = ctypes.c_int64(0), ctypes.c_int64(size)
        ctypes.CDLL(None).fallocate(file.fileno(), _KEEP_SIZE, *extent)

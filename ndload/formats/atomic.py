"""Writing a file so that a failure, or a kill, leaves the old one whole."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield the path of an empty file that replaces `path` if the block succeeds.

    Links are followed and permissions kept. A device or a pipe is yielded as it is.
    """
    try:
        old = os.stat(path)
    except FileNotFoundError:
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
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block succeeds."""
    with atomic_path(path) as draft, open(draft, "wb", buffering=1 << 18) as file:
        yield file

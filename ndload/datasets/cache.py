"""The folder in which indexes and copies of data sets are kept. All of it can be made again."""

from __future__ import annotations

import errno
import glob
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from ndload._base.remote import FetchError
from ndload._base.threads import map_requests
from ndload.datasets.storage import File

DISK_FAULTS = errno.ENOSPC, errno.EDQUOT, errno.EROFS  # for which no sample is to blame


class Cache:
    """Entries that are made once from some files, and never used for another version of them.

    Args:
        folder: By default `NDLOAD_CACHE`, or else "ndload" in the user's cache folder. It is made
            when it is first needed.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        folder = folder or os.environ.get("NDLOAD_CACHE") or os.path.join(home, "ndload")
        # Each user has a folder of their own, since others may share the one that was given.
        user = f"user-{os.getuid()}" if hasattr(os, "getuid") else "user"
        self.folder = os.path.join(os.path.abspath(os.path.expanduser(folder)), user)

    def entry(self, kind: str, files: Sequence[File], write: Callable[[str], object]) -> str:
        """Return the path of an entry. If there is none, `write` makes it at the path it is given.

        `kind` says what is made of `files`, with a version to raise when the layout changes. One
        process writes while the others wait, and a kill leaves nothing that would be read.
        """
        stem = os.path.join(self.folder, digest([kind, [file.path for file in files]]))
        path = f"{stem}-{digest([file.stamp for file in files])}"
        self._make_private()
        if not os.path.exists(path):
            with locked(f"{stem}.lock"):
                if not os.path.exists(path):
                    _replace(stem, path, files, write)
        return path

    def subfolder(self, name: str) -> str:
        """Return a folder for files that are not entries, after making it."""
        self._make_private()
        os.makedirs(path := os.path.join(self.folder, name), exist_ok=True)
        return path

    def _make_private(self) -> None:
        try:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            status = os.lstat(self.folder)
            if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
                raise PermissionError(f"{self.folder} is a link, or others can write to it")
        except OSError as error:
            error.add_note("ndload keeps its cache there. Choose another with cache_dir")
            raise


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Hold a lock while writing to the cache. The system frees it if its holder is killed."""
    from filelock import FileLock

    try:
        with FileLock(path).acquire(poll_interval=0.005):  # The default would delay each fetch.
            yield
    except OSError as error:
        if isinstance(error, FetchError) or error.errno not in DISK_FAULTS:
            raise
        advice = "Free some space there, lower cache_limit, or choose another cache_dir"
        problem = f"{os.strerror(error.errno)}, in the cache {os.path.dirname(path)}. {advice}"
        raise FetchError(error.errno, problem) from None


def digest(value: object) -> str:
    """Return a short stand-in for a JSON-able value."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def _replace(stem: str, path: str, files: Sequence[File], write: Callable[[str], object]) -> None:
    for old in glob.glob(f"{glob.escape(stem)}-*"):  # Of earlier versions, or left by a kill.
        with suppress(OSError):
            os.unlink(old)
    draft = f"{path}-{os.urandom(8).hex()}.part"
    try:
        write(draft)
        # One that changed meanwhile must not be kept under its old stamp.
        list(map_requests(lambda file: file.check(), files))
        with open(draft, "r+b") as written:
            os.fsync(written.fileno())  # After a power cut, the name must not outlive the data.
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)

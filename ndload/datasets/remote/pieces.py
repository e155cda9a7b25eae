"""The pieces of remote objects that are on this machine's disk, within a limit.

Processes share nothing but files and locks, which the system frees when one is killed. A piece's
time of change ranks it for removal. Any piece may go at any moment: a reader that has it open
keeps it, and the next one fetches it again.
"""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import BinaryIO

from ndload._base.remote import FetchError
from ndload.datasets.cache import Cache, locked

# A piece that is let go is dated back by this, so that it is removed before those in use. It must
# exceed the time for which a slow job holds a window unread. What a kill left in use ages as long.
SPARE_SECONDS = 7 * 24 * 3600
# Making room lists the whole folder, so it frees more than is needed: down to this share.
LOW_WATER = 0.9
LOCK_DIGITS = 3  # Pieces whose names start alike share a lock, so lock files do not pile up.


class PieceCache:
    """Files that are named by what they hold, and have at most `limit` bytes in all."""

    def __init__(self, cache: Cache, limit: int) -> None:
        self.limit = limit
        self._pieces = cache.subfolder("pieces")
        self._locks = cache.subfolder("locks")
        # The bytes in use, or more: the tally rises before a file is made.
        self._tally = os.path.join(self._locks, "tally")

    def path(self, name: str) -> str:
        """Return where a piece is, if it is here."""
        return os.path.join(self._pieces, name)

    def open(self, name: str, size: int, fetch: Callable[[], Iterable[bytes]]) -> BinaryIO:
        """Open a piece. If it is absent, one process fetches it while the others wait."""
        path = self.path(name)
        with suppress(FileNotFoundError):
            return open(path, "rb", buffering=0)
        with locked(os.path.join(self._locks, name[:LOCK_DIGITS])):
            with suppress(FileNotFoundError):
                return open(path, "rb", buffering=0)
            return self._write(path, size, fetch)

    def mark(self, name: str, *, in_use: bool) -> None:
        """Put a piece last in the line for removal, or last among those that nobody holds."""
        moment = time.time() if in_use else time.time() - SPARE_SECONDS
        with suppress(OSError):
            os.utime(self.path(name), (moment, moment))

    def _write(self, path: str, size: int, fetch: Callable[[], Iterable[bytes]]) -> BinaryIO:
        draft = f"{path}.part"  # What a kill leaves is overwritten, or removed in its turn.
        file = self._reserve(draft, size)
        try:
            with open(file.fileno(), "wb", closefd=False) as writer:
                writer.writelines(fetch())
            os.fsync(file.fileno())  # After a power cut, the name must not outlive the data.
            # A listing would miss a file that is renamed meanwhile. The draft is gone if another
            # process needed the room.
            with locked(f"{self._tally}.lock"), suppress(FileNotFoundError):
                os.replace(draft, path)
        except BaseException:
            file.close()
            with suppress(OSError):
                os.unlink(draft)
            raise
        return file

    def _reserve(self, draft: str, size: int) -> BinaryIO:
        """Make room for a file, and create it at its full size, so that others count it."""
        if size > self.limit:
            problem = f"cache_limit={self.limit} is too small for one block of {size} bytes"
            raise FetchError(errno.ENOSPC, problem)
        with locked(f"{self._tally}.lock"), open(self._tally, "a+") as record:
            record.seek(0)
            used = int(text) if (text := record.read()).isdecimal() else None
            if used is None or used + size > self.limit:
                used = self._make_room(size)
            record.truncate(0)
            record.write(str(used + size))
            record.flush()
            file = open(draft, "w+b", buffering=0)  # noqa: SIM115
            file.truncate(size)
            return file

    def _make_room(self, size: int) -> int:
        """Remove the oldest pieces until `size` more bytes fit. Return the bytes that are left."""
        found = []
        for entry in os.scandir(self._pieces):
            with suppress(FileNotFoundError):
                found.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        used, spare = sum(nbytes for _, nbytes, _ in found), time.time() - SPARE_SECONDS
        for moment, nbytes, path in sorted(found):
            if used + size <= (LOW_WATER * self.limit if moment <= spare else self.limit):
                break
            with suppress(FileNotFoundError):
                if os.stat(path).st_mtime <= moment:  # Otherwise it is in use since the listing.
                    os.unlink(path)
                    used -= nbytes
        return used

"""A remote object as a `File`, so that the formats read it as they read a local one."""

from __future__ import annotations

import errno
import io
import os
import weakref
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple, cast

from ndload._base.remote import FetchError, Remote, StorageOptions
from ndload.datasets.cache import digest
from ndload.datasets.remote.pieces import PieceCache
from ndload.datasets.storage import File
from ndload.engine.blocks import Held

MOST_REQUESTED = 16 << 20  # A larger piece takes several requests, so that a retry repeats little.
LEAST_READ_AHEAD = 4096
WORTH_A_HOP = 256 << 10  # Fewer bytes than this come sooner than the reply to a new request.
# The limit is too small once this many held pieces, and this share of all, were fetched again.
MOST_LOST, MOST_LOST_SHARE = 4, 0.2


class Piece(NamedTuple):
    """The bytes of an object from `start` to `stop`, which are fetched and removed together."""

    start: int
    stop: int


class Fetcher:
    """What the objects of one data set share in one process."""

    def __init__(self, cache: PieceCache, options: StorageOptions | None) -> None:
        self.cache, self.options = cache, options
        self.held = Held[Hold]()
        self.lent: Hold | None = None  # the last object whose path was given out
        self._fetched = self._lost = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Fetcher, (self.cache, self.options)

    def count(self, name: str) -> None:
        """Note that a piece is being fetched. Raise if those that are held keep being removed."""
        self._fetched += 1
        if (hold := self.held.get(name)) is not None and hold.was_here:
            self._lost += 1
            if self._lost > max(MOST_LOST, MOST_LOST_SHARE * self._fetched):
                needed = sum(each.nbytes for ref in self.held.valuerefs() if (each := ref()))
                raise FetchError(
                    errno.ENOSPC,
                    f"cache_limit={self.cache.limit} is too small: blocks are removed while they "
                    f"are in use. This process needs {needed} bytes for its windows, and so does "
                    "each other one that shares the cache",
                )


class RemoteFile(File):
    """One version of an object. Reads inside its `pieces` go through the cache, and others not."""

    url: str
    fetcher: Fetcher
    pieces: list[Piece]  # in order
    crcs: dict[int, int]  # If an index says it: the CRC-32 of all before each end of each piece.

    @classmethod
    def of(cls, name: str, url: str, version: dict[str, Any], fetcher: Fetcher) -> RemoteFile:
        """Return the object at `url` in a version that `Remote` gave. Messages call it `name`."""
        file = cls(name, (version["size"], int(digest([url, str(version)]), 16)))
        file.url, file.fetcher, file.pieces, file.crcs = url, fetcher, [], {}
        return file

    def check(self) -> None:
        remote = Remote(self.url, self.fetcher.options)
        if self.of(self.path, self.url, remote.fetch(remote.version), self.fetcher) != self:
            problem = f"{self.path} has changed since it was opened; open it again"
            raise FetchError(errno.ESTALE, problem)

    def local_path(self) -> str:
        whole = Piece(0, self.size)
        self.fetcher.lent = hold = self.hold(whole)
        hold()
        return self.fetcher.cache.path(self.name_of(whole))

    def open(self) -> BinaryIO:
        return cast(BinaryIO, _Reader(self))

    def add_piece(self, start: int, stop: int) -> None:
        """Have reads that start between two bytes go through the cache."""
        number = bisect_right(self.pieces, piece := Piece(start, stop))
        if start < stop and self.pieces[number - 1 : number] != [piece]:
            self.pieces.insert(number, piece)

    def piece_with(self, start: int, stop: int) -> Piece | None:
        """Return the piece to read some bytes from: where two overlap, one that is held."""
        number = bisect_right(self.pieces, (start, self.size))
        found = [piece for piece in self.pieces[max(number - 2, 0) : number] if start < piece.stop]
        if len(found) > 1 and stop <= found[0].stop and self.name_of(found[0]) in self.fetcher.held:
            return found[0]
        return found[-1] if found else None

    def name_of(self, piece: Piece) -> str:
        """Return a piece's name in the cache, whose first digits choose its lock."""
        name = f"{self.stamp[1]:x}-{piece.start}-{piece.stop}"
        return f"{zlib.crc32(name.encode()):08x}-{name}"

    def open_piece(self, piece: Piece) -> BinaryIO:
        """Open a piece in the cache, where it is fetched to if need be."""
        name, cache = self.name_of(piece), self.fetcher.cache
        file = cache.open(name, piece.stop - piece.start, partial(self._fetch, piece))
        if (hold := self.fetcher.held.get(name)) is not None:
            hold.was_here = True
        cache.mark(name, in_use=hold is not None)
        return file

    def hold(self, piece: Piece) -> Hold:
        """Return what keeps a piece from being removed, for as long as it is referred to."""
        held, name = self.fetcher.held, self.name_of(piece)
        return held.get(name) or held.setdefault(name, Hold(self, piece))

    def request(self, start: int, stop: int) -> bytes:
        """Return some bytes from the server. `check` tells whether they were of this version."""
        remote = Remote(self.url, self.fetcher.options)
        try:
            return remote.fetch(remote.read, start, stop)
        except FetchError:
            self.check()  # An object that has shrunk gives too few bytes.
            raise

    def _fetch(self, piece: Piece) -> Iterator[bytes]:
        self.fetcher.count(self.name_of(piece))
        crc = self.crcs.get(piece.start)
        for start in range(piece.start, piece.stop, MOST_REQUESTED):
            yield (data := self.request(start, min(start + MOST_REQUESTED, piece.stop)))
            crc = None if crc is None else zlib.crc32(data, crc)
        self.check()
        if crc != self.crcs.get(piece.stop):
            raise FetchError(
                errno.ESTALE,
                f"{self.path} is not what its index describes, between the bytes {piece.start} and "
                f"{piece.stop}. Run `ndload index` on it, and upload the two together",
            )


class Hold:
    """A piece that an iterator is about to read. A call fetches it."""

    def __init__(self, file: RemoteFile, piece: Piece) -> None:
        self._file, self._piece, self.nbytes = file, piece, piece.stop - piece.start
        self.was_here = False
        file.fetcher.cache.mark(file.name_of(piece), in_use=True)  # It may be here already.
        weakref.finalize(self, file.fetcher.cache.mark, file.name_of(piece), in_use=False)

    def __call__(self) -> None:
        self._file.open_piece(self._piece).close()


class _Reader(io.RawIOBase):
    """An open `RemoteFile`."""

    def __init__(self, file: RemoteFile) -> None:
        self._file, self.name, self._position = file, file.path, 0
        # The bytes at hand: a piece in the cache, or the last reply.
        self._span = Piece(0, 0)
        self._bytes: BinaryIO = io.BytesIO()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        stop, found = self._file.size, []
        if size is not None and size >= 0:
            stop = min(stop, self._position + size)
        while self._position < stop:
            if not self._span.start <= self._position < self._span.stop:
                self._move(stop)
            self._bytes.seek(self._position - self._span.start)
            if not (data := self._bytes.read(min(stop, self._span.stop) - self._position)):
                raise FetchError(errno.EIO, f"the cache's copy of {self.name} was cut short")
            found.append(data)
            self._position += len(data)
        return b"".join(found)

    def close(self) -> None:
        self._bytes.close()
        super().close()

    def _move(self, stop: int) -> None:
        """Get the bytes at the position, where a read to `stop` has come to."""
        file, start, last = self._file, self._position, self._span
        if (span := file.piece_with(start, stop)) is not None:
            opened = file.open_piece(span)
        else:
            ahead = LEAST_READ_AHEAD
            if last.stop <= start < last.stop + WORTH_A_HOP:  # A scan asks for ever more.
                ahead = max(ahead, min(2 * (last.stop - last.start), MOST_REQUESTED))
            span = Piece(start, min(max(stop, start + ahead), file.size))
            opened = io.BytesIO(file.request(*span))
        self._bytes.close()
        self._span, self._bytes = span, opened

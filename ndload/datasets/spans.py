"""Rows that are spans of bytes in files: tar members, records, and whole files."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from ndload._base.threads import REQUESTS
from ndload._core.base.errors import FormatError
from ndload._core.base.pages import blocks_read, request_bytes
from ndload._core.datasets.file_spans import read_spans
from ndload.arrays.array_sources import check_index
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.datasets.cache import Cache
from ndload.datasets.storage import File, Storage
from ndload.files.load_save import load, save

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from ndload.datasets.remote.columns import Layout
    from ndload.engine.blocks import Opener

    Ints = NDArray[np.int64]

Arrays = Mapping[str, "NDArray[Any]"]
SAMPLES, SAMPLE_BYTES = 8, 1024  # Saved states depend on these.


class Spans(Source):
    """Row i is `sizes[i]` bytes at `offsets[i]`. File f has the rows from `bounds[f]` on.

    A file is open only while a batch is read from it, so any number of them can be used, also
    after a fork. Nothing is mapped, so a file that is cut short raises.
    """

    thread_safe = True
    is_plain = True  # Whether a row is its bytes as they lie in the file.
    layout: Layout | None = None  # if the files are remote

    def __init__(self, files: Sequence[File], bounds: Ints, offsets: Ints, sizes: Ints) -> None:
        self.files, self.bounds, self.offsets, self.sizes = files, bounds, offsets, sizes
        self._is_cold = True  # Whether the last batch came from the disk. Threads may race on it.

    def __len__(self) -> int:
        return len(self.sizes)

    def fetch_by(self, layout: Layout | None) -> None:
        """Have iterators go by the blocks of a layout, and fetch them ahead."""
        if layout is not None:
            self.layout, self.blocks, self.num_openers = layout, layout.blocks, REQUESTS

    def hold(self, block: int) -> Opener:
        return super().hold(block) if self.layout is None else self.layout.hold(block)

    def example(self) -> Any:
        return []

    def take(self, index: Ints) -> Any:
        index = checked_rows(index, self)
        if self.layout is not None:
            self.layout.refuse_thrashing(index)
        order = np.argsort(index)
        rows = index[order]
        before = blocks_read()
        if self._is_cold and len(rows) > 1 and self.layout is None:
            for number, own in self._by_file(rows):
                self.request(number, own)
        found = None
        if self.is_plain and self.layout is None:
            files = [self.files[number] for number in self.file_of(rows).tolist()]
            found = read_spans(files, self.offsets[rows], self.sizes[rows])
        if found is None:  # This way also says what is wrong with a file.
            found = [data for number, own in self._by_file(rows) for data in self.read(number, own)]
        self._is_cold = blocks_read() > before
        return [found[place] for place in np.argsort(order).tolist()]

    def _by_file(self, rows: Ints) -> Iterator[tuple[int, Ints]]:
        numbers, starts = np.unique(self.file_of(rows), return_index=True)
        return zip(numbers.tolist(), np.split(rows, starts)[1:], strict=True)

    def request(self, number: int, rows: Ints) -> None:
        """Ask the disk for some ascending rows of one file, unless they follow one another."""
        if len(rows) > 1 and rows[-1] - rows[0] < len(rows):  # The system reads those ahead.
            return
        with self.files[number].open() as file:
            for offset, size in zip(self.offsets[rows], self.sizes[rows], strict=True):
                request_bytes(file.fileno(), offset, size)

    def read(self, number: int, rows: Ints) -> list[bytes]:
        """Return some rows of one file."""
        with self.files[number].open() as file:
            # A buffer would fetch pages beyond those that were asked for.
            return self.read_from(getattr(file, "raw", file), rows)

    def read_from(self, file: BinaryIO, rows: Ints) -> list[bytes]:
        """Return rows from the open file that has them, going forward only."""
        found = {}
        spans = list(zip(self.offsets[rows].tolist(), self.sizes[rows].tolist(), strict=True))
        for offset, size in sorted(set(spans)):
            file.seek(offset)
            data = file.read(size)
            while len(data) < size and (more := file.read(size - len(data))):  # Past 2 GiB.
                data += more
            found[offset, size] = data
            if len(data) < size:
                row = rows[spans.index((offset, size))]
                raise FormatError(f"{self.place(row)}: the file was cut short while it was open")
        return [found[span] for span in spans]

    def file_of(self, rows: Any) -> Any:
        """Return the number of the file that has a row, or each of an array of rows."""
        return np.searchsorted(self.bounds, rows, "right") - 1

    def place(self, row: int) -> str:
        return self.files[int(self.file_of(row))].path


class Labels(Source):
    """A column that the index holds whole: an array, or a `Ragged`."""

    thread_safe = True

    def __init__(self, rows: NDArray[Any] | Ragged) -> None:
        self._rows = rows
        self.lengths = rows.lengths if isinstance(rows, Ragged) else None

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, index: Ints) -> Any:
        return self._rows[checked_rows(index, self)]


def checked_rows(index: ArrayLike, data: Sized) -> Ints:
    """Return row numbers as an array, or raise if one is not a row of `data`."""
    rows = np.asarray(index)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise TypeError(f"index must be a vector of row numbers, not {index!r:.80}")
    check_index(rows, "the data set", len(data))
    return rows.astype(np.int64, copy=False)


def sampled_checksum(files: Sequence[File], storage: Storage) -> int:
    """Return a checksum of a few places, which tells files whose rows were put in another order."""
    starts = np.cumsum([0, *(file.size for file in files)])

    def sample(place: int) -> bytes:
        number = min(int(np.searchsorted(starts, place, "right")), len(files)) - 1
        return files[number].read(place - int(starts[number]), SAMPLE_BYTES)

    places = (int(starts[-1]) * (2 * each + 1) // (2 * SAMPLES) for each in range(SAMPLES))
    return zlib.crc32(b"".join(storage.map(sample, places)))


def cached_arrays(
    cache: Cache, kind: str, files: Sequence[File], build: Callable[[], Arrays]
) -> Arrays:
    """Return what `build` makes of `files`: mapped from the cache, so that all ranks share it."""

    def write(path: str) -> None:
        with open(path, "wb") as file:
            save(file, build(), format="safetensors")

    arrays: Arrays = load(cache.entry(kind, files, write), mmap=True)
    return arrays

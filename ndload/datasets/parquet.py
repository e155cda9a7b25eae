"""Parquet files, whose columns are decoded a row group at a time, as remote Arrow's are."""

from __future__ import annotations

import io
import os
import threading
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ndload._base.bars import progress
from ndload._base.extras import require
from ndload._base.lazy import Once, lazy
from ndload._base.threads import REQUESTS
from ndload._core.base.pool import Pool
from ndload._core.datasets.chunks import Chunk
from ndload.datasets.arrow_columns import Column, dataset_of
from ndload.datasets.arrow_tables import MappedTable, Scan, Table, reading, scan_files
from ndload.datasets.arrow_values import form_of, unwrapped
from ndload.datasets.cache import Cache
from ndload.datasets.dataset import Dataset
from ndload.datasets.remote.columns import Layout
from ndload.datasets.request import Request
from ndload.datasets.spans import sampled_checksum
from ndload.datasets.storage import LOCAL, File
from ndload.engine.blocks import Blocks, Held, Opener, together

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.datasets.remote.objects import RemoteFile

SUFFIXES = (".parquet", ".parq", ".pq")
MAGICS, ARGUMENT = (b"PAR1",), "fill"
# A column keeps this much of the row groups that were read with no plan holding them, and all
# columns of a table together keep so many times that.
LOOSE_BYTES, LOOSE_COLUMNS = 64 << 20, 16
MANY_COLUMNS = 64  # A file with fewer opens in a moment.
# The bytes of a decoded value, by its type in the file. Those not listed take at most 4.
WIDTHS = {"INT64": 8, "INT96": 8, "DOUBLE": 8, "BOOLEAN": 1}


def read(request: Request) -> Dataset:
    """Open Parquet files. Only their footers are read."""
    files = request.files(SUFFIXES)
    contents = sampled_checksum(files, request.storage)
    table = ParquetTable(files, scan_files("parquet", files, _scan, request), request.cache)
    return dataset_of("parquet", table, DecodedColumn, request, contents)


# A footer describes all row groups, and must not be parsed again for each. Those of a window may
# each be in another file.
@lru_cache(64)
def _footer(file: File) -> Any:
    """Left to itself, PyArrow would read the last 64 KiB, whatever remote pieces those are in."""
    length = int.from_bytes(file.read(max(file.size - 8, 0), 4), "little") + 8
    if length > file.size:  # PyArrow says what is wrong.
        length = min(file.size, 8)
    tail = io.BytesIO(file.read(file.size - length, length))
    return require("pyarrow.parquet", "arrow").read_metadata(tail)


def _scan(file: File) -> Scan:
    """After its rows, a chunk lists each column's decoded size, start and stop, by name."""
    with reading(file):
        footer = _footer(file)
        schema, chunks = footer.schema.to_arrow_schema(), []
        counts = [(field.name, _num_leaves(field.type)) for field in schema]
        for group in map(footer.row_group, range(footer.num_row_groups)):
            leaves = map(_extent, map(group.column, range(group.num_columns)))
            by_name = {name: list(islice(leaves, count)) for name, count in counts}
            chunks.append([group.num_rows])
            for name in sorted(by_name):
                sizes, starts, stops = zip(*by_name[name], strict=True)
                chunks[-1] += sum(sizes), min(starts), max(stops)
    return Scan(schema, chunks)


def _num_leaves(kind: Any) -> int:
    """Return how many columns Parquet stores for one of an Arrow type, which may be nested."""
    kind = getattr(kind, "storage_type", kind)
    return sum(_num_leaves(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _extent(leaf: Any) -> tuple[int, int, int]:
    """Return the decoded size, start and stop. The encoded values may be far smaller."""
    size = max(leaf.total_uncompressed_size, leaf.num_values * WIDTHS.get(leaf.physical_type, 4))
    start = min(leaf.dictionary_page_offset or leaf.data_page_offset, leaf.data_page_offset)
    return size, start, start + leaf.total_compressed_size


class DecodedTable(Table):
    """Chunks that are costly to open. Subclasses fill `blocks` and, if remote, `layouts`."""

    def __init__(self, files: list[File], scans: list[Scan], cache: Cache) -> None:
        super().__init__(files, scans)
        self.cache = cache
        #: The file of each chunk.
        self.homes = [file for file, scan in zip(files, scans, strict=True) for _ in scan.chunks]
        self.blocks: dict[str, Blocks] = {}
        self.layouts: dict[str, Layout] = {}
        self._claims: dict[str, int] = {}

    def loose_room(self, column: str) -> int:
        """Return how many bytes a column may keep decoded. Those that ask first get room."""
        if column not in self._claims:
            wanted = min(int(self.blocks[column].nbytes.sum()), LOOSE_BYTES)
            fits = sum(self._claims.values()) + wanted <= LOOSE_COLUMNS * LOOSE_BYTES
            self._claims[column] = wanted if fits else 0
        return LOOSE_BYTES if self._claims[column] else 0

    def mapped_copy(self, column: str) -> MappedTable:
        """Return a column with the same chunks from an Arrow file in the cache."""
        pa = require("pyarrow", "arrow")
        if column in self.layouts:
            self.layouts[column].require_room(f"the column {column!r} is read from all over")
        # Files may encode text and bytes in ways that cannot be cast to one another.
        form = form_of(self.schema, column)
        plain = {"text": pa.large_string(), "bytes": pa.large_binary()}.get(form.kind)
        schema = pa.schema({column: self.schema.field(column).type if plain is None else plain})

        def write(path: str) -> None:
            bar = progress("copying a column", len(self.bounds) - 1, " blocks")
            with pa.ipc.new_stream(path, schema) as writer, bar as shown:
                for number, first_row in enumerate(self.bounds[:-1]):
                    with reading(f"{self.where(first_row, column)} or one after it"):
                        array = self.chunk(number, column)
                        array = array if plain is None else unwrapped(array, form)
                        array = array.cast(schema.types[0])
                    writer.write_batch(pa.record_batch([array], schema=schema))
                    shown.update()

        copy = LOCAL.at(self.cache.entry(f"parquet copy 1 of {column}", self.files, write))
        return MappedTable([copy], [Scan(schema, np.diff(self.bounds)[:, None].tolist())])


class ParquetTable(DecodedTable):
    """Row groups. Each column of a remote one is a piece, so only those in use are fetched."""

    def __init__(self, files: list[File], scans: list[Scan], cache: Cache) -> None:
        super().__init__(files, scans, cache)
        names = sorted(self.schema.names)
        extents = np.array([chunk[1:] for scan in scans for chunk in scan.chunks], np.int64)
        by_column = extents.reshape(len(extents), len(names), 3).transpose(1, 2, 0)
        for name, (nbytes, starts, stops) in zip(names, by_column, strict=True):
            self.blocks[name] = Blocks(self.bounds, nbytes)
            if files[0].is_remote:
                self.layouts[name] = Layout(self.blocks[name], self.homes, starts, stops)
        for file in cast("list[RemoteFile]", files):
            if file.is_remote and file.pieces:  # The footer is kept too.
                file.add_piece(file.pieces[-1].stop, file.size)
        self._last = threading.local()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _last=threading.local())

    def _reader(self, file: File) -> Any:
        """Opening takes time for each column of a file, so a thread keeps its last wide one."""
        source, key = file.open() if file.is_remote else file.local_path(), (file, os.getpid())
        if getattr(self._last, "key", None) == key:
            return self._last.reader
        # Reading ahead would stray into other columns' pieces, and keep what it has read.
        reader = require("pyarrow.parquet", "arrow").ParquetFile(
            source, metadata=_footer(file), page_checksum_verification=True, pre_buffer=False
        )
        if reader.metadata.num_columns >= MANY_COLUMNS:
            self._last.key, self._last.reader = key, reader
        return reader

    def chunk(self, number: int, column: str) -> Any:
        file, (_, group) = self.homes[number], self.place_of(number)
        reader = self._reader(file)
        chunks = reader.read_row_group(group, [column], use_threads=False).column(column)
        return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()


class _Scattered(Exception):
    """Rows are being read in an order that would decode the same row groups again and again."""


class DecodedColumn(Column):
    """A column that is read from the row groups that a plan holds.

    Plans by length and graph samplers read rows from all over. Once that shows, a column too large
    to keep decoded is read from a mapped copy, which gives the same rows.
    """

    table: DecodedTable

    def __init__(self, table: Table, name: str, fill: object, pool: Pool) -> None:
        super().__init__(table, name, fill, pool)
        self.blocks, self._layout = self.table.blocks[name], self.table.layouts.get(name)
        if self._layout is not None:
            self.may_wait, self.num_openers = True, REQUESTS
        self._nbytes, self._total_bytes = self.blocks.nbytes, int(self.blocks.nbytes.sum())
        self._held = Held[Once[Chunk]]()
        self._loose: list[tuple[int, Once[Chunk]]] = []  # the latest that no plan held, with sizes
        self._loose_bytes = 0  # of all such, ever
        self._copy: MappedTable | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.table, self.name, self.fill, self.pool
        return DecodedColumn, arguments, {"identity": self.identity}

    @lazy
    def lengths(self) -> NDArray[np.int64] | None:
        if self.form.kind != "ragged":
            return None
        # Finding them decodes everything, and a plan by length will then read all over.
        if self._total_bytes > self.table.loose_room(self.name):
            self._copy = self._copy or self.table.mapped_copy(self.name)
        return self.measure()

    def hold(self, block: int) -> Opener:
        if self._copy is not None:
            return super().hold(block)
        decode = self._row_group(block)
        return decode if self._layout is None else together([self._layout.hold(block), decode])

    def _row_group(self, number: int) -> Once[Chunk]:
        return self._held.setdefault(number, Once(self.reader(self.table, number)))

    def chunk(self, number: int) -> Chunk:
        if self._copy is not None:
            return self.kept_chunk(self._copy, number)
        if (group := self._held.get(number)) is None:
            group, nbytes = self._row_group(number), int(self._nbytes[number])
            self._loose_bytes += nbytes
            loose = [*self._loose, (nbytes, group)]  # Other threads go on with the old list.
            if self._loose_bytes > (room := self.table.loose_room(self.name)):
                excess = sum(size for size, _ in loose) - room
                while excess > 0 and len(loose) > 1:
                    excess -= loose.pop(0)[0]
            self._loose = loose
        return group()

    def take_many(self, indices: Sequence[NDArray[np.int64]]) -> list[Any]:
        if self._copy is None and self._total_bytes > (room := self.table.loose_room(self.name)):
            # A run of rows needs its own size, and the rest of a row group at either end.
            wanted = self._total_bytes * sum(map(len, indices)) // max(len(self), 1)
            needed = room + 2 * (wanted + int(self._nbytes.max()))
            # A second pass over the column has cost what a copy does.
            limit = min(self._loose_bytes + needed, 2 * self._total_bytes)
            try:
                return self.gather(indices, partial(self._chunk_within, limit))
            except _Scattered:
                pass
            self._copy, self._loose = self.table.mapped_copy(self.name), []
        return super().take_many(indices)

    def _chunk_within(self, limit: int, number: int) -> Chunk:
        if self._loose_bytes >= limit and number not in self._held:
            raise _Scattered
        return self.chunk(number)

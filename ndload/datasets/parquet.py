"""Parquet files, whose columns are decoded a row group at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, BinaryIO
from weakref import WeakValueDictionary

import numpy as np

from ndload._base.bars import progress
from ndload._base.extras import require
from ndload._base.lazy import Once, lazy
from ndload._core.base.pool import Pool
from ndload._core.datasets.chunks import Chunk
from ndload.datasets.arrow import MappedTable
from ndload.datasets.arrow_columns import Column, dataset_of
from ndload.datasets.arrow_tables import Scan, Table, reading, scan_files
from ndload.datasets.cache import Cache
from ndload.datasets.dataset import Dataset
from ndload.datasets.request import Request
from ndload.datasets.storage import File
from ndload.engine.blocks import Blocks, Opener

if TYPE_CHECKING:
    from numpy.typing import NDArray

SUFFIXES = (".parquet", ".parq", ".pq")
MAGICS = (b"PAR1",)
# A column keeps this much of the row groups that were read with no plan holding them.
LOOSE_BYTES = 64 << 20
# The bytes of a decoded value, by its type in the file. Those not listed take at most 4.
WIDTHS = {"INT64": 8, "INT96": 8, "DOUBLE": 8, "BOOLEAN": 1}


def read(request: Request) -> Dataset:
    """Open Parquet files. Only their footers are read."""
    files = request.files(SUFFIXES)
    table = ParquetTable(files, scan_files("parquet", files, _scan, request.cache), request.cache)
    return dataset_of("parquet", table, ParquetColumn, request.fill)


@lru_cache(16)  # A footer describes all row groups, and must not be parsed again for each.
def _footer(file: File) -> Any:
    return require("pyarrow.parquet", "arrow").read_metadata(file.local_path())


def _scan(file: File) -> Scan:
    with reading(file):
        return scan_footer(_footer(file))


def scan_footer(footer: Any) -> Scan:
    """After its rows, each chunk lists the decoded size of each column, in order of their names."""
    schema, chunks = footer.schema.to_arrow_schema(), []
    leaves = [(field.name, num_leaves(field.type)) for field in schema]
    for group in map(footer.row_group, range(footer.num_row_groups)):
        sizes = map(_decoded_bytes, map(group.column, range(group.num_columns)))
        by_name = {name: sum(islice(sizes, count)) for name, count in leaves}
        chunks.append([group.num_rows, *(by_name[name] for name in sorted(by_name))])
    return Scan(schema, chunks)


def read_chunk(file: str | BinaryIO, footer: Any, group: int, column: str) -> Any:
    """Decode one column of one row group."""
    options = {"metadata": footer, "page_checksum_verification": True}
    if not isinstance(file, str):  # Reading ahead would stray into other columns.
        options["pre_buffer"] = False
    with require("pyarrow.parquet", "arrow").ParquetFile(file, **options) as reader:
        chunks = reader.read_row_group(group, [column], use_threads=False).column(column)
    return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()


def num_leaves(kind: Any) -> int:
    """Return how many columns Parquet stores for one of an Arrow type, which may be nested."""
    kind = getattr(kind, "storage_type", kind)
    return sum(num_leaves(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _decoded_bytes(leaf: Any) -> int:
    """A footer's size is that of the encoded values, which may be far smaller."""
    return int(
        max(leaf.total_uncompressed_size, leaf.num_values * WIDTHS.get(leaf.physical_type, 4))
    )


class ParquetTable(Table):
    """Row groups in files."""

    def __init__(self, files: list[File], scans: list[Scan], cache: Cache) -> None:
        super().__init__(files, scans)
        self.cache = cache
        names = sorted(self.schema.names)
        sizes = np.array([chunk[1:] for scan in scans for chunk in scan.chunks], np.int64)
        #: For each column, the decoded size of each row group.
        self.nbytes = dict(zip(names, sizes.reshape(len(sizes), len(names)).T, strict=True))

    def chunk(self, number: int, column: str) -> Any:
        file, group = self.place_of(number)
        return read_chunk(self.files[file].local_path(), _footer(self.files[file]), group, column)

    def mapped_copy(self, column: str) -> MappedTable:
        """Return a column with the same chunks from an Arrow file in the cache."""
        pa = require("pyarrow", "arrow")
        schema = pa.schema([self.schema.field(column)])

        def write(path: str) -> None:
            bar = progress("copying a Parquet column", len(self.bounds) - 1, " row groups")
            with pa.ipc.new_stream(path, schema) as writer, bar as shown:
                for number, first_row in enumerate(self.bounds[:-1]):
                    with reading(f"{self.where(first_row, column)} or one after it"):
                        array = self.chunk(number, column).cast(schema.types[0])
                    writer.write_batch(pa.record_batch([array], schema=schema))
                    shown.update()

        copy = File.at(self.cache.entry(f"parquet copy 1 of {column}", self.files, write))
        return MappedTable([copy], [Scan(schema, np.diff(self.bounds)[:, None].tolist())])


class _RowGroup(Once[Chunk]):
    """Decodes one row group of one column when it is first called, and keeps it."""

    def __init__(self, decode: Callable[[], Chunk], nbytes: int) -> None:
        super().__init__(decode)
        self.nbytes = nbytes


class _Scattered(Exception):
    """Rows are being read in an order that would decode the same row groups again and again."""


class ParquetColumn(Column):
    """A column that is read from the row groups that a plan holds.

    Plans by length and graph samplers read rows from all over. Once that shows, a column too large
    to keep decoded is read from a mapped copy, which gives the same rows.
    """

    table: ParquetTable

    def __init__(self, table: Table, name: str, fill: object, pool: Pool) -> None:
        super().__init__(table, name, fill, pool)
        self._nbytes = self.table.nbytes[name]
        self.blocks = Blocks(table.bounds, self._nbytes)
        self._total_bytes = int(self._nbytes.sum())
        self._held: WeakValueDictionary[int, _RowGroup] = WeakValueDictionary()
        self._loose: list[_RowGroup] = []  # the latest that no plan held
        self._loose_bytes = 0  # of all such, ever
        self._copy: MappedTable | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.table, self.name, self.fill, self.pool
        return ParquetColumn, arguments, {"identity": self.identity}

    @lazy
    def lengths(self) -> NDArray[np.int64] | None:
        if self.form.kind != "ragged":
            return None
        # Finding them decodes everything, and a plan by length will then read all over.
        if self._total_bytes > LOOSE_BYTES:
            self._copy = self._copy or self.table.mapped_copy(self.name)
        return self.measure()

    def hold(self, block: int) -> Opener:
        return self._row_group(block) if self._copy is None else super().hold(block)

    def _row_group(self, number: int) -> _RowGroup:
        decode = self.reader(self.table, number)
        return self._held.setdefault(number, _RowGroup(decode, int(self._nbytes[number])))

    def chunk(self, number: int) -> Chunk:
        if self._copy is not None:
            return self.kept_chunk(self._copy, number)
        if (group := self._held.get(number)) is None:
            group = self._row_group(number)
            self._loose_bytes += group.nbytes
            loose = [*self._loose, group]  # Other threads go on with the old list.
            if self._loose_bytes > LOOSE_BYTES:
                excess = sum(each.nbytes for each in loose) - LOOSE_BYTES
                while excess > 0 and len(loose) > 1:
                    excess -= loose.pop(0).nbytes
            self._loose = loose
        return group()

    def take_many(self, indices: Sequence[NDArray[np.int64]]) -> list[Any]:
        if self._copy is None and self._total_bytes > LOOSE_BYTES:
            # A run of rows needs its own size, and the rest of a row group at either end.
            wanted = self._total_bytes * sum(map(len, indices)) // max(len(self), 1)
            needed = LOOSE_BYTES + 2 * (wanted + int(self._nbytes.max()))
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

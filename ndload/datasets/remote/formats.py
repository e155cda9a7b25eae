"""Where each format keeps its rows, which is all that fetching ahead needs to know of it."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from typing import Any, cast

import numpy as np

from ndload._base.extras import require
from ndload._core.base.errors import FormatError
from ndload.datasets import arrow, parquet
from ndload.datasets.arrow_columns import dataset_of
from ndload.datasets.arrow_tables import Scan, reading, scan_files
from ndload.datasets.cache import Cache
from ndload.datasets.dataset import Dataset
from ndload.datasets.remote.columns import Fetched, Layout, layout_of_spans
from ndload.datasets.remote.objects import Piece, RemoteFile
from ndload.datasets.request import Request
from ndload.datasets.spans import Spans
from ndload.datasets.storage import File
from ndload.datasets.tar import Members
from ndload.engine.blocks import Blocks


def read(format: str, request: Request, read_local: Callable[[Request], Dataset]) -> Dataset:
    """Open a remote data set. `read_local` is the format's own reader."""
    if format == "parquet":
        return _read_table(format, request, request.files(parquet.SUFFIXES), _Parquet)
    if format == "arrow":
        return _read_table(format, request, arrow.files_of(request), _Arrow)
    data = read_local(request)
    spans = {name: each for name in data.columns if isinstance(each := data[name], Spans)}
    if not spans:  # Its files are fetched whole, when they are first read.
        files = [request.storage.at(path) for path in data.files]
        files[0].require_room(sum(file.size for file in files), "these files are fetched whole")
        return data
    first = next(iter(spans.values()))
    # The fields of a sample lie together, so all columns share their blocks. Some lack a field.
    end = np.iinfo(np.int64).max
    starts = np.min([np.where(s.sizes < 0, end, s.offsets) for s in spans.values()], axis=0)
    stops = np.max([s.offsets + s.sizes for s in spans.values()], axis=0)
    if isinstance(first, Members):
        for number in np.flatnonzero(first.compressed).tolist():
            rows = slice(*first.bounds[number : number + 2])
            starts[rows], stops[rows] = 0, first.files[number].size
    layout = layout_of_spans(first.files, first.bounds, starts, stops)
    stored = (name for name, each in spans.items() if not each.in_index)
    return data.with_sources({name: Fetched(data[name], layout, first.files[0]) for name in stored})


class _Table(parquet.ParquetTable):
    """Chunks that are decoded from pieces.

    After its rows, each chunk of a scan lists the columns' decoded sizes, then their starts, and
    then their stops, each in order of the columns' names.
    """

    scan: Callable[[File], Scan]
    layouts: dict[str, Layout]

    def __init__(self, files: list[File], scans: list[Scan], cache: Cache) -> None:
        names = sorted(scans[0].schema.names)
        sizes = [Scan(s.schema, [chunk[: 1 + len(names)] for chunk in s.chunks]) for s in scans]
        super().__init__(files, sizes, cache)
        facts = np.array([chunk[1:] for scan in scans for chunk in scan.chunks], np.int64)
        by_column = facts.reshape(len(facts), 3, len(names)).transpose(2, 1, 0)
        #: For each column, the chunks' starts and their stops. And each chunk's file.
        self.spans = dict(zip(names, by_column[:, 1:], strict=True))
        self.homes = [file for file, scan in zip(files, scans, strict=True) for _ in scan.chunks]

    def mapped_copy(self, column: str) -> arrow.MappedTable:
        starts, stops = self.spans[column]
        nbytes = int((stops - starts).sum())
        self.files[0].require_room(nbytes, f"the column {column!r} is read from all over")
        return super().mapped_copy(column)


def _read_table(format: str, request: Request, files: list[File], kind: type[_Table]) -> Dataset:
    scans = scan_files(f"remote {format}", files, kind.scan, request.cache, remote=True)
    table = kind(files, scans, request.cache)
    data = dataset_of(format, table, parquet.ParquetColumn, request.fill)
    layouts = table.layouts.items()
    return data.with_sources({name: Fetched(data[name], each, files[0]) for name, each in layouts})


@lru_cache(64)  # A window's row groups may each be in another file.
def _footer(file: File) -> Any:
    """Left to itself, PyArrow would read the last 64 KiB, whatever pieces those are in."""
    with file.open() as opened:
        opened.seek(max(file.size - 8, 0))
        length = int.from_bytes(opened.read(4), "little") + 8
        opened.seek(file.size - length if length <= file.size else max(file.size - 8, 0))
        return require("pyarrow.parquet", "arrow").read_metadata(io.BytesIO(opened.read()))


class _Parquet(_Table):
    """Each column of each row group is a piece, so that only the columns in use are fetched."""

    @staticmethod
    def scan(file: File) -> Scan:
        with reading(file):
            footer = _footer(file)
            schema, chunks = parquet.scan_footer(footer)
            for number, chunk in enumerate(chunks):
                group = footer.row_group(number)
                leaves = map(_span_of, map(group.column, range(group.num_columns)))
                own = {f.name: list(islice(leaves, parquet.num_leaves(f.type))) for f in schema}
                chunk += [min(own[name]).start for name in sorted(own)]
                chunk += [max(own[name]).stop for name in sorted(own)]
        return Scan(schema, chunks)

    def __init__(self, files: list[File], scans: list[Scan], cache: Cache) -> None:
        super().__init__(files, scans, cache)
        self.layouts = {
            name: Layout.of(Blocks(self.bounds, self.nbytes[name]), self.homes, *spans)
            for name, spans in self.spans.items()
        }
        for file in cast(list[RemoteFile], self.files):  # The footer is kept too.
            if file.pieces and file.pieces[-1].stop < file.size:
                file.pieces.append(Piece(file.pieces[-1].stop, file.size))

    def chunk(self, number: int, column: str) -> Any:
        file, group = self.place_of(number)
        with self.files[file].open() as opened:
            return parquet.read_chunk(opened, _footer(self.files[file]), group, column)


def _span_of(leaf: Any) -> Piece:
    start = min(leaf.dictionary_page_offset or leaf.data_page_offset, leaf.data_page_offset)
    return Piece(start, start + leaf.total_compressed_size)


class _Arrow(_Table):
    """Each record batch is a piece. A stream has no table of contents, so the scan reads it all."""

    @staticmethod
    def scan(file: File) -> Scan:
        pa, chunks = require("pyarrow", "arrow"), []
        with reading(file), file.open() as opened:
            is_stream = opened.read(len(arrow.FILE_MAGIC)) != arrow.FILE_MAGIC
            opened.seek(0 if is_stream else 8)  # A file is a stream between its magic and a footer.
            reader = pa.ipc.open_stream(opened)
            names, start = sorted(reader.schema.names), opened.tell()
            for batch in reader:
                if reader.stats.num_dictionary_batches:
                    raise FormatError(f"{file.path} has dictionary columns; download it first")
                sizes = [batch.column(name).nbytes for name in names]
                chunks.append([len(batch), *sizes, *[start] * len(names)])
                start = opened.tell()
                chunks[-1] += [start] * len(names)
            opened.seek(start)
            if opened.read(len(arrow.STREAM_END)) != arrow.STREAM_END:
                raise FormatError(f"{file.path} is cut short, or its writer was not closed")
            if is_stream and opened.tell() != file.size:
                raise FormatError(f"{file.path} goes on after the end of its Arrow stream")
        return Scan(reader.schema, chunks)

    def __init__(self, files: list[File], scans: list[Scan], cache: Cache) -> None:
        super().__init__(files, scans, cache)
        starts, stops = next(iter(self.spans.values()))
        layout = Layout.of(Blocks(self.bounds, stops - starts), self.homes, starts, stops)
        self.layouts = dict.fromkeys(self.spans, layout)
        for file in cast(set[RemoteFile], set(self.homes)):  # The schema is kept too.
            file.pieces.insert(0, Piece(0, file.pieces[0].start))

    def chunk(self, number: int, column: str) -> Any:
        pa = require("pyarrow", "arrow")
        file, piece = cast(tuple[RemoteFile, Piece], self.layouts[column].places[number])
        with file.open() as opened:
            # Files may differ in the order and the encoding of their columns.
            stream = opened.read(file.pieces[0].stop).removeprefix(arrow.FILE_MAGIC + bytes(2))
            opened.seek(piece.start)
            stream += opened.read(piece.stop - piece.start)
        array = pa.ipc.open_stream(stream).read_next_batch().column(column)
        return pa.concat_arrays([array])  # A view would keep the other columns in memory.

"""Finds the record batches of Arrow files without reading them, and reads remote ones.

Arrow data is a series of messages: a marker, a length, a header in FlatBuffers' encoding, and a
body. A file lists them in its footer, and a stream is hopped through from header to header. That is
done here, since PyArrow tells nothing of a message until it has read the body too.
"""

from __future__ import annotations

import os
import struct
from itertools import chain
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, cast

import numpy as np

from ndload._base.extras import require
from ndload._core.base.errors import FormatError
from ndload.datasets.arrow_tables import FILE_MAGIC, Scan, reading
from ndload.datasets.cache import Cache
from ndload.datasets.parquet import DecodedTable
from ndload.datasets.remote.columns import Layout
from ndload.datasets.storage import File
from ndload.engine.blocks import Blocks

if TYPE_CHECKING:
    from ndload.datasets.remote.objects import RemoteFile

MARKER = b"\xff\xff\xff\xff"
# The numbers of fields, from the format's Message.fbs and File.fbs.
KIND, CONTENT, BODY_LENGTH = 1, 2, 3  # of a message
NUM_ROWS, COLUMNS = 0, 1  # of a record batch
ID, IS_DELTA = 0, 2  # of a dictionary
DICTIONARIES, BATCHES = 2, 3  # of a footer
DICTIONARY_KIND, BATCH_KIND = 2, 3
MOST_HEADER = 1 << 28  # A damaged length must not have a whole file read.


class _Flat(NamedTuple):
    """A table of FlatBuffers, at byte `at` of `data`. Damage raises `struct.error`."""

    data: bytes
    at: int

    def _read(self, code: str, at: int) -> int:
        return int(struct.unpack_from(f"<{code}", self.data, at)[0])

    def _place(self, field: int) -> int:
        directory, entry = self.at - self._read("i", self.at), 4 + 2 * field
        offset = self._read("H", directory + entry) if entry < self._read("H", directory) else 0
        return self.at + offset if offset else 0

    def number(self, field: int, code: str) -> int:
        return self._read(code, place) if (place := self._place(field)) else 0

    def table(self, field: int) -> _Flat:
        return _Flat(self.data, self._place(field) + self.number(field, "I"))

    def structs(self, field: int, code: str) -> list[tuple[int, ...]]:
        at = self.table(field).at
        size = self._read("I", at) * struct.calcsize(code) if at else 0
        return list(struct.iter_unpack(code, self.data[at + 4 : at + 4 + size]))


def _next_table(opened: BinaryIO, size: int) -> _Flat:
    data = opened.read(min(size, MOST_HEADER))
    return _Flat(data, int.from_bytes(data[:4], "little"))


def _header_size(opened: BinaryIO) -> int:
    """Read what comes before a message's header. A size of 0 ends a stream."""
    if (size := opened.read(4)) == MARKER:  # Before Arrow 0.15 there was no marker.
        size = opened.read(4)
    if len(size) < 4:
        raise struct.error("it has no end mark; perhaps its writer was not closed")
    return int.from_bytes(size, "little")


def _num_rows(message: _Flat) -> int:
    if message.number(KIND, "B") != BATCH_KIND:  # It would pass for a batch of no rows.
        raise struct.error("a record batch is not where it should be")
    batch = message.table(CONTENT)
    rows = batch.number(NUM_ROWS, "Q")
    if any(length != rows for length, _ in batch.structs(COLUMNS, "<QQ")[:1]):
        raise struct.error("a record batch and its first column differ in length")
    return rows


def scan_messages(file: File) -> Scan:
    """A chunk is its rows, whether it is of a stream, and the ends of all that reading it takes."""
    if (head := file.read(0, len(FILE_MAGIC))).startswith(b"FEA1"):
        raise FormatError(f"{file.path} is in Feather's version 1; write it again in version 2")
    scan = _scan_file if head == FILE_MAGIC else _scan_stream
    with reading(file), file.open() as opened:
        try:
            return scan(file, opened)
        except struct.error as error:
            raise FormatError(f"{file.path} is damaged or cut short: {error}") from None


def _scan_file(file: File, opened: BinaryIO) -> Scan:
    pa, end = require("pyarrow", "arrow"), opened.seek(max(file.size - len(FILE_MAGIC) - 4, 0))
    (size,) = struct.unpack("<I", opened.read(4))
    shared, chunks = [opened.seek(end - size if size < end else end), file.size], []
    footer = _next_table(opened, file.size)
    # This checks the footer. Given a Python file, PyArrow would read it on a thread of its own.
    schema = pa.ipc.open_file(pa.py_buffer(FILE_MAGIC + bytes(2) + footer.data)).schema
    for start, header, body in footer.structs(DICTIONARIES, "<QI4xQ"):
        shared += start, min(start + header + body, end)
    for start, header, body in footer.structs(BATCHES, "<QI4xQ"):
        opened.seek(min(start, end))
        rows = _num_rows(_next_table(opened, min(_header_size(opened), header)))
        chunks.append([rows, False, *shared, start, min(start + header + body, end)])
    return Scan(schema, chunks)


def _scan_stream(file: File, opened: BinaryIO) -> Scan:
    schema, chunks = require("pyarrow", "arrow").ipc.open_stream(opened).schema, []
    first = [0, start := opened.tell()]
    dictionaries: dict[int, list[int]] = {}
    while size := _header_size(opened):
        message = _next_table(opened, size)
        body_length = min(message.number(BODY_LENGTH, "Q"), file.size)
        span = [start, start := opened.seek(body_length, os.SEEK_CUR)]
        if message.number(KIND, "B") != DICTIONARY_KIND:
            chunks.append([_num_rows(message), True, *first, *chain(*dictionaries.values()), *span])
        elif file.is_remote:  # PyArrow finds those of a mapped file by itself.
            content = message.table(CONTENT)
            key, extends = content.number(ID, "q"), content.number(IS_DELTA, "?")
            dictionaries[key] = dictionaries.get(key, []) + span if extends else span
    if opened.tell() != file.size:
        raise FormatError(f"{file.path} goes on after the end of its Arrow stream")
    return Scan(schema, chunks)


class FetchedTable(DecodedTable):
    """Each message is a piece, and all columns share the record batches'."""

    def __init__(self, files: list[File], scans: list[Scan], cache: Cache) -> None:
        super().__init__(files, scans, cache)
        chunks = [chunk for scan in scans for chunk in scan.chunks]
        self._of_stream = [chunk[1] for chunk in chunks]
        self._spans = [list(zip(chunk[2::2], chunk[3::2], strict=True)) for chunk in chunks]
        for file, spans in zip(cast("list[RemoteFile]", self.homes), self._spans, strict=True):
            for span in spans:
                file.add_piece(*span)
        starts, stops = np.array([spans[-1] for spans in self._spans], np.int64).reshape(-1, 2).T
        layout = Layout(Blocks(self.bounds, stops - starts), self.homes, starts, stops)
        self.blocks = dict.fromkeys(self.schema.names, layout.blocks)
        self.layouts = dict.fromkeys(self.schema.names, layout)

    def chunk(self, number: int, column: str) -> Any:
        pa, file = require("pyarrow", "arrow"), self.homes[number]
        if self._of_stream[number]:
            stream = b"".join(file.read(start, stop - start) for start, stop in self._spans[number])
            batch = pa.ipc.open_stream(stream).read_next_batch()
        else:
            with file.open() as opened:
                batch = pa.ipc.open_file(opened).get_batch(self.place_of(number)[1])
        return pa.concat_arrays([batch.column(column)])  # A view would keep the other columns.

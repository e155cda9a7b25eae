"""Arrow files, Hugging Face's `save_to_disk` folders, and tables in memory."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from ndload._base.extras import require
from ndload._core.base.errors import FormatError
from ndload.datasets.arrow_columns import Column, dataset_of
from ndload.datasets.arrow_tables import Scan, Table, reading, scan_files
from ndload.datasets.dataset import Dataset
from ndload.datasets.request import Request
from ndload.datasets.storage import File, Storage

SUFFIXES = (".arrow", ".arrows", ".feather", ".ipc")
FILE_MAGIC, STREAM_MAGIC = MAGICS = b"ARROW1", b"\xff\xff\xff\xff"
STREAM_END = STREAM_MAGIC + bytes(4)


def read(request: Request) -> Dataset:
    """Open Arrow files, which are mapped when a row of them is first read."""
    files = files_of(request)
    table = MappedTable(files, scan_files("arrow", files, _scan, request.cache))
    return dataset_of("arrow", table, Column, request.fill)


def files_of(request: Request) -> list[File]:
    """Return the Arrow files that were asked for."""
    paths = [each for path in request.paths for each in _shards(path, request.storage)]
    return request._replace(paths=paths).files(SUFFIXES)


def _shards(path: str, storage: Storage) -> list[str]:
    """Return the files that a `save_to_disk` folder lists. Others in it are caches of `map`."""
    if not storage.is_folder(path):
        return [path]
    if storage.is_file(os.path.join(path, "dataset_dict.json")):
        splits = [os.path.join(path, name) for name in storage.subfolders(path)]
        raise ValueError(f"{path} holds several splits. Open one of {sorted(splits)}")
    if not storage.is_file(state := os.path.join(path, "state.json")):
        return [path]
    with storage.at(state).open() as file:
        try:
            names = [os.path.basename(each["filename"]) for each in json.load(file)["_data_files"]]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise FormatError(f"{state} does not list the data set's files: {error!r}") from None
    if not names:
        raise FormatError(f"{state} lists no files, so the data set is empty")
    return [os.path.join(path, name) for name in names]


def map_batches(file: File) -> tuple[Any, list[Any]]:
    """Return a file's schema and record batches. Unless they are compressed, they view the file."""
    pa = require("pyarrow", "arrow")
    with reading(file), pa.memory_map(file.local_path()) as whole:
        # PyArrow asks the disk for each part that it takes from a map, which here is every batch.
        mapped = pa.BufferReader(whole.read_buffer())
        if mapped.read_at(len(FILE_MAGIC), 0) == FILE_MAGIC:
            reader = pa.ipc.open_file(mapped)
            return reader.schema, [reader.get_batch(i) for i in range(reader.num_record_batches)]
        mapped.seek(0)
        reader = pa.ipc.open_stream(mapped)
        batches = list(reader)
        # PyArrow takes a stream that was cut between two batches for a whole one.
        if mapped.read_at(len(STREAM_END), file.size - len(STREAM_END)) != STREAM_END:
            raise FormatError(f"{file.path} is cut short, or its writer was not closed")
        if mapped.tell() != file.size:
            raise FormatError(f"{file.path} goes on after the end of its Arrow stream")
        return reader.schema, batches


def _scan(file: File) -> Scan:
    schema, batches = map_batches(file)
    return Scan(schema, [[len(batch)] for batch in batches])


class MappedTable(Table):
    """Record batches in files."""

    def __init__(self, files: list[File], scans: list[Scan]) -> None:
        super().__init__(files, scans)
        self._batches: dict[int, list[Any]] = {}

    def chunk(self, number: int, column: str) -> Any:
        file, place = self.place_of(number)
        if file not in self._batches:
            self._batches[file] = map_batches(self.files[file])[1]
        return self._batches[file][place].column(column)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_batches": {}}


class MemoryTable(Table):
    """Record batches that another library holds."""

    def __init__(self, table: Any, schema: Any) -> None:
        self._table, self._batches = table, table.to_batches()
        super().__init__([], [Scan(schema, [[len(batch)] for batch in self._batches])])

    def __reduce__(self) -> tuple[Any, ...]:
        # Hugging Face pickles a mapped table by its path, where its batches would be copied.
        return MemoryTable, (self._table, self.schema)

    def chunk(self, number: int, column: str) -> Any:
        return self._batches[number].column(column)


def _is_hugging_face(source: object, kind: str) -> bool:
    """Whether `source` is of a class of `datasets`, which this does not import."""
    return isinstance(source, getattr(sys.modules.get("datasets"), kind, ()))


def is_table(source: Any) -> bool:
    """Whether `source` is a table of PyArrow, pandas, polars or Hugging Face."""
    if _is_hugging_face(source, "DatasetDict"):
        raise ValueError(f"this DatasetDict holds several splits. Open one of {list(source)}")
    if _is_hugging_face(source, "IterableDataset"):
        raise TypeError("the rows of a streaming data set have no numbers. Open its files instead")
    if _is_hugging_face(source, "Dataset"):
        return True
    return hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns")


def read_table(source: Any, request: Request) -> Dataset:
    """Open what `is_table`. What is Arrow already is not copied."""
    pa = require("pyarrow", "arrow")
    if not _is_hugging_face(source, "Dataset"):
        table = pa.table(source)
        # PyArrow cannot unpickle an empty slice of string views.
        table = pa.Table.from_batches(filter(len, table.to_batches()), table.schema)
        return dataset_of("arrow", MemoryTable(table, table.schema), Column, request.fill)
    if source.format["type"] == "custom":
        raise ValueError(
            "this Dataset has a transform, which ndload would not apply. Store its results with "
            "map(), or drop it with with_format(None)"
        )
    table = MemoryTable(source.data, source.features.arrow_schema)
    data = dataset_of("arrow", table, Column, request.fill)
    # After select, shuffle or filter, `data` still has all rows. No public name gives the chosen
    # ones without a copy of them. If this one goes, the AttributeError says so.
    indices = source._indices
    return data if indices is None else data.select(indices.column(0).to_numpy())

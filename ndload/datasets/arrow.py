"""Arrow files, Hugging Face's `save_to_disk` folders, and tables in memory."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from ndload._base.extras import require
from ndload._core.base.errors import FormatError
from ndload.datasets.arrow_columns import Column, dataset_of
from ndload.datasets.arrow_messages import MARKER, FetchedTable, scan_messages
from ndload.datasets.arrow_tables import FILE_MAGIC, MappedTable, Scan, Table, scan_files
from ndload.datasets.dataset import Dataset
from ndload.datasets.parquet import DecodedColumn
from ndload.datasets.request import Request
from ndload.datasets.spans import sampled_checksum
from ndload.datasets.storage import File, Storage

SUFFIXES = (".arrow", ".arrows", ".feather", ".ipc")
MAGICS = FILE_MAGIC, MARKER
ARGUMENT = "fill"
STATE = "state.json"  # It lists the files of a `save_to_disk` folder.


def read(request: Request) -> Dataset:
    """Open Arrow files, which are mapped when a row of them is first read."""
    files = [file for path in request.paths for file in _files_at(path, request)]
    contents = sampled_checksum(files, request.storage)
    scans = scan_files("arrow", files, scan_messages, request)
    if files[0].is_remote:
        table = FetchedTable(files, scans, request.cache)
        return dataset_of("arrow", table, DecodedColumn, request, contents)
    return dataset_of("arrow", MappedTable(files, scans), Column, request, contents)


def _files_at(path: str, request: Request) -> list[File]:
    """In a `save_to_disk` folder, files that it does not list are caches or an earlier save's."""
    storage = request.storage
    if not storage.is_folder(path):
        return [storage.at(path)]
    if storage.is_file(os.path.join(path, "dataset_dict.json")):
        splits = [os.path.join(path, name) for name in storage.subfolders(path)]
        raise ValueError(f"{path} holds several splits. Open one of {sorted(splits)}")
    if storage.is_file(state := os.path.join(path, STATE)):
        return _listed_in(state, storage)
    found = request._replace(paths=[path]).files(SUFFIXES)
    # The folders inside may be of that kind.
    states = {storage.at(each).path for each in storage.files_in(path) if each.endswith(STATE)}
    states &= set(map(_state_beside, found))
    listed = {file.path for state in states for file in _listed_in(state, storage)}
    return [file for file in found if file.path in listed or _state_beside(file) not in states]


def _state_beside(file: File) -> str:
    return os.path.join(os.path.dirname(file.path), STATE)


def _listed_in(state: str, storage: Storage) -> list[File]:
    try:
        with open(storage.at(state).local_path(), "rb") as file:
            names = [os.path.basename(each["filename"]) for each in json.load(file)["_data_files"]]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise FormatError(f"{state} does not list the data set's files: {error!r}") from None
    if not names:
        raise FormatError(f"{state} lists no files, so the data set is empty")
    return [storage.at(os.path.join(os.path.dirname(state), name)) for name in names]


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
        return dataset_of("arrow", MemoryTable(table, table.schema), Column, request)
    if source.format["type"] == "custom":
        raise ValueError(
            "this Dataset has a transform, which ndload would not apply. Store its results with "
            "map(), or drop it with with_format(None)"
        )
    table = MemoryTable(source.data, source.features.arrow_schema)
    data = dataset_of("arrow", table, Column, request)
    # After select, shuffle or filter, `data` still has all rows. No public name gives the chosen
    # ones without a copy of them. If this one goes, the AttributeError says so.
    indices = source._indices
    return data if indices is None else data.select(indices.column(0).to_numpy())

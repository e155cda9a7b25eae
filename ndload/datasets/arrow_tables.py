"""What Arrow and Parquet share: files of one schema, whose rows lie in chunks."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndload._base.extras import require
from ndload._core.base.errors import FormatError
from ndload.arrays.nested import offsets_of
from ndload.datasets.arrow_values import class_names, form_of
from ndload.datasets.storage import File

if TYPE_CHECKING:
    from ndload.datasets.request import Request

FILE_MAGIC = b"ARROW1"
LFS_POINTER = b"version https://git-lfs"  # A clone has these in place of its large files.
MANY_FILES = 64  # Fewer are scanned in a moment, with no need for the cache.


class Scan(NamedTuple):
    """One file's schema, and for each chunk its number of rows and then any other sizes."""

    schema: Any
    chunks: list[list[int]]


class Table(ABC):
    """The chunks of some files, end to end. It pickles."""

    def __init__(self, files: list[File], scans: list[Scan]) -> None:
        self.files, self.schema = files, scans[0].schema
        #: Where each chunk's rows start, and where the last one's end.
        self.bounds = offsets_of(np.array([chunk[0] for scan in scans for chunk in scan.chunks]))
        self._first_chunks = list(accumulate((len(scan.chunks) for scan in scans), initial=0))

    @abstractmethod
    def chunk(self, number: int, column: str) -> Any:
        """Return one chunk of a column, as an Arrow array."""

    def typed_chunk(self, number: int, column: str) -> Any:
        """Like `chunk`, but one that has only nulls is given the type that other files have."""
        array, kind = self.chunk(number, column), self.schema.field(column).type
        return array.cast(kind) if _gives_way(array.type, kind) else array

    def place_of(self, chunk: int) -> tuple[int, int]:
        """Return the number of a chunk's file, and the chunk's number in that file."""
        file = bisect_right(self._first_chunks, chunk) - 1
        return file, chunk - self._first_chunks[file]

    def where(self, row: int, column: str) -> str:
        """Name a value's file, column and row in that file, for an error."""
        if not self.files:
            return f"column {column!r}, row {row}"
        file, _ = self.place_of(int(np.searchsorted(self.bounds, row, "right")) - 1)
        first_row = self.bounds[self._first_chunks[file]]
        return f"{self.files[file].path}: column {column!r}, row {row - first_row}"


@contextmanager
def reading(place: File | str) -> Iterator[None]:
    """Turn PyArrow's complaints about a file, or a place in one, into a FormatError."""
    try:
        yield
    except (require("pyarrow", "arrow").ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        if isinstance(place, File):
            if place.read(0, len(LFS_POINTER)) == LFS_POINTER:
                advice = "is a Git LFS pointer; fetch the file with `git lfs pull`"
                raise FormatError(f"{place.path} {advice}") from None
            place = place.path
        raise FormatError(f"{place} is damaged or cut short: {error}") from None


def _map_batches(file: File) -> list[Any]:
    """Return a file's record batches. Unless they are compressed, they view the file."""
    pa = require("pyarrow", "arrow")
    with reading(file), pa.memory_map(file.local_path()) as whole:
        # PyArrow asks the disk for each part that it takes from a map, which here is every batch.
        mapped = pa.BufferReader(whole.read_buffer())
        if file.read(0, len(FILE_MAGIC)) != FILE_MAGIC:
            return list(pa.ipc.open_stream(mapped))
        reader = pa.ipc.open_file(mapped)
        return [reader.get_batch(number) for number in range(reader.num_record_batches)]


class MappedTable(Table):
    """Record batches in files."""

    def __init__(self, files: list[File], scans: list[Scan]) -> None:
        super().__init__(files, scans)
        self._batches: dict[int, list[Any]] = {}

    def chunk(self, number: int, column: str) -> Any:
        file, place = self.place_of(number)
        if file not in self._batches:
            self._batches[file] = _map_batches(self.files[file])
        return self._batches[file][place].column(column)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_batches": {}}


def scan_files(
    format: str, files: list[File], scan: Callable[[File], Scan], request: Request
) -> list[Scan]:
    """Return each file's scan, or raise if their schemas differ. Those of many are cached."""
    pa = require("pyarrow", "arrow")

    def scan_all() -> list[Scan]:
        return _alike(files, request.storage.map(scan, files))

    def write(path: str) -> None:
        scans = scan_all()
        with open(path, "w") as file:
            json.dump([scans[0].schema.serialize().hex().decode(), [s.chunks for s in scans]], file)

    if len(files) < MANY_FILES and not files[0].is_remote:
        return scan_all()
    with open(request.cache.entry(f"{format} chunks 2", files, write)) as file:
        schema, chunks = json.load(file)
    schema = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(schema)))
    return [Scan(schema, each) for each in chunks]


def _alike(files: list[File], scans: Iterable[Scan]) -> list[Scan]:
    """Return the scans with one schema: that of the first file that has rows."""
    chunks: list[list[list[int]]] = []
    for file, scan in zip(files, scans, strict=True):
        # Writers guess the types of a table with no rows, and pandas guesses null.
        has_rows = any(chunk[0] for chunk in scan.chunks)
        with reading(file):
            if not chunks or (has_rows and not any(chunks)):
                schema = scan.schema
                origins = dict.fromkeys(_meanings(schema), file)
            elif has_rows and not scan.schema.equals(schema, check_metadata=True):
                schema = _merged(schema, origins, scan.schema, file)
        chunks.append(scan.chunks if has_rows else [])
    return [Scan(schema, each) for each in chunks]


def _merged(schema: Any, origins: dict[str, File], other: Any, file: File) -> Any:
    """Return `schema`, with the types that it lacks from `file`'s. `origins` says who gave each.

    Columns may differ in order and in encoding, but not in what they are read as.
    """
    ours, theirs = _meanings(schema), _meanings(other)
    for name in ours | theirs:
        shared = name in ours and name in theirs
        kinds = [each.field(name).type for each in (schema, other) if shared]
        if ours.get(name) == theirs.get(name) or (shared and _gives_way(kinds[1], kinds[0])):
            continue
        if not (shared and _gives_way(kinds[0], kinds[1])):
            raise FormatError(
                f"the files' schemas differ: column {name!r} is {ours.get(name, 'missing'):.200} "
                f"in {origins.get(name, min(origins.values(), default=file)).path}, but "
                f"{theirs.get(name, 'missing'):.200} in {file.path}"
            )
        schema, origins[name] = schema.set(schema.get_field_index(name), other.field(name)), file
    return schema


def _gives_way(kind: Any, theirs: Any) -> bool:
    """Whether `kind` is that of nulls alone, or of lists of them, which fit `theirs`."""
    while hasattr(kind, "value_field") and hasattr(theirs, "value_field"):
        kind, theirs = kind.value_type, theirs.value_type
    return bool(kind == require("pyarrow", "arrow").null())


def _meanings(schema: Any) -> dict[str, str]:
    meanings = {}
    for name in schema.names:
        form = form_of(schema, name)
        meanings[name] = _spelt(schema.field(name).type) if form.kind == "objects" else form.text
    for name, classes in class_names(schema).items():
        meanings[name] += f" for the classes {classes}"
    return meanings


def _spelt(kind: Any) -> str:
    """Name a type without what pandas and polars differ in, such as the width of its offsets."""
    types = require("pyarrow", "arrow").types
    if types.is_struct(kind):
        fields = (f"{f.name}: {_spelt(f.type)}{'' if f.nullable else ' not null'}" for f in kind)
        return f"struct<{', '.join(fields)}>"
    if types.is_list(kind) or types.is_large_list(kind):
        return f"list<{_spelt(kind.value_type)}>"
    return str(kind).removeprefix("large_").removesuffix("_view")

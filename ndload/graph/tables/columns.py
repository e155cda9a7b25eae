"""The columns of any table, a piece at a time, as ids or as numbers."""

import bisect
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute, csv, parquet

from ndload._base.arrays import as_array
from ndload.datasets.arrow_tables import reading
from ndload.datasets.dataset import Dataset
from ndload.datasets.opening import format_of, open_dataset
from ndload.datasets.storage import LOCAL, expand
from ndload.graph.tables.text import Column, Piece, TextOptions, positions_of, read_text
from ndload.text.chunks import show

PIECE_ROWS = 1 << 16
READ_BYTES = 1 << 20  # Without a buffer size, PyArrow reads a row group's column whole.
NUMBERS = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
GAPS = [*csv.ConvertOptions().null_values, "None", "<NA>", "\\N"]  # The last is that of SQL dumps.


def read_pieces(table: object, chosen: Sequence[Column], options: TextOptions) -> Iterator[Piece]:
    """Yield the chosen columns of files, of a frame, or of what `open_dataset` takes."""
    if wrong := [each for each in chosen if not isinstance(each, str | int | np.integer)]:
        raise TypeError(f"a column is given by its name or position, not as {wrong[0]!r:.60}")
    is_frame = hasattr(table, "__arrow_c_stream__") and hasattr(table, "columns")
    if is_frame or isinstance(table, Mapping):
        yield from _from_frame(table, chosen)
        return
    paths = expand(table) if isinstance(table, str | os.PathLike | list | tuple) else []
    format = format_of(paths[0]) if paths else "other"
    if format not in (None, "parquet"):
        yield from _from_dataset(open_dataset(table), chosen)
        return
    files = []
    for path in paths:  # A folder of Parquet files may hold others too.
        is_folder = os.path.isdir(path)
        files += (
            [f for f in LOCAL.files_in(path) if format_of(f) == format] if is_folder else [path]
        )
    for done, file in enumerate(files):
        pieces = (
            _from_parquet(file, chosen) if format_of(file) else read_text(file, chosen, options)
        )
        for piece in pieces:
            yield piece._replace(progress=(done + piece.progress) / len(files))


def _from_frame(frame: Any, chosen: Sequence[Column]) -> Iterator[Piece]:
    # Other columns are left alone, since Arrow may have no type for them.
    names = list(
        frame if isinstance(frame, Mapping) else getattr(frame, "column_names", frame.columns)
    )
    # Numbers may be names, as in pandas. Then none is a position, or 0 and 1 could be one column.
    are_names = any(each in names for each in chosen if not isinstance(each, str))
    keys = [*map(str, chosen)] if are_names else chosen
    taken = [names[i] for i in positions_of("the table", keys, [*map(str, names)])]
    table = pa.table([_as_arrow(frame[name], name) for name in taken], names=[*map(str, chosen)])
    batches = (batch.columns for batch in table.to_batches(PIECE_ROWS))
    return _numbered("the table", batches, len(table), chosen)


def _as_arrow(column: Any, name: object) -> pa.ChunkedArray:
    if hasattr(column, "to_arrow"):
        column = column.to_arrow()
    elif hasattr(column, "detach"):
        column = as_array(column)
    try:
        return pa.table([column], names=[""])[0]
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise TypeError(
            f"column {name!r} must hold values of one type, as astype(str) makes them: {error}"
        ) from None


def _from_parquet(path: str, chosen: Sequence[Column]) -> Iterator[Piece]:
    with reading(path), parquet.ParquetFile(path, buffer_size=READ_BYTES, pre_buffer=False) as file:
        names = file.schema_arrow.names
        taken = [names[position] for position in positions_of(path, chosen, names)]
        read = file.iter_batches(PIECE_ROWS, columns=list(dict.fromkeys(taken)), use_threads=False)
        batches = ([batch[name] for name in taken] for batch in read)
        yield from _numbered(path, batches, file.metadata.num_rows, chosen)


def _from_dataset(data: Dataset, chosen: Sequence[Column]) -> Iterator[Piece]:
    sources = [data[data.columns[i]] for i in positions_of("the data set", chosen, data.columns)]

    def batches() -> Iterator[list[pa.Array]]:
        for start in range(0, len(data), PIECE_ROWS):
            index = np.arange(start, min(start + PIECE_ROWS, len(data)))
            taken = (source.take(index) for source in sources)
            yield [pa.array(r if getattr(r, "ndim", 2) == 1 else list(r)) for r in taken]

    return _numbered("the data set", batches(), len(data), chosen)


def _numbered(
    name: str, batches: Iterable[list[pa.Array]], total: int, chosen: Sequence[Column]
) -> Iterator[Piece]:
    start = 0
    for columns in batches:
        columns = [c.dictionary_decode() if hasattr(c, "dictionary") else c for c in columns]
        if count := len(columns[0]):

            def place(row: int, start: int = start) -> str:
                return f"{name}, row {start + row}"

            start += count
            yield Piece(columns, chosen, place, start / total, has_types=True)


def is_text(values: pa.Array) -> bool:
    """Whether an Arrow array holds text."""
    return str(values.type) in ("string", "large_string", "string_view")


def find_gaps(values: pa.Array) -> NDArray[np.bool_]:
    """Return a mask of nulls, NaN, and the marks that files have for them, such as NA."""
    gaps = values.is_null(nan_is_null=True)
    if is_text(values):
        gaps = compute.or_(gaps, compute.is_in(values.cast(pa.large_string()), pa.array(GAPS)))
    return np.asarray(gaps)


def id_column(piece: Piece, column: int) -> pa.Array:
    """Return a column as an Arrow array of int64 or, failing that, of large strings."""
    values = piece.columns[column]
    gaps = values.is_null(nan_is_null=True)
    if is_text(values):
        values = values.cast(pa.large_string())
        gaps = compute.or_kleene(gaps, compute.equal(values, ""))
    if gaps.true_count:
        raise piece.error(gaps.index(True).as_py(), column, "the id is missing")
    if any(test(values.type) for test in NUMBERS):
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.int64())
    first = values[0].as_py()
    if isinstance(first, list | dict):
        raise piece.error(0, column, f"an id must be one value, not {values.type}")
    if isinstance(first, bytes | uuid.UUID):
        values = pa.array([v.hex() if isinstance(v, bytes) else str(v) for v in values.to_pylist()])
    return values.cast(pa.large_string())


def value_column(piece: Piece, column: int, *, keeps_text: bool = False) -> NDArray[Any]:
    """Return a column as numbers or dates. Lists of one length become the rows of a matrix."""
    values = piece.columns[column]
    count = len(values)
    # First, since gaps are far quicker to find among numbers.
    if is_text(values) and not (keeps_text and piece.has_types):
        values, count = _parse(values.cast(pa.large_string()))
    if (gaps := find_gaps(values)).any():
        raise piece.error(int(gaps.argmax()), column, "the value is missing")
    if count < len(values) and not keeps_text:
        problem = "is not a number such as 4.5, or a date such as 2024-01-31, like any above it"
        raise piece.error(count, column, f"{show(values[count].as_py())} {problem}")
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.float64())
    if not hasattr(values, "value_lengths") or is_text(values):
        return np.asarray(values)
    lengths = np.asarray(compute.list_value_length(values))
    if (uneven := lengths != lengths[:1]).any():
        raise piece.error(int(uneven.argmax()), column, "the lists differ in length")
    return np.asarray(values.flatten()).reshape(len(values), lengths.max(initial=0))


def _parse(texts: pa.Array) -> tuple[pa.Array, int]:
    """Return numbers or dates, and their count; or `texts`, and how many of the first parse."""
    dates = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]

    def parsed(count: int) -> pa.Array | None:
        for kind in pa.int64(), pa.float64(), pa.bool_(), *dates:
            with suppress(pa.ArrowInvalid):
                texts[: min(count, 8)].cast(kind)  # A cast that fails is slow, so try a few first.
                return texts[:count].cast(kind)
        return None

    if (values := parsed(len(texts))) is not None:
        return values, len(texts)
    return texts, bisect.bisect(range(len(texts)), False, key=lambda i: parsed(i + 1) is None)

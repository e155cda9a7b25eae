"""CSV files of numbers, as people save them.

A kernel reads the numbers. It finds the fields by itself if each is on one line and has no quote
within it, which is twice as fast. PyArrow splits any other chunk into fields first.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndload._base.casts import cast_scalar
from ndload._base.extras import require
from ndload._base.threads import map_in_threads
from ndload._core.base.errors import FormatError
from ndload._core.base.pool import Pool
from ndload._core.tables.csv_values import BLANK, RowReader, is_missing
from ndload.text.chunks import Chunk, Path, read_chunks, rounding_problem, show
from ndload.text.spill import collect

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.tables.csv_layout import CSVLayout


class CSVOptions(NamedTuple):
    """How to read a file. `CSVIter` documents these."""

    dtype: np.dtype[Any] = np.dtype(np.float32)
    columns: Sequence[int | str] | None = None
    label_columns: Sequence[int | str] | None = ()  # None, here or above, means all others.
    classes: Sequence[str] | None = None
    delimiter: str | None = None
    decimal: str = "."
    header: bool | None = None
    skip_rows: int = 0
    fill_value: float | None = None
    memory_limit: int | None = None
    exact: bool = False  # Whether it is an error if float32 changes the whole part of a number.


def read_csv(path: Path, options: CSVOptions) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the data columns and the label columns of a file or folder, as two matrices."""
    _check(options)
    pool = Pool()

    def parse(job: tuple[Chunk, CSVLayout]) -> tuple[float, Sequence[NDArray[Any]]]:
        chunk, layout = job
        rows = _parse(chunk, layout, options, pool)
        return chunk.progress, (rows[:, : layout.num_data], rows[:, layout.num_data :])

    arrays = collect(map_in_threads(parse, _jobs(path, options)), options.memory_limit)
    if not arrays or not len(arrays[0]):
        raise FormatError(f"{path}: the file has no rows of data")
    return arrays[0], arrays[1]


def _check(options: CSVOptions) -> None:
    dtype, fill = options.dtype, options.fill_value
    if dtype not in (np.float32, np.float64, np.int32, np.int64):
        raise ValueError(f"dtype must be float32, float64, int32 or int64, not {dtype}")
    if options.decimal not in (".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {options.decimal!r}")
    if not isinstance(options.header, bool | None):
        raise TypeError(f"header must be True, False or None, not {options.header!r}")
    if fill is None:
        return
    if isinstance(fill, str):
        raise TypeError(f"fill_value is the number that stands in for a missing one, not {fill!r}")
    cast_scalar(fill, dtype, "fill_value")


def _jobs(path: Path, options: CSVOptions) -> Iterator[tuple[Chunk, CSVLayout]]:
    """Yield the chunks of data. Each file of a folder has its own header."""
    from ndload.tables.csv_layout import find_layout

    first: tuple[str, CSVLayout] | None = None
    for file, chunks in itertools.groupby(read_chunks(path, quoted=True), lambda c: c.path):
        layout = None
        for chunk in chunks:
            chunk = chunk.from_line(options.skip_rows + 1)
            if layout is None:
                if (layout := find_layout(chunk, options)) is None:
                    continue
                chunk = chunk.from_line(layout.first_line)
                if first and not layout.matches(first[1]):
                    raise FormatError(f"{file}: the columns differ from those of {first[0]}")
                first = first or (file, layout)
            if chunk.text:
                yield chunk, layout


def _parse(chunk: Chunk, layout: CSVLayout, options: CSVOptions, pool: Pool) -> NDArray[Any]:
    # Blank lines must not multiply the width: every row has a delimiter or line end per column.
    most = min(chunk.num_lines, len(chunk.text) // len(layout.places) + 1)
    out = pool.empty((most, layout.num_data + layout.num_labels), options.dtype)
    fill = options.fill_value
    reader = RowReader(
        layout.places,
        layout.num_data,
        [name.encode() for name in options.classes or ()],
        ord(options.decimal),
        int(fill) if fill is not None and options.dtype.kind == "i" else fill,
        options.exact,
        chunk.first_line <= layout.first_line,
    )
    delimiter = 0 if layout.delimiter == " " else ord(layout.delimiter)
    if (result := reader.read_lines(chunk.text, delimiter, out)) is None:
        columns = _split(chunk, layout)
        buffers = [tuple(column.buffers()[1:]) for column in columns]
        result = reader.read_columns(buffers, out[: len(columns[0])])
    count, fault = result
    if fault is not None:
        raise _value_error(chunk, layout, options, count, fault)
    return out[:count]


def _split(chunk: Chunk, layout: CSVLayout) -> list[Any]:
    """Return the chunk's columns as Arrow arrays of bytes."""
    if b'"' not in chunk.text:  # Then a row is damaged, and it takes no extra to say which.
        _check_widths(chunk, layout)
    arrow, csv = require("pyarrow", "csv"), require("pyarrow.csv", "csv")
    names = [str(i) for i in range(len(layout.places))]
    blanks = " \t" + layout.delimiter
    # Arrow cannot pass a row that is not UTF-8 to the handler, and such bytes are never numbers.
    text = chunk.text if chunk.text.isascii() else chunk.text.decode(errors="replace").encode()
    if layout.delimiter == " ":  # Arrow takes each space of a run for a delimiter.
        lines = re.sub(rb"[ \t]+", b" ", text).splitlines()
        text = b"".join(line.strip(b" ") + b"\n" for line in lines)
    try:
        table = csv.read_csv(
            arrow.BufferReader(text),
            csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip(blanks) else "skip",
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, arrow.binary())),
        )
    except arrow.ArrowInvalid as error:
        _check_widths(chunk, layout)
        raise chunk.error(0, f"not valid CSV from here on: {str(error)[:200]!r}") from None
    return [column.combine_chunks() for column in table.columns]


def _check_widths(chunk: Chunk, layout: CSVLayout) -> None:
    width = len(layout.places)
    for line, fields in _rows(chunk, layout):
        if len(fields) != width:
            raise FormatError(
                f"{chunk.path}, line {line}, column {min(len(fields), width) + 1}: the row has "
                f"{len(fields)} fields, but others have {width}, separated by {layout.delimiter!r}"
            ) from None


def _rows(chunk: Chunk, layout: CSVLayout) -> Iterator[tuple[int, list[str]]]:
    """Split the chunk again with line numbers, which Arrow does not keep, to report an error."""
    from ndload.text import sniff

    lines = enumerate(map(sniff.decode, chunk.lines()), chunk.first_line)
    return sniff.split(chunk.path, lines, layout.delimiter)


def _value_error(
    chunk: Chunk, layout: CSVLayout, options: CSVOptions, row: int, column: int
) -> FormatError:
    from ndload.text import sniff

    line, fields = next(itertools.islice(_rows(chunk, layout), row, None), (chunk.first_line, []))
    if column < 0:
        return FormatError(
            f"{chunk.path}, line {line}: {show(', '.join(fields[:20]))} has text and no number, as "
            "units, names and notes have, so fill_value does not apply. Remove the line"
            + (f", or pass skip_rows={line}." if line == layout.first_line else ".")
        )
    field = "".join(fields[column : column + 1])
    is_label = layout.places[column] >= layout.num_data
    if layout.places[column] == BLANK:
        problem = f"{show(field)} stands in a column that is empty in the first rows"
    elif is_label and options.classes and not is_missing(field):
        problem = f"{show(field)} is not one of the classes"
    elif is_missing(field):
        problem = f"the value is missing ({show(field)}). Pass fill_value to stand in for it."
    elif options.exact and re.fullmatch(rf"[-+]?\d{{8,}}[\d{options.decimal}eE+-]*", field):
        problem = rounding_problem(field)
    else:
        problem = f"{show(field)} cannot be read as {options.dtype}."
        if sniff.is_number(field) and "," in field:
            problem += " Pass decimal=',' if that is a decimal comma; thousands take no separator."
        elif (
            line == layout.first_line
            and any(layout.names)
            and not any(map(sniff.is_number, fields))
        ):
            problem += f" If the line holds units, remove it or pass skip_rows={line}."
        elif not re.search(r"\d", field):
            problem += " Name the `classes`." if is_label else " Choose the `columns` of numbers."
        if line == layout.first_line and not any(layout.names):
            problem += " If the line is not data, pass header=True or skip_rows."
    return FormatError(f"{chunk.path}, line {line}, {layout.describe(column)}: {problem}")

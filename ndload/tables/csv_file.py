"""CSV files of numbers, as people save them."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ndload._base.arguments import one_of
from ndload._base.casts import cast_scalar
from ndload._base.threads import map_in_threads
from ndload._core.base.errors import FormatError
from ndload._core.base.pool import Pool
from ndload._core.tables.csv_values import BLANK, RowReader, is_missing
from ndload.tables.csv_layout import CSVLayout, CSVOptions, find_layout
from ndload.text.chunks import Chunk, Path, read_chunks, rounding_problem, show
from ndload.text.rows import is_number, numbered_lines, split
from ndload.text.spill import Piece, collect

Fault = tuple[str, int, int]  # Its kind, the offset of its row, and its column.


def read_csv(path: Path, options: CSVOptions) -> tuple[NDArray[np.number], NDArray[np.number]]:
    """Return the data columns and the label columns of a file or folder, as two matrices."""
    _check(options)
    pool = Pool()
    number = int if options.dtype.kind == "i" else float
    given = options.fill_value, options.label_fill_value
    fills = tuple(None if fill is None else number(fill) for fill in given)
    empty_rows = options.empty_rows or ("skip" if fills == (None, None) else "refuse")
    names, classes = _class_table(options.classes or ())
    settings = names, classes, ord(options.decimal), fills, options.exact, empty_rows

    def parse(job: tuple[Chunk, CSVLayout]) -> Piece:
        chunk, layout = job
        # Blank lines must not multiply the width: every row has a delimiter or line end per column.
        most = min(chunk.num_lines, len(chunk.text) // len(layout.places) + 1)
        rows = pool.empty((most, layout.num_data + layout.num_labels), options.dtype)
        at_top = chunk.first_line <= layout.first_line
        reader = RowReader(layout.places, layout.num_data, at_top, *settings)
        delimiter = 0 if layout.delimiter == " " else ord(layout.delimiter)
        count, fault = reader.read(chunk.text, delimiter, rows)
        if fault:
            raise _explain(chunk, layout, options, fault, is_first=at_top and count == 0)
        return chunk.progress, (rows[:count, : layout.num_data], rows[:count, layout.num_data :])

    arrays = collect(map_in_threads(parse, _jobs(path, options)), options.memory_limit)
    if not arrays or not len(arrays[0]):
        raise FormatError(f"{path}: the file has no rows of data")
    return arrays[0], arrays[1]


def _check(options: CSVOptions) -> None:
    dtype = options.dtype
    if dtype not in (np.float32, np.float64, np.int32, np.int64):
        raise ValueError(f"dtype must be float32, float64, int32 or int64, not {dtype}")
    one_of("decimal", options.decimal, Literal[".", ","])
    one_of("empty_rows", options.empty_rows, Literal["skip", "fill", None])
    if not isinstance(options.header, bool | None):
        raise TypeError(f"header must be True, False or None, not {options.header!r}")
    for name in "fill_value", "label_fill_value":
        if (fill := getattr(options, name)) is not None:
            cast_scalar(fill, dtype, name)


def _class_table(classes: Sequence[str]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the names as `RowReader` searches them, and the class of each."""
    # Fields are compared as they are written, and between quotes a quote is doubled.
    numbers = {name.replace('"', '""').encode(): i for i, name in enumerate(classes)}
    numbers |= {name.encode(): i for i, name in enumerate(classes)}
    names, width = sorted(numbers), max(map(len, numbers), default=0) + 1
    table = np.array(names, f"S{width}").view(np.uint8).reshape(-1, width)
    return table, np.array([numbers[name] for name in names], np.int64)


def _jobs(path: Path, options: CSVOptions) -> Iterator[tuple[Chunk, CSVLayout]]:
    """Yield the chunks of data. Each file of a folder has its own header."""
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


def _explain(
    chunk: Chunk, layout: CSVLayout, options: CSVOptions, fault: Fault, is_first: bool
) -> FormatError:
    """Return the error for a fault of `RowReader`. `is_first` says that no data precedes it."""
    kind, offset, column = fault
    line = chunk.line_at(offset)
    row = next(split(chunk.path, numbered_lines(chunk.from_line(line)), layout.delimiter), None)
    fields = row.fields if row and row.line == line else [""] * len(layout.places)
    if kind == "value":
        problem = _value_problem(layout, options, fields, column, line if is_first else None)
        return FormatError(f"{chunk.path}, line {line}, {layout.describe(column)}: {problem}")
    if kind == "empty":
        return chunk.error(
            offset,
            "every field is empty, so this may be a spacer or a sample whose values are missing. "
            "Pass empty_rows='skip' or empty_rows='fill'.",
        )
    if kind == "text":
        return chunk.error(
            offset,
            f"{show(', '.join(fields[:20]))} has text and no number, as units, names and notes "
            "have, so fill_value does not apply. Remove the line"
            + (f", or pass skip_rows={line}." if is_first else "."),
        )
    width = len(layout.places)
    if len(fields) == width:
        return chunk.error(offset, "a quote is opened and never closed")
    return FormatError(
        f"{chunk.path}, line {line}, column {min(len(fields), width) + 1}: the row has "
        f"{len(fields)} fields, but others have {width}, separated by {layout.delimiter!r}"
    )


def _value_problem(
    layout: CSVLayout, options: CSVOptions, fields: list[str], column: int, top_line: int | None
) -> str:
    """Why a field cannot be read. `top_line` is the row's line, if it is the first of the data."""
    field = fields[column] if column < len(fields) else ""
    is_label = layout.places[column] >= layout.num_data
    if layout.places[column] == BLANK:
        return f"{show(field)} stands in a column that is empty in the first rows"
    if is_label and options.classes and is_missing(field):
        return (
            f"the class is missing ({show(field)}), and fill_value does not stand in for one. "
            f"Remove the row, or add {show(field)} to the classes."
        )
    if is_label and options.classes:
        return f"{show(field)} is not one of the classes"
    if is_label and is_missing(field):
        return (
            f"the label is missing ({show(field)}). Remove the row, or pass a label_fill_value "
            "that your loss ignores, such as -100."
        )
    if is_missing(field):
        return f"the value is missing ({show(field)}). Pass fill_value to stand in for it."
    number = rf"[-+]?(?=.{{8}})\d*[{options.decimal}]?\d+(e[-+]?[0-2]?\d)?"
    if options.exact and re.fullmatch(number, field, re.I | re.A):
        return rounding_problem(field)
    problem = f"{show(field)} cannot be read as {options.dtype}."
    if is_number(field) and "," in field:
        problem += " Pass decimal=',' if that is a decimal comma; thousands take no separator."
    elif top_line and any(layout.names) and not any(map(is_number, fields)):
        problem += f" If the line holds units, remove it or pass skip_rows={top_line}."
    elif not re.search(r"\d", field):
        problem += " Name the `classes`." if is_label else " Choose the `columns` of numbers."
    if top_line and not any(layout.names):
        problem += " If the line is not data, pass header=True or skip_rows."
    return problem

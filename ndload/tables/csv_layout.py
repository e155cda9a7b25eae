"""Works out from its first lines how a CSV file is written, and which columns to take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ndload._core.base.errors import FormatError
from ndload._core.tables.csv_values import BLANK, SKIP, is_missing
from ndload._core.text.lines import is_comment
from ndload.text.chunks import Chunk, show
from ndload.text.header import Content, find_columns, find_head, heading_or_data
from ndload.text.rows import Row, choose_delimiter, first_lines, is_number, split, usual_width


class CSVOptions(NamedTuple):
    """How to read a file. `CSVIter` documents these."""

    dtype: np.dtype[Any] = np.dtype(np.float32)
    columns: Sequence[int | str] | None = None
    label_columns: Sequence[int | str] | None = ()  # None, here or above, means all others.
    classes: Sequence[str] | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] = "."
    header: bool | None = None
    skip_rows: int = 0
    fill_value: float | None = None
    label_fill_value: float | None = None
    empty_rows: Literal["skip", "fill"] | None = None
    memory_limit: int | None = None
    exact: bool = False  # Whether it is an error if float32 changes the whole part of a number.


class CSVLayout(NamedTuple):
    first_line: int
    delimiter: str
    names: list[str]  # One for each column; empty where there is none.
    places: NDArray[np.int64]  # For each column, its place in a row of the result, SKIP or BLANK.
    num_data: int  # The result has this many data columns, and then the labels.
    num_labels: int

    def describe(self, column: int) -> str:
        name = self.names[column]
        return f"column {column + 1}" + (f" ({show(name)})" if name else "")

    def matches(self, other: CSVLayout) -> bool:
        """Whether both take as many columns, with the same names if both have names."""
        ours, theirs = self._taken_names(), other._taken_names()
        if any(ours) and any(theirs):
            return ours == theirs
        return len(ours) == len(theirs)

    def _taken_names(self) -> list[str]:
        return [self.names[c].casefold() for c in self.places.argsort() if self.places[c] >= 0]


def find_layout(chunk: Chunk, options: CSVOptions) -> CSVLayout | None:
    """Return None if the chunk has only blank lines."""
    lines = first_lines(chunk)
    delimiter = choose_delimiter(
        chunk.path, [line for line in lines if not line[1].startswith("#")], options.delimiter
    )
    if delimiter == options.decimal:
        if options.delimiter is not None:
            raise ValueError(f"{delimiter!r} cannot be both the delimiter and the decimal mark")
        delimiter = ";"  # There is one column.
    rows = list(split(chunk.path, lines, delimiter))
    if not rows:
        return None
    header, body = _divide(chunk.path, rows, options)
    width = usual_width(body or rows)
    names = _column_names(chunk.path, header, body, width)

    # A trailing delimiter adds no column, and nor does the row index that data frames write.
    places = np.full(width, SKIP, np.int64)
    plain = list(range(width))
    if width > 1 and not names[-1] and not any(row.fields[-1] for row in body):
        places[plain.pop()] = BLANK
    if any(names) and not names[0]:
        plain.pop(0)
    data = _positions(chunk.path, options.columns or (), names)
    labels = _positions(chunk.path, options.label_columns or (), names)
    taken = {*data, *labels}
    if len(taken) < len(data) + len(labels):
        raise FormatError(f"{chunk.path}: one of the {width} columns is chosen more than once")
    others = [column for column in plain if column not in taken]
    if options.columns is None:
        data = others
    elif options.label_columns is None:
        labels = others
    if not data and (options.columns is None or not labels):
        raise FormatError(f"{chunk.path}: none of the {width} columns is left for the data")
    places[data + labels] = np.arange(len(data) + len(labels))

    # The data starts right below the headings, since its first rows may be empty ones.
    headings = rows[: len(rows) - len(body)]
    first_line = headings[-1].last_line + 1 if headings else chunk.first_line
    layout = CSVLayout(first_line, delimiter, names, places, len(data), len(labels))
    if options.fill_value is not None:
        _refuse_text_columns(chunk.path, layout, body, data)
    if options.label_fill_value is not None and not options.classes:
        _refuse_text_columns(chunk.path, layout, body, labels)
    return layout


def _divide(path: str, rows: list[Row], options: CSVOptions) -> tuple[Row | None, list[Row]]:
    """Return the row that names the columns, if there is one, and the rows of data."""
    if options.header is False:
        return None, rows
    chosen = [*(options.columns or ()), *(options.label_columns or ())]
    wanted = [name for name in chosen if isinstance(name, str)]
    content = Content(wanted, options.classes or (), is_counted=options.columns == ())
    plain = [row for row in rows if not _is_comment(row)]
    head = find_head(plain, None, content)
    if head.in_doubt and options.header is None and not content.wanted:
        raise heading_or_data(path, head.data[0])
    if head.header is not None:
        return head.header, rows[rows.index(head.header) + 1 :]
    start = rows.index(head.data[0]) if head.data else len(rows)
    if start and plain and _is_comment(comment := rows[start - 1]):  # NumPy's header is one.
        width = usual_width(plain)
        if len(comment.fields) == width + 1 and comment.fields[0] == "#":
            comment = comment._replace(fields=comment.fields[1:])
        if len(comment.fields) == width:
            return comment, rows[start:]
    if options.header and head.data:
        return rows[start], rows[start + 1 :]
    return None, rows[start:]


def _is_comment(row: Row) -> bool:
    return row.fields[0].startswith("#") and is_comment(row.fields[0].encode())


def _name(field: str) -> str:
    return field.removeprefix("#").strip(' "') or field


def _column_names(path: str, header: Row | None, body: list[Row], width: int) -> list[str]:
    if header is None:
        return [""] * width
    names = [_name(field) for field in header.fields]
    lacks_trailing = len(names) == width - 1 and not any(row.fields[-1] for row in body)
    if any(names[width:]) or (len(names) < width and not lacks_trailing):
        raise FormatError(
            f"{path}, line {header.line}: the header has {len(names)} names, but rows have {width} "
            f"fields. If it is not a header, pass skip_rows={header.line}."
        )
    return [*names, ""][:width]


def _positions(path: str, columns: Sequence[int | str], names: list[str]) -> list[int]:
    positions = find_columns(path, columns, names) if columns else []
    for position in positions:
        if not -len(names) <= position < len(names):
            raise FormatError(f"{path}: no column {position}; there are {len(names)}, from 0 on")
    return [position % len(names) for position in positions]


def _refuse_text_columns(path: str, layout: CSVLayout, body: list[Row], columns: list[int]) -> None:
    """Stop a fill value from standing in for a whole column of text."""
    rows = [row for row in body if len(row.fields) == len(layout.names)]
    for column in columns:
        if rows and is_number(rows[0].fields[column]):
            continue
        fields = [row.fields[column] for row in rows]
        words = [f for f in fields if not is_missing(f) and f.lower() not in ("true", "false")]
        # One word, a few times, may be this file's mark for a missing value.
        is_mark = len(set(words)) < 2 and len(words) < max(2, min(20, len(rows)))
        if not is_mark and not any(map(is_number, words)):
            raise FormatError(
                f"{path}, line {rows[fields.index(words[0])].line}, {layout.describe(column)}: "
                f"the column holds text, such as {show(words[0])}. Leave it out of `columns`."
            )

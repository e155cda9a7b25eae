"""Works out from its first lines how a CSV file is written, and which columns to take."""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ndload._core.base.errors import FormatError
from ndload._core.tables.csv_values import BLANK, SKIP, is_missing
from ndload._core.text.lines import is_comment
from ndload.text import sniff
from ndload.text.chunks import Chunk, show

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.tables.csv_file import CSVOptions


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
        ours, theirs = (
            [each.names[c].casefold() for c in each.places.argsort() if each.places[c] >= 0]
            for each in (self, other)
        )
        return len(ours) == len(theirs) and (ours == theirs or not (any(ours) and any(theirs)))


def find_layout(chunk: Chunk, options: CSVOptions) -> CSVLayout | None:
    """Return None if the chunk has only blank lines."""
    lines = sniff.first_lines(chunk)
    delimiter = sniff.choose_delimiter(
        [line for line in lines if not line[1].startswith("#")], options.delimiter
    )
    if delimiter == options.decimal:
        if options.delimiter is not None:
            raise ValueError(f"{delimiter!r} cannot be both the delimiter and the decimal mark")
        delimiter = ";"  # There is one column.
    rows = list(sniff.split(chunk.path, lines, delimiter))
    if not rows:
        return None
    start, header = _find_header(chunk.path, rows, options)
    body = rows[start:]
    width = sniff.usual_width(body or rows)
    names = _column_names(chunk.path, header, body, width)

    # A trailing delimiter adds no column, and nor does the row index that data frames write.
    places = np.full(width, SKIP, np.int64)
    trailing = width > 1 and not names[-1] and not any(row.fields[-1] for row in body)
    if trailing:
        places[-1] = BLANK
    indexed = header is not None and not names[0] and any(names)
    data = _positions(chunk.path, options.columns or (), names)
    labels = _positions(chunk.path, options.label_columns or (), names)
    taken = {*data, *labels}
    if len(taken) < len(data) + len(labels):
        raise FormatError(f"{chunk.path}: one of the {width} columns is chosen more than once")
    others = [*itertools.filterfalse(taken.__contains__, range(indexed, width - trailing))]
    if options.columns is None:
        data = others
    elif options.label_columns is None:
        labels = others
    if not (data if options.columns is None else data + labels):
        raise FormatError(f"{chunk.path}: none of the {width} columns is left for the data")
    places[data + labels] = np.arange(len(data) + len(labels))

    first_line = body[0].line if body else lines[-1][0] + 1
    layout = CSVLayout(first_line, delimiter, names, places, len(data), len(labels))
    if options.fill_value is not None:
        _refuse_text_columns(chunk.path, layout, body, data if options.classes else data + labels)
    return layout


def _is_value(field: str, options: CSVOptions) -> bool:
    return (
        sniff.is_number(field)
        or (field != "" and is_missing(field))
        or field.lower() in ("true", "false")
        or field in (options.classes or ())
    )


def _find_header(
    path: str, rows: list[sniff.Row], options: CSVOptions
) -> tuple[int, sniff.Row | None]:
    """Return how many rows come before the data, and the one that names the columns."""
    chosen = [*(options.columns or ()), *(options.label_columns or ())]
    wanted = {column.casefold() for column in chosen if isinstance(column, str)}
    if options.header is False:
        return 0, None
    width = sniff.usual_width(rows)
    for i, row in enumerate(rows):
        if (
            wanted
            and len(row.fields) >= width
            and wanted <= {_name(f).casefold() for f in row.fields}
        ):
            return i + 1, row

    comment = None  # NumPy writes the names as a comment.
    for i, row in enumerate(rows):
        fields = row.fields
        if fields[0].startswith("#") and is_comment(fields[0].encode()):
            names = fields[fields[0] == "#" and len(fields) > width :]
            comment = row._replace(fields=names) if len(names) == width else None
            continue
        has_values = any(_is_value(field, options) for field in fields)
        if (
            not has_values
            and options.header is None
            and _may_lack_values(fields, rows[i + 1 :], options)
        ):
            raise FormatError(
                f"{path}, line {row.line}: {show(', '.join(fields[:20]))} may be a heading, or a "
                f"sample whose numbers are missing. Pass skip_rows={row.line} or header=False."
            )
        if not has_values and _is_title(fields, rows[i + 1 :], width, options):
            continue
        # A row of words is a header, unless all are mistyped numbers, such as 5x.
        wordy = not has_values and any(field and not field[0].isdigit() for field in fields)
        if wordy or (options.header and not comment):
            return i + 1, row
        if options.header is None and _has_odd_names(path, row, rows[i + 1 :], options):
            return i + 1, row
        return i, comment
    return len(rows), None


def _may_lack_values(fields: list[str], below: list[sniff.Row], options: CSVOptions) -> bool:
    """Whether a row has words only where the data has text, and gaps where it has numbers."""
    if not below or len(below[0].fields) != len(fields) or is_missing(fields[0]):
        return False
    under = [_is_value(field, options) for field in below[0].fields]
    return any(under) and under == [is_missing(field) for field in fields]


def _is_title(fields: list[str], below: list[sniff.Row], width: int, options: CSVOptions) -> bool:
    """Whether a row without values stands above the header, or is too short to be one."""
    filled = sum(map(bool, fields))
    if not below or fields[0].startswith("sep="):
        return bool(below)
    if len(below[0].fields) > 1 and filled == 1 and fields[0] and any(below[0].fields[1:]):
        return not all(word[0].isdigit() for word in fields[0].split())
    named = not any(_is_value(field, options) for field in below[0].fields)
    return named and (len(fields) != width or (width == 1 and " " in fields[0]))


def _has_odd_names(path: str, row: sniff.Row, below: list[sniff.Row], options: CSVOptions) -> bool:
    """Whether a row with values in it is a header all the same. Raise if it could be either."""
    fields = row.fields
    if not below:
        return False
    if sniff.counts_columns(fields):  # A data frame without column names.
        if not fields[0]:
            return below[0].fields[0] == "0"  # The row index.
        if len(fields) > 1:
            doubtful = not _counts_on(below[0].fields)
        else:  # Many a column of labels starts with 0. Data frames write no float so plainly.
            rest = [other.fields[0] for other in below if other.fields[0]]
            doubtful = len(rest) > 1 and not any(field.lstrip("-").isdigit() for field in rest)
    else:
        doubtful = any(
            not _is_value(field, options) and _holds_numbers(below, column)
            for column, field in enumerate(fields)
            if field[:1].isalpha()
        )
        if doubtful and not any(map(sniff.is_number, fields)):
            return True  # One name reads as a value, such as Na for sodium.
        doubtful |= _counts_years(fields) and not _counts_years(below[0].fields)
    if doubtful:
        raise FormatError(
            f"{path}, line {row.line}: {show(', '.join(fields[:20]))} may be data or the names of "
            "the columns. Pass header=False or header=True."
        )
    return False


def _holds_numbers(rows: list[sniff.Row], column: int) -> bool:
    fields = [field for row in rows for field in row.fields[column : column + 1]]
    present = [field for field in fields if not is_missing(field)]
    return bool(present) and all(map(sniff.is_number, present))


def _counts_on(fields: list[str]) -> bool:
    """Whether these are consecutive integers above 0, as in the second row of an `arange`."""
    return bool(re.fullmatch("[1-9][0-9]{0,17}", fields[0])) and all(
        field == str(number) for number, field in enumerate(fields, int(fields[0]))
    )


def _counts_years(fields: list[str]) -> bool:
    numbers = [field for field in fields[:32] if sniff.is_number(field)]
    if len(numbers) < 2 or not re.fullmatch(r"(19|20)[0-9][0-9]", numbers[0]):
        return False
    return all(number == str(year) for year, number in enumerate(numbers, int(numbers[0])))


def _name(field: str) -> str:
    return field.removeprefix("#").strip(' "') or field


def _column_names(
    path: str, header: sniff.Row | None, body: list[sniff.Row], width: int
) -> list[str]:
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
    by_name: dict[str, list[int]] = {}
    for position, name in enumerate(names if columns else ()):
        by_name.setdefault(name, []).append(position)
    positions = []
    for column in columns:
        if not isinstance(column, str):
            if not -len(names) <= operator.index(column) < len(names):
                raise FormatError(f"{path}: no column {column}; there are {len(names)}, from 0 on")
            positions.append(column % len(names))
            continue
        # Letter case counts only where it tells two names apart.
        found = by_name.get(column) or [
            i for i, name in enumerate(names) if name.casefold() == column.casefold()
        ]
        if len(found) != 1:
            listed = ", ".join(map(show, names[:20])) + ", ..." * (len(names) > 20)
            raise FormatError(
                f"{path}: {len(found) or 'no'} columns are named {show(column)}. "
                + (f"The header has {listed}." if any(names) else "The file has no header.")
            )
        positions += found
    return positions


def _refuse_text_columns(
    path: str, layout: CSVLayout, body: list[sniff.Row], columns: list[int]
) -> None:
    """Stop a fill value from standing in for a whole column of text."""
    rows = [row for row in body if len(row.fields) == len(layout.names)]
    for column in columns:
        if rows and sniff.is_number(rows[0].fields[column]):
            continue
        fields = [row.fields[column] for row in rows]
        words = [f for f in fields if not is_missing(f) and f.lower() not in ("true", "false")]
        # One word, a few times, may be this file's mark for a missing value.
        is_mark = len(set(words)) < 2 and len(words) < max(2, min(20, len(rows)))
        if not is_mark and not any(map(sniff.is_number, words)):
            raise FormatError(
                f"{path}, line {rows[fields.index(words[0])].line}, {layout.describe(column)}: "
                f"the column holds text, such as {show(words[0])}. Leave it out of `columns`."
            )

"""Tells the titles and the header at the top of a table from its data."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ndload._core.base.errors import FormatError
from ndload._core.tables.csv_values import is_missing
from ndload.text.chunks import show
from ndload.text.rows import Row, is_number, usual_width


class Head(NamedTuple):
    """The first rows of a table, less its titles."""

    header: Row | None
    data: list[Row]
    in_doubt: bool = False  # Whether the first row of data could as well be a heading.


class Content(NamedTuple):
    """What a reader knows of the rows that it expects."""

    wanted: Collection[str] = ()  # Names that the header must have.
    classes: Collection[str] = ()  # Words that are values.
    # Given where rows hold ids, which may be words: the usual names of such columns.
    id_names: re.Pattern[str] | None = None
    is_counted: bool = False  # Whether a row too many would be noticed, as among labels.

    def is_value(self, field: str) -> bool:
        if is_number(field) or field in self.classes or field.lower() in ("true", "false"):
            return True
        return field != "" and is_missing(field)

    def has_values(self, fields: list[str]) -> bool:
        return any(map(self.is_value, fields))


def find_head(rows: list[Row], header: bool | None, content: Content) -> Head:
    """Divide the first rows of a table. `header` says whether it has one, if the user knows."""
    if header is False or not rows:
        return Head(None, rows)
    width = usual_width(rows)
    if wanted := {name.casefold() for name in content.wanted}:
        for i, row in enumerate(rows):
            # A header may be one name short, since R leaves out that of its index.
            if len(row.fields) >= width - 1 and wanted <= {f.casefold() for f in row.fields}:
                return Head(row, rows[i + 1 :])
    start = 0
    while start < len(rows) - 1 and _is_title(rows[start], rows[start + 1 :], width, content):
        start += 1
    first, below = rows[start], rows[start + 1 :]
    is_header = header or _is_header(first, below, content)
    if is_header:
        return Head(first, below)
    if start and any(rows[start - 1].fields[1:]) and not all(map(is_number, first.fields[:2])):
        return Head(None, rows[start - 1 :], in_doubt=True)  # Words above words, only more.
    return Head(None, rows[start:], in_doubt=is_header is None)


def heading_or_data(path: object, row: Row) -> FormatError:
    """The error for a first row that could be either."""
    return FormatError(
        f"{path}, line {row.line}: {show(', '.join(row.fields[:20]))} may be data or a heading. "
        "Pass header=False or header=True, or start a title with #."
    )


def find_columns(path: str, columns: Iterable[int | str], names: list[str]) -> list[int]:
    """Replace each name among `columns` by its position in the header."""
    by_name: defaultdict[str, list[int]] = defaultdict(list)
    for position, name in enumerate(names):
        by_name[name.casefold()].append(position)
    positions = []
    for column in columns:
        if not isinstance(column, str):
            positions.append(int(column))
            continue
        alike = by_name[column.casefold()]
        found = [i for i in alike if names[i] == column] or alike  # Case only settles a tie.
        if len(found) != 1:
            listed = ", ".join(map(show, names[:20])) + (", ..." if len(names) > 20 else "")
            raise FormatError(
                f"{path}: {len(found) or 'no'} columns are named {show(column)}. "
                + (f"The header has {listed}." if any(names) else "The file has no header.")
            )
        positions.append(found[0])
    return positions


def shapes(fields: Collection[str]) -> set[str]:
    """The fields with each run of digits as one 0, so that user_7 and user_12 are alike."""
    return {re.sub(r"\d+", "0", field) for field in fields if field}


def _is_title(row: Row, below: list[Row], width: int, content: Content) -> bool:
    first, *others = row.fields
    if first.startswith("sep="):  # Excel's note of the delimiter.
        return True
    if content.has_values(row.fields[:2]) or _lacks_values(row, below[0], content):
        return False
    if first and all(word[0].isdigit() for word in first.split()):  # A mistyped number, as 5x is.
        return False
    alone = not any(others)
    above_words = not content.has_values(below[0].fields)
    if alone and " " in first:
        return width > 1 or above_words
    if alone and width > 1 and (content.id_names is None or is_number(below[0].fields[0])):
        return True
    if content.id_names is None:
        return above_words and len(row.fields) != width
    if len(row.fields) > max(width, 2):
        return True
    # Any other row could be an edge, unless several rows show that the ids are numbers.
    numeric = len(below) > 3 and _holds_numbers(below[1:], 0) and _holds_numbers(below[1:], 1)
    return numeric and not any(map(is_number, below[0].fields))


def _is_header(row: Row, below: list[Row], content: Content) -> bool | None:
    """Whether the first row after any titles names the columns, or None if nothing tells."""
    fields = row.fields
    if below and _lacks_values(row, below[0], content):
        return None
    if below and _counts_from(0, fields[1:]) and not fields[0]:
        return True if below[0].fields[0] == "0" else None  # A data frame, with its index.
    words_above_numbers = any(
        not content.is_value(field) and _holds_numbers(below, column)
        for column, field in enumerate(fields)
        if field[:1].isalpha()
    )
    if any(map(is_number, fields)):
        if words_above_numbers or (below and _may_be_numbered(row, below, content)):
            return None
        return False
    if words_above_numbers:  # Even if one name reads as a value, as Na for sodium does.
        return True
    if content.id_names is not None:
        return _names_ids(fields, below, content.id_names)
    return not content.has_values(fields) and any(f and not f[0].isdigit() for f in fields)


def _lacks_values(row: Row, below: Row, content: Content) -> bool:
    """Whether a row has words where the next has text, and gaps where that has values."""
    gaps = [not field for field in row.fields]
    return any(gaps) and not gaps[0] and gaps == [*map(content.is_value, below.fields)]


def _holds_numbers(rows: list[Row], column: int) -> bool:
    """Whether a column has numbers. One word in ten is taken for damage."""
    fields = (row.fields[column] for row in rows if column < len(row.fields))
    numeric = [is_number(field) for field in fields if not is_missing(field)]
    return bool(numeric) and sum(numeric) >= 0.9 * len(numeric)


def _counts_from(start: int, fields: list[str]) -> bool:
    return bool(fields) and all(field == str(i) for i, field in enumerate(fields, start))


def _may_be_numbered(row: Row, below: list[Row], content: Content) -> bool:
    """Whether numbers may be names: the 0, 1, 2 that pandas gives unnamed columns, or years."""
    fields, second = row.fields, below[0].fields
    if content.id_names is not None:
        if row.line > 1 or not 1 < len(fields) == len(second) or not _counts_from(0, fields):
            return False
        # Many graphs start with the edge 0 1, and go on from node 2 at most: published ones,
        # which have blanks between their ids, and small ones with any delimiter.
        goes_on = second != fields and not {"0", "1", "2"}.isdisjoint(second[:2])
        return not (goes_on and (row.delimiter in " \t" or len(second[0] + second[1]) == 2))
    if fields == ["0"] and content.is_counted:  # Many a file of labels starts so.
        rest = [other.fields[0] for other in below if other.fields[0]]
        return len(rest) > 1 and not any(field.lstrip("-").isdigit() for field in rest)
    if _counts_from(0, fields):  # It is data only as the start of an unbroken `arange`.
        return not _counts_from(len(fields), [field for other in below for field in other.fields])
    if len(fields) > 3 and _counts_from(0, fields[:-1]):  # A frame that was joined to its labels.
        return fields[-1] == "0" or not content.is_value(fields[-1])
    return _are_years(fields) and not _are_years(second)


def _are_years(fields: list[str]) -> bool:
    numbers = [*filter(is_number, fields[:32])]
    if len(numbers) < 2 or not re.fullmatch(r"(19|20)\d\d", numbers[0], re.ASCII):
        return False
    return _counts_from(int(numbers[0]), numbers)


def _names_ids(fields: list[str], below: list[Row], id_names: re.Pattern[str]) -> bool | None:
    """Whether a row of words above other words is a header, or None if nothing tells."""
    usual = [field for field in fields if id_names.fullmatch(field)]
    if shapes(fields) & shapes([field for row in below for field in row.fields]):
        # It is like the data. Serial ids such as node1 are then no names, but "to" may be either.
        return None if sum(map(str.isalpha, usual)) > 1 else False
    if len(usual) > 1:
        return True
    # Otherwise it takes a name without digits above serial ids, such as user_7.
    for name, *column in zip(fields, *(row.fields for row in below), strict=False):
        if re.search(r"\d", name) or not all(column):
            continue
        found = shapes(column)
        if len(found) == 1 and "0" in found.pop():
            return None if is_missing(name) else True  # An edge may just lack its weight.
    return False

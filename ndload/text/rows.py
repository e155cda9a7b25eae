"""Splits the first lines of a table into fields, and finds its delimiter.

The kernels split whole files. The `csv` module splits the few rows that Python has to see.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ndload._core.base.errors import FormatError
from ndload._core.text.lines import is_comment
from ndload.text.chunks import Chunk

SAMPLE_LINES = 50
SAMPLE_BYTES = 1 << 15
BLANKS = " "  # As a delimiter: any run of spaces and tabs.
DELIMITERS = "\t;|,"  # Rarest in text first, which settles ties.
# A number in anyone's spelling, whether or not it can be read.
NUMBER = re.compile(r"[-+\u2212]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.I)


class Row(NamedTuple):
    line: int  # Counted from 1.
    fields: list[str]
    last_line: int  # A field in quotes may span lines.
    delimiter: str


def is_number(field: str) -> bool:
    return NUMBER.fullmatch(field) is not None


def numbered_lines(chunk: Chunk) -> Iterator[tuple[int, str]]:
    """The number and the text of each line. Bytes that are not UTF-8 are replaced."""
    return enumerate((line.decode(errors="replace") for line in chunk.lines()), chunk.first_line)


def first_lines(chunk: Chunk, skip_comments: bool = False) -> list[tuple[int, str]]:
    """The numbers and the text of the first lines that are not blank."""
    found: list[tuple[int, str]] = []
    size = 0
    for number, line in numbered_lines(chunk):
        if line.strip(" \t\r\n,;") and not (skip_comments and is_comment(line.encode())):
            found.append((number, line))
            size += len(line)
            if len(found) == SAMPLE_LINES or (size > SAMPLE_BYTES and len(found) > 4):
                break
    return found


def split(path: str, lines: Iterable[tuple[int, str]], delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not blank, with their fields stripped."""
    taken: list[int] = []  # The lines of the current row.

    def feed() -> Iterator[str]:
        for number, line in lines:
            taken.append(number)
            yield line.strip(" \t\r\n").replace("\t", " ") if delimiter == BLANKS else line

    try:
        for fields in csv.reader(feed(), delimiter=delimiter, skipinitialspace=delimiter == BLANKS):
            quoted_empty = fields == [""]  # A lone "" is a missing value, not a blank row.
            fields = [field.strip(" \t") for field in fields]
            if any(fields) or (quoted_empty and delimiter != BLANKS):
                yield Row(taken[0], fields, taken[-1], delimiter)
            taken.clear()
    except csv.Error as error:
        raise FormatError(f"{path}, line {taken[0]}: {error}") from None


def usual_width(rows: list[Row]) -> int:
    """The commonest number of fields. Titles come first, so later rows win a tie."""
    return Counter(len(row.fields) for row in reversed(rows)).most_common(1)[0][0]


def choose_delimiter(path: str, lines: list[tuple[int, str]], delimiter: str | None) -> str:
    """Check the delimiter given, or choose the one that best splits the lines into numbers."""
    if delimiter is not None:
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
            raise ValueError(f"delimiter must be one ASCII character, not {delimiter!r}")
        return delimiter
    text = "".join(line for _, line in lines)
    candidates = [each for each in DELIMITERS + BLANKS if each in text]
    if len(candidates) == 1 and all(candidates[0] in line.strip() for _, line in lines):
        return candidates[0]
    # The best has the largest share of numbers, and then the most rows of one width.
    scores: dict[str, tuple[float, int]] = {}
    even: list[str] = []  # Those that give all rows one width, which blanks may do by chance.
    for candidate in candidates:
        try:
            every = list(split("", lines, candidate))
        except FormatError:
            continue
        rows = [row for row in every if len(row.fields) > 1]
        if not rows or 2 * len(rows) < len(every):
            continue
        # The last rows are surely not headings, and a few of their fields are evidence enough.
        num_last = min(8, (len(every) + 1) // 2)
        last = [row.fields for row in rows[-num_last:]]
        # Spaces also occur within fields, so they beat another delimiter only between numbers.
        if candidate == BLANKS and scores and not all(map(is_number, last[-1][:2])):
            continue
        fields = [field for row in last for field in [*filter(None, row)][:32]]
        if "\t" in even and "\t" in "".join(fields):  # It splits a list in one column.
            continue
        width = usual_width(rows)
        regular = sum(len(row.fields) == width for row in rows)
        scores[candidate] = (sum(map(is_number, fields)) / len(fields), regular)
        if regular == len(every) and candidate != BLANKS:
            even.append(candidate)
    # Beside an even one, any that the header lacks is a decimal comma, or is within lists.
    rivals = [each for each in scores if not even or each in lines[0][1]]
    best = max(rivals or scores, key=scores.__getitem__, default=",")
    # In `ann;bob;2,5` the comma leaves the larger share of numbers, and so it does in `1,2,a;b`.
    if best in even[1:] and scores[best][0] < 1:
        raise FormatError(
            f"{path}: its lines split evenly at {even[0]!r} and also at {best!r}. Pass delimiter"
        )
    return best

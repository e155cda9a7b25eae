"""Reads chosen columns of a CSV file a chunk at a time, as plain integers or else as text."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from ndload._base.threads import map_in_threads
from ndload._core.base.errors import FormatError
from ndload._core.graph.edge_parser import split_table
from ndload.graph.edge_layout import ID_NAMES
from ndload.text.chunks import Chunk, read_chunks
from ndload.text.header import Content, find_columns, find_head, heading_or_data
from ndload.text.rows import (
    BLANKS,
    choose_delimiter,
    first_lines,
    split,
    usual_width,
)

Column = str | int  # A name, or a position from 0.

# A blank follows the marks of a comment, unlike those of an id such as #tag or ##ing.
COMMENT = r"[#%]+[ \t\r\n]"
MOVIELENS = re.compile(rb"\d+::\d+::")  # How its files of ratings begin.


class TextOptions(NamedTuple):
    """What the user says of a text file. None leaves it to be found out."""

    delimiter: str | None
    header: bool | None


class Piece(NamedTuple):
    """Some rows of the chosen columns of a table."""

    columns: list[pa.Array]
    chosen: Sequence[Column]
    place: Callable[[int], str]  # Names one of its rows, for an error.
    progress: float = 1  # About what share of the table ends here.
    has_types: bool = False  # In a text file, numbers and dates are text too.

    def error(self, row: int, column: int, problem: str) -> FormatError:
        """An error in one value."""
        return FormatError(f"{self.place(row)}, column {self.chosen[column]!r}: {problem}")


class Layout(NamedTuple):
    first_line: int
    delimiter: str
    width: int
    positions: list[int]  # Of the chosen columns.
    header: bytes  # Its line, which recurs in files that were joined end to end. It may be empty.


def positions_of(place: str, chosen: Sequence[Column], names: list[str]) -> list[int]:
    """Return the position of each chosen column."""
    positions = find_columns(place, chosen, names)
    if outside := [position for position in positions if not 0 <= position < len(names)]:
        raise FormatError(f"{place}: no column {outside[0]}; there are {len(names)}, from 0 on")
    return positions


def read_text(path: str, chosen: Sequence[Column], options: TextOptions) -> Iterator[Piece]:
    """Yield the pieces of one file."""
    chunks = read_chunks(path, quoted=True)
    if (first := next(chunks, None)) is None:
        return
    chunks = itertools.chain([first], chunks)
    if options.delimiter == "::" or (options.delimiter is None and MOVIELENS.match(first.text)):
        # The parsers take a delimiter of one character.
        chunks = (chunk._replace(text=chunk.text.replace(b"::", b"\t")) for chunk in chunks)
        options = options._replace(delimiter="\t")
    for first in chunks:
        if (layout := _find_layout(first, chosen, options)) is not None:
            break
    else:
        return
    rest = itertools.chain([first.from_line(layout.first_line)], chunks)
    yield from filter(None, map_in_threads(lambda chunk: _parse(chunk, layout, chosen), rest))


def _find_layout(chunk: Chunk, chosen: Sequence[Column], options: TextOptions) -> Layout | None:
    """Return None if the chunk has only comments and blank lines."""
    path, wanted = chunk.path, [name for name in chosen if isinstance(name, str)]
    if chunk.text[:14].lower() == b"%%matrixmarket":  # Its line of sizes would pass for a row.
        raise FormatError(f"{path} is a Matrix Market file, not a table; use read_edge_list")
    lines = []
    for number, line in first_lines(chunk):
        if (
            line[0] in "#%"
            and wanted
            and all(name.casefold() in line.casefold() for name in wanted)
        ):
            lines.append((number, line.lstrip("#% ")))  # NumPy and SNAP write headers so.
        elif not re.match(COMMENT, line):
            lines.append((number, line))
    delimiter = choose_delimiter(path, lines, options.delimiter)
    rows = list(split(path, lines, delimiter))
    if not rows:
        return None
    head = find_head(rows, options.header, Content(wanted, id_names=ID_NAMES))
    if head.in_doubt and not wanted:
        raise heading_or_data(path, head.data[0])
    width = usual_width(head.data or rows)
    if head.header is None:
        positions = positions_of(path, chosen, [""] * width)
        return Layout(head.data[0].line, delimiter, width, positions, b"")
    names = head.header.fields
    if len(names) == width - 1 and any(row.fields[-1] for row in head.data):
        names = ["", *names]  # R leaves the index's name out.
    positions = positions_of(path, chosen, [*names, *[""] * width][:width])
    header = next(chunk.from_line(head.header.line).lines()).rstrip()
    values = {field for row in head.data if row.fields != names for field in row.fields}
    if not values.isdisjoint(filter(None, names)):  # Then a row like the header is data too.
        header = b""
    return Layout(head.header.last_line + 1, delimiter, width, positions, header)


def _parse(chunk: Chunk, layout: Layout, chosen: Sequence[Column]) -> Piece | None:
    """Return None if the chunk has no rows."""
    if not chunk.text:
        return None
    distinct, slot_of = np.unique(layout.positions, return_inverse=True)
    slots = np.full(layout.width, -1, np.int64)
    slots[distinct] = np.arange(len(distinct))
    delimiter = 0 if layout.delimiter == BLANKS else ord(layout.delimiter)
    bounds, numbers = split_table(chunk, delimiter, layout.header, slots)
    if not numbers.size:
        return None
    columns = [
        pa.array(numbers[slot]) if numbers[slot].min() >= 0 else _texts(chunk, bounds[slot])
        for slot in slot_of
    ]

    def place(row: int) -> str:
        return f"{chunk.path}, line {chunk.line_at(bounds[0, 2 * row])}"

    return Piece(columns, chosen, place, chunk.progress)


def _texts(chunk: Chunk, bounds: NDArray[np.int32]) -> pa.Array:
    """Return the fields that start and stop at `bounds`."""
    # As Arrow's offsets, they give the fields and, in turn, what lies between them.
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(chunk.text)]
    fields = pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)[::2]
    try:
        texts = fields.cast(pa.string())
    except pa.ArrowInvalid:
        raise FormatError(f"{chunk.path} is not UTF-8 text. Save it as UTF-8.") from None
    if b'""' in chunk.text:
        is_quoted = np.frombuffer(chunk.text, np.uint8)[bounds[::2] - 1] == ord('"')
        texts = compute.if_else(is_quoted, compute.replace_substring(texts, '""', '"'), texts)
    return compute.utf8_trim_whitespace(texts)

"""Reads chosen columns of a CSV file as text, a chunk at a time. PyArrow splits the fields."""

from __future__ import annotations

import itertools
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from ndload._base.extras import require
from ndload._base.threads import map_in_threads
from ndload._core.base.errors import FormatError
from ndload.graph.edge_layout import ID_NAMES
from ndload.text.chunks import Chunk, read_chunks
from ndload.text.header import Content, find_columns, find_head, heading_or_data
from ndload.text.rows import (
    BLANKS,
    choose_delimiter,
    first_lines,
    numbered_lines,
    split,
    usual_width,
)

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

Column = str | int  # A name, or a position from 0.

# Unlike a hashtag, the mark of a comment is not followed by a word.
COMMENT = r"[#%](?:[ \t#%][^\r\n]*)?(?=[\r\n])"
MOVIELENS = re.compile(rb"\d+::\d+::")  # How its files of ratings begin.


class TextOptions(NamedTuple):
    """What the user says of a text file. None leaves it to be found out."""

    delimiter: str | None
    header: bool | None


class Piece(NamedTuple):
    """Some rows of the chosen columns of a table."""

    columns: list[Any]  # Arrow arrays.
    chosen: Sequence[Column]
    place: Callable[[int], str]  # Names one of its rows, for an error.
    progress: float = 1  # About what share of the table ends here.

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
    for pieces in map_in_threads(lambda chunk: _parse(chunk, layout, chosen), rest):
        yield from pieces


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
    delimiter = choose_delimiter(lines, options.delimiter)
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
    return Layout(head.header.last_line + 1, delimiter, width, positions, header)


def _parse(chunk: Chunk, layout: Layout, chosen: Sequence[Column]) -> list[Piece]:
    pa, csv = require("pyarrow", "arrow"), require("pyarrow.csv", "arrow")
    chunk = chunk._replace(text=_data_only(chunk.text, layout))
    if not chunk.text.strip():
        return []

    def rows() -> Iterator[Any]:
        return split(chunk.path, numbered_lines(chunk), layout.delimiter)

    def place(row: int) -> str:
        return f"{chunk.path}, line {next(itertools.islice(rows(), row, None)).line}"

    names = [str(position) for position in range(layout.width)]
    taken = dict.fromkeys((names[position] for position in layout.positions), pa.string())
    try:
        table = csv.read_csv(
            pa.py_buffer(chunk.text),
            csv.ReadOptions(use_threads=False, block_size=len(chunk.text), column_names=names),
            csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True),
            csv.ConvertOptions(column_types=taken, include_columns=list(taken)),
        )
    except pa.ArrowInvalid as error:
        if row := next((row for row in rows() if len(row.fields) != layout.width), None):
            raise FormatError(
                f"{chunk.path}, line {row.line}: {len(row.fields)} fields, where other lines have "
                f"{layout.width}, with {layout.delimiter!r} between them"
            ) from None
        raise FormatError(f"{chunk.path}: {str(error)!r:.200}. Save it as UTF-8.") from None
    # Only where a field may span lines, since the check takes longer than the parsing.
    if b'"' in chunk.text and len(table) < max(map(chunk.text.count, (b"\n", b"\r"))):
        _check_quotes(chunk, layout.delimiter)
    trim = require("pyarrow.compute", "arrow").utf8_trim_whitespace
    columns = [trim(table[names[position]].combine_chunks()) for position in layout.positions]
    return [Piece(columns, chosen, place, chunk.progress)]


def _check_quotes(chunk: Chunk, delimiter: str) -> None:
    """Refuse a stray quote, which would make one field of all rows up to the next quote."""
    ends = re.escape(delimiter) + r"\r\n"
    within_a_field = rf'(?<=[^{ends}])"'
    on_one_line = r'"(?:[^"\r\n]++|"")*+"'
    whole_field = rf'"(?:[^"]++|"")*+" *[{ends}]'
    sound = re.match(
        rf'(?:[^"]++|{within_a_field}|{on_one_line}|{whole_field})*+'.encode(), chunk.text
    )
    if sound and sound.end() < len(chunk.text):
        line = chunk.first_line + len(chunk.text[: sound.end() + 1].splitlines()) - 1
        raise FormatError(
            f"{chunk.path}, line {line}: a quote is opened, and closed in the middle of a field "
            "on a later line. Remove it, or put its field in quotes and write it twice."
        )


def _data_only(text: bytes, layout: Layout) -> bytes:
    """Empty the lines that hold no data, and shorten runs of blanks. Lines keep their numbers."""
    if layout.delimiter == BLANKS:
        text = text.replace(b"\t", b" ")
        while b"  " in text:
            text = text.replace(b"  ", b" ")
        text = text.replace(b" \r", b"\r").replace(b" \n", b"\n")
        text = text.replace(b"\r ", b"\r").replace(b"\n ", b"\n").lstrip(b" ")
    blank = rf"[ \t{re.escape(layout.delimiter)}]+(?=[\r\n])"
    # A line with a quote stays, since it may be the end of a field that spans lines.
    no_data = rf'(?:{blank}|(?=[#%][^"\r\n]*[\r\n]){COMMENT})'.encode()
    if layout.header:
        no_data = rb"(?:%s|%s(?=[\r\n]))" % (no_data, re.escape(layout.header))
    # A pattern that starts with a given byte is searched for many times faster than with ^.
    end = b"\n" if b"\n" in text[:-1] else b"\r"
    return re.sub(end + no_data, end, end + text)[1:]

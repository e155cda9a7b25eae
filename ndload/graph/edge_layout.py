"""Works out from its first lines how an edge list is written."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ndload._core.base.errors import FormatError
from ndload._core.text.lines import is_comment
from ndload.text import sniff
from ndload.text.chunks import Chunk, show

SOURCE = re.compile(r"(source|src|from|head|start|subject)[ _]?(node|n)?[ _]?(id)?|u", re.I)
TARGET = re.compile(
    r"(target|tgt|dst|dest|destination|to|tail|end|object)[ _]?(node|n)?[ _]?(id)?|v", re.I
)
NODE = re.compile(r"(node|vertex|id|user|item|gene|protein)[ _]?(id)?[ _]?[12ab]?", re.I)
TIME = re.compile(r"start|end|from|to", re.I)  # These also name the ends of a period.
INDEX = re.compile(r"|Unnamed: 0|index")  # What data frames call the row index.
INTEGER = re.compile(r"[-+]?\d+(?!\.000$)(\.0*)?|-?\d(\.\d+)?e\+\d\d", re.I | re.A)
# What follows the ids without being a column: a comment, or NetworkX's dict of attributes.
TRAILER = re.compile(r"\s(#\s|\{).*")


class EdgeLayout(NamedTuple):
    first_line: int
    delimiter: str
    comments: bool
    source: int
    target: int
    words: bool
    maybe_header: bool = False  # Whether the first edge is unlike those just below it.


def find_layout(
    chunk: Chunk,
    delimiter: str | None,
    header: bool | None,
    columns: Sequence[int | str] | None,
    comments: bool | None,
) -> EdgeLayout | None:
    """Return None if the chunk has only comments and blank lines."""
    skips = comments is None or bool(comments)
    lines = [(n, TRAILER.sub("", line)) for n, line in sniff.first_lines(chunk, skips)]
    if chunk.text.startswith(b"%%MatrixMarket"):
        lines = lines[1:]  # The matrix's size.
        if not lines:
            return EdgeLayout(chunk.first_line + chunk.num_lines, sniff.BLANKS, True, 0, 1, False)
    delimiter = sniff.choose_delimiter(lines, delimiter)
    rows = list(sniff.split(chunk.path, lines, delimiter))
    if not rows:
        return None

    named = [column for column in (() if columns is None else columns) if isinstance(column, str)]
    start = _count_headings(chunk.path, rows, header, named)
    names, edges = rows[start - 1].fields if start else [], rows[start:]
    if header is None and not start and _may_number_columns(rows, delimiter):
        raise header_or_edge(chunk.path, rows[0].line, rows[0].fields[:2])
    source, target = _find_columns(chunk.path, names, edges, delimiter, columns)
    ids = [field for row in edges for i, field in enumerate(row.fields) if i in (source, target)]
    # Words in less than about one column are more likely damage than ids, and are reported.
    words = 5 * sum(not _is_integer(field) for field in ids if field) > 2 * len(ids)
    widths = {len(row.fields) for row in edges} - {1}
    if columns is None and delimiter == sniff.BLANKS and len(widths) > (1 if words else 2):
        row = max(edges, key=lambda row: len(row.fields))
        raise FormatError(
            f"{chunk.path}, line {row.line}: {len(row.fields)} fields, where other lines have "
            f"{min(widths)}. If every line is one edge that starts with its two ids, pass "
            "columns=(0, 1)."
        )
    if comments is None and words and (marked := [f for f in ids if is_comment(f.encode())]):
        raise FormatError(
            f"{chunk.path}: there are ids such as {show(marked[0])}, so a line that starts that "
            "way may be a comment or an edge. Pass comments=True or comments=False."
        )
    first_line = edges[0].line if edges else rows[-1].line + 1
    unlike = words and header is None and not start and not _shapes(ids[:2]) & _shapes(ids[2:])
    return EdgeLayout(first_line, delimiter, skips, source, target, words, unlike)


def header_or_edge(path: object, line: int, names: Sequence[str]) -> FormatError:
    """The error for a first row that could be either."""
    return FormatError(
        f"{path}, line {line}: {' and '.join(map(show, names))} may be the names of the columns or "
        "an edge. Pass header=True or header=False."
    )


def _shapes(fields: Iterable[str]) -> set[str]:
    return {re.sub(r"\d+", "0", field) for field in fields if field}


def _is_integer(field: str) -> bool:
    if field.isdigit():  # Nearly all are, and this is quick.
        return field.isascii()
    return bool(INTEGER.fullmatch(field)) and ("+" not in field[1:] or float(field).is_integer())


def _may_number_columns(rows: list[sniff.Row], delimiter: str) -> bool:
    """Whether the file starts with 0,1, as a data frame without column names does.

    Nothing tells that from an edge. But many graphs start so, and then go on from node 2 at most:
    published ones, which have blanks or tabs between their ids, and small ones with any delimiter.
    """
    if len(rows) < 2 or rows[0].line > 1 or not sniff.counts_columns(rows[0].fields):
        return False
    first, second = rows[0].fields, rows[1].fields
    goes_on = second != first and {"0", "1", "2"} & {*second[:2]}
    usual = delimiter in " \t" or all(len(field) == 1 for field in second[:2])
    return len(first) == len(second) > 1 and not (goes_on and usual)


def _count_headings(path: str, rows: list[sniff.Row], header: bool | None, named: list[str]) -> int:
    """How many rows of titles and column names come before the first edge."""
    if header is False:
        return 0
    if named:
        return next((i + 1 for i, row in enumerate(rows) if set(named) <= set(row.fields)), 0)
    width = sniff.usual_width(rows)
    titles = 0
    while titles < len(rows) - 1 and _is_title(rows[titles].fields, width):
        titles += 1
    if header or (not rows[titles].fields[0] and sniff.counts_columns(rows[titles].fields)):
        return titles + 1
    # Above numeric ids, a row without a number is a heading. So are two, above enough edges.
    start = titles
    while start < len(rows) and not any(map(sniff.is_number, rows[start].fields)):
        start += 1
    if not start:
        return 0
    numeric = [all(map(sniff.is_number, row.fields[:2])) for row in rows[start:]]
    if (
        start - titles <= 1 + (len(numeric) > 2)
        and numeric
        and 10 * sum(numeric) >= 9 * len(numeric)
    ):
        return start
    if _names_columns(path, rows[titles], [row.fields for row in rows[titles + 1 :]]):
        return titles + 1
    if titles and any(rows[titles - 1].fields[1:]):
        raise FormatError(
            f"{path}, line {rows[titles - 1].line}: this may be a title or an edge with further "
            "columns. Start a title with #, or pass header=False."
        )
    return titles


def _is_title(fields: list[str], width: int) -> bool:
    alone = not any(fields[1:]) and re.match(r"sep=|[^\d\s]\S* ", fields[0]) is not None
    return alone or (len(fields) > max(width, 2) and not any(map(sniff.is_number, fields[:2])))


def _names_columns(path: str, row: sniff.Row, rest: list[list[str]]) -> bool:
    """Whether a row above textual ids is a header."""
    first = row.fields
    if any(map(sniff.is_number, first)):
        return False
    if _shapes(first) & _shapes(field for fields in rest for field in fields):
        if ends := _named_ends(first):
            raise header_or_edge(path, row.line, [first[end] for end in ends])
        return False
    if sum(any(word.fullmatch(field) for word in (SOURCE, TARGET, NODE)) for field in first) > 1:
        return True
    # Otherwise it takes a column that has digits in every row but this one.
    unlike = [
        column
        for name, *column in zip(first, *rest, strict=False)
        if rest and not re.search(r"\d", name) and all(re.search(r"\d", field) for field in column)
    ]
    # Numbers or serial ids settle it. Names of many shapes, as genes have, may just lack a digit.
    if any(all(map(sniff.is_number, column)) or len(_shapes(column)) == 1 for column in unlike):
        return True
    if unlike:
        raise header_or_edge(path, row.line, first[:2])
    return False


def _named_ends(names: list[str]) -> list[int]:
    """The positions of the plainest source's and target's name, if both are there."""
    found = [[i for i, name in enumerate(names) if end.fullmatch(name)] for end in (SOURCE, TARGET)]
    if not all(found):
        return []
    return [min(places, key=lambda i: bool(TIME.fullmatch(names[i]))) for places in found]


def _numbers_rows(edges: list[sniff.Row]) -> bool:
    """Whether the first column counts the rows, from 0 or 1, and two columns of ids may follow."""
    if len(edges) < 2 or edges[0].fields[0] not in ("0", "1"):
        return False
    return all(
        len(fields) > 2
        and fields[0] == str(number)
        and (_is_integer(fields[2]) or not sniff.is_number(fields[2]))
        and (sniff.is_number(fields[2]) or not sniff.is_number(fields[1]))
        for number, (_, fields) in enumerate(edges, int(edges[0].fields[0]))
    )


def _find_columns(
    path: str,
    names: list[str],
    edges: list[sniff.Row],
    delimiter: str,
    columns: Sequence[int | str] | None,
) -> list[int]:
    numbered = _numbers_rows(edges)
    if numbered and len(names) == len(edges[0].fields) - 1:  # R leaves the index's name out.
        names = ["", *names]
    if columns is None:
        ends = _named_ends(names)
        # Beside two columns of nodes, a bare "id" numbers the edges.
        nodes = [i for i, name in enumerate(names) if NODE.fullmatch(name) and name.lower() != "id"]
        indexed = len(names) > 2 and INDEX.fullmatch(names[0]) is not None
        if ends and TIME.fullmatch(names[ends[0]]) and max(ends) > 1 + (indexed or numbered):
            raise FormatError(
                f"{path}: the columns {names[ends[0]]!r} and {names[ends[1]]!r} may hold nodes or "
                "times. Pass columns, with the names of the source and the target."
            )
        if ends or len(nodes) == 2:
            return ends or nodes
        if indexed and (numbered or names[0] != "index"):
            return [1, 2]
        if indexed:
            raise FormatError(
                f"{path}: the column 'index' may be a data frame's index or the sources. "
                "Pass columns=(1, 2) or columns=(0, 1)."
            )
        if numbered and (names or delimiter != sniff.BLANKS):
            raise FormatError(
                f"{path}, line {edges[0].line}: the first column counts the rows, so it may be a "
                "data frame's index or the sources. Pass columns=(1, 2) or columns=(0, 1)."
            )
        return [0, 1]
    for column in columns:
        if isinstance(column, str) and column not in names:
            raise FormatError(f"{path}: found no header that names the columns {columns!r}")
    positions = [names.index(c) if isinstance(c, str) else c for c in columns]
    if positions[0] == positions[1]:
        raise ValueError(f"columns must be two different ones, not {columns!r}")
    return positions

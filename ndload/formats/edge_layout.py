"""Works out from its first lines how an edge list is written."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ndload._core.errors import FormatError
from ndload._core.lines import is_comment
from ndload.formats import sniff
from ndload.formats.text import Chunk, show

SOURCE = re.compile(r"(source|src|from|head|start|subject)[ _]?(node|n)?[ _]?(id)?|u", re.I)
TARGET = re.compile(
    r"(target|tgt|dst|dest|destination|to|tail|end|object)[ _]?(node|n)?[ _]?(id)?|v", re.I
)
NODE = re.compile(r"(node|vertex|id|user|item|gene|protein)[ _]?(id)?[ _]?[12ab]?", re.I)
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

    named = [column for column in columns or () if isinstance(column, str)]
    start = _count_headings(chunk.path, rows, header, named)
    names = rows[start - 1].fields if start else []
    source, target = _find_columns(chunk.path, names, columns)
    edges = rows[start:]
    ids = [field for row in edges for i, field in enumerate(row.fields) if i in (source, target)]
    # A few words among integers are more likely damage than ids, and are reported.
    words = 10 * sum(not _is_integer(field) for field in ids if field) > len(ids)
    widths = {len(row.fields) for row in edges} - {1}
    if columns is None and delimiter == sniff.BLANKS and len(widths) > (1 if words else 2):
        row = max(edges, key=lambda row: len(row.fields))
        raise FormatError(
            f"{chunk.path}, line {row.line}: {len(row.fields)} fields, where other lines have "
            f"{min(widths)}. If every line is one edge that starts with its two ids, pass "
            "columns=(0, 1)."
        )
    marked = [field for field in ids if is_comment(field.encode())]
    if comments is None and words and marked:
        raise FormatError(
            f"{chunk.path}: there are ids such as {show(marked[0])}, so a line that starts that "
            "way may be a comment or an edge. Pass comments=True or comments=False."
        )
    first_line = edges[0].line if edges else rows[-1].line + 1
    unlike = header is None and not start and not _shapes(ids[:2]) & _shapes(ids[2:])
    return EdgeLayout(first_line, delimiter, skips, source, target, words, unlike and words)


def header_or_edge(path: object, line: int, names: Sequence[str]) -> FormatError:
    """The error for a first row that could be either."""
    return FormatError(
        f"{path}, line {line}: {' and '.join(map(show, names))} may be the names of the columns or "
        "an edge. Pass header=True or header=False."
    )


def _shapes(fields: Iterable[str]) -> set[str]:
    return {re.sub(r"\d+", "0", field) for field in fields if field}


def _is_integer(field: str) -> bool:
    return bool(INTEGER.fullmatch(field)) and ("+" not in field[1:] or float(field).is_integer())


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
    return bool(rest) and any(
        not re.search(r"\d", name) and all(re.search(r"\d", field) for field in column)
        for name, *column in zip(first, *rest, strict=False)
    )


def _named_ends(names: list[str]) -> list[int]:
    """The positions of the first source's and the first target's name, if both are there."""
    found = [[i for i, name in enumerate(names) if end.fullmatch(name)] for end in (SOURCE, TARGET)]
    return [positions[0] for positions in found] if all(found) else []


def _find_columns(path: str, names: list[str], columns: Sequence[int | str] | None) -> list[int]:
    if columns is None:
        if ends := _named_ends(names):
            return ends
        # Beside two columns of nodes, a bare "id" numbers the edges.
        nodes = [i for i, name in enumerate(names) if NODE.fullmatch(name) and name.lower() != "id"]
        if len(nodes) == 2:
            return nodes
        return [1, 2] if len(names) > 2 and not names[0] else [0, 1]  # Skip a data frame's index.
    for column in columns:
        if isinstance(column, str) and column not in names:
            raise FormatError(f"{path}: found no header that names the columns {columns!r}")
    positions = [names.index(c) if isinstance(c, str) else c for c in columns]
    if len(positions) != 2 or len(set(positions)) != 2 or not all(0 <= p < 1e6 for p in positions):
        raise ValueError(f"columns must be two different names or positions, not {columns!r}")
    return positions

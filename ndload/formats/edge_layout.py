"""Works out from its first lines how an edge list is written."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ndload._core.errors import FormatError
from ndload.formats import sniff
from ndload.formats.text import Chunk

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


def find_layout(
    chunk: Chunk,
    delimiter: str | None,
    header: bool | None,
    columns: Sequence[int | str] | None,
    comments: bool,
) -> EdgeLayout | None:
    """Return None if the chunk has only comments and blank lines."""
    lines = [(n, TRAILER.sub("", line)) for n, line in sniff.first_lines(chunk, comments)]
    if chunk.text.startswith(b"%%MatrixMarket"):
        lines = lines[1:]  # The matrix's size.
        if not lines:
            return EdgeLayout(chunk.first_line + chunk.num_lines, sniff.BLANKS, True, 0, 1, False)
    delimiter = sniff.choose_delimiter(lines, delimiter)
    rows = list(sniff.split(chunk.path, lines, delimiter))
    if not rows:
        return None

    named = [column for column in columns or () if isinstance(column, str)]
    start = _count_headings(rows, header, named)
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
    first_line = edges[0].line if edges else rows[-1].line + 1
    return EdgeLayout(first_line, delimiter, comments, source, target, words)


def _is_integer(field: str) -> bool:
    return bool(INTEGER.fullmatch(field)) and ("+" not in field[1:] or float(field).is_integer())


def _count_headings(rows: list[sniff.Row], header: bool | None, named: list[str]) -> int:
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
    return titles + _names_columns(rows[titles].fields, [row.fields for row in rows[titles + 1 :]])


def _is_title(fields: list[str], width: int) -> bool:
    alone = not any(fields[1:]) and re.match(r"sep=|[^\d\s]\S* ", fields[0]) is not None
    return alone or (len(fields) > max(width, 2) and not any(map(sniff.is_number, fields[:2])))


def _names_columns(first: list[str], rest: list[list[str]]) -> bool:
    """Whether a row above textual ids is a header."""

    def shapes(fields: list[str]) -> set[str]:
        return {re.sub(r"\d+", "0", field) for field in fields if field}

    if any(map(sniff.is_number, first)) or shapes(first) & shapes([f for r in rest for f in r]):
        return False
    if sum(any(word.fullmatch(field) for word in (SOURCE, TARGET, NODE)) for field in first) > 1:
        return True
    # Otherwise it takes a column that has digits in every row but this one.
    return bool(rest) and any(
        not re.search(r"\d", name) and all(re.search(r"\d", field) for field in column)
        for name, *column in zip(first, *rest, strict=False)
    )


def _find_columns(path: str, names: list[str], columns: Sequence[int | str] | None) -> list[int]:
    if columns is None:
        sources = [i for i, name in enumerate(names) if SOURCE.fullmatch(name)]
        targets = [i for i, name in enumerate(names) if TARGET.fullmatch(name)]
        if sources and targets:
            return [sources[0], targets[0]]
        return [1, 2] if len(names) > 2 and not names[0] else [0, 1]  # Skip a data frame's index.
    for column in columns:
        if isinstance(column, str) and column not in names:
            raise FormatError(f"{path}: found no header that names the columns {columns!r}")
    positions = [names.index(c) if isinstance(c, str) else c for c in columns]
    if len(positions) != 2 or len(set(positions)) != 2 or not all(0 <= p < 1e6 for p in positions):
        raise ValueError(f"columns must be two different names or positions, not {columns!r}")
    return positions

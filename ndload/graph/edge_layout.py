"""Works out from its first lines how an edge list is written."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ndload._core.base.errors import FormatError
from ndload._core.text.lines import is_comment
from ndload.text.chunks import Chunk, Path, show
from ndload.text.header import Content, find_columns, find_head, heading_or_data, shapes
from ndload.text.rows import BLANKS, Row, choose_delimiter, first_lines, is_number, split

SOURCE = re.compile(r"(source|src|from|head|start|subject)[ _]?(node|n)?[ _]?(id)?|u", re.I)
TARGET = re.compile(
    r"(target|tgt|dst|dest|destination|to|tail|end|object)[ _]?(node|n)?[ _]?(id)?|v", re.I
)
NODE = re.compile(r"(node|vertex|id|user|item|gene|protein)[ _]?(id)?[ _]?[12ab]?", re.I)
ID_NAMES = re.compile("|".join(each.pattern for each in (SOURCE, TARGET, NODE)), re.I)
TIME = re.compile(r"start|end|from|to", re.I)  # These also name the ends of a period.
INDEX = re.compile(r"|Unnamed: 0|index")  # What data frames call the row index.
# 3, 3.0 or 3.0e+00, but not 3.000, which may be three thousand.
INTEGER = re.compile(r"[-+]?\d+(?!\.000$)(\.0*)?|-?\d(\.\d+)?e\+\d\d", re.I | re.A)
# What follows the ids without being a column: a comment, or NetworkX's dict of attributes.
TRAILER = re.compile(r"\s(#\s|\{).*")
# What tells two columns of one kind apart, as in id_1 and id_2, or gene_a and gene_b.
ORDINAL = re.compile(r"\d+|[abijxy]$")


class EdgeLayout(NamedTuple):
    first_line: int
    delimiter: str
    comments: bool
    source: int
    target: int
    words: bool
    # Two doubts that only the whole file can settle; see `check_edges`.
    maybe_header: Row | None = None  # The first edge, unless it is like those just below it.
    maybe_kinds: tuple[str, str] | None = None  # The columns' names, if they may be two kinds.


def find_layout(
    chunk: Chunk,
    delimiter: str | None,
    header: bool | None,
    columns: Sequence[int | str] | None,
    comments: bool | None,
) -> EdgeLayout | None:
    """Return None if the chunk has only comments and blank lines."""
    path = chunk.path
    skips = comments is None or bool(comments)
    lines = [(number, TRAILER.sub("", line)) for number, line in first_lines(chunk, skips)]
    rows = list(split(path, lines, choose_delimiter(path, lines, delimiter)))
    if not rows:
        return None
    wanted = [] if columns is None else [name for name in columns if isinstance(name, str)]
    heading, edges, in_doubt = find_head(rows, header, Content(wanted, id_names=ID_NAMES))
    if in_doubt:
        raise heading_or_data(path, edges[0])
    if not edges:
        raise FormatError(f"{path}: the file has no edges")
    names = heading.fields if heading else []
    if len(names) == len(edges[0].fields) - 1 and _numbers_rows(edges):
        names = ["", *names]  # R leaves the index's name out.
    if columns is None:
        source, target = _guess_columns(path, names, edges)
    else:
        source, target = find_columns(path, columns, names)
        if source == target:
            raise ValueError(f"columns must be two different ones, not {columns!r}")

    ids = [field for row in edges for i, field in enumerate(row.fields) if i in (source, target)]
    # Words in less than about one column are more likely damage than ids, and are reported.
    words = sum(not _is_integer(field) for field in ids if field) > 0.4 * len(ids)
    if comments is None and words and (marked := [f for f in ids if is_comment(f.encode())]):
        raise FormatError(
            f"{path}: there are ids such as {show(marked[0])}, so a line that starts that "
            "way may be a comment or an edge. Pass comments=True or comments=False."
        )
    if words and (delimiter is None or columns is None):
        _refuse_split_tuples(path, edges)
    layout = EdgeLayout(edges[0].line, edges[0].delimiter, skips, source, target, words)
    if header is None and not heading and not (words and shapes(ids[:2]) & shapes(ids[2:])):
        layout = layout._replace(maybe_header=edges[0])
    if columns is None and not _named_ends(names):
        _refuse_further_ids(path, edges, layout)
        if not words and len(names) > target:
            kinds = {ORDINAL.sub("", names[column].lower()) for column in (source, target)}
            if len(kinds) > 1:
                layout = layout._replace(maybe_kinds=(names[source], names[target]))
    return layout


def check_edges(
    path: Path,
    layout: EdgeLayout,
    src: NDArray[np.int64],
    dst: NDArray[np.int64],
    ids: NDArray[np.int64] | NDArray[np.object_],
) -> None:
    """Raise if the whole file leaves room for a doubt that its first lines raised."""
    if layout.maybe_header and len(src) > 1:
        if layout.words:  # Names that were not recognised are two nodes in no other edge.
            is_header = min(src[1:].min(), dst[1:].min()) > 1
        else:
            is_header = _gives_counts(layout.maybe_header.fields, src, dst, ids)
        if is_header:
            raise heading_or_data(path, layout.maybe_header)
    if layout.maybe_kinds:
        is_source = np.zeros(len(ids), bool)
        is_source[src] = True
        if is_source[dst].any():
            what = f"the columns {' and '.join(map(show, layout.maybe_kinds))}"
            raise two_kinds(path, what, (layout.source, layout.target))


def two_kinds(
    path: Path, what: str, columns: tuple[int, int], *, is_matrix: bool = False
) -> FormatError:
    """The error for two columns in which one id may stand for two things."""
    reading, table = "", f"(path, {columns[0]}, {columns[1]})"
    if is_matrix:  # Its file is not a table.
        reading = f"    src, dst, ids = ndload.read_edge_list(path, columns={columns})\n"
        table = '({"row": ids[src], "column": ids[dst]}, 0, 1)'
    return FormatError(
        f"{path}: {what} may be two kinds of node, such as users and films, and then equal ids "
        f"are different nodes. If they are one kind, pass columns={columns}. If they are two, "
        f"read a typed graph:\n{reading}"
        f'    graph = ndload.HeteroGraph.from_tables({{("user", "rates", "film"): {table}}})'
    )


def _gives_counts(
    fields: list[str],
    src: NDArray[np.int64],
    dst: NDArray[np.int64],
    ids: NDArray[np.int64] | NDArray[np.object_],
) -> bool:
    """Whether the first row gives the numbers of nodes and edges, as `n m` or as `n n m`."""
    counts = fields[1:] if len(fields) == 3 and fields[0] == fields[1] else fields[:2]
    if not all(map(str.isdecimal, counts)):
        return False
    num_nodes, num_edges = map(float, counts)
    src, dst = src[1:], dst[1:]
    both_ways = len(src) == 2 * num_edges and np.array_equal(np.sort(src), np.sort(dst))
    if len(src) != num_edges and not both_ways:
        return False
    nodes = map(str, ids[np.union1d(src, dst)])
    return all(node.isdecimal() and float(node) <= num_nodes for node in nodes)


def _is_integer(field: str) -> bool:
    return bool(INTEGER.fullmatch(field)) and ("+" not in field[1:] or float(field).is_integer())


def _refuse_split_tuples(path: str, edges: list[Row]) -> None:
    """Raise if the delimiter also stands within ids such as (0, 1), which NetworkX's grids have."""
    for row in edges:
        opened = [field for field in row.fields[:2] if re.fullmatch(r"[(\[][^)\]]+", field)]
        if opened and re.search(r"[)\]]", "".join(row.fields[1:])):
            raise FormatError(
                f"{path}, line {row.line}: {show(opened[0])} looks like a piece of an id. Write "
                "the file with tabs between the ids (delimiter='\\t' in NetworkX), or, if it is "
                "a whole id, pass both delimiter and columns."
            )


def _refuse_further_ids(path: str, edges: list[Row], layout: EdgeLayout) -> None:
    """Raise if a further column could hold the target as well as the one that was taken."""
    # Rows of many widths are an adjacency list, or ids with spaces. Integers may lack a weight.
    widths = {len(row.fields) for row in edges} - {1}
    if layout.delimiter == BLANKS and len(widths) > (1 if layout.words else 2):
        row = max(edges, key=lambda row: len(row.fields))
        raise FormatError(
            f"{path}, line {row.line}: {len(row.fields)} fields, where other lines have "
            f"{min(widths)}. If every line is one edge that starts with its two ids, pass "
            "columns=(0, 1)."
        )
    following = layout.target + 1
    for row in edges if layout.words else ():
        if len(row.fields) > following and _may_be_id(
            row.fields[following], row.fields[layout.source]
        ):
            raise FormatError(
                f"{path}, line {row.line}: the target may be {show(row.fields[layout.target])} "
                f"or, after a relation, {show(row.fields[following])}. Pass "
                f"columns={layout.source, layout.target} or columns={layout.source, following}."
            )


def _may_be_id(field: str, source: str) -> bool:
    """Whether a field is of the source's kind, and so no weight, time or dict of attributes."""
    if _is_integer(source):
        return field.isdigit()
    return bool(re.match(r"[^\d{]", field)) and not Content().is_value(field)


def _named_ends(names: list[str]) -> list[int]:
    """The positions of the plainest source's and target's name, if both are there."""
    found = [[i for i, name in enumerate(names) if end.fullmatch(name)] for end in (SOURCE, TARGET)]
    if not all(found):
        return []
    return [min(places, key=lambda i: bool(TIME.fullmatch(names[i]))) for places in found]


def _numbers_rows(edges: list[Row]) -> bool:
    """Whether the first column counts the rows, from 0 or 1, and two columns of ids may follow."""
    if len(edges) < 2 or edges[0].fields[0] not in ("0", "1"):
        return False
    for number, row in enumerate(edges, int(edges[0].fields[0])):
        if len(row.fields) < 3 or row.fields[0] != str(number):
            return False
        second, third = row.fields[1:3]
        # A fraction is a weight, and a word after a number is a label.
        if not _is_integer(third) and (is_number(third) or is_number(second)):
            return False
    return True


def _guess_columns(path: str, names: list[str], edges: list[Row]) -> list[int]:
    numbered = _numbers_rows(edges)
    ends = _named_ends(names)
    # Beside two columns of nodes, a bare "id" numbers the edges.
    nodes = [i for i, name in enumerate(names) if NODE.fullmatch(name) and name.lower() != "id"]
    indexed = len(names) > 2 and INDEX.fullmatch(names[0]) is not None
    usual = [1, 2] if indexed or numbered else [0, 1]
    if ends and TIME.fullmatch(names[ends[0]]) and max(ends) > max(usual):
        raise FormatError(
            f"{path}: the columns {names[ends[0]]!r} and {names[ends[1]]!r} may hold nodes or "
            "times. Pass columns, with the names of the source and the target."
        )
    if ends or len(nodes) == 2:
        return ends or nodes
    if indexed and (numbered or names[0] != "index"):
        return [1, 2]
    # A few lines such as "0 1 5" and "1 2 3" are a weighted path that somebody typed.
    is_typed = not names and edges[0].delimiter == BLANKS and len(edges) < 10
    if indexed or (numbered and not is_typed):
        raise FormatError(
            f"{path}, line {edges[0].line}: the first column counts the rows or is named 'index', "
            "so it may be a data frame's index or the sources. Pass columns=(1, 2) or "
            "columns=(0, 1)."
        )
    return [0, 1]

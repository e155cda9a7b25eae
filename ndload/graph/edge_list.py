"""Edge lists: text files with one edge on each line."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndload._base.threads import map_in_threads, run_all
from ndload._core.base.errors import FormatError
from ndload._core.base.pool import Pool
from ndload._core.graph.edge_parser import parse_edges
from ndload._core.graph.numbering import Numbering, replace
from ndload.graph.checks import Ids
from ndload.graph.edge_layout import EdgeLayout, check_edges, find_layout
from ndload.graph.matrix_market import declared_graph, find_matrix
from ndload.text.chunks import Chunk, Path, check_path, read_chunks, show
from ndload.text.spill import collect

MAX_COLUMNS = 10**6
THREADED_EDGES = 1 << 17  # From here on, a thread for each end gains more than it costs.


class _NeedsWords(FormatError):
    """An id is all digits, but an int64 would not keep it: it is too long or starts with 0."""


def read_edge_list(
    path: Path,
    *,
    delimiter: str | None = None,
    header: bool | None = None,
    columns: Sequence[int | str] | None = None,
    id_type: type[int] | type[str] | None = None,
    comments: bool | None = None,
) -> tuple[Ids, Ids, NDArray[Any]]:
    """Read a text file with one edge on each line, and number its nodes from 0.

    An id means one node in both columns; `HeteroGraph.from_tables` reads two kinds of node. What is
    left as None is found from the first lines. Further columns are ignored.

    Args:
        path: The file, plain or gzip. A Matrix Market file gives the nodes that it declares, and
            both directions if it is symmetric.
        delimiter: One character; " " stands for any run of spaces and tabs.
        header: Whether the first row is a heading, and not an edge.
        columns: The source and the target column, by name or by position from 0.
        id_type: `int` or `str`.
        comments: Whether lines that start with `#` or `%` are skipped.

    Returns:
        `(src, dst, node_ids)`. `src` and `dst` hold the node numbers of each edge, in the file's
        order, and `node_ids[i]` is node i's id in the file. Integer ids are numbered in ascending
        order, and words in order of first appearance.

    Raises:
        FormatError: An id is missing or unlike the others, there are no edges, or the file can be
            read in two ways. The message then names the keyword that settles it.

    Examples:
        >>> import pathlib, ndload
        >>> _ = pathlib.Path("cites.csv").write_text("source,target\\n35,1033\\n1033,7\\n")
        >>> src, dst, node_ids = ndload.read_edge_list("cites.csv")
        >>> src.tolist(), dst.tolist(), node_ids.tolist()
        ([1, 2], [2, 0], [7, 35, 1033])
    """
    check_path(path)
    if not isinstance(header, bool | None):
        raise TypeError(f"header must be True, False or None, not {header!r}")
    if columns is not None and not _is_pair(columns):
        raise ValueError(f"columns must be two names, or two positions from 0, not {columns!r}")
    if id_type not in (None, int, str):
        raise ValueError(f"id_type must be int, str or None, not {id_type!r}")
    if os.path.isdir(path):
        raise IsADirectoryError(f"{path} is a folder; name the edge list in it")
    chunks = read_chunks(path)
    first = next(chunks, None)
    if first is not None and (matrix := find_matrix(first, columns)):
        rest = itertools.chain([first.from_line(matrix.layout.first_line)], chunks)
        src, dst, ids = declared_graph(path, matrix, *_read(path, rest, matrix.layout, False))
        return src, dst, ids.astype(str).astype(object) if id_type is str else ids
    while first is not None:
        if layout := find_layout(first, delimiter, header, columns, comments):
            break
        first = next(chunks, None)
    else:
        raise FormatError(f"{path}: the file has no edges")
    rest = itertools.chain([first.from_line(layout.first_line)], chunks)
    try:
        edges = _read(path, rest, layout, layout.words if id_type is None else id_type is str)
    except _NeedsWords as error:
        if id_type is int or not os.path.isfile(path):  # A pipe cannot be read again.
            raise FormatError(*error.args) from None
        again = (chunk.from_line(layout.first_line) for chunk in read_chunks(path))
        edges = _read(path, again, layout, words=True)
    check_edges(path, layout, *edges)
    return edges


def _is_pair(columns: Sequence[int | str]) -> bool:
    if isinstance(columns, str) or np.shape(columns) != (2,):
        return False
    return all(
        isinstance(c, str) or (isinstance(c, int | np.integer) and 0 <= c < MAX_COLUMNS)
        for c in columns
    )


def _parse(chunk: Chunk, layout: EdgeLayout, words: bool, pool: Pool) -> Ids:
    out = pool.empty((chunk.num_lines, 2), np.int64)
    if not chunk.text:
        return out
    delimiter = 0 if layout.delimiter == " " else ord(layout.delimiter)
    count, bad = parse_edges(
        chunk.text, delimiter, layout.comments, layout.source, layout.target, words, out
    )
    if bad is None:
        return out[:count]
    start, stop = bad
    field = chunk.text[start:stop]
    if not field:
        separator = repr(layout.delimiter) if delimiter else "blanks"
        raise chunk.error(
            start,
            f"an id is missing. An edge needs one in column {layout.source + 1} and one in column "
            f"{layout.target + 1}, with {separator} between columns.",
        )
    error = chunk.error(
        start,
        f"the id {show(field)} is not a plain 64-bit integer, as the others are. "
        "Pass id_type=str to read all ids as words.",
    )
    raise _NeedsWords(*error.args) if re.fullmatch(rb"-?\d+", field) else error


def _read(
    path: Path, chunks: Iterator[Chunk], layout: EdgeLayout, words: bool
) -> tuple[Ids, Ids, NDArray[Any]]:
    """Return the edges and the ids. Words are numbered as they come, and integers by rank."""
    pool, numbers = Pool(), Numbering()

    def pieces() -> Iterator[tuple[float, Sequence[Ids]]]:
        for chunk, ids in map_in_threads(lambda c: (c, _parse(c, layout, words, pool)), chunks):
            if words:
                numbers.add_words(chunk.text, ids.ravel())
            else:
                numbers.add_integers(ids.ravel())
            yield chunk.progress, list(ids.T)

    src, dst = collect(pieces(), math.inf)
    if not len(src):
        raise FormatError(f"{path}: the file has no edges")
    if not words:
        node_ids, ranks = np.unique(numbers.integers(), return_inverse=True)
        run_all(lambda end: replace(end, ranks), (src, dst), 2 if len(src) > THREADED_EDGES else 1)
        return src, dst, node_ids
    try:
        # Objects, since a fixed-width dtype would make every id as long as the longest.
        return src, dst, np.array([word.replace('""', '"') for word in numbers.words()], object)
    except UnicodeDecodeError as error:
        raise FormatError(
            f"{path}: the id {show(error.object)} is not UTF-8. Save the file as UTF-8."
        ) from None

"""Matrix Market's coordinate files: edge lists that declare their nodes and their symmetry."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ndload._core.base.errors import FormatError
from ndload.graph.edge_layout import EdgeLayout, two_kinds
from ndload.text.chunks import Chunk, Path, show
from ndload.text.rows import BLANKS, first_lines

BANNER = re.compile(rb"%%?MatrixMarket[^\r\n]*", re.I)  # Some collections write a single %.
SIZE = re.compile(r"\s*(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})\s*", re.A)
# A damaged size line must not claim memory that the file gives no reason for.
SPARE_NODES = 1 << 24
NODES_PER_ENTRY = 16


class Matrix(NamedTuple):
    layout: EdgeLayout
    num_nodes: int
    num_entries: int
    mirrored: bool  # Whether each entry off the diagonal also stands for its mirror image.


def find_matrix(chunk: Chunk, columns: Sequence[int | str] | None) -> Matrix | None:
    """Read the banner and the size line. Return None if the file has no such banner."""
    if not (banner := BANNER.match(chunk.text)):
        return None
    number, line = [*first_lines(chunk, skip_comments=True), (1, "")][0]
    if not (size := SIZE.fullmatch(line)):
        raise FormatError(
            f"{chunk.path}, line {number}: expected the rows, columns and entries of a Matrix "
            f"Market file in coordinate form, but found {show(line.strip())}"
        )
    num_rows, num_columns, num_entries = map(int, size.groups())
    if num_rows != num_columns and columns is None:
        what = f"the {num_rows} rows and {num_columns} columns of the matrix"
        raise two_kinds(chunk.path, what, (0, 1), is_matrix=True)
    source, target = (0, 1) if columns is None else columns
    if {source, target} != {0, 1}:
        raise ValueError(f"columns must be (0, 1) or (1, 0) for Matrix Market, not {columns!r}")
    layout = EdgeLayout(number + 1, BLANKS, True, int(source), int(target), words=False)
    mirrored = re.search(rb"symmetric|hermitian", banner[0], re.I) is not None
    return Matrix(layout, max(num_rows, num_columns), num_entries, mirrored)


def declared_graph(
    path: Path,
    matrix: Matrix,
    src: NDArray[np.int64],
    dst: NDArray[np.int64],
    ids: NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Turn the listed entries into all the matrix's edges, among the nodes 1 to `num_nodes`."""
    if len(src) != matrix.num_entries or ids[0] < 1 or ids[-1] > matrix.num_nodes:
        raise FormatError(
            f"{path}: the size line declares {matrix.num_entries} entries among the nodes 1 to "
            f"{matrix.num_nodes}, but {len(src)} follow, among {ids[0]} to {ids[-1]}"
        )
    if matrix.num_nodes > (limit := SPARE_NODES + NODES_PER_ENTRY * len(src)):
        raise FormatError(f"{path}: {matrix.num_nodes} nodes are declared; the limit is {limit}")
    if len(ids) < matrix.num_nodes:
        numbers = ids - 1
        src, dst = numbers[src], numbers[dst]
    if matrix.mirrored:
        apart = src != dst
        src, dst = np.concatenate([src, dst[apart]]), np.concatenate([dst, src[apart]])
    return src, dst, np.arange(1, matrix.num_nodes + 1)

"""LibSVM files: a label and some `index:value` entries on each line."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ndload._base.threads import map_in_threads
from ndload._core.base.errors import FormatError
from ndload._core.base.pool import Pool
from ndload._core.tables.libsvm_parser import parse_libsvm
from ndload.text.chunks import Chunk, Path, read_chunks, rounding_problem, show
from ndload.text.spill import Piece, collect

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_WIDTH = 2**62


def read_libsvm(
    path: Path,
    width: int | None = None,
    *,
    zero_based: bool = True,
    drop_weights: bool = False,
    dtype: DTypeLike | None = None,
    memory_limit: int | None = None,
) -> tuple[csr_array[np.floating], NDArray[np.floating]]:
    """Return the rows of a file or folder as a csr array with sorted indices, and their labels.

    Without `width`, the array is as wide as the largest index needs. Without `dtype`, it is
    float32, and a number whose whole part that would change is an error.
    """
    from scipy.sparse import csr_array

    exact = dtype is None
    dtype = np.dtype(np.float32 if dtype is None else dtype)
    if dtype not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype}")
    if width is not None and not 0 < width <= MAX_WIDTH:
        raise ValueError(f"the number of columns must be from 1 to 2**62, not {width}")
    lowest = 0 if zero_based else 1
    highest = lowest + (width or MAX_WIDTH) - 1
    pool = Pool()
    widths = [width or 1]

    def parse(chunk: Chunk) -> Piece:
        labels = pool.empty((chunk.num_lines,), dtype)
        ends = pool.empty((chunk.num_lines,), np.int64)
        most = len(chunk.text) // 4  # An entry takes at least four bytes, as " 1:1" does.
        indices, values = pool.empty((most,), np.int64), pool.empty((most,), dtype)
        rows, count, fault = parse_libsvm(
            chunk.text, lowest, highest, drop_weights, exact, labels, ends, indices, values
        )
        if fault:
            raise _explain(chunk, *fault, lowest, highest, dtype)
        if width is None and count:
            widths.append(int(indices[:count].max()) + 1)
        return chunk.progress, (labels[:rows], ends[:rows], indices[:count], values[:count])

    def pieces() -> Iterator[Piece]:
        # A csr array's indptr starts with a 0, and goes on with where each row ends.
        entries, start = 0, [0]
        for progress, (labels, ends, indices, values) in map_in_threads(parse, read_chunks(path)):
            yield progress, (labels, np.insert(ends + entries, 0, start), indices, values)
            entries, start = entries + len(values), []

    arrays = collect(pieces(), memory_limit)
    if not arrays or not len(arrays[0]):
        raise FormatError(f"{path}: the file has no rows")
    labels, indptr, indices, values = arrays
    return csr_array((values, indices, indptr), shape=(len(labels), max(widths))), labels


def _explain(
    chunk: Chunk, fault: str, offset: int, lowest: int, highest: int, dtype: DTypeLike
) -> FormatError:
    items = re.split(rb"[#\r\n]", chunk.text[offset:], maxsplit=1)[0].split() or [b""]
    item = show(items[0])
    if fault == "label":
        problem = f"the line starts with {item}, but needs one {dtype} number as its label"
        if b":" in items[0]:
            problem += ". If that is label:weight, pass drop_weights=True."
    elif fault == "rounded":
        problem = rounding_problem(items[0])
    elif fault == "entry":
        problem = f"{item} is not of the form index:value, with an integer index"
    elif fault == "value":
        problem = f"the value in {item} is not a {dtype} number"
    elif fault == "repeat":
        indices = Counter(each.split(b":")[0].lstrip(b"+-0") or b"0" for each in items[1:])
        problem = f"the index {show(indices.most_common(1)[0][0])} appears more than once"
    else:
        problem = f"the index in {item} is outside the range {lowest} to {highest}."
        if re.match(rb"[-+]?0+:", items[0]):
            problem += " If the file counts from 0, pass zero_based=True."
        elif not items[0].startswith(b"-"):
            hint = " If the file counts from 1, pass zero_based=False." if lowest == 0 else ""
            problem += f"{hint} If it has more columns, give a wider shape or none."
    return chunk.error(offset, problem)

"""Joins the pieces of a parse into arrays: in memory or, if too large, in temporary files."""

import math
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ndload._base import machine
from ndload._base.mapped import map_open_file

# The share of the input that has been read, and the arrays that its last part gave.
Piece = tuple[float, Sequence[NDArray[Any]]]


def default_memory_limit() -> int:
    """A quarter of this rank's share of the memory."""
    return machine.memory() // 4


def collect(pieces: Iterable[Piece], memory_limit: float | None) -> list[NDArray[Any]]:
    """Concatenate the first array of every piece, the second of every piece, and so on.

    If the pieces so far predict over `memory_limit` bytes, the results are read-only maps of
    temporary files.
    """
    if isinstance(memory_limit, str):
        raise TypeError(f"memory_limit is a number of bytes, not {memory_limit!r}")
    limit = default_memory_limit() if memory_limit is None else memory_limit
    outputs: list[_Output] = []
    nbytes = 0
    with ExitStack() as files:
        for progress, arrays in pieces:
            outputs = outputs or [_Output(array) for array in arrays]
            nbytes += sum(array.nbytes for array in arrays)
            for output, array in zip(outputs, arrays, strict=True):
                if nbytes > limit * progress and output.file is None:
                    output.move_to(files.enter_context(tempfile.TemporaryFile(prefix="ndload-")))
                output.append(array, progress)
        return [output.finish() for output in outputs]


class _Output:
    """One growing array."""

    def __init__(self, like: NDArray[Any]) -> None:
        self.array = np.empty((0, *like.shape[1:]), like.dtype)
        self.size = 0
        self.file: BinaryIO | None = None

    def move_to(self, file: BinaryIO) -> None:
        held, self.array = self.array[: self.size], self.array[:0].copy()
        self.file, self.size = file, 0
        self.append(held, 1)

    def append(self, piece: NDArray[Any], progress: float) -> None:
        stop = self.size + len(piece)
        if self.file is not None:
            try:
                self.file.write(np.ascontiguousarray(piece).data)
                self.file.flush()
            except OSError as error:
                error.add_note("Parsed data goes to a temporary file. TMPDIR chooses its folder.")
                raise
        else:
            if stop > len(self.array):
                # Growing copies, but spare rows are free: their pages are never touched. So ask
                # for a quarter more than is predicted, up to a factor that bounds a bad prediction.
                rows = math.ceil(stop * min(1.25 / progress, 4096))
                larger = np.empty((max(rows, stop), *piece.shape[1:]), piece.dtype)
                larger[: self.size] = self.array[: self.size]
                self.array = larger
            self.array[self.size : stop] = piece
        self.size = stop

    def finish(self) -> NDArray[Any]:
        shape = (self.size, *self.array.shape[1:])
        if self.file is None or not self.file.tell():
            self.array.resize(shape, refcheck=False)
            return self.array
        # The file has no name, so the system frees it with the map, even if the process is killed.
        return map_open_file(self.file).view(self.array.dtype).reshape(shape)

import numpy as np
from numpy.typing import NDArray

from ndload.text.chunks import Chunk

def parse_edges(
    text: bytes,
    delimiter: int,
    comments: bool,
    source: int,
    target: int,
    words: bool,
    out: NDArray[np.int64],
) -> tuple[int, tuple[int, int] | None]: ...
def split_table(
    chunk: Chunk, delimiter: int, header: bytes, slots: NDArray[np.int64]
) -> tuple[NDArray[np.int32], NDArray[np.int64]]: ...

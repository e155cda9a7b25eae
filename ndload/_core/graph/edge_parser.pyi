import numpy as np
from numpy.typing import NDArray

def parse_edges(
    text: bytes,
    delimiter: int,
    comments: bool,
    source: int,
    target: int,
    words: bool,
    out: NDArray[np.int64],
) -> tuple[int, tuple[int, int] | None]: ...

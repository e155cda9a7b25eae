import numpy as np
from numpy.typing import NDArray

from ndload._core.graph.finder import EdgeFinder

def walk(
    finder: EdgeFinder,
    starts: NDArray[np.int64],
    p: float,
    q: float,
    seed: int,
    out: NDArray[np.int64],
) -> None: ...

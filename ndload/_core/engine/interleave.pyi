import numpy as np
from numpy.typing import NDArray

def deal(
    children: NDArray[np.int64],
    shares: NDArray[np.uint64],
    num_sources: int,
    root: int,
    first: int,
    count: int,
) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...
def tally(
    children: NDArray[np.int64], shares: NDArray[np.uint64], num_sources: int, root: int, draws: int
) -> NDArray[np.int64]: ...

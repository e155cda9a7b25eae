import numpy as np
from numpy.typing import NDArray

def best_fit(
    lengths: NDArray[np.int64], starts: NDArray[np.int64], capacity: int
) -> NDArray[np.int64]: ...
def drawn_fit(
    lengths: NDArray[np.int64], starts: NDArray[np.int64], capacity: int
) -> NDArray[np.int64]: ...
def shuffle_runs(values: NDArray[np.int64], starts: NDArray[np.int64], seed: int) -> None: ...

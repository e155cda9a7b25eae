import numpy as np
from numpy.typing import NDArray

def group_by_length(
    lengths: NDArray[np.int64], limits: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...

import numpy as np
from numpy.typing import NDArray

def cheapest_cuts(
    lengths: NDArray[np.int64], before: NDArray[np.int64], latest: NDArray[np.int64], price: int
) -> NDArray[np.int64]: ...

import numpy as np
from numpy.typing import NDArray

def first_misfit(
    lengths: NDArray[np.uint8], starts: NDArray[np.uint8], token_size: int, end: int
) -> int: ...

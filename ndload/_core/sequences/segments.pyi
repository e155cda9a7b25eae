import numpy as np
from numpy.typing import NDArray

def mark_segments(
    ends: NDArray[np.uint8], positions: NDArray[np.int64], ids: NDArray[np.int32]
) -> tuple[NDArray[np.int32], int]: ...

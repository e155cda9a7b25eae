import numpy as np
from numpy.typing import NDArray

def resample(
    image: NDArray[np.uint8], height: int, width: int, cubic: bool
) -> NDArray[np.uint8]: ...

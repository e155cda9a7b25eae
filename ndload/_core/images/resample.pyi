from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

def resample(
    images: Iterable[NDArray[np.uint8]], height: int, width: int, cubic: bool
) -> list[NDArray[np.uint8]]: ...

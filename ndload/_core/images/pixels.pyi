from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

def write_crops(
    batch: NDArray[np.generic],
    planar: bool,
    crops: list[tuple[NDArray[np.uint8], int, int, bool]],
    border: int,
    means: Sequence[float] = ...,
    gains: Sequence[float] = ...,
) -> None: ...

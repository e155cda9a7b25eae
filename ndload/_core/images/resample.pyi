from typing import final

import numpy as np
from numpy.typing import NDArray

@final
class Filter:
    def __new__(cls, inputs: int, outputs: int, cubic: bool) -> Filter: ...

def resample(
    image: NDArray[np.uint8], height: int, width: int, cubic: bool
) -> NDArray[np.uint8]: ...

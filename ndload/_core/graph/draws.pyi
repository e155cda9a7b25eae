import numpy as np
from numpy.typing import NDArray

def integers_below(bounds: NDArray[np.int64], seed: int) -> NDArray[np.int64]: ...

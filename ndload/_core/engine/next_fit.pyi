import numpy as np
from numpy.typing import NDArray

def next_fit(before: NDArray[np.int64], budgets: NDArray[np.int64]) -> NDArray[np.int64]: ...

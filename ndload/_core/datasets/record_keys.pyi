import numpy as np
from numpy.typing import NDArray

def parse_lines(text: bytes, keys: NDArray[np.int64], offsets: NDArray[np.int64]) -> int: ...

from typing import final

import numpy as np
from numpy.typing import NDArray

def parse_lines(text: bytes, keys: NDArray[np.int64], offsets: NDArray[np.int64]) -> int: ...
@final
class KeyTable:
    def __new__(cls, keys: NDArray[np.int64]) -> KeyTable: ...
    def find(self, wanted: float) -> int: ...

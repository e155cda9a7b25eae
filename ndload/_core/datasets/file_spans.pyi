from typing import Any

import numpy as np
from numpy.typing import NDArray

def read_spans(
    files: list[Any], offsets: NDArray[np.int64], sizes: NDArray[np.int64]
) -> list[bytes] | None: ...

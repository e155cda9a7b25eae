from typing import Any

import numpy as np
from numpy.typing import NDArray

def parse_libsvm(
    text: bytes,
    lowest: int,
    highest: int,
    weighted: bool,
    exact: bool,
    labels: NDArray[Any],
    ends: NDArray[np.int64],
    indices: NDArray[np.int64],
    values: NDArray[Any],
) -> tuple[int, int, tuple[str, int] | None]: ...

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .csr import Csr
from .pool import Pool

def take_rows(
    matrix: Csr,
    values: NDArray[np.uint8],
    dtype: np.dtype[Any],
    index: NDArray[np.int64],
    pool: Pool,
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]: ...

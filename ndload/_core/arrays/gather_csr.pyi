from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndload._core.arrays.csr import Csr
from ndload._core.base.pool import Pool

def take_rows(
    matrix: Csr,
    values: NDArray[np.uint8],
    dtype: np.dtype[Any],
    index: NDArray[np.int64],
    pool: Pool,
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]: ...

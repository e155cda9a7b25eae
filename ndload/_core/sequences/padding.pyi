import numpy as np
from numpy.typing import NDArray

from ndload._core.base.pool import Pool

def can_widen(values: NDArray[np.generic], dtype: np.dtype[np.generic]) -> bool: ...
def pad_rows(
    values: NDArray[np.generic],
    offsets: NDArray[np.int64],
    steps: list[tuple[NDArray[np.int64], int, int]],
    pad_value: NDArray[np.generic],
    time_major: bool,
    skip: int,
    name: str,
    pool: Pool,
) -> tuple[list[NDArray[np.generic]], list[NDArray[np.int64]], list[NDArray[np.bool_]]]: ...

from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from ndload._core.base.pool import Pool

def can_widen(values: NDArray[Any], dtype: np.dtype[Any]) -> bool: ...

@final
class Padder:
    def __new__(
        cls,
        values: NDArray[Any],
        offsets: NDArray[np.int64],
        pad_value: NDArray[Any],
        time_major: bool,
        skip: int,
        name: str,
        pool: Pool,
    ) -> Padder: ...
    def take(
        self, steps: list[tuple[NDArray[np.int64], int, int]]
    ) -> tuple[list[NDArray[Any]], list[NDArray[np.int64]], list[NDArray[np.bool_]]]: ...

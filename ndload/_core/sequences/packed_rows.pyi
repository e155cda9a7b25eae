from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from ndload._core.base.pool import Pool

@final
class PackedRows:
    def __new__(
        cls,
        values: NDArray[Any],
        row_starts: NDArray[np.int64],
        begins: NDArray[np.int64],
        lengths: NDArray[np.int64],
        width: int,
        pad_value: NDArray[Any],
        ignore_label: NDArray[Any],
        pool: Pool,
    ) -> PackedRows: ...
    def take(
        self, index: NDArray[np.int64], pad: int
    ) -> tuple[
        NDArray[Any], NDArray[Any], NDArray[np.int64], NDArray[np.int32], NDArray[np.int32], int
    ]: ...

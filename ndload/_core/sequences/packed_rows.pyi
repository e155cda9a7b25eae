from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from ndload._core.base.pool import Pool

@final
class PackedRows:
    def __new__(
        cls, counts: NDArray[np.int64], lengths: NDArray[np.int64], width: int, pool: Pool
    ) -> PackedRows: ...
    def segments(
        self, sequences: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int32], NDArray[np.int64]]: ...
    def write(
        self,
        values: NDArray[Any],
        begins: NDArray[np.int64],
        pad_value: NDArray[Any],
        shifted: bool,
    ) -> NDArray[Any]: ...
    def hide(
        self,
        label: NDArray[Any],
        mask: NDArray[np.uint8],
        begins: NDArray[np.int64],
        ignore_label: NDArray[Any],
    ) -> None: ...

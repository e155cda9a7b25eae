from typing import final

import numpy as np
from numpy.typing import NDArray

from ndload._core.base.pool import Pool

_Ints = NDArray[np.int64]
_Array = NDArray[np.generic]

@final
class PackedRows:
    def __new__(
        cls, rows: _Ints, lengths: _Ints, shape: tuple[int, int], pool: Pool
    ) -> PackedRows: ...
    def mark(self, batch: object, sequences: _Ints) -> None: ...
    def write(self, values: _Array, begins: _Ints, pad_value: _Array, shifted: bool) -> _Array: ...

def hide(label: _Array, hidden: NDArray[np.uint8], ignore_label: _Array) -> None: ...

from typing import Any, final

import numpy as np
from numpy.typing import NDArray

SKIP: int
BLANK: int

@final
class RowReader:
    def __new__(
        cls,
        places: NDArray[np.int64],
        num_data: int,
        classes: list[bytes],
        point: int,
        fill_value: float | None,
        exact: bool,
        at_top: bool,
    ) -> RowReader: ...
    def read_lines(
        self, text: bytes, delimiter: int, out: NDArray[Any]
    ) -> tuple[int, int | None] | None: ...
    def read_columns(
        self, buffers: list[tuple[Any, ...]], out: NDArray[Any]
    ) -> tuple[int, int | None]: ...

def is_missing(field: str) -> bool: ...

from typing import Any, Literal, final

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
        at_top: bool,
        names: NDArray[np.uint8],
        classes: NDArray[np.int64],
        point: int,
        fills: tuple[float | None, ...],
        exact: bool,
        empty_rows: str,
    ) -> RowReader: ...
    def read(
        self, text: bytes, delimiter: int, out: NDArray[Any]
    ) -> tuple[int, tuple[Literal["value", "width", "empty", "text"], int, int] | None]: ...

def is_missing(field: str) -> bool: ...

from typing import Any

import numpy as np
from numpy.typing import NDArray

SKIP: int
BLANK: int

def read_plain_rows(
    text: bytes,
    delimiter: int,
    point: int,
    places: NDArray[np.int64],
    allow_nan: bool,
    exact: bool,
    out: NDArray[Any],
) -> int: ...
def read_fields(
    buffers: list[tuple[Any, Any]],
    point: int,
    places: NDArray[np.int64],
    fill_value: float | None,
    exact: bool,
    out: NDArray[Any],
) -> tuple[int, int | None]: ...

from typing import Any

import numpy as np
from numpy.typing import NDArray

def flatten_integers(rows: list[Any], total: int) -> NDArray[np.int64] | None: ...
def join_spans(
    values: NDArray[Any], starts: NDArray[np.int64], ends: NDArray[np.int64]
) -> NDArray[Any]: ...

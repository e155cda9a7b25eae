from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

@final
class Csr:
    def __new__(
        cls,
        indptr: NDArray[Any],
        indices: NDArray[Any],
        num_columns: int,
        weights: NDArray[Any] | None = None,
        sums: NDArray[Any] | None = None,
        times: NDArray[Any] | None = None,
    ) -> Self: ...
    def find_edges(self, src: NDArray[np.int64], dst: NDArray[np.int64]) -> NDArray[np.int64]: ...

def take_ids(
    values: NDArray[Any], positions: NDArray[np.int64], out: NDArray[np.int64]
) -> None: ...

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndload._core.arrays.csr import Csr

def group_edges(
    src: NDArray[Any], dst: NDArray[Any], num_sources: int, num_targets: int, undirected: bool
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]: ...
def time_order(csr: Csr) -> NDArray[np.int64] | None: ...
def sum_weights(csr: Csr, sums: NDArray[np.float64]) -> None: ...

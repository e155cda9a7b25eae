from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from ndload._core.arrays.csr import Csr
from ndload._core.base.pool import Pool

@final
class EdgeInducer:
    def __new__(cls, csr: Csr, pool: Pool, set_size: int = ...) -> Self: ...
    def run(
        self, nodes: NDArray[np.int64], targets: NDArray[np.int64] | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...

from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from ndload._core.arrays.csr import Csr

@final
class EdgeFinder:
    def __new__(cls, csr: Csr) -> Self: ...
    def positions(self, src: NDArray[np.int64], dst: NDArray[np.int64]) -> NDArray[np.int64]: ...

def positions_in(keys: NDArray[np.int64], ascending: NDArray[np.int64]) -> NDArray[np.int64]: ...

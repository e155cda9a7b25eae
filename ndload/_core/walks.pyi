import numpy as np
from numpy.typing import NDArray

from ndload._core.csr import Csr

def walk(
    csr: Csr, starts: NDArray[np.int64], p: float, q: float, seed: int, out: NDArray[np.int64]
) -> None: ...

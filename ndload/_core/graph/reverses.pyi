import numpy as np
from numpy.typing import NDArray

from ndload._core.arrays.csr import Csr

def already_listed(
    csr: Csr,
    places: NDArray[np.integer],
    weights: NDArray[np.integer] | None,
    times: NDArray[np.integer] | None,
) -> NDArray[np.bool_]: ...
def repeated(csr: Csr) -> NDArray[np.bool_]: ...

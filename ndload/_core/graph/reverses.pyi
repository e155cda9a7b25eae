from typing import Any

import numpy as np
from numpy.typing import NDArray

from ndload._core.arrays.csr import Csr

def find_repeats(
    csr: Csr,
    edge_ids: NDArray[Any],
    weights: NDArray[Any] | None,
    times: NDArray[Any] | None,
    all_kinds: bool,
) -> NDArray[np.bool_]: ...

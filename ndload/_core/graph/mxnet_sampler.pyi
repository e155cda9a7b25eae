import numpy as np
from numpy.typing import NDArray

from ndload._core.arrays.csr import Csr

def search(
    csr: Csr,
    seeds: NDArray[np.int64],
    weights: NDArray[np.floating] | None,
    hops: int,
    fanout: int,
    limit: int,
    seed: int,
) -> tuple[NDArray[np.int64], ...]: ...
def places_among(
    vertices: NDArray[np.integer], neighbors: NDArray[np.integer], num_nodes: int
) -> NDArray[np.int64]: ...

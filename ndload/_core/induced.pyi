import numpy as np
from numpy.typing import NDArray

from ndload._core.csr import Csr
from ndload._core.idmap import IdMap
from ndload._core.pool import Pool

def induced_edges(
    csr: Csr, nodes: NDArray[np.int64], id_map: IdMap, pool: Pool
) -> list[NDArray[np.int64]]: ...

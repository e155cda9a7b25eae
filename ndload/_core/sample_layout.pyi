from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ndload._core.csr import Csr
from ndload._core.pool import Pool

_Ids: TypeAlias = NDArray[np.int64]

def lay_out(
    csr: Csr,
    nodes: _Ids,
    edge_index: _Ids,
    positions: _Ids,
    nodes_per_hop: list[int],
    limit: int,
    by_id_above: int,
    pool: Pool,
) -> tuple[_Ids, _Ids, _Ids, _Ids, _Ids]: ...

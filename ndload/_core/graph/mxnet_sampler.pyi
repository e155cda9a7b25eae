from typing import Any, Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from ndload._core.arrays.csr import Csr
from ndload._core.base.pool import Pool

_Ids: TypeAlias = NDArray[np.int64]

@final
class MxnetSampler:
    def __new__(cls, csr: Csr, pool: Pool) -> Self: ...
    def run(
        self,
        seeds: NDArray[Any],
        weights: NDArray[Any] | None,
        hops: int,
        fanout: int,
        limit: int,
        seed: int,
    ) -> tuple[_Ids, NDArray[np.float32] | None, _Ids, _Ids, _Ids, _Ids, bool]: ...

def compact(csr: Csr, vertices: NDArray[Any]) -> tuple[_Ids, _Ids]: ...

from collections.abc import Iterable
from typing import Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from ndload._core.arrays.csr import Csr
from ndload._core.base.pool import Pool

_Ids: TypeAlias = NDArray[np.int64]

@final
class NeighborSampler:
    def __new__(
        cls, num_nodes: tuple[int, ...], relations: tuple[tuple[int, int, Csr], ...], pool: Pool
    ) -> Self: ...
    def run(
        self,
        seeds: Iterable[tuple[int, _Ids]],
        rules: tuple[int, Iterable[int], bool, bool, str, bool],
        seed: int,
        times: _Ids | None,
        hidden: Iterable[tuple[int, _Ids, _Ids, _Ids, _Ids | None]],
    ) -> tuple[
        list[_Ids], list[_Ids], list[list[int]], list[_Ids], list[_Ids], list[list[int]]
    ]: ...

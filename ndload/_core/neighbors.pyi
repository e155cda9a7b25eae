from collections.abc import Iterable
from typing import Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from ndload._core.csr import Csr
from ndload._core.pool import Pool

_Ids: TypeAlias = NDArray[np.int64]

@final
class Sampler:
    def __new__(
        cls, num_nodes: Iterable[int], relations: Iterable[tuple[int, int, Csr]], pool: Pool
    ) -> Self: ...
    def sample(
        self,
        seeds: Iterable[tuple[int, _Ids]],
        fanouts: _Ids,
        seed: int,
        replace: bool,
        disjoint: bool,
        last: bool,
        times: _Ids | None,
        hidden: Iterable[tuple[int, _Ids, _Ids]],
        max_expanded: int = ...,
        node_weights: NDArray[np.floating] | None = None,
    ) -> tuple[list[tuple[_Ids, _Ids | None, list[int]]], list[tuple[_Ids, _Ids, list[int]]]]: ...

from collections.abc import Sequence
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

from ndload._core.base.pool import Pool

@final
class Joiner:
    def __new__(
        cls,
        offsets: NDArray[np.int64],
        columns: Sequence[tuple[NDArray[Any], int, int, Sequence[int]]],
        owned: Sequence[int],
        pool: Pool,
        checked: bool = False,
    ) -> Self: ...
    def join(
        self, indices: list[NDArray[np.int64]], shapes: list[Sequence[int] | None]
    ) -> list[list[NDArray[Any]]]: ...

from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from ndload._core.base.pool import Pool

class BadRow(Exception): ...

@final
class Chunk:
    def __new__(
        cls,
        values: NDArray[Any],
        offsets: NDArray[Any] | None = ...,
        nulls: NDArray[np.bool_] | None = ...,
        array: Any = ...,
    ) -> Chunk: ...
    def lengths(self) -> NDArray[np.int64]: ...

@final
class Rows:
    def __new__(
        cls,
        bounds: NDArray[np.int64],
        indices: Sequence[NDArray[np.int64]],
        get_chunk: Callable[[int], Chunk | None],
        column: object,
    ) -> Rows: ...
    def by_batch(self, rows: Any) -> list[Any]: ...
    def lengths(self) -> NDArray[np.int64]: ...
    def join(self, dtype: np.dtype[Any], shape: tuple[int, ...], pool: Pool) -> list[Any]: ...
    def strings(self, decode: bool) -> list[Any]: ...
    def objects(self) -> list[Any]: ...

from typing import Any, Self, final

from numpy.typing import DTypeLike, NDArray

@final
class Csr:
    def __new__(
        cls,
        indptr: NDArray[Any],
        indices: NDArray[Any],
        num_columns: int,
        weights: NDArray[Any] | None = None,
        sums: NDArray[Any] | None = None,
        times: NDArray[Any] | None = None,
    ) -> Self: ...

def take(values: NDArray[Any], positions: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]: ...

from typing import Any, Self, final

from numpy.typing import NDArray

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
        listed: NDArray[Any] | None = None,
        num_rows: int = 0,
        asks_disk: bool = True,
    ) -> Self: ...

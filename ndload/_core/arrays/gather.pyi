from collections.abc import Iterable
from typing import Any, final

from numpy.typing import NDArray

from ndload._core.base.pool import Pool

@final
class DenseRows:
    def __new__(
        cls,
        array: NDArray[Any],
        axis: int,
        name: str,
        pool: Pool,
        others: tuple[NDArray[Any], ...] | None = None,
    ) -> DenseRows: ...
    def take_many(self, indices: Iterable[NDArray[Any]]) -> list[NDArray[Any]]: ...

def row_form(array: NDArray[Any], axis: int) -> tuple[object, ...]: ...
def no_such_row(name: str, row: int, num_rows: int) -> IndexError: ...

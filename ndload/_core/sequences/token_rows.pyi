from typing import Any

from numpy.typing import NDArray

def write_rows(rows: list[NDArray[Any]], data: NDArray[Any], label: NDArray[Any]) -> None: ...

from typing import Any, final

from numpy.typing import DTypeLike, NDArray

@final
class Pool:
    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]: ...
    def clear(self) -> None: ...

from collections.abc import Callable
from typing import Any, Self, final

import numpy as np

@final
class Parser:
    def __new__(
        cls,
        source: Any,
        dtype_of: Callable[[int], np.dtype[Any]],
        sparse: Callable[..., Any],
        lenient: bool,
        read_below: int,
    ) -> Self: ...
    @property
    def offset(self) -> int: ...
    @property
    def saw_slip(self) -> bool: ...
    @property
    def unread(self) -> list[int]: ...
    def read_container(self) -> tuple[list[Any], dict[str, Any] | None]: ...
    def read_raw(self) -> tuple[list[Any], dict[str, Any] | None]: ...

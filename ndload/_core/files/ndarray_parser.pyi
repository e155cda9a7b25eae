from collections.abc import Callable
from typing import Any, Self, final

import numpy as np

from ndload.files.inputs import Input

MAX_RANK: int
MAX_ARRAYS: int
MAX_NAME: int

@final
class Parser:
    def __new__(
        cls,
        source: Input,
        dtype_of: Callable[[int], np.dtype[Any]],
        sparse: Callable[..., Any],
        lenient: bool,
    ) -> Self: ...
    @property
    def offset(self) -> int: ...
    @property
    def saw_slip(self) -> bool: ...
    def read_container(self) -> tuple[list[Any], dict[str, Any] | None]: ...
    def read_raw(self) -> tuple[list[Any], dict[str, Any] | None]: ...

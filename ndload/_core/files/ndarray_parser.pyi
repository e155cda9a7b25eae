from collections.abc import Callable
from typing import Any, Self, final

import numpy as np

from ndload.files.inputs import Input

MAX_ARRAYS: int
MAX_NAME: int

@final
class Parser:
    def __new__(
        cls,
        source: Input,
        dtypes: tuple[str, ...],
        dtype_named: Callable[[str], np.dtype[Any]],
        sparse: Callable[..., Any],
        lenient: bool,
    ) -> Self: ...
    @property
    def offset(self) -> int: ...
    @property
    def saw_slip(self) -> bool: ...
    def read_container(self) -> list[Any] | dict[str | int, Any]: ...
    def read_raw(self) -> list[Any]: ...

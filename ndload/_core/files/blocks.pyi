from typing import Any, final

import numpy as np
from typing_extensions import disjoint_base

from ndload.files.inputs import Input

MAX_RANK: int

@disjoint_base
class Block:
    def __init__(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None: ...
    @property
    def offset(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...

@final
class Window: ...

def copy_small(source: Input, blocks: list[Block], limit: int) -> tuple[list[Any], list[int]]: ...

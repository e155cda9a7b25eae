from collections.abc import Sequence
from typing import final

import numpy as np
from numpy.typing import NDArray

MAX_CROPS: int

@final
class Canvas:
    def __new__(
        cls,
        batch: NDArray[np.generic],
        means: Sequence[float],
        gains: Sequence[float],
        planar: bool,
    ) -> Canvas: ...
    def add(self, crops: list[tuple[NDArray[np.uint8], int, int, bool]]) -> None: ...

def with_border(image: NDArray[np.uint8], size: int, value: int) -> NDArray[np.uint8]: ...

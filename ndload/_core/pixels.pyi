from typing import Any, final

import numpy as np
from numpy.typing import NDArray

@final
class Canvas:
    def __new__(cls, batch: NDArray[Any], table: NDArray[Any], planar: bool) -> Canvas: ...
    def put(
        self, row: int, image: NDArray[np.uint8], top: int, left: int, mirror: bool
    ) -> None: ...

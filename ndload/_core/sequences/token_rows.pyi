import numpy as np
from numpy.typing import NDArray

_Array = NDArray[np.generic]

def write_rows(rows: list[_Array], data: _Array, label: _Array) -> None: ...

from typing import Any

from numpy.typing import NDArray

from ndload._core.files.blocks import Block

MIN_SIZE: int

def allocate(blocks: list[Block]) -> list[NDArray[Any]]: ...

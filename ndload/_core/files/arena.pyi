from typing import Any

from numpy.typing import NDArray

from ndload._core.files.blocks import Block

HUGE_PAGE: int
MIN_SIZE: int

def padded(nbytes: int) -> int: ...
def allocate(blocks: list[Block]) -> list[NDArray[Any]]: ...

from typing import Self, final

from ndload._core.base.pool import Pool

@final
class Vectors:
    def __new__(cls, count: int, pool: Pool) -> Self: ...

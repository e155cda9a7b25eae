from typing import Self, final

@final
class IdMap:
    def __new__(cls, num_keys: int = -1) -> Self: ...

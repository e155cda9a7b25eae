from typing import Any, TypeVar

_T = TypeVar("_T")

def assemble(
    kind: type[_T], count: int, own: dict[str, Any], shared: dict[str, Any]
) -> list[_T]: ...

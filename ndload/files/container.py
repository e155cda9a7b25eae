"""What the readers of all array files share: a table of contents, and reading from it."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from numpy.typing import NDArray

from ndload._base.arrays import ArrayInfo
from ndload._core.base.errors import FormatError
from ndload._core.files.blocks import Block
from ndload.files import sparse
from ndload.files.inputs import Input
from ndload.files.payload import PIECE, Access, read_blocks
from ndload.files.sparse import Flaw, Sparse

# An array's name or, in a file without names, its position.
Key: TypeAlias = str | int
# Where an array is: a `Sparse` has blocks for its parts, and None is MXNet's none array.
Record: TypeAlias = Block | Sparse | None
# The same once it is read.
Value: TypeAlias = NDArray[Any] | Sparse | None


def name_of(key: Key) -> str:
    """Return an array's name in a format that needs one. Positions are named as NumPy does."""
    return key if isinstance(key, str) else f"arr_{key}"


def describe(key: Key, record: Record) -> ArrayInfo:
    """Describe an array as `inspect` does."""
    name = key if isinstance(key, str) else None
    if record is None:
        return ArrayInfo(name, None, None, "none", 0)
    stype = record.stype if isinstance(record, Sparse) else "default"
    return ArrayInfo(name, record.shape, record.dtype, stype, record.nbytes)


def total_size(records: Mapping[Key, Record | Value]) -> int:
    """Return the number of bytes in all the values."""
    return sum([record.nbytes for record in records.values() if record is not None])


class Container:
    """An open file of arrays. `records` has those that `only` names, or all, in file order."""

    format: str
    metadata: Mapping[str, str] = {}  # Only safetensors has any.

    def __init__(
        self, source: Input, records: dict[Key, Record] | list[Record], only: Collection[Key] | None
    ) -> None:
        self.source, self.end = source, source.size
        self.has_names = isinstance(records, dict)
        self.records: dict[Key, Record]
        self.records = records if isinstance(records, dict) else dict(enumerate(records))
        if only is not None:
            if missing := [key for key in only if key not in self.records]:
                keys = list(self.records)
                known = ", ".join(map(repr, keys[:8])) + (", ..." if len(keys) > 8 else "")
                how = "named" if self.has_names else "numbered"
                raise KeyError(
                    f"{source.name} has no array {missing[0]!r}; "
                    f"its {len(keys)} arrays are {how} {known}"
                )
            self.records = {key: record for key, record in self.records.items() if key in only}
        for key, record in self.records.items():
            if type(record) is Sparse:
                self.refuse(key, record, sparse.layout_flaw(record))

    def read(self, records: Mapping[Key, Record], access: Access = "copy") -> dict[Key, Value]:
        """Return the values of some records. Sparse indices are checked, unless they are mapped."""
        blocks: list[Block] = []
        for record in records.values():
            if isinstance(record, Block):
                blocks.append(record)
            elif record is not None:
                blocks.extend(record.parts)
        arrays = iter(self.read_blocks(blocks, access))
        values: dict[Key, Value] = dict.fromkeys(records)
        for key, record in records.items():
            if isinstance(record, Block):
                values[key] = next(arrays)
            elif record is not None:
                values[key] = value = record._replace(parts=[next(arrays) for _ in record.parts])
                if access != "map":
                    self.refuse(key, record, sparse.index_flaw(value))
        return values

    def check(self, advance: Callable[[int], object]) -> None:
        """Read everything and keep nothing. `advance` is told of bytes done."""
        for key, record in self.records.items():
            if type(record) is Block:  # Any bytes are valid here, so they are read in pieces.
                for done in range(0, record.nbytes, PIECE):
                    count = min(PIECE, record.nbytes - done)
                    advance(len(self.source.read(record.offset + done, count)))
            elif record is not None:
                self.read({key: record})
                advance(record.nbytes)

    def read_blocks(self, blocks: list[Any], access: Access) -> list[NDArray[Any]]:
        """Return the array of each block."""
        return read_blocks(self.source, blocks, access)

    def label(self, key: Key) -> str:
        """Say which array of which file this is."""
        return f"{self.source.name}: array {key!r}"

    def refuse(self, key: Key, record: Sparse, flaw: Flaw | None) -> None:
        """Raise the flaw of a sparse array, if it has one."""
        if flaw:
            block = record.parts[flaw.part]
            offset = block.offset + flaw.element * block.dtype.itemsize
            raise FormatError(f"{self.label(key)}, offset {offset}: {flaw.text}.")

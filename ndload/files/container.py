"""What the readers of all array files share: a table of contents, and reading from it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ndload._base.arrays import ArrayInfo
from ndload._core.base.errors import FormatError
from ndload._core.files.blocks import Block
from ndload.files import sparse
from ndload.files.inputs import Input
from ndload.files.payload import PIECE, Access, read_blocks
from ndload.files.sparse import Flaw, Sparse

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Where an array is: a `Sparse` has blocks for its parts, and None is MXNet's none array.
Record: TypeAlias = Block | Sparse | None
# The same once it is read.
Value: TypeAlias = "NDArray[Any] | Sparse | None"


def describe(name: str | None, item: Record | Value) -> ArrayInfo:
    """Describe an array, whether it is still in its file or not."""
    if item is None:
        return ArrayInfo(name, None, None, "none", 0)
    if isinstance(item, Sparse):
        nbytes = sum(part.nbytes for part in item.parts)
        return ArrayInfo(name, item.shape, item.parts[0].dtype, item.stype, nbytes)
    return ArrayInfo(name, item.shape, item.dtype, "default", item.nbytes)


class Container:
    """An open file of arrays: a record for each and, unless `names` is None, a name."""

    format: str
    metadata: Mapping[str, str] = {}  # Only safetensors has any.

    def __init__(self, source: Input, records: Iterable[Record], names: list[str] | None) -> None:
        self.source, self.records, self.names = source, list(records), names
        self.end = source.size
        for position, record in enumerate(self.records):
            if type(record) is Sparse:
                self.refuse(position, record, sparse.layout_flaw(record))

    def info(self, position: int) -> ArrayInfo:
        """Describe one array."""
        return describe(self.names[position] if self.names else None, self.records[position])

    def infos(self) -> list[ArrayInfo]:
        """Describe every array."""
        return list(map(self.info, range(len(self.records))))

    def check_size(self, positions: Sequence[int]) -> None:
        """Raise if these arrays are too large to be trusted. Only a zip can exceed its file."""

    def find(self, names: Collection[str | int]) -> list[int]:
        """Return the positions of `names`, in file order. Unnamed arrays go by their positions."""
        keys: Sequence[str | int] = self.names or range(len(self.records))
        positions = {key: position for position, key in enumerate(keys)}
        try:
            return sorted(positions[name] for name in names)
        except KeyError as error:
            known = ", ".join(map(repr, keys[:8])) + (", ..." if len(keys) > 8 else "")
            raise KeyError(
                f"{self.source.name} has no array {error.args[0]!r}; "
                f"its {len(keys)} arrays are {'named' if self.names else 'numbered'} {known}"
            ) from None

    def read(self, positions: Sequence[int], access: Access = "copy") -> list[Value]:
        """Return the arrays at `positions`. Sparse indices are checked, unless they are mapped."""
        records = [self.records[position] for position in positions]
        blocks: list[Block] = []
        for record in records:
            if isinstance(record, Block):
                blocks.append(record)
            elif record is not None:
                blocks.extend(record.parts)
        arrays = iter(self.read_blocks(blocks, access))
        values: list[Value] = []
        for position, record in zip(positions, records, strict=True):
            if isinstance(record, Block):
                values.append(next(arrays))
            elif record is None:
                values.append(None)
            else:
                value = record._replace(parts=tuple(next(arrays) for _ in record.parts))
                if access != "map":
                    self.refuse(position, record, sparse.index_flaw(value))
                values.append(value)
        return values

    def check(self, advance: Callable[[int], object]) -> None:
        """Read everything and keep nothing. `advance` is told of bytes done."""
        self.check_size(range(len(self.records)))
        for position, record in enumerate(self.records):
            if type(record) is Block:  # Any bytes are valid here, so they are read in pieces.
                for done in range(0, record.nbytes, PIECE):
                    count = min(PIECE, record.nbytes - done)
                    advance(len(self.source.read(record.offset + done, count)))
            else:
                self.read([position])
                advance(self.info(position).nbytes)

    def read_blocks(self, blocks: list[Any], access: Access) -> list[NDArray[Any]]:
        """Return the array of each block."""
        return read_blocks(self.source, blocks, access)

    def key(self, position: int) -> str | int:
        """Return an array's name or, if it has none, its position."""
        return self.names[position] if self.names else position

    def label(self, position: int) -> str:
        """Say which array of which file this is."""
        return f"{self.source.name}: array {self.key(position)!r}"

    def refuse(self, position: int, record: Sparse, flaw: Flaw | None) -> None:
        """Raise the flaw of a sparse array, if it has one."""
        if flaw:
            block = record.parts[flaw.part]
            offset = block.offset + flaw.element * block.dtype.itemsize
            raise FormatError(f"{self.label(position)}, offset {offset}: {flaw.text}.")

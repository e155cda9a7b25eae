"""What the readers of all array files share: a table of contents, and reading from it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from ndload._base.arrays import ArrayInfo
from ndload._core.base.errors import FormatError
from ndload._core.files.blocks import Block
from ndload.files import sparse
from ndload.files.inputs import Source
from ndload.files.payload import SHARE, read_blocks
from ndload.files.sparse import Flaw, Sparse


class Container:
    """An open file of arrays.

    Each record is a `Block`, a `Sparse` of blocks, None, or an array that is already read.
    `named` holds them by name, if they have names. `unread` lists the positions of the first two
    kinds, if there are others.
    """

    format: str
    metadata: Mapping[str, str] = {}  # Only safetensors has any.

    def __init__(
        self,
        source: Source,
        records: list[Any],
        named: dict[str, Any] | None,
        unread: Sequence[int] | None = None,
    ) -> None:
        self.source, self.records, self.named = source, records, named
        self.unread = range(len(records)) if unread is None else unread
        self.end = source.size
        self.sparse = {i for i in self.unread if type(records[i]) is Sparse}
        for position in self.sparse:
            self.refuse(position, sparse.layout_flaw(records[position]))

    @cached_property
    def names(self) -> list[str] | None:
        """The name of each record."""
        return None if self.named is None else list(self.named)

    def info(self, position: int) -> ArrayInfo:
        """Describe one array."""
        name, record = self.names[position] if self.names else None, self.records[position]
        if record is None:
            return ArrayInfo(name, None, None, "none", 0)
        if position not in self.sparse:
            return ArrayInfo(name, record.shape, record.dtype, "default", record.nbytes)
        nbytes = sum(part.nbytes for part in record.parts)
        return ArrayInfo(name, record.shape, record.parts[0].dtype, record.stype, nbytes)

    @cached_property
    def infos(self) -> list[ArrayInfo]:
        """The description of every array."""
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

    def read(self, positions: Sequence[int], view: bool = False, mapped: bool = False) -> list[Any]:
        """Return arrays, None, or `Sparse` of arrays, whose indices are checked unless `mapped`."""
        records = [self.records[position] for position in positions]
        blocks = [block for record in records for block in _blocks_of(record)]
        arrays = iter(self.read_blocks(blocks, view, mapped))
        values: list[Any] = []
        for position, record in zip(positions, records, strict=True):
            if position in self.sparse:
                values.append(record._replace(parts=tuple(next(arrays) for _ in record.parts)))
                if not mapped:
                    self.refuse(position, sparse.index_flaw(values[-1]))
            else:
                values.append(next(arrays) if isinstance(record, Block) else record)
        return values

    def check(self, advance: Callable[[int], object]) -> None:
        """Read everything and keep nothing. `advance` is told of bytes done."""
        self.check_size(range(len(self.records)))
        for position, record in enumerate(self.records):
            if type(record) is Block:  # Any bytes are valid here, so they are read in pieces.
                for done in range(0, record.nbytes, SHARE):
                    count = min(SHARE, record.nbytes - done)
                    advance(len(self.source.read(record.offset + done, count)))
            else:
                self.read([position])
                advance(self.info(position).nbytes)

    def read_blocks(self, blocks: list[Any], view: bool, mapped: bool) -> list[Any]:
        """Return the array of each block."""
        return read_blocks(self.source, blocks, view, mapped)

    def key(self, position: int) -> str | int:
        """Return an array's name or, if it has none, its position."""
        return self.names[position] if self.names else position

    def label(self, position: int) -> str:
        """Say which array of which file this is."""
        return f"{self.source.name}: array {self.key(position)!r}"

    def refuse(self, position: int, flaw: Flaw | None) -> None:
        """Raise the flaw of a sparse array, if it has one."""
        if flaw:
            block = self.records[position].parts[flaw.part]
            offset = block.offset + flaw.element * block.dtype.itemsize
            raise FormatError(f"{self.label(position)}, offset {offset}: {flaw.text}.")


def _blocks_of(record: Any) -> tuple[Block, ...]:
    if isinstance(record, Block):
        return (record,)
    return record.parts if isinstance(record, Sparse) else ()

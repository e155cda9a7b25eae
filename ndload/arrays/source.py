"""What a source is: the rows of one field, by number."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ndload._base.mapped import by_path
from ndload.engine.blocks import Blocks, Opener


class Source(ABC):
    """Rows that are read by number. Iterators take one wherever they take an array or a `Ragged`.

    A subclass writes `__len__` and `take`, and need not call this class's `__init__`. Iterators
    find its shape and dtype by taking one row. Memory-mapped arrays among its attributes are
    pickled by path.

    Attributes:
        thread_safe: Whether several threads may call `take` at once. If so, iterators read ahead
            on threads, which pays when `take` waits for a disk or works outside the GIL.
        may_wait: Whether `take` may wait for a disk or a network, unlike a copy from memory or
            from a mapped file. If not, small padded batches are made without threads.
        lengths: If the rows are sequences, the length of each. Iterators can then plan by length
            without reading the sequences.
        blocks: If the rows are stored in blocks that are costly to open, which rows each has.
            Iterators then shuffle a few blocks at a time, and call `hold` for those to come.
        num_openers: How many threads should open blocks, if that mostly waits for a network.
        identity: Text that changes when the rows' numbers come to mean other samples. A saved
            state is refused where it differs.

    Examples:
        >>> import ndload
        >>> class Squares(ndload.Source):
        ...     def __len__(self):
        ...         return 5
        ...
        ...     def take(self, index):
        ...         return index**2
        >>> [batch["data"].tolist() for batch in ndload.NDArrayIter(Squares(), batch_size=3)]
        [[0, 1, 4], [9, 16]]
    """

    thread_safe: bool = False
    may_wait: bool = True
    lengths: NDArray[np.int64] | None = None
    blocks: Blocks | None = None
    num_openers: int = 0
    identity: str | None = None

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of rows."""

    @abstractmethod
    def take(self, index: NDArray[np.int64]) -> Any:
        """Read some rows.

        Args:
            index: A vector of row numbers, in any order and perhaps with repeats.

        Returns:
            A row for each number, in new memory: an array or CPU tensor with the rows along its
            first axis, a `Ragged`, a SciPy csr array or a list.
        """

    def take_many(self, indices: Sequence[NDArray[np.int64]]) -> list[Any]:
        """Read the rows of several batches. Override this if they can share work.

        Args:
            indices: A vector of row numbers for each batch.

        Returns:
            `take` of each.
        """
        return [self.take(index) for index in indices]

    def example(self) -> Any:
        """Show the rows' kind, shape and dtype. Override this if no row need be read for that.

        Returns:
            What `take` returns for no rows, or None to have a row read.
        """
        return None

    def place(self, row: int) -> str | None:
        """Say where a row is stored, for an error about its content.

        Args:
            row: The row's number.

        Returns:
            Its file and its place in that, or None if there is nothing to say.
        """
        return None

    def hold(self, block: int) -> Opener:
        """Learn that one of `blocks` will be read soon. This must not wait.

        Args:
            block: The block's number.

        Returns:
            A function that opens the block, which another thread may call. The iterator refers to
            it until it has finished with the block.
        """
        return lambda: None

    def __getstate__(self) -> object:
        return by_path(super().__getstate__())

    def __copy__(self) -> Self:
        # The default would go through `__getstate__`, whose stand-ins only unpickling resolves.
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

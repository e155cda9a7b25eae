"""A data set: named columns of one length, each a source."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ndload._base.arguments import whole_number
from ndload._base.lazy import lazy
from ndload._core.engine.shuffle import Permutation, derive
from ndload.arrays.source import Source
from ndload.datasets.cache import digest
from ndload.datasets.matrix import Matrix
from ndload.datasets.spans import checked_rows
from ndload.datasets.storage import File
from ndload.engine.plans.base import checksum

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from ndload.engine.blocks import Blocks, Opener

SPLIT_STREAM = 2  # Keeps a split unrelated to the orders that the same seed gives.
MOST_SHOWN = 20  # columns, in `repr` and in errors


class Dataset:
    """Columns that are read where they are stored. `open_dataset` returns one.

    `len(data)` is the number of rows, and `data[name]` is a column: a `Source`, which iterators
    take in place of an array.

    Args:
        format: The name of the format.
        sources: The columns by name, all of one length.
        types: What each column holds, in a few words.
        files: The files that hold them.
        classes: The name of each class, by its number.
        contents: A checksum of which samples the files hold, or of enough to tell a new order.

    Attributes:
        columns: The names of the columns.
        types: What each column holds, in a few words.
        classes: The name of each class by its number, or None if the data does not say.
        files: The paths of the files.
        format: The name of the format.
    """

    def __init__(
        self,
        format: str,
        sources: Mapping[str, Source],
        types: Mapping[str, str],
        files: Sequence[File] = (),
        classes: Sequence[str] | None = None,
        contents: int | None = None,
    ) -> None:
        self.format, self.columns, self.types = format, list(sources), dict(types)
        self.classes = None if classes is None else list(classes)
        self.files = [file.path for file in files]
        self._sources = dict(sources)
        self._num_rows = len(sources[self.columns[0]]) if sources else 0
        self._rows: NDArray[np.int64] | None = None  # those that were selected
        # Folders and times are left out, so that a state resumes on a copy of the files.
        stored = digest([contents, *((os.path.basename(file.path), file.size) for file in files)])
        for source in sources.values():
            source.identity = f"{len(files)} files, {self._num_rows} rows, {stored}"

    def __len__(self) -> int:
        return self._num_rows if self._rows is None else len(self._rows)

    def __contains__(self, name: object) -> bool:
        return name in self._sources

    def __getitem__(self, name: str) -> Source:
        return self._selected(self._column(name))

    def matrix(self, columns: str | Sequence[str], dtype: DTypeLike = "float32") -> Source:
        """Put columns of numbers side by side, so that a batch of them is one dense array.

        Args:
            columns: A column's name, or several. Each holds a number for each row, or an array, or
                lists that all have one length, such as embeddings.
            dtype: What the numbers are converted to. One that it cannot hold raises an error.

        Returns:
            A source whose batches have the shape (rows, numbers).

        Raises:
            KeyError: If there is no such column.
            TypeError: If a column does not hold numbers.
            ValueError: If no column is named, or one is named twice.

        Example:
            >>> import ndload, pyarrow
            >>> data = ndload.open_dataset(pyarrow.table({"age": [31], "place": [[0.5, 2.0]]}))
            >>> data.matrix(["age", "place"]).take([0]).tolist()
            [[31.0, 0.5, 2.0]]
        """
        names = [columns] if isinstance(columns, str) else list(columns)
        sources = {name: self._column(name) for name in names}
        if not 0 < len(sources) == len(names):
            raise ValueError(f"name at least one column, and each once, not {names!r:.200}")
        rows = range(self._num_rows) if self._rows is None else self._rows
        return self._selected(Matrix(sources, dtype, rows))

    def _column(self, name: str) -> Source:
        if not isinstance(name, str):
            raise TypeError(
                f"a data set is indexed by a column's name, not {name!r:.80}. Its columns are "
                f"{self.columns[:MOST_SHOWN]}. matrix() joins some, and select() chooses rows"
            )
        if name not in self._sources:
            raise KeyError(f"there is no column {name!r}, only {self.columns[:MOST_SHOWN]}")
        return self._sources[name]

    def _selected(self, source: Source) -> Source:
        return source if self._rows is None else Selection(source, self._rows)

    def select(self, index: ArrayLike | slice) -> Self:
        """Choose some rows, and copy none.

        Args:
            index: Their numbers, in any order and perhaps with repeats; or a mask, or a slice.

        Returns:
            A data set of those rows, numbered from 0.

        Raises:
            TypeError: If `index` is none of those.
            IndexError: If it names a row that does not exist, or is a mask of another length.
        """
        rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.array(index)
        if rows.dtype == bool and rows.ndim == 1:
            if len(rows) != len(self):
                raise IndexError(f"the mask has {len(rows)} values for {len(self)} rows")
            rows = np.flatnonzero(rows)
        rows = checked_rows(rows, self)
        chosen = copy.copy(self)
        chosen._rows = rows if self._rows is None else self._rows[rows]
        return chosen

    def split(self, test_size: float, *, seed: int = 0) -> tuple[Self, Self]:
        """Hold out rows at random. Each part keeps the stored order.

        Args:
            test_size: The share of the rows to hold out, or as an int, their number.
            seed: Decides which. Every rank and every run gets the same split from it.

        Returns:
            The rest, and the rows that were held out.

        Raises:
            ValueError: If either part would be empty.
        """
        if isinstance(test_size, Integral) or not isinstance(test_size, Real):
            count = whole_number("test_size", test_size)
        else:
            count = round(test_size * len(self)) if 0 < test_size < 1 else 0
        if not 0 < count < len(self):
            raise ValueError(f"test_size={test_size} leaves a part of the {len(self)} rows empty")
        key = derive(whole_number("seed", seed, most=2**64 - 1), SPLIT_STREAM)
        held_out = np.zeros(len(self), bool)
        held_out[Permutation(len(self), key).take(0, count)] = True
        return self.select(~held_out), self.select(held_out)

    def __repr__(self) -> str:
        files = f"{len(self.files):,} file{'' if len(self.files) == 1 else 's'}"
        shown = [f"{name!r}: {self.types[name]}" for name in self.columns[:MOST_SHOWN]]
        if len(self.columns) > MOST_SHOWN:
            shown.append(f"and {len(self.columns) - MOST_SHOWN:,} more")
        place = f"{files} ({self.format})" if self.files else "memory"
        return f"<Dataset: {len(self):,} rows in {place}; {', '.join(shown)}>"


class Selection(Source):
    """A source whose row i is row `rows[i]` of another."""

    def __init__(self, source: Source, rows: NDArray[np.int64]) -> None:
        self.source, self.rows = source, rows
        self.thread_safe, self.may_wait = source.thread_safe, source.may_wait
        self.num_openers = source.num_openers
        self.identity = f"{source.identity}, selected by {checksum(rows)}"

    def __len__(self) -> int:
        return len(self.rows)

    @lazy
    def lengths(self) -> NDArray[np.int64] | None:
        lengths = self.source.lengths
        return None if lengths is None else lengths[self.rows]

    @lazy
    def blocks(self) -> Blocks | None:
        return None if self.source.blocks is None else self.source.blocks.select(self.rows)

    def take(self, index: NDArray[np.int64]) -> Any:
        return self.source.take(self.rows[checked_rows(index, self)])

    def take_many(self, indices: Sequence[NDArray[np.int64]]) -> list[Any]:
        return self.source.take_many([self.rows[index] for index in indices])

    def example(self) -> Any:
        return self.source.example()

    def place(self, row: int) -> str | None:
        return self.source.place(int(self.rows[row]))

    def hold(self, block: int) -> Opener:
        return self.source.hold(block)

    def __repr__(self) -> str:
        return f"<{len(self):,} selected rows of {self.source!r}>"

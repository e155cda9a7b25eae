"""A column of Arrow chunks as a source."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.casts import cast_scalar
from ndload._base.lazy import lazy
from ndload._core.base.errors import FormatError
from ndload._core.base.pool import Pool
from ndload._core.datasets.chunks import BadRow, Chunk, Rows
from ndload.arrays.nested import offsets_of
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.datasets.arrow_tables import Table, reading
from ndload.datasets.arrow_values import Form, as_chunk, class_names, form_of
from ndload.datasets.dataset import Dataset
from ndload.datasets.request import Request
from ndload.datasets.spans import checked_rows

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Column(Source):
    """One column of a table, whose rows are gathered from the chunks where they lie."""

    thread_safe, may_wait = True, False

    def __init__(self, table: Table, name: str, fill: object, pool: Pool) -> None:
        self.table, self.name, self.pool = table, name, pool
        self.form = form_of(table.schema, name)
        self.fill = None if fill is None else _checked_fill(fill, self.form, name)
        self._chunks: dict[int, Chunk] = {}

    def __len__(self) -> int:
        return int(self.table.bounds[-1])

    @lazy
    def lengths(self) -> NDArray[np.int64] | None:
        return self.measure() if self.form.kind == "ragged" else None

    def measure(self) -> NDArray[np.int64]:
        """Return the length of each sequence."""
        lengths, bounds = np.empty(len(self), np.int64), self.table.bounds
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            lengths[bounds[number] : bounds[number + 1]] = self.chunk(number).lengths()
        return lengths

    def chunk(self, number: int) -> Chunk:
        """Return one of the table's chunks."""
        return self.kept_chunk(self.table, number)

    def kept_chunk(self, table: Table, number: int) -> Chunk:
        """Return a chunk that is read once, from this column's table or from a copy of it."""
        if (chunk := self._chunks.get(number)) is None:
            chunk = self._chunks[number] = self.reader(table, number)()
        return chunk

    def reader(self, table: Table, number: int) -> Callable[[], Chunk]:
        """Return a function that reads a chunk. The column may keep it without forming a cycle."""
        return partial(_read, table, number, self.name, self.form, self.fill)

    def place(self, row: int) -> str:
        return self.table.where(row, self.name)

    def example(self) -> Any:
        return self.take(np.empty(0, np.int64))

    def take(self, index: NDArray[np.int64]) -> Any:
        return self.take_many([checked_rows(index, self)])[0]

    def take_many(self, indices: Sequence[NDArray[np.int64]]) -> list[Any]:
        return self.gather(indices, self.chunk)

    def gather(
        self, indices: Sequence[NDArray[np.int64]], chunk: Callable[[int], Chunk]
    ) -> list[Any]:
        """Return the rows of each index, from the chunks that `chunk` gives."""
        try:
            return self._batches(Rows(self.table.bounds, indices, chunk, self))
        except BadRow as error:
            row, problem = error.args
        if problem == "is null":
            problem += (
                f" or holds a null. Pass fill={{{self.name!r}: value}} to open_dataset, or leave "
                "such rows out with select() or on_error='skip'"
            )
            if self.form.kind == "bytes":
                problem += ". If it names an image by its path, save_to_disk() stores the bytes"
        raise FormatError(f"{self.table.where(row, self.name)} {problem}")

    def _batches(self, rows: Rows) -> list[Any]:
        kind, _, dtype, shape = self.form
        if kind == "array":
            return rows.join(dtype, shape, self.pool)
        if kind == "objects":
            return rows.by_batch([self.fill if each is None else each for each in rows.objects()])
        if kind != "ragged":
            return rows.by_batch(rows.strings(kind == "text"))
        offsets = map(offsets_of, rows.by_batch(rows.lengths()))
        pairs = zip(rows.join(dtype, shape, self.pool), offsets, strict=True)
        if dtype.kind in "mM":  # A Ragged holds only numbers.
            return [np.split(values, bounds[1:])[:-1] for values, bounds in pairs]
        return [Ragged(values, bounds) for values, bounds in pairs]

    def __getstate__(self) -> dict[str, Any]:
        return {key: each for key, each in vars(self).items() if key != "lengths"} | {"_chunks": {}}

    def __repr__(self) -> str:
        return f"<column {self.name!r}: {len(self):,} rows, {self.form.text}>"


def _read(table: Table, number: int, name: str, form: Form, fill: object) -> Chunk:
    with reading(f"{table.where(table.bounds[number], name)} or one after it"):
        return as_chunk(table.typed_chunk(number, name), form, fill)


def _checked_fill(fill: object, form: Form, name: str) -> object:
    if form.kind in ("array", "ragged"):
        if form.dtype.kind in "mM":
            return np.array(fill, form.dtype)
        return cast_scalar(fill, form.dtype, f"the fill of {name!r}")
    if form.kind != "objects" and not isinstance(fill, str if form.kind == "text" else bytes):
        raise TypeError(f"{name!r} holds {form.text}, so its fill cannot be {fill!r:.80}")
    return fill


def dataset_of(
    format: str, table: Table, kind: type[Column], request: Request, contents: int | None = None
) -> Dataset:
    """Return a table as a data set whose columns are of `kind`."""
    names, fill, pool = table.schema.names, {} if request.fill is None else request.fill, Pool()
    if not isinstance(fill, Mapping):
        raise TypeError(f"fill must be a dict of values by column, not {fill!r:.80}")
    if unknown := fill.keys() - set(names):
        raise ValueError(f"fill names {unknown.pop()!r}, but the columns are {names}")
    columns = {name: kind(table, name, fill.get(name), pool) for name in names}
    types = {name: column.form.text for name, column in columns.items()}
    labels = class_names(table.schema)
    classes = next(iter(labels.values())) if len(labels) == 1 else labels.get("label")
    return Dataset(format, columns, types, table.files, classes, contents)

"""The load that makes batches of tokens and their labels from rows."""

from __future__ import annotations

import numpy as np

from ndload._core.base.pool import Pool
from ndload._core.sequences.packed_rows import PackedRows
from ndload._core.sequences.token_rows import write_rows
from ndload.arrays.conversion import Conversion
from ndload.engine.batch import DATA_NAME, LABEL_NAME, DataBatch
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.load import RowLoad, Step
from ndload.sequences.on_demand import Array, DType, Ints
from ndload.sequences.pack_load import NO_LABEL, PackedBatch
from ndload.sequences.padded import holding
from ndload.sequences.token_rows import TokenRows


class TokenLoad(RowLoad[DataBatch]):
    """Splits `rows` into tokens and labels, and with `eos`, into segments."""

    # Rows from memory take no longer than this, and gain nothing from threads. Those from disks do.
    serial_seconds = 100e-6

    def __init__(
        self, rows: TokenRows, length: int, batch_size: int, eos: int | None, dtype: DType
    ) -> None:
        self.rows, self.sources, self.thread_safe = rows, [rows], rows.thread_safe
        self._length, self._eos, self._pool = length, eos, Pool()
        self._dtype, self._label_dtype = dtype, holding(NO_LABEL, dtype)
        self._narrow = None if np.can_cast(rows.dtype, dtype) else Conversion(DATA_NAME, dtype, 0)
        self.recipe = TokenLoad, length, eos, dtype
        self.step_bytes = batch_size * length * (dtype.itemsize + self._label_dtype.itemsize)
        self._data_descs = [DataDesc(DATA_NAME, (batch_size, length), dtype, "NT")]
        self._label_descs = [DataDesc(LABEL_NAME, (batch_size, length), self._label_dtype, "NT")]

    def read(self, index: Ints) -> list[Array]:
        rows = self.rows.take(index)
        if self._narrow is None or not rows:
            return rows
        return list(self._narrow(np.stack(rows), index))

    def assemble(self, rows: list[Array], step: Step) -> DataBatch:
        shape, real = (len(rows), self._length), len(rows) - step.pad
        written = np.int32 if self._dtype == np.int32 else np.int64  # The kernel has these two.
        data, label = self._pool.empty(shape, written), self._pool.empty(shape, written)
        write_rows(rows[:real], data, label)
        if step.pad:
            data[real:], label[real:] = 0, NO_LABEL
        data = data.astype(self._dtype, copy=False)
        label = label.astype(self._label_dtype, copy=False)
        arguments = [data], [label], 0, None, None, self._data_descs, self._label_descs
        if self._eos is None:
            return DataBatch(*arguments)

        ends = data[:real] == self._eos
        label.put(np.flatnonzero(ends), NO_LABEL)  # Few are ends, so this beats a mask.
        ends[:, -1] = True
        lasts = np.flatnonzero(ends)
        row_of_piece, lengths = lasts // self._length, lasts - np.append(-1, lasts[:-1])
        batch = PackedBatch(*arguments)
        PackedRows(row_of_piece, lengths, shape, self._pool).mark(batch, step.index[row_of_piece])
        batch.ignore_label = NO_LABEL
        return batch

    def describe(self) -> Descriptors:
        return list(self._data_descs), list(self._label_descs)

    def identity(self) -> dict[str, object]:
        return {"samples": "token rows", "tokens": self.rows.num_tokens, "length": self._length}

    def close(self) -> None:
        self._pool.clear()

"""Cuts documents, end to end, into rows of tokens and their labels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._core.base.pages import request_arrays
from ndload._core.base.pool import Pool
from ndload._core.sequences.segments import mark_segments
from ndload._core.sequences.token_rows import write_rows
from ndload.arrays.array_sources import check_index
from ndload.arrays.conversion import Conversion
from ndload.arrays.nested import offsets_of
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.datasets.tokens import TokenFiles
from ndload.engine.batch import DATA_NAME, LABEL_NAME, DataBatch
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.load import RowLoad, Step
from ndload.sequences.on_demand import OnDemand, as_sequences
from ndload.sequences.pack_load import NO_LABEL, PackedBatch
from ndload.sequences.padded import holding

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Ints = NDArray[np.int64]


class TokenRows(Source):
    """Row r has `length + 1` tokens from number `r * length` on: its last is the next's first."""

    def __init__(self, tokens: object, length: int) -> None:
        self._length = length
        self.identity = tokens.identity if isinstance(tokens, Source) else None
        if isinstance(tokens, np.ndarray) and tokens.ndim == 1 and not tokens.dtype.hasobject:
            tokens = Ragged(tokens, [0, len(tokens)])
        self._tokens: TokenFiles | Ragged | OnDemand
        if isinstance(tokens, TokenFiles):
            self._tokens, self.num_tokens = tokens, tokens.num_tokens
        else:
            self._tokens = documents = as_sequences(tokens, DATA_NAME)
            if documents.step_shape:
                raise ValueError(f"tokens are single numbers, not of shape {documents.step_shape}")
            if isinstance(documents, Ragged):
                self._offsets = documents.offsets
            else:
                self._offsets = offsets_of(documents.lengths)
            self.num_tokens = int(self._offsets[-1])
        self.dtype, self.thread_safe = self._tokens.dtype, self._tokens.thread_safe
        if self.num_tokens and self.dtype.kind not in "iu":
            raise TypeError(f"tokens must be integers, not {self.dtype}")

    def __len__(self) -> int:
        return max(self.num_tokens - 1, 0) // self._length

    def take(self, index: Ints) -> list[NDArray[Any]]:
        """Return a vector for each row, which may be a view of the tokens."""
        check_index(index, DATA_NAME, len(self))
        tokens, starts, width = self._tokens, index * self._length, self._length + 1
        if isinstance(tokens, TokenFiles):
            return tokens.runs(starts.tolist(), width)
        if isinstance(tokens, OnDemand):  # Read just the documents that the rows have pieces of.
            firsts = np.searchsorted(self._offsets, starts, "right") - 1
            stops = np.searchsorted(self._offsets, starts + width)
            needed = np.unique(np.concatenate(list(map(np.arange, firsts, stops))))
            tokens = tokens.take(needed)
            starts += tokens.offsets[np.searchsorted(needed, firsts)] - self._offsets[firsts]
        runs = [tokens.values[start : start + width] for start in starts.tolist()]
        request_arrays(self, runs)
        return runs


class TokenLoad(RowLoad[DataBatch]):
    """Splits `rows` into tokens and labels, and with `eos`, into segments."""

    # Rows from memory take no longer than this, and gain nothing from threads. Those from disks do.
    serial_seconds = 100e-6

    def __init__(
        self, rows: TokenRows, length: int, batch_size: int, eos: int | None, dtype: np.dtype[Any]
    ) -> None:
        self.rows, self.sources, self.thread_safe = rows, [rows], rows.thread_safe
        self._length, self._eos, self._pool = length, eos, Pool()
        self._dtype, self._label_dtype = dtype, holding(NO_LABEL, dtype)
        self._narrow = None if np.can_cast(rows.dtype, dtype) else Conversion(DATA_NAME, dtype, 0)
        self.recipe = TokenLoad, length, eos, dtype
        self.step_bytes = batch_size * length * (dtype.itemsize + self._label_dtype.itemsize)
        self._data_descs = [DataDesc(DATA_NAME, (batch_size, length), dtype, "NT")]
        self._label_descs = [DataDesc(LABEL_NAME, (batch_size, length), self._label_dtype, "NT")]

    def read(self, index: Ints) -> list[NDArray[Any]]:
        rows = self.rows.take(index)
        if self._narrow is None or not rows:
            return rows
        return list(self._narrow(np.stack(rows), index))

    def assemble(self, rows: list[NDArray[Any]], step: Step) -> DataBatch:
        shape, real = (len(rows), self._length), len(rows) - step.pad
        written = np.int32 if self._dtype == np.int32 else np.int64  # The kernel has these two.
        data, label = self._pool.empty(shape, written), self._pool.empty(shape, written)
        write_rows(rows[:real], data, label)
        if step.pad:
            data[real:], label[real:] = 0, NO_LABEL
        arrays = (
            [data.astype(self._dtype, copy=False)],
            [label.astype(self._label_dtype, copy=False)],
        )
        arguments = *arrays, 0, None, None, self._data_descs, self._label_descs
        if self._eos is None:
            return DataBatch(*arguments)

        if data.size >= 2**31:
            raise ValueError(f"{len(data)} rows of {shape[1]} tokens do not fit int32 cu_seqlens")
        ends = data == self._eos
        ends[real:] = False
        label.put(np.flatnonzero(ends), NO_LABEL)  # Few are ends, so this beats a mask.
        batch = PackedBatch(*arguments)
        positions, ids = self._pool.empty(shape, np.int64), self._pool.empty(shape, np.int32)
        batch.cu_seqlens, batch.max_seqlen = mark_segments(ends.view(np.uint8), positions, ids)
        batch.position_ids, batch.segment_ids, batch.ignore_label = positions, ids, NO_LABEL
        batch.sequence_index = step.index[batch.cu_seqlens[:-1] // self._length]
        if step.pad:  # Each filler row is one segment of padding.
            positions[real:], ids[real:], batch.sequence_index[-step.pad :] = 0, 0, -1
        return batch

    def describe(self) -> Descriptors:
        return list(self._data_descs), list(self._label_descs)

    def identity(self) -> dict[str, Any]:
        return {"samples": "token rows", "tokens": self.rows.num_tokens, "length": self._length}

    def close(self) -> None:
        self._pool.clear()

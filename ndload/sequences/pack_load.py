"""The load that writes packed rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.lazy import lazy
from ndload._core.base.pool import Pool
from ndload._core.sequences.packed_rows import PackedRows
from ndload.arrays.array_sources import check_index
from ndload.arrays.nested import offsets_of
from ndload.arrays.ragged import Ragged
from ndload.engine.batch import DATA_NAME, LABEL_NAME, DataBatch
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.load import Load, Step
from ndload.engine.options import Options
from ndload.engine.plans.base import checksum, order_seed
from ndload.sequences.on_demand import OnDemand, Sequences
from ndload.sequences.packing import Packing

if TYPE_CHECKING:
    from numpy.typing import NDArray


class PackedBatch(DataBatch):
    """A batch of rows that each hold several sequences, or pieces of them: their segments.

    Attributes:
        position_ids: Each token's place in its segment, from 0.
        segment_ids: The number of each token's segment in its row, from 1. Padding has 0.
        cu_seqlens: The bounds of the segments in the flattened batch, a row's padding included.
        max_seqlen: The length of the longest.
    """

    position_ids: NDArray[np.integer[Any]]
    segment_ids: NDArray[np.integer[Any]]
    cu_seqlens: NDArray[np.int32]
    max_seqlen: int


class RowsOnDemand:
    """Like `PackedRows`, but each batch reads just the sequences that it has pieces of.

    `begins` count from the start of all sequences end to end, in which they lie at `offsets`.
    `settings` are the last arguments of `PackedRows`.
    """

    def __init__(
        self,
        source: OnDemand,
        offsets: NDArray[np.int64],
        row_starts: NDArray[np.int64],
        begins: NDArray[np.int64],
        lengths: NDArray[np.int64],
        settings: tuple[int, NDArray[Any], NDArray[Any], Pool],
    ) -> None:
        self._source, self._offsets, self._settings = source, offsets, settings
        self._begins, self._lengths = Ragged(begins, row_starts), Ragged(lengths, row_starts)

    def take(self, index: NDArray[np.int64], pad: int) -> tuple[Any, ...]:
        """Return what `PackedRows.take` does."""
        check_index(index, DATA_NAME, len(self._begins))
        begins, lengths = self._begins.take(index), self._lengths.take(index)
        samples = np.searchsorted(self._offsets, begins.values, "right") - 1  # of each piece
        distinct, places = np.unique(samples, return_inverse=True)
        read = self._source.take(distinct)
        begins_in_read = read.offsets[places] + (begins.values - self._offsets[samples])
        rows = PackedRows(
            read.values, begins.offsets, begins_in_read, lengths.values, *self._settings
        )
        return rows.take(np.arange(len(index)), pad)


class PackLoad(Load[PackedBatch]):
    """Its samples are the rows that the sequences of `source` are packed into."""

    def __init__(
        self,
        source: Sequences,
        length: int,
        batch_size: int,
        too_long: str,
        pad_value: NDArray[Any],
        ignore_label: NDArray[Any],
        options: Options,
    ) -> None:
        self.source, self.length, self.too_long = source, length, too_long
        self._pad_value, self._ignore, self._options = pad_value, ignore_label, options
        self._data_descs = [DataDesc(DATA_NAME, (batch_size, length), source.dtype, "NT")]
        self._label_descs = [DataDesc(LABEL_NAME, (batch_size, length), ignore_label.dtype, "NT")]
        self._pool, self.thread_safe = Pool(), source.thread_safe
        # An epoch's seed, and its rows.
        self._latest: tuple[int | None, PackedRows | RowsOnDemand] | None = None

    @lazy
    def packing(self) -> Packing:
        """Which pieces share a row."""
        return Packing(self._offsets, self.length, self.too_long)

    @lazy
    def _offsets(self) -> NDArray[np.int64]:
        source = self.source
        return source.offsets if isinstance(source, Ragged) else offsets_of(source.lengths)

    def batch(self, step: Step) -> PackedBatch:
        rows = self._rows(step.epoch)
        data, label, positions, segments, bounds, longest = rows.take(step.index, step.pad)
        if label.dtype != self._ignore.dtype:
            label = label.astype(self._ignore.dtype)
            label[segments == 0] = label.reshape(-1)[bounds[1:] - 1] = self._ignore
        batch = PackedBatch([data], [label], 0, None, None, self._data_descs, self._label_descs)
        batch.position_ids, batch.segment_ids = positions, segments
        batch.cu_seqlens, batch.max_seqlen = bounds, longest
        return batch

    def _rows(self, epoch: int) -> PackedRows | RowsOnDemand:
        """Return the rows as `epoch` fills them. Threads that get here together make equal ones."""
        if self._options.last_batch_handle == "roll_over":
            epoch = 0  # A row that rolls over must hold the same tokens in the next epoch.
        seed, latest = order_seed(self._options, epoch, 0), self._latest
        if latest is None or latest[0] != seed:
            packing, source = self.packing, self.source
            pieces = packing.row_starts, *packing.pieces(seed)
            markers = self._pad_value, self._ignore.astype(source.dtype)
            rows: PackedRows | RowsOnDemand
            if isinstance(source, Ragged):
                rows = PackedRows(source.values, *pieces, self.length, *markers, self._pool)
            else:
                rows = RowsOnDemand(
                    source, self._offsets, *pieces, (self.length, *markers, self._pool)
                )
            self._latest = latest = seed, rows
        return latest[1]

    def describe(self) -> Descriptors:
        return list(self._data_descs), list(self._label_descs)

    @lazy
    def _checksum(self) -> str:
        return checksum(self.source.lengths)

    def identity(self) -> dict[str, Any]:
        return {
            "samples": "packed rows",
            "lengths": self._checksum,
            "length": self.length,
            "too_long": self.too_long,
        }

    def close(self) -> None:
        self._pool.clear()

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_latest": None}
        for derived in ("packing", "_offsets"):  # They are quicker to make again than to send.
            state.pop(derived, None)
        return state

"""The load that writes packed rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ndload._base.lazy import lazy
from ndload._core.base.pool import Pool
from ndload._core.sequences.packed_rows import PackedRows
from ndload.arrays.ragged import Ragged
from ndload.engine.batch import DATA_NAME, LABEL_NAME, DataBatch
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.load import Load, Step
from ndload.engine.options import Options
from ndload.engine.plans.base import checksum, order_seed
from ndload.sequences.packing import Packing

if TYPE_CHECKING:
    import numpy as np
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


class PackLoad(Load[PackedBatch]):
    """Its samples are the rows that the sequences of `source` are packed into."""

    thread_safe = True

    def __init__(
        self,
        source: Ragged,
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
        self._pool = Pool()
        self._latest: tuple[int | None, PackedRows] | None = None  # an epoch's seed, and its rows

    @lazy
    def packing(self) -> Packing:
        """Which pieces share a row."""
        return Packing(self.source.offsets, self.length, self.too_long)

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

    def _rows(self, epoch: int) -> PackedRows:
        """Return the rows as `epoch` fills them. Threads that get here together make equal ones."""
        if self._options.last_batch_handle == "roll_over":
            epoch = 0  # A row that rolls over must hold the same tokens in the next epoch.
        seed, latest = order_seed(self._options, epoch, 0), self._latest
        if latest is None or latest[0] != seed:
            packing, source = self.packing, self.source
            pieces = packing.row_starts, *packing.pieces(seed)
            markers = self._pad_value, self._ignore.astype(source.dtype)
            rows = PackedRows(source.values, *pieces, self.length, *markers, self._pool)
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
        state.pop("packing", None)  # It is quicker to make again than to send.
        return state

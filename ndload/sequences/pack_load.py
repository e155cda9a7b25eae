"""The load that writes packed rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndload._base.lazy import lazy
from ndload._core.arrays.flatten import join_spans
from ndload._core.base.pool import Pool
from ndload._core.sequences.packed_rows import PackedRows
from ndload._core.sequences.padding import can_widen
from ndload.arrays.array_sources import check_index
from ndload.arrays.nested import offsets_of
from ndload.arrays.ragged import Ragged
from ndload.engine.batch import DATA_NAME, LABEL_NAME, DataBatch
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.load import Load, Step
from ndload.engine.options import Options
from ndload.engine.plans.base import checksum, order_seed
from ndload.sequences.on_demand import Sequences
from ndload.sequences.packing import Packing, Pieces, TooLong

if TYPE_CHECKING:
    from numpy.typing import NDArray

#: The label that Hugging Face's data sets and PyTorch's losses take for none.
NO_LABEL = -100


class PackedBatch(DataBatch):
    """A batch of rows that each hold several sequences, or pieces of them: their segments.

    Attributes:
        position_ids: Each token's place in its segment, from 0.
        segment_ids: The number of each token's segment in its row, from 1. Padding has 0.
        cu_seqlens: The bounds of the segments in the flattened batch, a row's padding included.
        max_seqlen: The length of the longest.
        sequence_index: For each segment of `cu_seqlens`, the number of its sequence, or -1 for
            padding.
        ignore_label: The label of a token that has nothing to predict.
    """

    position_ids: NDArray[np.integer[Any]]
    segment_ids: NDArray[np.integer[Any]]
    cu_seqlens: NDArray[np.int32]
    max_seqlen: int
    sequence_index: NDArray[np.int64]
    ignore_label: float


class Fields(NamedTuple):
    """Sequences that each have a value for every token."""

    tokens: Sequences
    labels: Sequences | None  # unshifted; without them, the tokens are their own
    loss_mask: Sequences | None


class _Spans(NamedTuple):
    """Where one field's values are for the pieces of a batch."""

    values: NDArray[Any]
    begins: NDArray[np.int64]
    lengths: NDArray[np.int64]

    def converted(self, dtype: np.dtype[Any]) -> _Spans:
        """Return a copy of just these values as `dtype`, which is known to hold them."""
        values = join_spans(self.values, self.begins, self.begins + self.lengths)
        return _Spans(values.astype(dtype), offsets_of(self.lengths)[:-1], self.lengths)

    def write(self, rows: PackedRows, pad_value: NDArray[Any], shifted: bool) -> NDArray[Any]:
        """Return them as rows of the dtype of `pad_value`."""
        spans, dtype = self, pad_value.dtype
        if self.values.dtype != dtype and not can_widen(self.values, dtype):
            spans = self.converted(dtype)
        return rows.write(spans.values, spans.begins, pad_value, shifted)


class PackLoad(Load[PackedBatch]):
    """Its samples are the rows that the sequences of `fields` are packed into."""

    def __init__(
        self,
        fields: Fields,
        length: int,
        batch_size: int,
        too_long: TooLong,
        pad_value: NDArray[Any],
        ignore_label: NDArray[Any],
        options: Options,
    ) -> None:
        self.fields, self.length, self.too_long = fields, length, too_long
        self._pad_value, self._ignore, self._options = pad_value, ignore_label, options
        self._data_descs = [DataDesc(DATA_NAME, (batch_size, length), pad_value.dtype, "NT")]
        self._label_descs = [DataDesc(LABEL_NAME, (batch_size, length), ignore_label.dtype, "NT")]
        self._pool = Pool()
        self.sources = [field for field in fields if field is not None]
        self.thread_safe = all(field.thread_safe for field in fields if field is not None)
        self._latest: tuple[int | None, Pieces] | None = None  # an epoch's seed, and its pieces

    @lazy
    def packing(self) -> Packing:
        """Which pieces share a row."""
        return Packing(self._offsets, self.length, self.too_long)

    @lazy
    def _offsets(self) -> NDArray[np.int64]:
        tokens = self.fields.tokens
        return tokens.offsets if isinstance(tokens, Ragged) else offsets_of(tokens.lengths)

    def batch(self, step: Step) -> PackedBatch:
        row_starts = self.packing.row_starts
        check_index(step.index, DATA_NAME, self.packing.num_rows)
        starts, ends = row_starts[step.index], row_starts[step.index + 1]
        real = len(step.index) - step.pad
        ends[real:] = starts[real:]  # Filler rows are all padding.
        pieces = Pieces(*(join_spans(each, starts, ends) for each in self._pieces(step.epoch)))
        rows = PackedRows(ends - starts, pieces.lengths, self.length, self._pool)
        tokens = self._read(self.fields.tokens, pieces)
        data = tokens.write(rows, self._pad_value, shifted=False)
        label = self._labels(rows, pieces, tokens)
        batch = PackedBatch([data], [label], 0, None, None, self._data_descs, self._label_descs)
        segments = rows.segments(pieces.sequences)
        batch.position_ids, batch.segment_ids, batch.cu_seqlens, batch.sequence_index = segments
        batch.max_seqlen = int((batch.cu_seqlens[1:] - batch.cu_seqlens[:-1]).max(initial=0))
        batch.ignore_label = self._ignore.item()
        return batch

    def _labels(self, rows: PackedRows, pieces: Pieces, tokens: _Spans) -> NDArray[Any]:
        if self.fields.labels is None:
            label = tokens.write(rows, self._ignore, shifted=True)
        else:
            label = self._read(self.fields.labels, pieces).write(rows, self._ignore, shifted=True)
            if self._ignore != NO_LABEL:
                label[label == NO_LABEL] = self._ignore
        if self.fields.loss_mask is not None:
            mask = self._read(self.fields.loss_mask, pieces)
            if mask.values.dtype not in (bool, np.int8, np.uint8):
                mask = mask.converted(np.dtype(bool))
            rows.hide(label, mask.values.view(np.uint8), mask.begins, self._ignore)
        return label

    def _read(self, field: Sequences, pieces: Pieces) -> _Spans:
        if isinstance(field, Ragged):
            return _Spans(field.values, pieces.begins, pieces.lengths)
        distinct, places = np.unique(pieces.sequences, return_inverse=True)
        read = field.take(distinct)
        skipped = pieces.begins - self._offsets[pieces.sequences]  # tokens before each piece
        return _Spans(read.values, read.offsets[places] + skipped, pieces.lengths)

    def _pieces(self, epoch: int) -> Pieces:
        """Return the pieces as `epoch` places them. Threads that come together make equal ones."""
        if self._options.last_batch_handle == "roll_over":
            epoch = 0  # A row that rolls over must hold the same tokens in the next epoch.
        seed, latest = order_seed(self._options, epoch, 0), self._latest
        if latest is None or latest[0] != seed:
            self._latest = latest = seed, self.packing.pieces(seed)
        return latest[1]

    def describe(self) -> Descriptors:
        return list(self._data_descs), list(self._label_descs)

    @lazy
    def _checksum(self) -> str:
        return checksum(self.fields.tokens.lengths)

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

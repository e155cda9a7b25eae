"""The load that writes packed rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ndload._base.lazy import lazy
from ndload._core.arrays.flatten import join_spans
from ndload._core.base.pool import Pool
from ndload._core.sequences.packed_rows import PackedRows, hide
from ndload._core.sequences.padding import can_widen
from ndload.arrays.array_sources import check_index
from ndload.arrays.nested import offsets_of
from ndload.arrays.ragged import Ragged
from ndload.engine.batch import DATA_NAME, LABEL_NAME, DataBatch
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.load import Load, Step
from ndload.engine.options import Options
from ndload.engine.plans.base import checksum, order_seed
from ndload.sequences.on_demand import Array, Ints, Sequences
from ndload.sequences.packing import Packing, Pieces, TooLong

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

    position_ids: NDArray[np.int64]
    segment_ids: NDArray[np.int32]
    cu_seqlens: NDArray[np.int32]
    max_seqlen: int
    sequence_index: NDArray[np.int64]
    ignore_label: float


@dataclass(eq=False)
class PackLoad(Load[PackedBatch]):
    """Its samples are the rows that the sequences of `tokens` are packed into."""

    tokens: Sequences
    labels: Sequences | None  # unshifted; without them, the tokens are their own
    loss_mask: Sequences | None
    length: int
    batch_size: int
    too_long: TooLong
    pad_value: Array  # These two are 0-d, and have the dtypes of the data and the labels.
    ignore_label: Array
    options: Options

    def __post_init__(self) -> None:
        shape = self.batch_size, self.length
        self._data_descs = [DataDesc(DATA_NAME, shape, self.pad_value.dtype, "NT")]
        self._label_descs = [DataDesc(LABEL_NAME, shape, self.ignore_label.dtype, "NT")]
        self._pool = Pool()
        fields = [each for each in (self.tokens, self.labels, self.loss_mask) if each is not None]
        self.sources, self.thread_safe = fields, all(field.thread_safe for field in fields)
        self._latest: tuple[int | None, Pieces] | None = None  # an epoch's seed, and its pieces

    @lazy
    def packing(self) -> Packing:
        """Which pieces share a row."""
        return Packing(self.tokens.offsets, self.length, self.too_long)

    def batch(self, step: Step) -> PackedBatch:
        check_index(step.index, DATA_NAME, self.packing.num_rows)
        real = step.index[: len(step.index) - step.pad]  # Filler rows are all padding.
        starts, ends = self.packing.row_starts[real], self.packing.row_starts[real + 1]
        pieces = Pieces(*(join_spans(each, starts, ends) for each in self._pieces(step.epoch)))
        row_of_piece = np.arange(len(real)).repeat(ends - starts)
        rows = PackedRows(row_of_piece, pieces.lengths, (len(step.index), self.length), self._pool)

        def write(spans: tuple[Array, Ints], pad_value: Array, shifted: bool) -> Array:
            values, begins = spans
            if values.dtype != pad_value.dtype and not can_widen(values, pad_value.dtype):
                values = join_spans(values, begins, begins + pieces.lengths).astype(pad_value.dtype)
                begins = offsets_of(pieces.lengths)[:-1]
            return rows.write(values, begins, pad_value, shifted)

        tokens, ignore = _read(self.tokens, pieces), self.ignore_label
        data = write(tokens, self.pad_value, shifted=False)
        if self.labels is None:
            label = write(tokens, ignore, shifted=True)
        else:
            label = write(_read(self.labels, pieces), ignore, shifted=True)
            if ignore != NO_LABEL:
                label[label == NO_LABEL] = ignore
        if self.loss_mask is not None:
            zero = np.zeros((), self.loss_mask.dtype)
            is_target = write(_read(self.loss_mask, pieces), zero, shifted=True)
            hide(label, (is_target == zero).ravel().view(np.uint8), ignore)
        batch = PackedBatch([data], [label], 0, None, None, self._data_descs, self._label_descs)
        rows.mark(batch, pieces.sequences)
        batch.ignore_label = ignore.item()
        return batch

    def _pieces(self, epoch: int) -> Pieces:
        """Return the pieces as `epoch` places them. Threads that come together make equal ones."""
        if self.options.last_batch_handle == "roll_over":
            epoch = 0  # A row that rolls over must hold the same tokens in the next epoch.
        seed, latest = order_seed(self.options, epoch, 0), self._latest
        if latest is None or latest[0] != seed:
            self._latest = latest = seed, self.packing.pieces(seed)
        return latest[1]

    def describe(self) -> Descriptors:
        return list(self._data_descs), list(self._label_descs)

    @lazy
    def _checksum(self) -> str:
        return checksum(self.tokens.lengths)

    def identity(self) -> dict[str, object]:
        return {
            "samples": "packed rows",
            "lengths": self._checksum,
            "length": self.length,
            "too_long": self.too_long,
        }

    def close(self) -> None:
        self._pool.clear()

    def __getstate__(self) -> dict[str, object]:
        state = vars(self) | {"_latest": None}
        state.pop("packing", None)  # It is quicker to make again than to send.
        return state


def _read(field: Sequences, pieces: Pieces) -> tuple[Array, Ints]:
    """Return values that have the pieces of a field, and where each begins in them."""
    if isinstance(field, Ragged):
        return field.values, pieces.begins
    skipped = pieces.begins - field.offsets[pieces.sequences]  # tokens before each piece
    return field.parts(pieces.sequences, skipped, pieces.lengths)

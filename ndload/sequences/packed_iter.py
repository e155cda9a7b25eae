"""Rows of fixed length that each hold several sequences."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.arguments import whole_number
from ndload._base.casts import cast_scalar
from ndload._core.sequences.packed_rows import PackedRows
from ndload.arrays.ragged import Ragged
from ndload.engine.batch import DATA_NAME, LABEL_NAME, DataBatch
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.indexed import releases_gil
from ndload.engine.plans.length import checksum
from ndload.engine.state import check_state
from ndload.sequences.packing import Packing
from ndload.sequences.padded import PaddingIter, holding

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_LENGTH = 1 << 24


class PackedIter(PaddingIter):
    """Batches of rows of `length` tokens, each packed with whole sequences by best fit.

    A token's label is the next token of its segment, or `ignore_label`. `batch.position_ids` count
    from 0 in each segment, and `batch.segment_ids` number a row's segments from 1, with 0 for
    padding. `batch.cu_seqlens` are the bounds of the segments in the flattened batch, where a row's
    padding is a segment too, and `batch.max_seqlen` is the longest. The samples are the rows.

    Args:
        data: Lists or arrays of token ids, a `Ragged` or an Arrow list column.
        length: The number of tokens in a row.
        batch_size: The most rows in one rank's batch.
        pad_value: Fills the end of a row.
        ignore_label: The label of padding and of a segment's last token. Labels have the tokens'
            dtype, or int64 if that cannot hold this.
        too_long: What to do with a sequence longer than a row: "split" it into segments,
            "truncate" it, "drop" it or raise an "error".
        **options: `shuffle` (on by default), `seed`, `last_batch_handle`, `num_parts`,
            `part_index` and `num_threads`.
    """

    _mixed: tuple[int | None, PackedRows] | None = None  # an epoch's seed, and its rows

    def __init__(
        self,
        data: Any,
        length: int,
        batch_size: int,
        *,
        pad_value: Any = 0,
        ignore_label: Any = -100,
        too_long: str = "split",
        **options: Any,
    ) -> None:
        self._source = source = Ragged.from_list(data)
        if source.values.ndim != 1:
            raise ValueError(f"only tokens can be packed, not steps of {source.values.shape[1:]}")
        self.length, self._too_long = whole_number("length", length, 1, MAX_LENGTH), too_long
        self._pad_value = cast_scalar(pad_value, source.dtype, "pad_value")
        self._ignore = cast_scalar(
            ignore_label, holding(ignore_label, source.dtype), "ignore_label"
        )
        packing = self._packing
        super().__init__(packing.num_rows, batch_size, **{"shuffle": True} | options)
        #: The sequences that were too long, by what was done with them.
        self.num_split, self.num_truncated, self.num_dropped_sequences = (
            packing.num_too_long * (too_long == each) for each in ("split", "truncate", "drop")
        )
        size = packing.num_rows * self.length
        #: The share of padding in all rows.
        self.padding_fraction = 1 - packing.num_tokens / size if size else 0.0
        self._descs = self._describe()

    @releases_gil
    def load(self, index: NDArray[np.int64], seed: int) -> DataBatch:
        """Return the rows that `index` names, as they are filled in the current epoch."""
        index, pad, _ = self._step_of(index)
        data, label, positions, segments, bounds, longest = self._rows().take(index, pad)
        if label.dtype != self._ignore.dtype:
            label = label.astype(self._ignore.dtype)
            label[segments == 0] = label.reshape(-1)[bounds[1:] - 1] = self._ignore
        batch = DataBatch([data], [label], pad, index, None, *self._descs)
        batch.position_ids, batch.segment_ids = positions, segments
        batch.cu_seqlens, batch.max_seqlen = bounds, longest
        return batch

    def summary(self) -> str:
        """Return the numbers of rows and tokens, the padding, and what was too long."""
        packing = self._packing
        text = (
            f"{len(self._source):,} sequences in {packing.num_rows:,} rows of {self.length}: "
            f"{packing.num_tokens:,} tokens, {self.padding_fraction:.2%} padding"
        )
        too_long = f"\nsequences too long ({self._too_long}): {packing.num_too_long:,}"
        return text + too_long * (packing.num_too_long > 0)

    @cached_property
    def _packing(self) -> Packing:
        return Packing(self._source.offsets, self.length, self._too_long)

    def _rows(self) -> PackedRows:
        """Return this epoch's rows. Threads that get here together make equal ones."""
        # A row that rolls over must hold the same tokens in the next epoch.
        epoch = 0 if self._plan.carries_over else self.epoch
        seed, mixed = self._plan.order_seed(epoch, 0), self._mixed
        if mixed is None or mixed[0] != seed:
            packing, source = self._packing, self._source
            pieces = packing.row_starts, *packing.pieces(seed)
            markers = self._pad_value, self._ignore.astype(source.dtype)
            rows = PackedRows(source.values, *pieces, self.length, *markers, self._pool)
            self._mixed = mixed = seed, rows
        return mixed[1]

    @cached_property
    def _identity(self) -> dict[str, Any]:
        lengths = checksum(self._source.lengths)
        return {"lengths": lengths, "length": self.length, "too_long": self._too_long}

    def _save(self) -> dict[str, Any]:
        return super()._save() | self._identity

    def _restore(self, state: Mapping[str, Any]) -> None:
        check_state(state, self._identity)
        super()._restore(state)

    def _describe(self) -> Descriptors:
        shape = self.batch_size, self.length
        return (
            [DataDesc(DATA_NAME, shape, self._source.dtype, "NT")],
            [DataDesc(LABEL_NAME, shape, self._ignore.dtype, "NT")],
        )

    def __getstate__(self) -> Any:
        derived = ("_packing", "_mixed")
        return {name: each for name, each in super().__getstate__().items() if name not in derived}

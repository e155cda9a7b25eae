"""Rows of fixed length that each hold several sequences."""

from __future__ import annotations

from typing import Literal, Never

from ndload._base.arguments import whole_number
from ndload._base.casts import cast_scalar
from ndload.engine.batch import DATA_NAME
from ndload.engine.indexed import IndexedIter
from ndload.engine.options import LastBatch, NumParts, OnError, check_options, refuse_unknown
from ndload.engine.plans.count import plan_by_count
from ndload.sequences.on_demand import as_sequences
from ndload.sequences.pack_load import PackedBatch, PackLoad
from ndload.sequences.padded import holding

MAX_LENGTH = 1 << 24


class PackedIter(IndexedIter[PackedBatch]):
    """Batches of rows of `length` tokens, each packed with whole sequences by best fit.

    A token's label is the next token of its segment, or `ignore_label`. `batch.position_ids` count
    from 0 in each segment, and `batch.segment_ids` number a row's segments from 1, with 0 for
    padding. `batch.cu_seqlens` are the bounds of the segments in the flattened batch, where a row's
    padding is a segment too, and `batch.max_seqlen` is the longest. The samples are the rows.

    Args:
        data: Lists or arrays of token ids, a `Ragged`, an Arrow list column or a `Source`.
        length: The number of tokens in a row.
        batch_size: The most rows in one rank's batch.
        pad_value: Fills the end of a row.
        ignore_label: The label of padding and of a segment's last token. Labels have the tokens'
            dtype, or int64 if that cannot hold this.
        too_long: What to do with a sequence longer than a row: "split" it into segments,
            "truncate" it, "drop" it or raise an "error".
        shuffle: Whether each epoch has new rows, in a new order.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it,
            or "roll_over" its samples into the next epoch.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".

    Raises:
        TypeError: If an argument is unknown or of the wrong type.
        ValueError: If a sequence is too long, or the tokens' dtype cannot hold `pad_value`.

    Example:
        >>> batch = next(PackedIter([[1, 2, 3], [4, 5]], length=6, batch_size=8, shuffle=False))
        >>> batch["data"].tolist(), batch.position_ids.tolist()
        ([[4, 5, 1, 2, 3, 0]], [[0, 1, 0, 1, 2, 0]])
    """

    _step_load: PackLoad

    def __init__(
        self,
        data: object,
        length: int,
        batch_size: int,
        *,
        pad_value: float = 0,
        ignore_label: float = -100,
        too_long: Literal["split", "truncate", "drop", "error"] = "split",
        shuffle: bool = True,
        seed: int = 0,
        last_batch_handle: LastBatch = "keep",
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        **unknown: Never,
    ) -> None:
        refuse_unknown(self, unknown)
        options = check_options(
            shuffle, seed, last_batch_handle, num_parts, part_index, num_threads, on_error
        )
        source = as_sequences(data, DATA_NAME)
        if source.step_shape:
            raise ValueError(f"only tokens can be packed, not steps of {source.step_shape}")
        self.length = whole_number("length", length, 1, MAX_LENGTH)
        load = PackLoad(
            source,
            self.length,
            whole_number("batch_size", batch_size, 1),
            too_long,
            cast_scalar(pad_value, source.dtype, "pad_value"),
            cast_scalar(ignore_label, holding(ignore_label, source.dtype), "ignore_label"),
            options,
        )
        packing = load.packing
        super().__init__(plan=plan_by_count(packing.num_rows, batch_size, options), load=load)
        #: The sequences that were too long, by what was done with them.
        self.num_split, self.num_truncated, self.num_dropped_sequences = (
            packing.num_too_long if too_long == each else 0
            for each in ("split", "truncate", "drop")
        )
        size = packing.num_rows * self.length
        #: The share of padding in all rows.
        self.padding_fraction = 1 - packing.num_tokens / size if size else 0.0

    def summary(self) -> str:
        """Return the numbers of rows and tokens, the padding, and what was too long."""
        load = self._step_load
        packing = load.packing
        text = (
            f"{len(load.source):,} sequences in {packing.num_rows:,} rows of {self.length}: "
            f"{packing.num_tokens:,} tokens, {self.padding_fraction:.2%} padding"
        )
        if packing.num_too_long:
            text += f"\nsequences too long ({load.too_long}): {packing.num_too_long:,}"
        return text

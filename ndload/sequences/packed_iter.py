"""Rows of fixed length that each hold several sequences."""

from __future__ import annotations

from typing import Never

import numpy as np
from numpy.typing import DTypeLike

from ndload._base.arguments import whole_number
from ndload._base.casts import cast_scalar, is_safe
from ndload.engine.batch import DATA_NAME
from ndload.engine.desc import DataDesc
from ndload.engine.indexed import IndexedIter
from ndload.engine.options import LastBatch, NumParts, OnError, check_options, refuse_unknown
from ndload.engine.plans.count import plan_by_count
from ndload.sequences.on_demand import DType, Sequences, as_tokens
from ndload.sequences.pack_load import NO_LABEL, PackedBatch, PackLoad
from ndload.sequences.packing import TooLong
from ndload.sequences.padded import holding

MAX_LENGTH = 1 << 24


class PackedIter(IndexedIter[PackedBatch]):
    """Batches of rows of `length` tokens, each packed with whole sequences by best fit.

    A token's label is the next token of its segment, or `ignore_label`. `batch.position_ids` count
    from 0 in each segment, and `batch.segment_ids` number a row's segments from 1, with 0 for
    padding. `batch.cu_seqlens` are the bounds of the segments in the flattened batch, where a row's
    padding is a segment too, and `batch.max_seqlen` is the longest. The samples are the rows, and
    `batch.sequence_index` says which sequence each segment is from.

    Args:
        data: Lists or arrays of token ids, a `Ragged`, an Arrow list column or a `Source`.
        length: The number of tokens in a row.
        batch_size: The most rows in one rank's batch.
        loss_mask: Sequences like `data`, with 1 for each token to be predicted and 0 for the rest.
        labels: Sequences like `data`, with what is to be predicted in each token's place, or -100
            for nothing. They are not shifted, as in a Hugging Face data set.
        dtype: That of the tokens and the labels, which are int64 if it cannot hold `ignore_label`.
            By default integers become int64, which embeddings and losses take.
        pad_value: Fills the end of a row.
        ignore_label: The label of padding, of a segment's last token, and of a token whose next
            is not to be predicted.
        too_long: What to do with a sequence longer than a row: "split" it into segments,
            "truncate" it, "drop" it or raise an "error". The default is "split", or "error" with
            `loss_mask` or `labels`, where a split would cut an answer from its prompt.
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
        ValueError: If a sequence is too long or has not one mask or label for each token, or
            `dtype` cannot hold a value.

    Examples:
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
        loss_mask: object = None,
        labels: object = None,
        dtype: DTypeLike | None = None,
        pad_value: float = 0,
        ignore_label: float = NO_LABEL,
        too_long: TooLong | None = None,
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
        if dtype is not None:
            dtype = DataDesc(DATA_NAME, (), dtype).dtype
        tokens = as_tokens(data, DATA_NAME, dtype)
        if dtype is None:
            int64 = np.dtype(np.int64)
            dtype = int64 if is_safe(tokens.dtype, int64) else tokens.dtype
        label_dtype = holding(ignore_label, dtype if labels is None else holding(NO_LABEL, dtype))
        if too_long is None:
            too_long = "split" if labels is None and loss_mask is None else "error"
        self.length = whole_number("length", length, 1, MAX_LENGTH)
        load = PackLoad(
            tokens,
            _per_token(labels, "labels", label_dtype, tokens),
            _per_token(loss_mask, "loss_mask", np.dtype(bool), tokens),
            self.length,
            whole_number("batch_size", batch_size, 1),
            too_long,
            cast_scalar(pad_value, dtype, "pad_value"),
            cast_scalar(ignore_label, label_dtype, "ignore_label"),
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
            f"{len(load.tokens):,} sequences in {packing.num_rows:,} rows of {self.length}: "
            f"{packing.num_tokens:,} tokens, {self.padding_fraction:.2%} padding"
        )
        if packing.num_too_long:
            text += f"\nsequences too long ({load.too_long}): {packing.num_too_long:,}"
        return text


def _per_token(value: object, name: str, dtype: DType, tokens: Sequences) -> Sequences | None:
    """Return a field that has a value for each of `tokens`, if one was given."""
    if value is None:
        return None
    field = as_tokens(value, name, dtype)
    if len(field) != len(tokens):
        raise ValueError(f"{name} has {len(field)} sequences, but the data has {len(tokens)}")
    if (differs := field.lengths != tokens.lengths).any():
        at = differs.argmax()
        raise ValueError(
            f"sequence {at} has {tokens.lengths[at]} tokens, but {field.lengths[at]} values in "
            f"{name}. It needs one for each token, not shifted"
        )
    return field

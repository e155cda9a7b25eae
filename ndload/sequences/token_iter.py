"""Rows of fixed length, cut from documents end to end."""

from __future__ import annotations

import os
from typing import Never

import numpy as np
from numpy.typing import DTypeLike

from ndload._base.arguments import whole_number
from ndload._base.casts import cast_scalar
from ndload.datasets.dataset import Dataset
from ndload.engine.batch import DataBatch
from ndload.engine.indexed import IndexedIter
from ndload.engine.options import LastBatch, NumParts, OnError, check_options, refuse_unknown
from ndload.engine.plans.windows import plan_reading
from ndload.sequences.packed_iter import MAX_LENGTH
from ndload.sequences.token_load import TokenLoad
from ndload.sequences.token_rows import TokenRows


class TokenIter(IndexedIter[DataBatch]):
    """Batches of rows of `length` tokens, cut from documents that are laid end to end.

    Sample r is the row that begins with token `r * length`, and each token's label is the next.
    Nothing is built or stored for a row, so the first batch comes at once from any amount of text.

    Args:
        tokens: A data set's column of tokens, a `Ragged`, lists of token ids, or one long vector.
        length: The number of tokens in a row.
        batch_size: The most rows in one rank's batch.
        eos: The token with which the data ends each document. Batches are then `PackedBatch`es,
            whose segments end at this token, and its label is -100. Their `sequence_index` is
            the sample number of each segment's row.
        dtype: That of the tokens and the labels, which are int64 if it cannot hold -100. By
            default int64, which embeddings and losses take.
        shuffle: Whether each epoch has the rows in a new order.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it,
            or "roll_over" its samples into the next epoch. A filler row's labels are -100.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".

    Raises:
        TypeError: If an argument is unknown or of the wrong type.
        ValueError: If there are too few tokens for a row, or their dtype cannot hold `eos`.

    Examples:
        >>> batch = next(TokenIter([[1, 2, 9], [3, 4, 5, 9]], 3, batch_size=2, shuffle=False))
        >>> batch["data"].tolist(), batch["softmax_label"].tolist()
        ([[1, 2, 9], [3, 4, 5]], [[2, 9, 3], [4, 5, 9]])
    """

    def __init__(
        self,
        tokens: object,
        length: int,
        batch_size: int,
        *,
        eos: int | None = None,
        dtype: DTypeLike | None = None,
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
        if isinstance(tokens, str | os.PathLike | Dataset):
            raise TypeError("tokens must be a column, as in ndload.open_dataset(path)['tokens']")
        self.length = whole_number("length", length, 1, MAX_LENGTH)
        rows = TokenRows(tokens, self.length)
        if len(rows) == 0:
            raise ValueError(
                f"a row and its labels take {self.length + 1} tokens, but there are only "
                f"{rows.num_tokens}"
            )
        if eos is not None:
            eos = cast_scalar(whole_number("eos", eos), rows.dtype, "eos").item()
        dtype = np.dtype(np.int64 if dtype is None else dtype)
        if dtype.kind not in "iu" or not np.can_cast(dtype, np.int64):
            raise ValueError(f"dtype must be an integer that int64 holds, not {dtype}")
        load = TokenLoad(rows, self.length, whole_number("batch_size", batch_size, 1), eos, dtype)
        super().__init__(plan=plan_reading([rows], batch_size, options), load=load)
        #: How many tokens there are, and how many of the last are too few for another row.
        self.num_tokens = rows.num_tokens
        self.num_dropped_tokens = (rows.num_tokens - 1) % self.length

"""MXNet's language-model iterator, and its vocabulary builder."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, Never

import numpy as np
from numpy.typing import DTypeLike

from ndload._base.casts import cast_scalar
from ndload._core.base.pool import Pool
from ndload.arrays.nested import is_arrow
from ndload.arrays.ragged import Ragged
from ndload.engine.batch import DATA_NAME, LABEL_NAME
from ndload.engine.desc import DataDesc
from ndload.engine.options import LastBatch, NumParts, OnError
from ndload.engine.plans.length import Buckets, TooLong
from ndload.sequences.bucket_iter import BucketIter
from ndload.sequences.on_demand import Array, DType, as_sequences
from ndload.sequences.pad_load import Zeros
from ndload.sequences.padded import PaddedRows, holding


class BucketSentenceIter(BucketIter):
    """Bucketed batches of sentences, in which each token's label is the next token.

    Args:
        sentences: Lists or arrays of token ids, a `Ragged`, an Arrow list column or a `Source`.
        batch_size: The most sentences in one rank's batch.
        buckets: As in `BucketIter`.
        invalid_label: Pads the data and the labels, and is the label of a sentence's last token.
        data_name: The name of the tokens.
        label_name: The name of the labels.
        dtype: By default the tokens' own, or int64 if that cannot hold `invalid_label`.
        layout: "NT" or "TN".
        init_states: `(name, shape)` pairs or descriptors. Each adds an array of zeros to every
            batch's data. Its axis of `batch_size` entries follows the batch's number of rows.
        max_tokens: The most rows times bucket length in a batch.
        pad_to_multiple: Every bucket's length is a multiple of this.
        too_long: What to do with a sentence that fits no bucket, as in `BucketIter`.
        shuffle: Whether each epoch has new batches, in a new order.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".

    Raises:
        TypeError: If an argument is unknown or of the wrong type.
        ValueError: If a sentence is too long, or `dtype` cannot hold a token or `invalid_label`.

    Examples:
        >>> data, label = next(BucketSentenceIter([[1, 2, 3], [4, 5]], 2, shuffle=False))
        >>> data.tolist(), label.tolist()
        ([[1, 2, 3], [4, 5, -1]], [[2, 3, -1], [5, -1, -1]])
    """

    def __init__(
        self,
        sentences: object,
        batch_size: int | None = None,
        buckets: Buckets = None,
        invalid_label: int = -1,
        data_name: str = DATA_NAME,
        label_name: str = LABEL_NAME,
        dtype: DTypeLike | None = None,
        layout: Literal["NT", "TN"] = "NT",
        *,
        init_states: Iterable[DataDesc | tuple[str, Sequence[int | None]]] | None = None,
        max_tokens: int | None = None,
        pad_to_multiple: int = 1,
        too_long: TooLong = "error",
        shuffle: bool = True,
        seed: int = 0,
        last_batch_handle: LastBatch = "keep",
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        **unknown: Never,
    ) -> None:
        if "pad_value" in unknown:
            raise TypeError(f"{type(self).__name__} pads with invalid_label, not with pad_value")
        if dtype is not None:
            dtype = DataDesc(data_name, (), dtype).dtype
        tokens = as_sequences(sentences, data_name, dtype)
        if dtype is None:
            dtype = holding(invalid_label, tokens.dtype)
        if isinstance(tokens, Ragged) and tokens is not sentences and not is_arrow(sentences):
            # It is a copy already.
            tokens.values = tokens.values.astype(_storage(tokens.values, dtype), copy=False)
        padding = cast_scalar(invalid_label, dtype, "invalid_label")
        given = init_states.items() if isinstance(init_states, Mapping) else init_states or ()
        states = [Zeros(_state(each, batch_size), len(tokens)) for each in given]
        names = [data_name, label_name, *(state.name for state in states)]
        if len(set(names)) < len(names):
            raise ValueError(f"the data, the labels and init_states need distinct names: {names}")
        pool = Pool()
        inputs = [PaddedRows(tokens, data_name, pool, padding, layout), *states]
        super().__init__(
            dict(zip([data_name, *names[2:]], inputs, strict=True)),
            {label_name: PaddedRows(tokens, label_name, pool, padding, layout, skip=1)},
            batch_size,
            max_tokens=max_tokens,
            buckets=None if isinstance(buckets, list | tuple) and not buckets else buckets,
            pad_to_multiple=pad_to_multiple,
            too_long=too_long,
            shuffle=shuffle,
            seed=seed,
            last_batch_handle=last_batch_handle,
            num_parts=num_parts,
            part_index=part_index,
            num_threads=num_threads,
            on_error=on_error,
            **unknown,
        )
        self._step_load.pool = pool  # so that close() frees it
        self.data_name, self.label_name = data_name, label_name
        self.invalid_label, self.dtype, self.layout = invalid_label, dtype, layout


def _storage(values: Array, dtype: DType) -> DTypeLike:
    """Return the type to keep tokens in. Fetching rows is bound by memory, so narrow is quick."""
    if dtype != np.int64 or values.dtype.kind not in "iu" or values.ndim > 1:
        return dtype
    bits = np.bitwise_or.reduce(values)  # Negative if any token is.
    return np.uint16 if 0 <= bits < 2**16 else np.int32 if 0 <= bits < 2**31 else dtype


def _state(entry: DataDesc | tuple[str, Sequence[int | None]], batch_size: int | None) -> DataDesc:
    """Return the descriptor of an initial state, with None on its batch axis if it has one."""
    desc = entry if isinstance(entry, DataDesc) else DataDesc(*entry)
    if desc.layout is not None:
        axis = desc.batch_axis
    elif None in desc.shape:
        axis = desc.shape.index(None)
    elif batch_size in desc.shape:
        # (layers, batch, hidden) is the usual shape of three sizes.
        usual = len(desc.shape) == 3 and desc.shape[1] == batch_size
        axis = 1 if usual else desc.shape.index(batch_size)
    else:
        return desc
    shape = [None if at == axis else size for at, size in enumerate(desc.shape)]
    layout = "L" * axis + "N" + "C" * (len(shape) - axis - 1) if axis else None
    return desc._replace(shape=shape, layout=desc.layout or layout)


def encode_sentences(
    sentences: Iterable[Iterable[Hashable]],
    vocab: Mapping[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Hashable = "\n",
    start_label: int = 0,
    unknown_token: Hashable | None = None,
) -> tuple[list[list[int]], Mapping[Any, int]]:
    """Turn sentences of tokens into lists of ids.

    Args:
        sentences: The tokens of each sentence.
        vocab: The id of each token, which is not changed. By default a new vocabulary numbers the
            tokens by first appearance.
        invalid_label: The id of `invalid_key` in a new vocabulary, which no other token gets.
        invalid_key: The token that stands for padding.
        start_label: The first id in a new vocabulary.
        unknown_token: Stands in for a token that `vocab` lacks. A new vocabulary ends with it.

    Returns:
        The sentences' ids, and the vocabulary.

    Raises:
        ValueError: If `vocab` lacks a token and there is no `unknown_token`, or lacks that.

    Examples:
        >>> encode_sentences([["the", "cat"], ["the", "end"]])[0]
        [[0, 1], [0, 2]]
    """
    known: defaultdict[Hashable, int] = defaultdict(None, vocab or {})  # A copy, which may grow.
    if vocab is None:
        labels = (label for label in itertools.count(start_label) if label != invalid_label)
        known[invalid_key], known.default_factory = invalid_label, lambda: next(labels)
    elif unknown_token is not None:
        if unknown_token not in vocab:
            raise ValueError(f"unknown_token {unknown_token!r} is not in vocab; give it an id")
        known.default_factory = lambda: known[unknown_token]
    encoded = []
    for number, sentence in enumerate(sentences):
        try:
            encoded.append(list(map(known.__getitem__, sentence)))
        except KeyError as error:
            raise ValueError(
                f"sentence {number} has the token {error}, which is not in vocab. "
                "Pass unknown_token to have such tokens replaced"
            ) from None
    if unknown_token is not None:
        known[unknown_token]  # A new vocabulary ends with it.
    return encoded, dict(known) if vocab is None else vocab

"""Padded batches of sequences of similar length."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sized
from functools import partial, reduce
from typing import Any, Literal, Never

import numpy as np
from numpy.typing import NDArray

from ndload._base.arguments import one_of
from ndload._base.casts import cast_scalar
from ndload._base.lazy import lazy
from ndload._core.base.pool import Pool
from ndload.arrays.field import Field, example_of, first_to_load
from ndload.arrays.naming import by_name, common_length, joined
from ndload.arrays.nested import is_arrow, is_arrow_list
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.engine.batch import DATA_NAME, LABEL_NAME
from ndload.engine.desc import Descriptors
from ndload.engine.indexed import IndexedIter
from ndload.engine.length_report import LengthReport
from ndload.engine.options import LastBatch, NumParts, OnError, check_options, refuse_unknown
from ndload.engine.plans.length import Buckets, LengthPlan, TooLong
from ndload.sequences.on_demand import as_sequences
from ndload.sequences.pad_load import BucketBatch, PadLoad, PlainField
from ndload.sequences.padded import PaddedRows

PadTo = Literal["bucket", "longest"]


class BucketIter(IndexedIter[BucketBatch], LengthReport):
    """Batches of samples of similar length, padded on the right to their bucket's length.

    A sample is bucketed by its longest sequence. By default all are padded to that bucket.
    `batch.lengths[name]` and `batch.masks[name]` tell values from padding, and `batch.bucket_key`
    is the bucket's length. Filler rows have length 0.

    Args:
        data: One field or a dict of them. A `Ragged`, a list of lists or of arrays, or an Arrow
            list column holds sequences, as does a `Source` that has `lengths` or returns one of
            those. Any other array or source has one row for each sample.
        label: The same, or None.
        batch_size: The most rows in one rank's batch.
        max_tokens: The most rows times bucket length in it. Give this, `batch_size` or both.
        buckets: The buckets' lengths, or their number to have the best lengths chosen. By
            default, the fewest that keep padding under 5% and still fill batches.
        pad_value: A number, or a dict of them by name.
        pad_to: Whether a field is padded to the "bucket", or only to its own "longest" sequence
            in the batch. One for all fields, or a dict of them by name.
        pad_to_multiple: Every length that is padded to is a multiple of this.
        layout: "NT" or "NTC" (the default), "TN" or "TNC", or a dict of them by name.
        too_long: What to do with a sample beyond the largest given bucket or `max_tokens`:
            raise an "error", "truncate" it or "drop" it.
        shuffle: Whether each epoch has new batches, in a new order.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".

    Raises:
        TypeError: If an argument is unknown or of the wrong type.
        ValueError: If no field holds sequences, the fields differ in their number of samples, a
            sample is too long, or "discard" would never serve some buckets.

    Examples:
        >>> it = BucketIter([[1], [2, 3, 4], [5, 6]], batch_size=2, buckets=[2, 3], shuffle=False)
        >>> [batch["data"].tolist() for batch in it]
        [[[1, 0], [5, 6]], [[2, 3, 4]]]
    """

    _plan: LengthPlan
    _step_load: PadLoad

    def __init__(
        self,
        data: object,
        label: object = None,
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        buckets: Buckets = None,
        pad_value: float | Mapping[str, float] = 0,
        pad_to: PadTo | Mapping[str, PadTo] = "bucket",
        pad_to_multiple: int = 1,
        layout: str | Mapping[str, str] | None = None,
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
        refuse_unknown(self, unknown)
        options = check_options(
            shuffle, seed, last_batch_handle, num_parts, part_index, num_threads, on_error
        )
        inputs = _named(data, DATA_NAME)
        sources, pool = joined(inputs, _named(label, LABEL_NAME)), Pool()
        pads, layouts = by_name("pad_value", pad_value, sources), by_name("layout", layout, sources)
        fields = [_field(name, sources[name], pads[name], layouts[name], pool) for name in sources]
        self._padded = [field for field in fields if isinstance(field, PaddedRows)]
        if not self._padded:
            raise ValueError(
                "no field holds sequences. Give a Ragged, a list of lists or a list of arrays; "
                "one array is taken as a row for each sample"
            )
        sizes = common_length(fields), batch_size, max_tokens
        lengths = partial(_longest, self._padded)
        plan = LengthPlan(*sizes, options, lengths, buckets, pad_to_multiple, too_long)
        choices = by_name("pad_to", pad_to, sources)
        for field in self._padded:
            if one_of("pad_to", choices[field.name] or "bucket", PadTo) == "longest":
                field.own_multiple = plan.multiple
        super().__init__(plan=plan, load=PadLoad(fields, len(inputs), plan, pool))

    @lazy
    def shapes(self) -> list[tuple[int | None, ...]]:
        """For each of `buckets`, the shape of the first sequence field in a full batch."""
        field = self._padded[0]
        return [field.describe(self._rows_in(bucket), bucket).shape for bucket in self.buckets]

    def describe(self, bucket_key: int) -> Descriptors:
        """Describe a full batch of one bucket.

        Args:
            bucket_key: One of `buckets`.

        Returns:
            The descriptors of the data, and those of the labels.

        Raises:
            ValueError: If there is no such bucket.
        """
        if bucket_key not in self.buckets:
            raise ValueError(f"{bucket_key!r} is not one of the buckets, {self.buckets}")
        return self._step_load.describe_batch(self._rows_in(bucket_key), bucket_key)

    def _rows_in(self, bucket: int) -> int:
        return int(self._plan.rows(np.array([bucket]), self._plan.settings)[0])

    def _field_lengths(self) -> list[NDArray[np.int64]]:
        fields = [field for field in self._padded if not field.skip and not field.own_multiple]
        return [field.source.lengths for field in fields] or [self._plan.lengths]


def _field(
    name: str, source: object, pad_value: float | None, layout: str | None, pool: Pool
) -> PaddedRows | PlainField:
    if isinstance(source, PaddedRows | PlainField):  # BucketSentenceIter makes its own.
        return source
    if not _holds_sequences(source, name):
        return Field(source, name, pool)
    sequences = as_sequences(source, name)
    padding = cast_scalar(
        0 if pad_value is None else pad_value, sequences.dtype, f"the pad_value of {name!r}"
    )
    return PaddedRows(sequences, name, pool, padding, layout)


def _longest(fields: list[PaddedRows]) -> NDArray[np.int64]:
    return reduce(np.maximum, (field.source.lengths for field in fields if not field.skip))


def _named(fields: object, default_name: str) -> dict[str, object]:
    if fields is None:
        return {}
    named = dict(fields) if isinstance(fields, Mapping) else {default_name: fields}
    for name, each in named.items():
        stored = isinstance(each, list | str | bytes | Source) or hasattr(each, "shape")
        if stored or is_arrow(each):
            continue
        if isinstance(each, Iterable):  # A generator, or a Hugging Face column, is read once.
            named[name] = list(each)
        elif isinstance(each, Sized) and hasattr(each, "__getitem__"):
            # A map-style data set may never raise IndexError.
            named[name] = [each[number] for number in range(len(each))]
    return named


def _holds_sequences(source: Any, name: str) -> bool:
    if isinstance(source, Source) and not isinstance(source, Ragged):
        if source.lengths is not None:
            return True
        rows = example_of(source, name)
        if isinstance(rows, list) and not rows:  # Only its items show what a list holds.
            rows = first_to_load(source, name, range(len(source)))
        source = rows
    if isinstance(source, Ragged):
        return True
    if is_arrow(source):
        return is_arrow_list(source)
    of_objects = getattr(getattr(source, "dtype", None), "kind", None) == "O"
    if not (isinstance(source, list) or (of_objects and len(source.shape) == 1)):
        return False
    first: Any = next(iter(source), [])
    return isinstance(first, list | tuple | range) or np.ndim(first) > 0

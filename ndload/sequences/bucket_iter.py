"""Padded batches of sequences of similar length."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.casts import cast_scalar
from ndload.arrays.field import Field
from ndload.arrays.fields import by_name, common_length, joined
from ndload.arrays.nested import is_arrow, is_arrow_list
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.engine.batch import DATA_NAME, LABEL_NAME, DataBatch, batches_from
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.indexed import releases_gil
from ndload.sequences.padded import PaddedRows, PaddingIter

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.sequences.padded import PaddedStep

# Small batches are loaded several at a time, which shares the engine's work.
# They stay in the caller: their time goes to Python, for which threads would only compete.
SMALL_BATCH_BYTES = 1 << 17
GROUP_BYTES = 1 << 21


class BucketIter(PaddingIter):
    """Batches of samples of similar length, padded on the right to their bucket's length.

    A sample is bucketed by its longest sequence, and all its sequences are padded to that bucket.
    `batch.lengths[name]` and `batch.masks[name]` tell values from padding, and `batch.bucket_key`
    is the bucket's length. Filler rows have length 0.

    Args:
        data: One field or a dict of them. A `Ragged`, a list of lists or of arrays, or an Arrow
            list column holds sequences. Any other array has one row for each sample.
        label: The same, or None.
        batch_size: The most rows in one rank's batch.
        max_tokens: The most rows times bucket length in it. Give this, `batch_size` or both.
        buckets: The buckets' lengths, or their number to have the best lengths chosen. By
            default, the fewest that keep padding under 5% and still fill batches.
        pad_value: A number, or a dict of them by name.
        pad_to_multiple: Every bucket's length is a multiple of this.
        layout: "NT" or "NTC" (the default), "TN" or "TNC", or a dict of them by name.
        too_long: What to do with a sample beyond the largest given bucket or `max_tokens`:
            raise an "error", "truncate" it or "drop" it.
        **options: `shuffle` (on by default), `seed`, `last_batch_handle`, `num_parts`,
            `part_index` and `num_threads`.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        buckets: Any = None,
        pad_value: Any = 0,
        pad_to_multiple: int = 1,
        layout: str | Mapping[str, str] | None = None,
        too_long: str = "error",
        **options: Any,
    ) -> None:
        data = _named(data, DATA_NAME)
        sources = joined(data, _named(label, LABEL_NAME))
        pads, layouts = by_name("pad_value", pad_value, sources), by_name("layout", layout, sources)
        self._fields = [
            self._field(name, sources[name], pads[name], layouts[name]) for name in sources
        ]
        self._num_inputs = len(data)
        if not self._sequence_fields():
            raise ValueError(
                "no field holds sequences. Give a Ragged, a list of lists or a list of arrays; "
                "one array is taken as a row for each sample"
            )
        super().__init__(
            common_length(self._fields),
            batch_size,
            lengths=partial(_longest, self._sequences()),
            buckets=buckets,
            max_tokens=max_tokens,
            pad_to_multiple=pad_to_multiple,
            too_long=too_long,
            **options,
        )
        self._descs = self._describe()
        if type(self).load is BucketIter.load and self._suits_threads():
            size = sum(_size(each) for each in self._fields)
            batch_bytes = size // max(self._plan.steps_in(0) * self._options.num_parts, 1) + 1
            if batch_bytes <= SMALL_BATCH_BYTES:
                self._load_in_groups(GROUP_BYTES // batch_bytes)

    @releases_gil
    def load(self, index: NDArray[np.int64], seed: int) -> DataBatch:
        """Return the samples that `index` names, padded to the smallest bucket that fits all."""
        index, pad, width = self._step_of(index)
        if width is None:
            plan = self._by_length
            longest = min(plan.lengths[index].max(initial=0), self.default_bucket_key)
            width = int(plan.buckets[np.searchsorted(plan.buckets, longest)])
        return self._pad([(index, pad, width)], (seed,))[0]

    def _load_steps(self, numbers: range) -> list[Any]:
        if len(numbers) == 1:
            return super()._load_steps(numbers)
        run = self._run
        steps: list[Any] = run.schedule.steps(numbers, run.rank)
        return self._pad(steps, run.seeds(numbers))

    def _pad(self, steps: list[PaddedStep], seeds: tuple[int, ...]) -> list[DataBatch]:
        indices, pads, widths = zip(*steps, strict=True)
        columns, lengths, masks = [], {}, {}
        for field in self._fields:
            if isinstance(field, PaddedRows):
                column, lengths[field.name], masks[field.name] = field.take(steps)
            else:
                column = list(map(field.take, indices))
            columns.append(column)
        return batches_from(
            len(steps),
            self._descs,
            data=columns[: self._num_inputs],
            label=columns[self._num_inputs :],
            pad=pads,
            index=indices,
            seed=seeds,
            bucket_key=widths,
            lengths=lengths,
            masks=masks,
        )

    @cached_property
    def shapes(self) -> list[tuple[int | None, ...]]:
        """For each of `buckets`, the shape of the first sequence field in a full batch."""
        field = self._sequence_fields()[0]
        return [field.describe(self._rows_in(bucket), bucket).shape for bucket in self.buckets]

    def describe(self, bucket_key: int) -> Descriptors:
        """Return the descriptors of the data and of the labels in a full batch of one bucket."""
        if bucket_key not in self.buckets:
            raise ValueError(f"{bucket_key!r} is not one of the buckets, {self.buckets}")
        return self._describe_batch(self._rows_in(bucket_key), bucket_key)

    def _rows_in(self, bucket: int) -> int:
        plan = self._by_length
        return int(plan.rows(np.array([bucket]), plan.settings)[0])

    def _describe(self) -> Descriptors:
        width = self.buckets[0] if len(self.buckets) == 1 else None
        return self._describe_batch(self.batch_size, width)

    def _describe_batch(self, rows: int | None, width: int | None) -> Descriptors:
        descs: list[DataDesc] = [
            field.describe(rows, width) if isinstance(field, PaddedRows) else field.describe(rows)
            for field in self._fields
        ]
        return descs[: self._num_inputs], descs[self._num_inputs :]

    def _field(
        self, name: str, source: Any, pad_value: Any, layout: str | None
    ) -> PaddedRows | Field:
        if isinstance(source, PaddedRows):
            return source
        if not _holds_sequences(source):
            return Field(source, name, self._pool)
        try:
            ragged = Ragged.from_list(source)
        except (TypeError, ValueError) as error:
            error.add_note(f"while reading the sequences of {name!r}")
            raise
        given = 0 if pad_value is None else pad_value
        pad_value = cast_scalar(given, ragged.dtype, f"the pad_value of {name!r}")
        return PaddedRows(ragged, name, self._pool, pad_value, layout)

    def _sequence_fields(self) -> list[PaddedRows]:
        return [field for field in self._fields if isinstance(field, PaddedRows)]

    def _sequences(self) -> list[Ragged]:
        """Return the fields' sources. One that is read twice, for labels too, counts once."""
        return [field.source for field in self._sequence_fields() if not field.skip]

    def _field_lengths(self) -> list[NDArray[np.int64]]:
        return [source.lengths for source in self._sequences()]

    def _suits_threads(self) -> bool:
        others = [field for field in self._fields if isinstance(field, Field)]
        in_kernels = super()._suits_threads() and all(rows.thread_safe for rows in others)
        return in_kernels and self._steps_at_once == 1


def _size(field: PaddedRows | Field) -> int:
    if isinstance(field, Field):
        return len(field) * (field.row_bytes or 0)
    return math.prod(field.shape) * field.dtype.itemsize


def _longest(sources: list[Ragged]) -> NDArray[np.int64]:
    return reduce(np.maximum, (source.lengths for source in sources))


def _named(fields: Any, default_name: str) -> dict[str, Any]:
    if fields is None:
        return {}
    named = dict(fields) if isinstance(fields, Mapping) else {default_name: fields}
    # A generator, or a data set's column, is read once.
    return {name: _read(each) if _is_stream(each) else each for name, each in named.items()}


def _read(stream: Any) -> list[Any]:
    if isinstance(stream, Iterable):
        return list(stream)
    return [stream[number] for number in range(len(stream))]  # It may never raise IndexError.


def _is_stream(source: Any) -> bool:
    stored = isinstance(source, list | str | bytes | Source) or hasattr(source, "shape")
    iterable = isinstance(source, Iterable) or hasattr(source, "__getitem__")
    return iterable and not stored and not is_arrow(source)


def _holds_sequences(source: Any) -> bool:
    if isinstance(source, Ragged):
        return True
    if is_arrow(source):
        return is_arrow_list(source)
    of_objects = getattr(getattr(source, "dtype", None), "kind", None) == "O"
    if not (isinstance(source, list) or (of_objects and len(source.shape) == 1)):
        return False
    first: Any = next(iter(source), [])
    return isinstance(first, list | tuple | range) or np.ndim(first) > 0

"""Sequences that are read from a `Source` batch by batch, and planned by their lengths alone."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ndload._base.lazy import lazy
from ndload.arrays.conversion import Conversion
from ndload.arrays.field import first_to_load, take_checked
from ndload.arrays.nested import offsets_of
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.datasets.dataset import Selection
from ndload.datasets.tokens import TokenFiles
from ndload.engine.plans.length import check_lengths

Ints = NDArray[np.int64]
Array = NDArray[np.generic]
DType = np.dtype[np.generic]

# A source without lengths is measured this many rows at a time, which bounds the memory.
MEASURE_ROWS = 256


class OnDemand(Source):
    """The sequences of `source` as Raggeds of `dtype`, by default that of the first sequence."""

    lengths: Ints

    def __init__(self, source: Source, name: str, dtype: DType | None = None) -> None:
        self._source, self._name = source, name
        self.thread_safe, self.may_wait = bool(source.thread_safe), source.may_wait
        self.identity = source.identity
        given = source.lengths
        try:
            lengths = check_lengths(self._measure() if given is None else given, len(source))
        except (TypeError, ValueError) as error:
            error.add_note(f"while finding the lengths of {name!r}")
            raise
        self.lengths = lengths.copy()  # Plans are made by them, so they must not change.
        self._files, self._chosen = in_token_files(source)
        if self._files is None:  # An empty list has neither a dtype nor trailing dimensions.
            first = Ragged.from_list(first_to_load(source, name, np.flatnonzero(lengths)))
        else:
            first = self._files.example()
        self.dtype = first.dtype if dtype is None else dtype
        self.step_shape = first.step_shape
        self._convert = Conversion(name, self.dtype, 0)
        self._convert.judge_by(first)

    def __len__(self) -> int:
        return len(self.lengths)

    @lazy
    def offsets(self) -> Ints:
        """Where each sequence would begin if all lay end to end, as in a Ragged."""
        return offsets_of(self.lengths)

    def take(self, index: Ints) -> Ragged:
        """Return the sequences, which are checked against the lengths that were planned with."""
        rows = self._read(index)
        if (differs := rows.lengths != self.lengths[index]).any():
            at = differs.argmax()
            raise ValueError(
                f"sample {index[at]} of {self._name!r} has {rows.lengths[at]} steps, but the "
                f"lengths of its {type(self._source).__name__} say {self.lengths[index[at]]}"
            )
        if len(rows.values) == 0:
            return Ragged(np.empty((0, *self.step_shape), self.dtype), rows.offsets)
        if rows.step_shape != self.step_shape:
            raise ValueError(
                f"sample {index[rows.lengths.argmax()]} of {self._name!r} has steps of shape "
                f"{rows.step_shape}, but the first sample has {self.step_shape}"
            )
        return self._converted(rows, index)

    def parts(self, index: Ints, skipped: Ints, counts: Ints) -> tuple[Array, Ints]:
        """Return values that hold some parts of sequences, and where each part begins in them.

        Part i is `counts[i]` steps of the sequence `index[i]`, after its first `skipped[i]`.
        """
        if self._files is None:
            distinct, places = np.unique(index, return_inverse=True)
            rows = self.take(distinct)
            return rows.values, rows.offsets[places] + skipped
        # A sequence may be a whole file, too large to take.
        stored = index if self._chosen is None else self._chosen[index]
        rows = self._converted(self._files.parts(stored, skipped, counts), index)
        return rows.values, rows.offsets[:-1]

    def _converted(self, rows: Ragged, index: Ints) -> Ragged:
        converted: Ragged = rows if rows.dtype == self.dtype else self._convert(rows, index)
        return converted

    def _read(self, index: Ints) -> Ragged:
        return Ragged.from_list(take_checked(self._source, self._name, index))

    def _measure(self) -> Ints:
        lengths = np.empty(len(self._source), np.int64)
        for start in range(0, len(lengths), MEASURE_ROWS):
            index = np.arange(start, min(start + MEASURE_ROWS, len(lengths)))
            lengths[index] = self._read(index).lengths
        return lengths


Sequences = Ragged | OnDemand


def in_token_files(source: object) -> tuple[TokenFiles | None, Ints | None]:
    """Return the token files that a source reads, if any, and the sequences that it selects."""
    if isinstance(source, Selection) and isinstance(source.source, TokenFiles):
        return source.source, source.rows
    return source if isinstance(source, TokenFiles) else None, None


def as_sequences(value: object, name: str, dtype: DType | None = None) -> Sequences:
    """Return sequences in any form that the iterators take. `dtype` must hold their values.

    Those that are read on demand then come as `dtype`. A Ragged keeps its own.
    """
    if isinstance(value, Source) and not isinstance(value, Ragged):
        return OnDemand(value, name, dtype)
    try:
        ragged = Ragged.from_list(value)
    except (TypeError, ValueError) as error:
        error.add_note(f"while reading the sequences of {name!r}")
        raise
    if dtype is not None:
        Conversion(name, dtype, 0).check_all(ragged)
    return ragged


def as_tokens(value: object, name: str, dtype: DType | None = None) -> Sequences:
    """Like `as_sequences`, for those whose steps are single numbers."""
    sequences = as_sequences(value, name, dtype)
    if sequences.step_shape:
        raise ValueError(f"only tokens can be packed or cut, not steps of {sequences.step_shape}")
    return sequences

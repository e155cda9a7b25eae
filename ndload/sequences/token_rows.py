"""Lays documents end to end, wherever they are stored, and cuts them into rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.threads import REQUESTS
from ndload._core.base.pages import request_arrays
from ndload.arrays.array_sources import check_index
from ndload.arrays.nested import offsets_of
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.datasets.dataset import Selection
from ndload.datasets.tokens import TokenFiles
from ndload.engine.batch import DATA_NAME
from ndload.sequences.on_demand import OnDemand, Sequences, as_sequences

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.engine.blocks import Opener

    Ints = NDArray[np.int64]


class _Documents:
    """Documents in memory, or those of a column, as one stream of tokens."""

    layout = None

    def __init__(self, documents: Sequences) -> None:
        if documents.step_shape:
            raise ValueError(f"tokens are single numbers, not of shape {documents.step_shape}")
        self._documents = documents
        self.dtype, self.thread_safe = documents.dtype, documents.thread_safe
        if isinstance(documents, Ragged):
            self._offsets = documents.offsets
        else:
            self._offsets = offsets_of(documents.lengths)
        self.num_tokens = int(self._offsets[-1])

    def runs(self, starts: Ints, count: int) -> list[NDArray[Any]]:
        """Return `count` tokens from each of `starts` on."""
        documents = self._documents
        if isinstance(documents, OnDemand):  # Read just those that the runs have pieces of.
            firsts, stops = _touched(self._offsets, starts, count)
            needed = np.unique(np.concatenate(list(map(np.arange, firsts, stops))))
            documents = documents.take(needed)
            places = documents.offsets[np.searchsorted(needed, firsts)]
            starts = starts - self._offsets[firsts] + places
        runs = [documents.values[start : start + count] for start in starts.tolist()]
        request_arrays(self, runs)
        return runs


class _Chosen:
    """Some sequences of token files as one stream. One may be a whole file, too large to take."""

    thread_safe = True

    def __init__(self, files: TokenFiles, sequences: Ints) -> None:
        self._files, self._sequences, self.dtype = files, sequences, files.dtype
        self._offsets = offsets_of(files.lengths[sequences])
        self.num_tokens, self.layout = int(self._offsets[-1]), files.layout
        if self.layout is not None and (np.diff(sequences) <= 0).any():
            self.layout.require_room("the sequences are selected in another order than the stored")
            self.layout = None

    def count_before(self, tokens: Ints) -> Ints:
        """Return how many chosen tokens lie before each of some tokens of the files."""
        begins = self._files.offsets[self._sequences]
        last = (np.searchsorted(begins, tokens, "right") - 1).clip(0)
        starts, stops = self._offsets[last], self._offsets[last + 1]
        return np.asarray(np.clip(starts + tokens - begins[last], starts, stops))

    def runs(self, starts: Ints, count: int) -> list[NDArray[Any]]:
        """Return `count` tokens from each of `starts` on."""
        begins, counts = [], []
        for start, first, stop in zip(starts, *_touched(self._offsets, starts, count), strict=True):
            bounds = self._offsets[first : stop + 1]
            cut = bounds.clip(start, start + count)
            begins.append(self._files.offsets[self._sequences[first:stop]] + cut[:-1] - bounds[:-1])
            counts.append(np.diff(cut))
        # One run's pieces lie together, so read by themselves they would pass for a scan.
        tokens = self._files.joined(np.concatenate(begins), np.concatenate(counts))
        return list(tokens.reshape(len(starts), count))


def _touched(offsets: Ints, starts: Ints, count: int) -> tuple[Ints, Ints]:
    """Return the first document that each run of tokens has a piece of, and one past the last."""
    return np.searchsorted(offsets, starts, "right") - 1, np.searchsorted(offsets, starts + count)


def _as_stream(tokens: Any) -> TokenFiles | _Chosen | _Documents:
    if isinstance(tokens, TokenFiles):
        return tokens
    if isinstance(tokens, Selection) and isinstance(tokens.source, TokenFiles):
        return _Chosen(tokens.source, tokens.rows)
    if getattr(tokens, "ndim", None) == 1 and not (vector := np.asarray(tokens)).dtype.hasobject:
        tokens = Ragged(vector, [0, len(vector)])
    return _Documents(as_sequences(tokens, DATA_NAME))


class TokenRows(Source):
    """Row r has `length + 1` tokens from number `r * length` on: its last is the next's first."""

    def __init__(self, tokens: object, length: int) -> None:
        self.identity = tokens.identity if isinstance(tokens, Source) else None
        self._stream, self._length = _as_stream(tokens), length
        self.num_tokens, self.dtype = self._stream.num_tokens, self._stream.dtype
        self.thread_safe = self._stream.thread_safe
        if self.num_tokens and self.dtype.kind not in "iu":
            raise TypeError(f"tokens must be integers, not {self.dtype}")
        layout = self._stream.layout
        if layout is not None and len(self) and len(layout.files) > 1:
            firsts = layout.blocks.bounds
            if isinstance(self._stream, _Chosen):
                firsts = self._stream.count_before(firsts)
            bounds = np.minimum(-(-firsts // length), len(self))  # A row is where it starts.
            self.blocks, self.num_openers = layout.blocks._replace(bounds=bounds), REQUESTS

    def hold(self, block: int) -> Opener:
        assert self._stream.layout is not None
        return self._stream.layout.hold(block)

    def __len__(self) -> int:
        return max(self.num_tokens - 1, 0) // self._length

    def take(self, index: Ints) -> list[NDArray[Any]]:
        """Return a vector for each row, which may be a view of the tokens."""
        check_index(index, DATA_NAME, len(self))
        return self._stream.runs(index * self._length, self._length + 1) if len(index) else []

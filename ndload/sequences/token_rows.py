"""Lays documents end to end, wherever they are stored, and cuts them into rows."""

from __future__ import annotations

import numpy as np

from ndload._base.threads import REQUESTS
from ndload._core.arrays.flatten import join_spans
from ndload._core.base.pages import request_arrays
from ndload.arrays.array_sources import check_index
from ndload.arrays.nested import offsets_of
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.datasets.tokens import TokenFiles
from ndload.engine.batch import DATA_NAME
from ndload.engine.blocks import Opener
from ndload.sequences.on_demand import Array, Ints, Sequences, as_tokens, in_token_files


class TokenRows(Source):
    """Row r has `length + 1` tokens from number `r * length` on: its last is the next's first."""

    def __init__(self, tokens: object, length: int) -> None:
        self.identity = tokens.identity if isinstance(tokens, Source) else None
        self._length = length
        if getattr(tokens, "ndim", 0) == 1 and not (vector := np.asarray(tokens)).dtype.hasobject:
            tokens = Ragged(vector, [0, len(vector)])
        self._stream: TokenFiles | Sequences
        if isinstance(tokens, TokenFiles):  # Whole files need no index, which may be huge.
            self._stream, self.num_tokens = tokens, tokens.num_tokens
        else:
            self._stream = as_tokens(tokens, DATA_NAME)
            self.num_tokens = int(self._stream.offsets[-1])
        self.dtype, self.thread_safe = self._stream.dtype, self._stream.thread_safe
        if self.num_tokens and self.dtype.kind not in "iu":
            raise TypeError(f"tokens must be integers, not {self.dtype}")
        files, chosen = in_token_files(tokens)
        if files is not None and len(self):
            self._follow_blocks(files, chosen)

    def _follow_blocks(self, files: TokenFiles, chosen: Ints | None) -> None:
        """Have iterators go by the blocks of remote files. A row is in the one where it starts."""
        if (layout := files.layout) is None or len(layout.files) == 1:
            return
        firsts = layout.blocks.bounds
        if chosen is not None:
            if (np.diff(chosen) <= 0).any():
                layout.require_room("the sequences are selected in another order than the stored")
                return
            # Count only the chosen tokens that lie before each block.
            begins, offsets = files.offsets[chosen], offsets_of(files.lengths[chosen])
            last = (np.searchsorted(begins, firsts, "right") - 1).clip(0)
            firsts = offsets[last] + (firsts - begins[last]).clip(0, files.lengths[chosen[last]])
        bounds = np.minimum(-(-firsts // self._length), len(self))
        self.blocks, self.num_openers = layout.blocks._replace(bounds=bounds), REQUESTS
        self._layout = layout

    def hold(self, block: int) -> Opener:
        return self._layout.hold(block)

    def __len__(self) -> int:
        return max(self.num_tokens - 1, 0) // self._length

    def take(self, index: Ints) -> list[Array]:
        """Return a vector for each row, which may be a view of the tokens."""
        check_index(index, DATA_NAME, len(self))
        stream, starts, count = self._stream, index * self._length, self._length + 1
        if isinstance(stream, TokenFiles):
            return stream.runs(starts, count)
        if isinstance(stream, Ragged):
            runs = [stream.values[start : start + count] for start in starts.tolist()]
            request_arrays(self, runs)
            return runs
        documents, skipped, counts = _pieces(stream.offsets, starts, count)
        values, begins = stream.parts(documents, skipped, counts)
        return list(join_spans(values, begins, begins + counts).reshape(-1, count))


def _pieces(offsets: Ints, starts: Ints, count: int) -> tuple[Ints, Ints, Ints]:
    """Cut runs of tokens where documents end. Return each piece's document, start and length."""
    firsts = np.searchsorted(offsets, starts, "right") - 1
    pieces = np.searchsorted(offsets, starts + count) - firsts  # of each run
    documents = np.arange(pieces.sum()) + (firsts - offsets_of(pieces)[:-1]).repeat(pieces)
    begins = np.maximum(offsets[documents], starts.repeat(pieces))
    ends = np.minimum(offsets[documents + 1], starts.repeat(pieces) + count)
    return documents, begins - offsets[documents], ends - begins

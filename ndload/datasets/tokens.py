"""Token files: Megatron's .bin and .idx, llm.c's, and bare arrays of tokens such as nanoGPT's."""

from __future__ import annotations

import os
import struct
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndload._base.lazy import lazy
from ndload._base.mapped import map_file
from ndload._core.base.errors import FormatError
from ndload._core.base.pages import request_arrays
from ndload._core.datasets.token_index import first_misfit
from ndload.arrays.nested import offsets_of
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.datasets.dataset import Dataset
from ndload.datasets.remote.columns import layout_of_arrays
from ndload.datasets.request import Request
from ndload.datasets.spans import checked_rows, sampled_checksum
from ndload.datasets.storage import File

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Ints = NDArray[np.int64]

SUFFIXES, ARGUMENT = (".bin",), "dtype"
INDEX_MAGIC = b"MMIDIDX\0\0"
# Magic, version, the tokens' type, the number of sequences, and that of documents plus one.
INDEX_HEADER = struct.Struct("<9sQBQQ")
INDEX_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}  # 6 and 7 are floats.
# llm.c's files start with a magic number and a version, and then the number of tokens.
LLMC_DTYPES = {struct.pack("<2i", 20240520, 1): "<u2", struct.pack("<2i", 20240801, 7): "<u4"}
LLMC_HEADER_BYTES = 1024
MAGICS = (INDEX_MAGIC, *LLMC_DTYPES)

# The index of a trillion tokens has gigabytes, and cutting them into rows needs none of it. So
# opening checks about this many sequences, at the files' ends. `lengths` checks them all.
CHECKED_AT_ONCE = 1 << 18
# Each map holds a file descriptor. Past this many in a process, files are opened for each read.
MOST_MAPS = 256
_KEPT_MAPS: weakref.WeakValueDictionary[int, NDArray[Any]] = weakref.WeakValueDictionary()


class Shard(NamedTuple):
    """One file's tokens, which begin at byte `offset`. Without an index they are one sequence."""

    file: File
    dtype: np.dtype[Any]
    offset: int = 0
    idx: File | None = None
    num_sequences: int = 1

    @property
    def num_tokens(self) -> int:
        """The number of its tokens."""
        return (self.file.size - self.offset) // self.dtype.itemsize

    def read(self, first: int, most: int) -> NDArray[Any]:
        """Return up to `most` of its tokens, from number `first` on, without mapping it."""
        size = min(most, self.num_tokens - first) * self.dtype.itemsize
        data = self.file.read(self.offset + first * self.dtype.itemsize, size)
        if len(data) < size:
            raise FormatError(f"{self.file.path} was cut short while it was open")
        return np.frombuffer(data, self.dtype)

    def lengths(self) -> NDArray[Any]:
        """Return the lengths of its sequences, after checking them all."""
        if self.idx is None:
            return np.array([self.num_tokens])
        stored = map_file(self.idx.local_path())
        return self._checked(0, self.num_sequences, lambda start, size: stored[start:][:size].data)

    def check(self, most: int) -> None:
        """Raise unless `most` sequences at the ends of its index, if any, lie end to end."""
        if self.idx is not None:
            count = self.num_sequences
            runs = [(0, count)] if count <= most else [(0, most // 2), (count - most // 2, count)]
            for first, stop in runs:
                self._checked(first, stop, self.idx.read)

    def _checked(self, first: int, stop: int, read: Callable[[int, int], Any]) -> NDArray[np.int32]:
        """Return the lengths of some sequences. `read(start, size)` gives bytes of the index."""
        assert self.idx is not None
        count, total = stop - first, self.num_sequences
        lengths = np.frombuffer(read(INDEX_HEADER.size + 4 * first, 4 * count), "<i4")
        table = read(INDEX_HEADER.size + 4 * total + 8 * first, 8 * min(count + 1, total - first))
        starts = np.frombuffer(table, "<i8")
        if first == 0 and count and starts[0] != 0:
            raise FormatError(f"{self.idx.path} is damaged: sequence 0 starts at byte {starts[0]}")

        def start_of(place: int) -> int:
            return int(starts[place]) if place < len(starts) else self.file.size

        as_bytes = lengths.view(np.uint8), starts[:count].view(np.uint8)
        if (misfit := first_misfit(*as_bytes, self.dtype.itemsize, start_of(count))) >= 0:
            at, end = first + misfit, start_of(misfit) + int(lengths[misfit]) * self.dtype.itemsize
            after = f"{self.file.path} ends" if at + 1 == total else f"sequence {at + 1} starts"
            raise FormatError(
                f"{self.idx.path} is damaged, or is another file's: sequence {at} has "
                f"{lengths[misfit]} tokens and ends at byte {end}, but {after} at "
                f"{start_of(misfit + 1)}"
            )
        return lengths


def read(request: Request) -> Dataset:
    """Open token files. Either file of a Megatron pair stands for both."""
    given = None if request.dtype is None else np.dtype(request.dtype)
    if given is not None and not (given.kind in "iu" and np.can_cast(given, np.int64)):
        raise ValueError(f"the dtype of tokens must be an integer that int64 holds, not {given}")
    files, storage = request.files(SUFFIXES), request.storage
    pairs = {
        file.path.removesuffix(".bin") + ".idx" for file in files if file.path.endswith(".bin")
    }
    files = [file for file in files if file.path not in pairs]
    checked = max(CHECKED_AT_ONCE // len(files), 2)

    def shard_of(file: File) -> Shard:
        prefix, suffix = os.path.splitext(file.path)
        if suffix == ".idx":
            shard = _megatron(storage.at(prefix + ".bin"), file)
        elif suffix == ".bin" and storage.is_file(prefix + ".idx"):
            shard = _megatron(file, storage.at(prefix + ".idx"))
        else:
            shard = _without_index(file, given)
        if given is not None and given != shard.dtype:
            raise ValueError(f"{shard.file.path} holds {shard.dtype}, not {given}; leave out dtype")
        shard.check(checked)
        return shard

    shards = list(storage.map(shard_of, files))
    files = [shard.file for shard in shards]
    contents, tokens = sampled_checksum(files, storage), TokenFiles(shards)
    types = {"tokens": f"sequences of {tokens.dtype}"}
    return Dataset("tokens", {"tokens": tokens}, types, files, None, contents)


def _megatron(file: File, idx: File) -> Shard:
    header = idx.read(0, INDEX_HEADER.size)
    if len(header) < INDEX_HEADER.size or not header.startswith(INDEX_MAGIC):
        raise FormatError(f"{idx.path} does not start as a Megatron index does")
    _, version, code, sequences, bounds = INDEX_HEADER.unpack(header)
    if version != 1:
        raise FormatError(f"{idx.path} has version {version}, and only version 1 is known")
    if code not in INDEX_DTYPES:
        raise FormatError(f"{idx.path} has the type code {code}, which is not that of an integer")
    size = INDEX_HEADER.size + 12 * sequences + 8 * bounds
    if idx.size not in (size, size + sequences):  # Each sequence may have a byte for its modality.
        raise FormatError(
            f"{idx.path} is damaged: it has {idx.size} bytes, but its {sequences} sequences and "
            f"{bounds} bounds of documents take {size}"
        )
    if sequences == 0 and file.size:
        raise FormatError(f"{idx.path} lists no sequences, but {file.path} is not empty")
    return Shard(file, np.dtype(INDEX_DTYPES[code]), 0, idx, sequences)


def _without_index(file: File, dtype: np.dtype[Any] | None) -> Shard:
    head = file.read(0, 12)
    if head[:8] in LLMC_DTYPES:
        dtype, count = np.dtype(LLMC_DTYPES[head[:8]]), int.from_bytes(head[8:], "little")
        if file.size != LLMC_HEADER_BYTES + count * dtype.itemsize:
            raise FormatError(
                f"{file.path} has {file.size} bytes, but its header says {count} tokens of {dtype}"
            )
        return Shard(file, dtype, LLMC_HEADER_BYTES)
    if head.startswith((INDEX_MAGIC, b"\x93NUMPY")):  # Its header would pass for tokens.
        raise FormatError(
            f"{file.path} is not a file of bare tokens. Name a Megatron index PREFIX.idx, and give "
            "a .npy file to TokenIter as ndload.load(path, mmap=True)"
        )
    if dtype is None:
        raise FormatError(
            f"{file.path} has no header and no .idx beside it. If it holds bare tokens, pass their "
            "dtype, as in dtype='uint16'"
        )
    if file.size % dtype.itemsize:
        raise FormatError(f"{file.path} has {file.size} bytes, which is no whole number of {dtype}")
    return Shard(file, dtype)


class TokenFiles(Source):
    """The sequences of some files. `runs` takes their tokens end to end, without the indexes."""

    thread_safe = True

    def __init__(self, shards: list[Shard]) -> None:
        self._shards = shards
        self.dtype = np.result_type(*{shard.dtype for shard in shards})
        self._starts = list(accumulate((shard.num_tokens for shard in shards), initial=0))
        self.num_tokens = self._starts[-1]
        self._maps: dict[int, NDArray[Any]] = {}
        self.layout = None  #: If the files are remote, their blocks, whose rows are the tokens.
        if shards[0].file.is_remote:
            arrays = [(shard.file, shard.offset, shard.dtype.itemsize) for shard in shards]
            self.layout = layout_of_arrays(arrays)

    def __len__(self) -> int:
        return sum(shard.num_sequences for shard in self._shards)

    @lazy
    def lengths(self) -> Ints:
        return np.concatenate([shard.lengths() for shard in self._shards], dtype=np.int64)

    @lazy
    def offsets(self) -> Ints:
        """The number of each sequence's first token, and that of all tokens."""
        return offsets_of(self.lengths)

    def take(self, index: Ints) -> Ragged:
        index = checked_rows(index, self)
        return self.parts(index, 0, self.lengths[index])

    def parts(self, index: Ints, skipped: Ints | int, counts: Ints) -> Ragged:
        """Return `counts[i]` tokens of the sequence `index[i]`, after its first `skipped[i]`."""
        starts = self.offsets[index] + skipped
        if self.layout is not None:
            self.layout.refuse_thrashing(starts[counts > 0], counts[counts > 0])
        self._request(starts, counts)
        values, at = np.empty(counts.sum(), self.dtype), 0
        for start, count in zip(starts.tolist(), counts.tolist(), strict=True):
            self._read(start, values[at : at + count])
            at += count
        return Ragged(values, offsets_of(counts))

    def example(self) -> Ragged:
        return Ragged(np.empty(0, self.dtype), [0])

    def runs(self, starts: Ints, count: int) -> list[NDArray[Any]]:
        """Return `count` tokens from each of `starts` on: if possible, as a view of their file."""
        self._request(starts, repeat(count))
        runs = []
        for start in starts.tolist():
            number = bisect_right(self._starts, start) - 1
            if number in self._maps and start + count <= self._starts[number + 1]:
                first = start - self._starts[number]
                runs.append(self._maps[number][first : first + count])
            else:
                runs.append(np.empty(count, self.dtype))
                self._read(start, runs[-1])
        return runs

    def _read(self, start: int, out: NDArray[Any]) -> None:
        """Fill `out` with the tokens from number `start` on, which may lie in several files."""
        while len(out):
            number, first = self._find(start)
            if (mapped := self._mapped(number)) is None:
                tokens = self._shards[number].read(first, len(out))
            else:
                tokens = mapped[first : first + len(out)]
            out[: len(tokens)] = tokens
            start, out = start + len(tokens), out[len(tokens) :]

    def _request(self, starts: Ints, counts: Iterable[int]) -> None:
        """Ask the disk for that many tokens from each start on, all at once, if they are mapped."""

        def views() -> Iterator[NDArray[Any]]:
            for start, count in zip(starts.tolist(), counts, strict=False):
                number, first = self._find(start)
                if count and (mapped := self._mapped(number)) is not None:
                    yield mapped[first : first + count]

        request_arrays(self, views())

    def _find(self, token: int) -> tuple[int, int]:
        """Return the number of the file that has a token, and its place there."""
        number = bisect_right(self._starts, token) - 1
        return number, token - self._starts[number]

    def _mapped(self, number: int) -> NDArray[Any] | None:
        """Return a file's tokens, or None if it is remote, or the process has too many maps."""
        if self.layout is not None:
            return None
        if (tokens := self._maps.get(number)) is None and len(_KEPT_MAPS) < MOST_MAPS:
            shard = self._shards[number]
            tokens = map_file(shard.file.local_path())[shard.offset :].view(shard.dtype)
            self._maps[number] = _KEPT_MAPS[id(tokens)] = tokens
        return tokens

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = vars(self) | {"_maps": {}}
        for derived in ("lengths", "offsets"):  # They are quicker to make again than to send.
            state.pop(derived, None)
        return state

"""Tar shards, by WebDataset's conventions: "a.jpg" and "a.cls" are two fields of one sample."""

from __future__ import annotations

import json
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ndload._base.lazy import Once
from ndload._core.base.errors import FormatError
from ndload.arrays.ragged import Ragged
from ndload.arrays.source import Source
from ndload.datasets.cache import Cache
from ndload.datasets.class_folders import class_names, given_classes
from ndload.datasets.dataset import Dataset
from ndload.datasets.remote.columns import Layout, layout_of_spans
from ndload.datasets.request import Request
from ndload.datasets.spans import Spans, checked_rows
from ndload.datasets.storage import File
from ndload.datasets.tar_index import ABSENT, TarIndex
from ndload.datasets.tar_listing import NO_NUMBER, NUMBER_ENDINGS, ending_of, opened
from ndload.engine.blocks import Blocks, Held, Opener, together
from ndload.files.load_save import load_frombuffer

if TYPE_CHECKING:
    from ndload.datasets.remote.objects import RemoteFile
    from ndload.datasets.spans import Ints

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
MAGICS, ARGUMENT = (), "classes"
KEY = "__key__"
MAX_HELD_BYTES = 1 << 30  # A shard with more of one field than this is not kept in memory.
# A compressed shard that is not in memory is read from its start. A few such reads, as of an
# example row, are cheaper than a decompressed copy in the cache, and then one is made.
READS_BEFORE_COPY = 3


def read(request: Request) -> Dataset:
    """Open tar shards."""
    shards = request.files(SUFFIXES)
    index = TarIndex(shards, request.cache, request.storage)
    if not index.fields:
        raise FormatError(
            f"there are no samples in {request.paths[0]}. A sample is the files that share a name "
            "up to the first dot, such as 001.jpg and 001.cls"
        )
    keys, layout = Keys(index), _layout(shards, index) if shards[0].is_remote else None
    sources: dict[str, Source] = {KEY: keys}
    types = {KEY: "text"}
    for name, field in index.fields.items():
        kind = KINDS.get(ending_of(name), Members)
        sources[name] = column = kind(name, shards, index, keys, request.cache)
        column.fetch_by(None if column.in_index else layout)
        types[name] = kind.holds + (f" ({field.num_absent:,} absent)" if field.num_absent else "")
    classes = None if request.classes is None else class_names(given_classes(request.classes))
    # A tar file is padded to whole blocks, so other samples often give the very same size.
    return Dataset("tar", sources, types, shards, classes, index.checksum)


def _layout(shards: Sequence[File], index: TarIndex) -> Layout | None:
    """The fields of a sample lie together, so all columns share their blocks."""
    fields, never = index.fields.values(), np.iinfo(np.int64).max
    starts = np.min([np.where(f.sizes == ABSENT, never, f.offsets) for f in fields], axis=0)
    stops = np.max([f.offsets + f.sizes for f in fields], axis=0)
    for number in np.flatnonzero(index.compressed).tolist():
        rows = slice(*index.bounds[number : number + 2])
        starts[rows], stops[rows] = 0, shards[number].size
    layout = layout_of_spans(shards, index.bounds, starts, stops)
    for shard, (offsets, crcs) in zip(cast("list[RemoteFile]", shards), index.crcs, strict=True):
        ends = np.isin(offsets, shard.pieces)
        shard.crcs = dict(zip(offsets[ends].tolist(), crcs[ends].tolist(), strict=True))
    return layout


class Keys(Source):
    """Each sample's name, less the endings."""

    thread_safe = True

    def __init__(self, index: TarIndex) -> None:
        self._text, self._offsets = index.key_text, index.key_offsets

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def take(self, index: Ints) -> list[str]:
        index = checked_rows(index, self)
        spans = zip(self._offsets[index].tolist(), self._offsets[index + 1].tolist(), strict=True)
        return [str(self._text[start:end].data, errors="surrogateescape") for start, end in spans]


class Members(Spans):
    """One field of every sample, as bytes. Subclasses decode them."""

    holds = "bytes"
    in_index = False  # Whether the index has the values, so that no file is read.

    def __init__(
        self, name: str, shards: Sequence[File], index: TarIndex, keys: Keys, cache: Cache
    ) -> None:
        field = index.fields[name]
        super().__init__(shards, index.bounds, field.offsets, field.sizes)
        self.name, self._keys, self._cache = name, keys, cache
        self._numbers, self._one_size = field.numbers, field.one_size
        self.compressed, self.is_plain = index.compressed, not index.compressed.any()
        self._held = Held[Once[dict[int, bytes]]]()  # by shard
        self._loose_reads: Counter[int] = Counter()  # of each shard, while it was not held
        self._fits = not self.in_index and field.shard_bytes.max() <= MAX_HELD_BYTES
        if self._fits and index.compressed.any():
            self.blocks = Blocks(np.array(index.bounds), np.array(field.shard_bytes))

    def take(self, index: Ints) -> Any:
        return super().take(self._present(index))

    def _present(self, index: Ints) -> Ints:
        index = checked_rows(index, self)
        if len(absent := index[self.sizes[index] == ABSENT]):
            raise FormatError(
                f"{self.place(absent[0])}: the sample lacks this field. Leave such samples out "
                "with select() or on_error='skip'"
            )
        return index

    def _decoded(self, index: Ints, decode: Callable[[bytes], Any]) -> list[Any]:
        values = []
        for row, data in zip(index, Members.take(self, index), strict=True):
            try:
                values.append(decode(data))
            except (ValueError, RecursionError) as error:
                raise FormatError(f"{self.place(row)} is not {self.holds}: {error}") from None
        return values

    def place(self, row: int) -> str:
        number, (key,) = self.file_of(row), self._keys.take(np.array([row]))
        within = row - self.bounds[number]
        return f"{self.files[number].path}: column {self.name!r}, row {within}, key {key!r}"

    def request(self, number: int, rows: Ints) -> None:
        if not self.compressed[number]:
            super().request(number, rows)

    def read(self, number: int, rows: Ints) -> list[bytes]:
        if not self.compressed[number]:
            return super().read(number, rows)
        if (held := self._held.get(number)) is not None:
            members = held()
            return [members[row] for row in rows.tolist()]
        self._loose_reads[number] += 1
        if self._loose_reads[number] <= READS_BEFORE_COPY:
            with opened(self.files[number]) as stream:
                return self.read_from(stream, rows)
        if self.layout is not None:
            self.layout.require_room("compressed shards are read from all over")
        with open(_plain_copy(self.files[number], self._cache), "rb") as file:
            return self.read_from(file, rows)

    def hold(self, block: int) -> Opener:
        assert self.blocks is not None
        fetch, number = super().hold(block), int(self.file_of(self.blocks.bounds[block]))
        if not (self._fits and self.compressed[number]):
            return fetch
        unpack = self._held.setdefault(number, Once(partial(self._read_shard, number)))
        return together([fetch, unpack])

    def _read_shard(self, number: int) -> dict[int, bytes]:
        """Return all of a shard's members of this field, by row."""
        rows = np.arange(self.bounds[number], self.bounds[number + 1])
        rows = rows[self.sizes[rows] != ABSENT]
        with opened(self.files[number]) as stream:
            return dict(zip(rows.tolist(), self.read_from(stream, rows), strict=True))

    def __repr__(self) -> str:
        return f"<column {self.name!r}: {len(self):,} rows, {self.holds}>"


def _plain_copy(shard: File, cache: Cache) -> str:
    def write(path: str) -> None:
        with opened(shard) as stream, open(path, "wb") as copy:
            shutil.copyfileobj(stream, copy)

    return cache.entry("plain tar 1", [shard], write)


class Numbers(Members):
    """Whole numbers, such as classes."""

    holds, in_index = "int64", True

    def example(self) -> Any:
        return np.empty(0, np.int64)

    def take(self, index: Ints) -> Ints:
        index = self._present(index)
        numbers = self._numbers[index]
        if len(bad := index[numbers == NO_NUMBER][:1]):
            (text,) = super().take(bad)
            raise FormatError(f"{self.place(bad[0])} is not a whole number: {text[:40]!r}")
        return numbers


class Texts(Members):
    """UTF-8 text."""

    holds = "text"

    def take(self, index: Ints) -> list[str]:
        return self._decoded(index, bytes.decode)


class Objects(Members):
    """Parsed JSON."""

    holds = "JSON"

    def take(self, index: Ints) -> list[object]:
        return self._decoded(index, json.loads)


class NpyArrays(Members):
    """NumPy's files: stacked if all have one size, and otherwise as sequences."""

    holds = "npy"

    def example(self) -> None:
        return None

    def take(self, index: Ints) -> Any:
        arrays = self._decoded(index, _npy)
        if not arrays:
            return np.empty(0)
        axis = 0 if self._one_size else 1
        for row, array in zip(index, arrays, strict=True):
            if (array.dtype, array.shape[axis:]) != (arrays[0].dtype, arrays[0].shape[axis:]):
                raise FormatError(
                    f"{self.place(row)} is {array.dtype} {array.shape}, which cannot share a batch "
                    f"with the {arrays[0].dtype} {arrays[0].shape} of {self.place(index[0])}"
                )
        return np.stack(arrays) if self._one_size else Ragged.from_list(arrays)


def _npy(data: bytes) -> Any:
    if not data.startswith(np.lib.format.MAGIC_PREFIX):
        raise ValueError(f"it starts with {data[:8]!r}")
    return load_frombuffer(data)[0]


# By the ending of a field's name. All others stay bytes, so pickles are never loaded.
KINDS: dict[str, type[Members]] = {"txt": Texts, "text": Texts, "json": Objects, "npy": NpyArrays}
KINDS |= dict.fromkeys(NUMBER_ENDINGS, Numbers)

"""Joins the members of many tar shards into samples, in arrays that the cache keeps."""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ndload._base.bars import progress
from ndload._core.base.errors import FormatError
from ndload.datasets.cache import Cache
from ndload.datasets.spans import Arrays, cached_arrays
from ndload.datasets.storage import File, Storage
from ndload.datasets.tar_listing import (
    INDEX_SUFFIX,
    Listing,
    Member,
    compression_of,
    read_index,
    scan,
)

if TYPE_CHECKING:
    from ndload.datasets.spans import Ints

MAX_FIELDS = 256
ABSENT = -1  # The size of a member that a sample lacks.
IMAGE_FIELDS, ANY_IMAGE = ("jpg", "jpeg", "png", "webp"), "image"


class FieldIndex(NamedTuple):
    """One field's members, by row, and how many bytes of them each shard has."""

    offsets: Ints
    sizes: Ints
    numbers: Ints
    shard_bytes: Ints
    num_absent: int
    one_size: bool


class TarIndex:
    """The samples of some shards. Shard s has the rows from `bounds[s]` on."""

    def __init__(self, shards: Sequence[File], cache: Cache, storage: Storage) -> None:
        verb, sources = "indexing", list(shards)
        if shards[0].is_remote:  # An index that is uploaded anew must take effect.
            paths = [shard.path + INDEX_SUFFIX for shard in shards]
            sources += map(storage.at, compress(paths, storage.map(storage.is_file, paths)))
            if len(sources) < 2 * len(shards):
                verb = "reading shards once, which `ndload index` would spare"
        arrays = cached_arrays(cache, "tar index 3", sources, lambda: _build(shards, storage, verb))
        #: For each remote shard, offsets and the CRC-32 of all before each, as two rows.
        self.crcs = np.split(arrays["crcs"].T, arrays["crc_stops"][:-1], axis=1)
        self.bounds, self.compressed = arrays["bounds"], arrays["compressed"]
        self.key_text, self.key_offsets = arrays["key_text"], arrays["key_offsets"]
        #: Of the samples' keys, in their order.
        self.checksum = int(arrays["checksum"][0])
        self.fields: dict[str, FieldIndex] = {}
        for number, (name, absent, one_size) in enumerate(json.loads(arrays["fields"].tobytes())):
            offsets, sizes, numbers = arrays[f"members {number}"]
            shard_bytes = arrays[f"bytes {number}"]
            self.fields[name] = FieldIndex(offsets, sizes, numbers, shard_bytes, absent, one_size)


def _listing(storage: Storage, shard: File) -> tuple[Listing, bool]:
    """Return a shard's listing, and whether it is compressed."""
    listing = read_index(shard, storage) or Listing(scan(shard), [])
    with shard.open() as file:
        return listing, compression_of(file) is not None


def _build(shards: Sequence[File], storage: Storage, verb: str) -> Arrays:
    samples, compressed, crcs = [], [], []
    names: dict[str, None] = {}
    with progress(verb, sum(shard.size for shard in shards)) as bar:
        listings = storage.map(partial(_listing, storage), shards)
        for shard, (listing, is_compressed) in zip(shards, listings, strict=True):
            samples.append(_Samples(shard, listing.members, names))
            compressed.append(is_compressed)
            crcs.append(np.array(listing.crcs if shard.is_remote else [], np.int64).reshape(-1, 2))
            bar.update(shard.size)
    key_lengths = np.concatenate([[0], *(each.key_lengths for each in samples)])
    bounds = np.cumsum([0, *(len(each.key_lengths) for each in samples)], dtype=np.int64)
    arrays = {
        "bounds": bounds,
        "compressed": np.array(compressed),
        "crcs": np.concatenate(crcs),
        "crc_stops": np.cumsum(list(map(len, crcs))),
        "key_text": np.frombuffer(b"".join(each.key_text for each in samples), np.uint8),
        "key_offsets": np.cumsum(key_lengths, dtype=np.int64),
    }
    arrays["checksum"] = np.array([zlib.crc32(arrays["key_text"].data)], np.int64)
    fields = {name: np.hstack([each.pop(name) for each in samples]) for name in sorted(names)}
    _add_any_image(fields)
    facts = []
    for number, (name, field) in enumerate(fields.items()):
        _, sizes, _ = arrays[f"members {number}"] = field
        present = sizes[sizes != ABSENT]
        arrays[f"bytes {number}"] = np.diff(np.append(0, np.cumsum(sizes.clip(0)))[bounds])
        facts.append((name, len(sizes) - len(present), bool(present.min() == present.max())))
    return arrays | {"fields": np.frombuffer(json.dumps(facts).encode(), np.uint8)}


class _Samples:
    """A shard's samples, in the order of their first members. Their fields are added to `names`."""

    def __init__(self, shard: File, members: list[Member], names: dict[str, None]) -> None:
        rows: dict[str, int] = {}
        fields: dict[str, dict[int, tuple[int, int, int]]] = {}
        for key, name, offset, size, number in members:
            row, field = rows.setdefault(key, len(rows)), fields.setdefault(name, {})
            if row in field:
                raise FormatError(f"{shard.path} has several members named {f'{key}.{name}'!r}")
            field[row], names[name] = (offset, size, number), None
            if len(names) > MAX_FIELDS:
                raise FormatError(
                    f"{shard.path} takes the number of fields above {MAX_FIELDS}. A field is all "
                    f"that follows the first dot of a file's name, as in {f'{key}.{name}'!r}"
                )
        keys = [key.encode(errors="surrogateescape") for key in rows]
        self.key_text, self.key_lengths = b"".join(keys), np.array(list(map(len, keys)), np.int64)
        self._fields = {name: self._absent() for name in fields}
        for name, field in fields.items():
            self._fields[name][:, list(field)] = np.transpose(list(field.values()))

    def pop(self, name: str) -> Ints:
        """Hand over a field's offsets, sizes and numbers, as the three rows of one array."""
        return self._fields.pop(name) if name in self._fields else self._absent()

    def _absent(self) -> Ints:
        return np.full((3, len(self.key_lengths)), ABSENT, np.int64)


def _add_any_image(fields: dict[str, Ints]) -> None:
    """Where some samples have a "jpg" and the others a "png", join them in one more field."""
    images = [fields[name] for name in IMAGE_FIELDS if name in fields]
    if len(images) > 1 and ANY_IMAGE not in fields:
        present = [sizes != ABSENT for _, sizes, _ in images]
        if np.sum(present, axis=0).max() == 1:
            fields[ANY_IMAGE] = np.select(present, images, ABSENT)

"""Joins the members of many tar shards into samples, in arrays that the cache keeps."""

from __future__ import annotations

import json
import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ndload._base.bars import progress
from ndload._core.base.errors import FormatError
from ndload.arrays.nested import offsets_of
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
    texts, key_lengths, by_shard, compressed, crcs = [], [], [], [], []
    names: set[str] = set()
    with progress(verb, sum(shard.size for shard in shards)) as bar:
        listings = storage.map(partial(_listing, storage), shards)
        for shard, (listing, is_compressed) in zip(shards, listings, strict=True):
            keys, own = _samples(shard, listing.members, names)
            texts.append(b"".join(keys))
            key_lengths.append(np.array(list(map(len, keys)), np.int64))
            by_shard.append(own)
            compressed.append(is_compressed)
            crcs.append(np.array(listing.crcs if shard.is_remote else [], np.int64).reshape(-1, 2))
            bar.update(shard.size)
    bounds, key_text = offsets_of(np.array(list(map(len, key_lengths)))), b"".join(texts)
    arrays = {
        "bounds": bounds,
        "compressed": np.array(compressed),
        "crcs": np.concatenate(crcs),
        "crc_stops": np.cumsum(list(map(len, crcs))),
        "key_text": np.frombuffer(key_text, np.uint8),
        "key_offsets": offsets_of(np.concatenate(key_lengths)),
        "checksum": np.array([zlib.crc32(key_text)], np.int64),
    }
    fields = {name: np.hstack([own[name] for own in by_shard]) for name in sorted(names)}
    _add_any_image(fields)
    facts = []
    for number, (name, field) in enumerate(fields.items()):
        _, sizes, _ = arrays[f"members {number}"] = field
        present = sizes[sizes != ABSENT]
        arrays[f"bytes {number}"] = np.diff(np.append(0, np.cumsum(sizes.clip(0)))[bounds])
        facts.append((name, len(sizes) - len(present), bool(present.min() == present.max())))
    return arrays | {"fields": np.frombuffer(json.dumps(facts).encode(), np.uint8)}


def _samples(
    shard: File, members: list[Member], names: set[str]
) -> tuple[list[bytes], dict[str, Ints]]:
    """Return a shard's keys in order, and any field's offsets, sizes and numbers as three rows.

    The fields that it has are added to `names`.
    """
    rows = {key: row for row, key in enumerate(dict.fromkeys(member.key for member in members))}
    fields = defaultdict[str, "Ints"](partial(np.full, (3, len(rows)), ABSENT, np.int64))
    found = defaultdict[str, dict[int, Sequence[int]]](dict)
    for key, name, *place in members:
        if rows[key] in found[name]:
            raise FormatError(f"{shard.path} has several members named {f'{key}.{name}'!r}")
        found[name][rows[key]] = place
        names.add(name)
        if len(names) > MAX_FIELDS:
            raise FormatError(
                f"{shard.path} takes the number of fields above {MAX_FIELDS}. A field is all "
                f"that follows the first dot of a file's name, as in {f'{key}.{name}'!r}"
            )
    for name, places in found.items():
        fields[name][:, list(places)] = np.transpose(list(places.values()))
    return [key.encode(errors="surrogateescape") for key in rows], fields


def _add_any_image(fields: dict[str, Ints]) -> None:
    """Where some samples have a "jpg" and the others a "png", join them in one more field."""
    images = [fields[name] for name in IMAGE_FIELDS if name in fields]
    if len(images) > 1 and ANY_IMAGE not in fields:
        present = [sizes != ABSENT for _, sizes, _ in images]
        if np.sum(present, axis=0).max() == 1:
            fields[ANY_IMAGE] = np.select(present, images, ABSENT)

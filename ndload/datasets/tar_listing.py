"""The members of one tar shard: found by a scan, or read from the index file beside it."""

from __future__ import annotations

import json
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import BinaryIO, NamedTuple

from ndload._base.atomic import atomic_write
from ndload._core.base.errors import FormatError
from ndload.datasets.storage import LOCAL, File, Storage

INDEX_SUFFIX, INDEX_VERSION = ".ndindex", 1
HEAD_BYTES, TAIL_BYTES = 4096, 16384  # A tar file may end in 11 KiB of zeros.
# The first bytes of each kind of compressed file, and the standard module that reads it.
COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma"}
ZSTD = b"\x28\xb5\x2f\xfd"
TAR_MARK = slice(257, 262)  # Where a header says "ustar".
# WebDataset's endings for whole numbers. The scan reads these, so that batches need not.
NUMBER_ENDINGS = ("cls", "cls2", "class", "count", "index", "inx", "id")
NUMBER = re.compile(rb"\s*[-+]?\d{1,18}\s*")
MAX_NUMBER_BYTES = 64
NO_NUMBER = -(2**63)
# The key runs to the first dot in the last part of a name. Hidden files, such as the "._name" that
# macOS adds, and "__meta__" entries are not samples.
SAMPLE_NAME = re.compile(r"(?!(?:\./)?__[^/]*__(?:/|$))((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)


class Member(NamedTuple):
    """One field of one sample. `offset` counts bytes of the shard once it is decompressed."""

    key: str
    field: str
    offset: int
    size: int
    number: int


class Listing(NamedTuple):
    """A shard's members. An index also gives pairs of an offset and the CRC-32 of all before it."""

    members: list[Member]
    crcs: list[tuple[int, int]]


def compression_of(file: BinaryIO) -> str | None:
    """Return the name of the module that decompresses an open shard, or None if it is plain."""
    head = file.read(TAR_MARK.stop)
    file.seek(0)
    if head[TAR_MARK] == b"ustar":
        return None
    if head.startswith(ZSTD):
        raise FormatError(f"{file.name} is compressed with Zstandard. Run unzstd on it first")
    return next((name for magic, name in COMPRESSIONS.items() if head.startswith(magic)), None)


@contextmanager
def opened(shard: File) -> Iterator[BinaryIO]:
    """Open a shard's tar stream. Damage that shows while it is read raises FormatError."""
    import lzma  # Some builds of Python lack it, and must still import ndload.

    with shard.open() as file:
        module = compression_of(file)
        try:
            with import_module(module).open(file) if module else file as stream:
                yield stream
        except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if isinstance(error, OSError) and error.errno:  # The disk is to blame, not the data.
                raise
            raise FormatError(
                f"{shard.path} is damaged, cut short or not a tar file ({error})"
            ) from None


def scan(shard: File) -> list[Member]:
    """Read a shard's headers. Names are only compared, and nothing is extracted."""
    members: list[Member] = []
    regular: dict[str, tarfile.TarInfo] = {}
    with opened(shard) as stream, tarfile.open(None, "r:", stream, encoding="utf-8") as archive:
        end = 0
        for info in archive:
            if info.issparse() or info.size < 0:
                raise FormatError(f"{shard.path}: {info.name!r} is sparse or damaged")
            if info.issym() and SAMPLE_NAME.fullmatch(info.name):
                raise FormatError(
                    f"{shard.path}: {info.name!r} is a symbolic link, and so has no data. Pack "
                    "the shard again with tar's --dereference"
                )
            end = info.offset_data
            if info.isreg():
                regular[info.name] = info
                end += -(-info.size // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE
            # `tar` stores a file that has several names once, and the other names as hard links.
            content = regular.get(info.linkname if info.islnk() else info.name)
            if content and (name := SAMPLE_NAME.fullmatch(info.name)):
                field, number = name[2].lower(), NO_NUMBER
                if ending_of(field) in NUMBER_ENDINGS and content.size <= MAX_NUMBER_BYTES:
                    stream.seek(content.offset_data)
                    if NUMBER.fullmatch(text := stream.read(content.size)):
                        number = int(text)
                members.append(Member(name[1], field, content.offset_data, content.size, number))
        _check_end(stream, end)
    return members


def _check_end(stream: BinaryIO, end: int) -> None:
    """tarfile takes a damaged or missing header for the end, which would lose the rest unseen."""
    stream.seek(end)
    if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError(f"there is neither a header nor the end mark at byte {end}")
    while rest := stream.read(1 << 20):
        if rest.strip(b"\0"):
            raise tarfile.ReadError(f"data follows the end mark at byte {end}")


def ending_of(field: str) -> str:
    """Return what tells a field's type: "png" for "seg.png"."""
    return field.rpartition(".")[2]


def write_index(shard: File) -> Listing:
    """Scan a shard, and keep the result beside it."""
    members = scan(shard)
    listing, ends = Listing(members, list(_crcs(shard, members))), _ends(shard)
    shard.check()  # One that changed meanwhile must not be kept under its old stamp.
    with atomic_write(shard.path + INDEX_SUFFIX) as file:
        content = {"version": INDEX_VERSION, "stamp": shard.stamp, "ends": ends}
        file.write(json.dumps(content | listing._asdict()).encode())
    return listing


def _crcs(shard: File, members: list[Member]) -> Iterator[tuple[int, int]]:
    """With the running CRC at both ends of each member, any run of them can be checked."""
    with shard.open() as file:
        if compression_of(file):  # It ends in a checksum of its own, which `_ends` covers.
            return
        crc = 0
        for offset in sorted({each.offset + end for each in members for end in (0, each.size)}):
            while data := file.read(min(offset - file.tell(), 1 << 20)):
                crc = zlib.crc32(data, crc)
            yield offset, crc


def _ends(shard: File) -> list[int]:
    """Return what tells most versions of a shard after an upload, which loses its time."""
    tail = shard.read(max(shard.size - TAIL_BYTES, 0), TAIL_BYTES)
    return [shard.size, zlib.crc32(shard.read(0, HEAD_BYTES)), zlib.crc32(tail)]


def read_index(shard: File, storage: Storage = LOCAL) -> Listing | None:
    """Return the index beside a shard, unless it is absent, damaged or of another version of it."""
    unusable = ValueError, TypeError, KeyError, RecursionError
    with suppress(FileNotFoundError, PermissionError, *unusable):
        index = storage.at(shard.path + INDEX_SUFFIX)
        content = json.loads(index.read(0, index.size))
        # Every index has the ends, so that one which serves here also serves once it is uploaded.
        ends = content["ends"]
        fits = ends == _ends(shard) if shard.is_remote else tuple(content["stamp"]) == shard.stamp
        if content["version"] == INDEX_VERSION and fits:
            members = [Member(*each) for each in content["members"]]
            crcs = [(int(at) % 2**63, int(crc) % 2**32) for at, crc in content.get("crcs", ())]
            if all(map(_is_sound, members)):
                return Listing(members, crcs)
    return None


def _is_sound(member: Member) -> bool:
    return (
        list(map(type, member)) == [str, str, int, int, int]
        and 0 <= member.offset <= member.offset + member.size < 2**63
        and NO_NUMBER <= member.number < 2**63
    )

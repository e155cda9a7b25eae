"""Zips of npy members, in which MXNet 2 stores a sparse array as a folder of its parts."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from ndload._base.arrays import ArrayInfo
from ndload._base.threads import run_all
from ndload._core.base.errors import FormatError
from ndload.files import npy
from ndload.files.container import Container
from ndload.files.identify import PYTORCH, not_arrays
from ndload.files.inputs import Source, SourceFile
from ndload.files.ndarray_file import MAX_RANK
from ndload.files.payload import SHARE, bytes_of
from ndload.files.sparse import PARTS, Sparse

# The most that deflate can expand.
MAX_RATIO = 1032
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_FOLDERS = {frozenset((*parts, "shape", "format")): stype for stype, parts in PARTS.items()}
_SCIPY_MARK = "_is_array"  # a member that tells a csr_array from a csr_matrix
_PIECE = 1 << 18  # The bytes that are inflated at a time.


class NpzFile(Container):
    """An npz. zipfile reads its directory, but not its members: threads would take turns there."""

    format = "npz"

    def __init__(
        self, source: Source, max_unzipped: int | None, only: Collection[str | int] | None
    ) -> None:
        self.source = source
        self.max_unzipped = 2**30 + 100 * source.size if max_unzipped is None else max_unzipped
        try:
            listed = zipfile.ZipFile(SourceFile(source)).infolist()
        except (
            zipfile.BadZipFile,
            NotImplementedError,
            OverflowError,
            ValueError,
        ) as error:
            if isinstance(error.__context__, OSError):  # zipfile calls a failed read a bad zip.
                raise error.__context__ from None
            raise FormatError(
                f"{source.name}: offset {source.size}: expected a zip that ends with its directory "
                f"({error}). The file looks truncated or damaged; copy or write it again."
            ) from None
        self.member_of: dict[npy.NpyBlock, zipfile.ZipInfo] = {}
        records = self.gather(self.members(listed), only)
        super().__init__(source, list(records.values()), records)

    def members(self, listed: list[zipfile.ZipInfo]) -> dict[str, zipfile.ZipInfo]:
        """Return the npy members by their names, without the extension."""
        members = {}
        if any(member.filename.endswith("/data.pkl") for member in listed):
            raise not_arrays(self.source.name, PYTORCH)
        for member in listed:
            if member.filename.endswith(".npy"):
                if member.filename[:-4] in members:
                    raise self.error(member, "expected a new name, found a duplicate")
                members[member.filename[:-4]] = member
            elif member.flag_bits & 1 == 0:
                self.start_of(member)  # A damaged name must not pass for a member of another kind.
        if listed and not members:
            found = [member.filename for member in listed[:3]]
            raise not_arrays(self.source.name, f"a zip of other files, {found}; unpack it")
        return members

    def gather(
        self, members: dict[str, zipfile.ZipInfo], only: Collection[str | int] | None
    ) -> dict[str, Any]:
        """Return the record of each array, or None if it is not wanted, in the members' order."""
        folders: dict[str, dict[str, zipfile.ZipInfo]] = {}
        for name, member in members.items():
            folder, _, leaf = name.rpartition("/")
            if leaf != _SCIPY_MARK:
                folders.setdefault(folder, {})[leaf] = member
        stypes = {name: _FOLDERS.get(frozenset(folder)) for name, folder in folders.items()}
        records: dict[str, Any] = {}
        for name, member in members.items():
            folder = name.rpartition("/")[0]
            if not (stype := stypes.get(folder)):
                records[name] = self.block(member) if only is None or name in only else None
            elif folder in members:
                raise self.error(members[folder], "expected a new name, found a duplicate")
            elif folder not in records:
                wanted = only is None or folder in only
                records[folder] = self.sparse_record(stype, folders[folder]) if wanted else None
        return records

    def sparse_record(self, stype: str, folder: dict[str, zipfile.ZipInfo]) -> Sparse:
        """Return the sparse array that a folder holds."""
        # MXNet's header here is not valid npy, so only its length is used.
        data = self.head(folder["format"], npy.MAX_HEADER)
        word = data[len(npy.read_header(lambda _, n: data[:n], 0, self.about(folder["format"]))) :]
        if word.replace(b"\0", b"") != stype.encode():
            problem = f"expected the sparse format {stype!r}, found {word[:20]!r}"
            raise self.error(folder["format"], problem)
        block = self.block(folder["shape"])
        if block.dtype.kind != "i" or len(block.shape) != 1 or block.shape[0] > MAX_RANK:
            problem = f"expected a few integers, found {block.dtype} of shape {block.shape}"
            raise self.error(folder["shape"], problem)
        shape = tuple(self.read_blocks([block], False, False)[0].tolist())
        return Sparse(stype, shape, tuple(self.block(folder[part]) for part in PARTS[stype]))

    def block(self, member: zipfile.ZipInfo) -> npy.NpyBlock:
        """Read a member's header. The offset of a compressed block counts from its member."""
        if member.compress_type == zipfile.ZIP_STORED:
            start = self.start_of(member)
            block = npy.read_block(self.source.read, start, member.file_size, self.about(member))
        else:
            block = npy.read_block(
                lambda _, count: self.head(member, count), 0, member.file_size, self.about(member)
            )
        if len(block.header) + block.nbytes != member.file_size:
            expected = len(block.header) + block.nbytes
            raise self.error(member, f"expected {expected} bytes, found {member.file_size}")
        self.member_of[block] = member
        return block

    def start_of(self, member: zipfile.ZipInfo) -> int:
        """Check a member's entry against the file, and return the offset of its data."""
        name = member.orig_filename.encode("utf-8" if member.flag_bits & 0x800 else "cp437")
        size = _LOCAL_HEADER.size + len(name)
        offset = member.header_offset
        header = self.source.read(offset, size) if 0 <= offset < self.source.size else b""
        if len(header) < size or header[:4] != b"PK\x03\x04" or not header.endswith(name):
            raise self.error(member, f"expected its zip header, found {header[:80]!r}")
        _, name_size, extra_size = _LOCAL_HEADER.unpack_from(header)
        start: int = offset + _LOCAL_HEADER.size + name_size + extra_size
        if member.compress_size > self.source.size - start:
            remain = self.source.size - start
            raise self.error(member, f"needs {member.compress_size} bytes, but {remain} remain")
        if not member.filename.endswith(".npy"):
            return start
        ratio = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: MAX_RATIO}.get(member.compress_type)
        if member.flag_bits & 1 or ratio is None:
            found = "encryption" if member.flag_bits & 1 else f"method {member.compress_type}"
            raise self.error(member, f"expected stored or deflated data, found {found}")
        if member.file_size > ratio * member.compress_size:
            sizes = f"{member.compress_size} bytes cannot expand to {member.file_size}"
            raise self.error(member, f"expected sizes that agree, but {sizes}")
        return start

    def head(self, member: zipfile.ZipInfo, count: int) -> bytes:
        """Return the first `count` bytes of a member, or all that it has."""
        count = min(count, member.file_size)
        if member.compress_type == zipfile.ZIP_STORED:
            return self.source.read(self.start_of(member), count)
        return b"".join(self.inflate(member, count))

    def inflate(self, member: zipfile.ZipInfo, count: int) -> Iterator[bytes]:
        """Yield the first `count` bytes of a compressed member, in pieces."""
        start = self.start_of(member)
        stop, stream = start + member.compress_size, zlib.decompressobj(-zlib.MAX_WBITS)
        while count:
            if not (data := stream.unconsumed_tail):
                data = self.source.read(start, min(count + 512, _PIECE // 4, stop - start))
                start += len(data)
            try:
                piece = stream.decompress(data, min(count, _PIECE))
                if not piece and (stream.eof or not data):
                    raise EOFError("it ends early")
            except (zlib.error, EOFError) as error:
                raise self.error(member, f"expected intact data, found damage ({error})") from None
            count -= len(piece)
            yield piece

    def check_size(self, positions: Sequence[int]) -> None:
        total = sum(info.nbytes for info in map(self.info, positions))
        if total > self.max_unzipped:
            raise FormatError(
                f"{self.source.name}: this zip of {self.source.size} bytes expands to {total}, "
                f"beyond the limit of {self.max_unzipped}. If you trust it, raise max_unzipped."
            )

    def read_blocks(self, blocks: list[Any], view: bool, mapped: bool) -> list[Any]:
        stored = [b for b in blocks if self.member_of[b].compress_type == zipfile.ZIP_STORED]
        arrays = dict(zip(stored, super().read_blocks(stored, view, mapped), strict=True))

        def finish(block: npy.NpyBlock) -> None:
            member, copied = self.member_of[block], block not in arrays
            array = self.expand(block) if copied else arrays[block]
            if copied or not mapped:
                crc = zlib.crc32(bytes_of(array).data, zlib.crc32(block.header))
                if crc != member.CRC:
                    found = f"expected the CRC {member.CRC:#010x}, found {crc:#010x}"
                    raise self.error(member, f"{found}. The data is damaged")
            arrays[block] = block.arrange(array, view and not copied)

        # Threads pay only where zlib holds them for long.
        threads = sum(block.nbytes >= SHARE // 8 for block in blocks)
        run_all(finish, blocks, threads if self.source.thread_safe else 1)
        return [arrays[block] for block in blocks]

    def expand(self, block: npy.NpyBlock) -> Any:
        """Return the array of a compressed block."""
        array, member = np.empty(block.shape, block.dtype), self.member_of[block]
        out, at = bytes_of(array), -len(block.header)
        for piece in self.inflate(member, member.file_size):
            values = np.frombuffer(piece, np.uint8)[max(0, -at) :]
            out[max(0, at) :][: len(values)] = values
            at += len(piece)
        return array

    def about(self, member: zipfile.ZipInfo) -> str:
        """Say which member of which file this is."""
        return f"{self.source.name}: member {member.filename!r}"

    def error(self, member: zipfile.ZipInfo, problem: str) -> FormatError:
        """Return the error for a problem with a member."""
        return FormatError(f"{self.about(member)}, offset {member.header_offset}: {problem}.")


def write_npz(file: BinaryIO, infos: Sequence[ArrayInfo], value_at: Callable[[int], Any]) -> None:
    """Write the arrays or `Sparse` that `infos` describe, without compression."""
    _check_names(infos)
    with zipfile.ZipFile(file, "w") as archive:
        for position, info in enumerate(infos):
            _add(archive, str(info.name), value_at(position))


def _check_names(infos: Sequence[ArrayInfo]) -> None:
    """Raise unless every array would come back under its name."""
    folders: dict[str, set[str]] = {}
    for info in infos:
        name = str(info.name)
        # zipfile alters some names, and unpacking others would leave the folder.
        unsafe = name.startswith("/") or ".." in name.split("/") or len(name.encode()) > 65_000
        if unsafe or zipfile.ZipInfo(name).filename != name:
            raise ValueError(f"an npz cannot hold the name {name!r}")
        if info.stype not in PARTS:
            folder, _, leaf = name.rpartition("/")
            folders.setdefault(folder, set()).add(leaf)
    sparse = {info.name for info in infos if info.stype in PARTS}
    for folder, leaves in folders.items():
        if folder in sparse or frozenset(leaves - {_SCIPY_MARK}) in _FOLDERS:
            raise ValueError(f"in an npz, the names under {folder!r} would mix with a sparse array")


def _add(archive: zipfile.ZipFile, name: str, value: Any) -> None:
    if isinstance(value, Sparse):
        parts = dict(zip(PARTS[value.stype], value.parts, strict=True))
        parts |= {
            "shape": np.array(value.shape, np.int64),
            "format": np.array(value.stype.encode()),
        }
        for part, array in parts.items():
            _add(archive, f"{name}/{part}" if name else part, array)
    else:
        member = zipfile.ZipInfo(f"{name}.npy")
        with archive.open(member, "w", force_zip64=value.nbytes > 1 << 30) as out:
            npy.write_npy(out.write, value)

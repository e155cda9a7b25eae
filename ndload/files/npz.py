"""Zips of npy members, in which MXNet 2 stores a sparse array as a folder of its parts."""

import struct
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ndload._base.threads import run_all
from ndload._core.base.errors import FormatError
from ndload._core.files.blocks import MAX_RANK
from ndload.files import npy
from ndload.files.container import Container, Key, Record, Value, name_of, total_size
from ndload.files.detect import PYTORCH, not_arrays
from ndload.files.inputs import Input, InputFile
from ndload.files.payload import Access, bytes_of, read_blocks
from ndload.files.sparse import PARTS, Sparse

# The most that each method can expand. For the others that zipfile knows, there is no such bound.
_MAX_RATIOS = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
# What zipfile raises for damage. RuntimeError covers encryption and unknown versions.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OverflowError, RuntimeError, ValueError)
# The 30 bytes before a member's name, which end with the sizes of that name and of an extra field.
_LOCAL_HEADER = struct.Struct("<26xHH")
_FIRST_READ = 1024  # enough for nearly every npy header, and for all of a tiny member
_ENCRYPTED = 1  # a bit of a member's flags
_FOLDERS = {frozenset((*parts, "shape", "format")): stype for stype, parts in PARTS.items()}
_SCIPY_MARK = "_is_array"  # a member that tells a csr_array from a csr_matrix
_PIECE = 1 << 18  # The bytes that are taken from a member at a time.


class NpzFile(Container):
    """An npz. With `only`, no other array is described, so the others may be of any kind."""

    format = "npz"

    def __init__(
        self, source: Input, max_unzipped: float | None, only: Collection[Key] | None
    ) -> None:
        self.source = source
        try:
            self.archive = zipfile.ZipFile(InputFile(source))
        except _DAMAGE as error:
            if isinstance(error.__context__, OSError):  # zipfile calls a failed read a bad zip.
                raise error.__context__ from None
            raise FormatError(
                f"{source.name}: offset {source.size}: expected a zip that ends with its directory "
                f"({error}). The file looks truncated or damaged; copy or write it again."
            ) from None
        self.member_of: dict[npy.NpyBlock, zipfile.ZipInfo] = {}
        self.extracted: dict[npy.NpyBlock, bytes] = {}
        super().__init__(source, self.gather(self.members(self.archive.infolist()), only), only)
        limit = 2**30 + 100 * source.size if max_unzipped is None else max_unzipped
        if (total := total_size(self.records)) > limit:
            raise FormatError(
                f"{source.name}: this zip of {source.size} bytes expands to {total}, "
                f"beyond the limit of {limit}. If you trust it, raise max_unzipped."
            )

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
            elif not member.flag_bits & _ENCRYPTED:
                self.head(member, 0)  # A damaged name must not pass for a member of another kind.
        if listed and not members:
            found = [member.filename for member in listed[:3]]
            raise not_arrays(self.source.name, f"a zip of other files, {found}; unpack it")
        return members

    def gather(
        self, members: dict[str, zipfile.ZipInfo], only: Collection[Key] | None
    ) -> dict[Key, Record]:
        """Return the record of each array, or None if it is not wanted, in the members' order."""
        folders: dict[str, dict[str, zipfile.ZipInfo]] = {}
        for name, member in members.items():
            folder, _, leaf = name.rpartition("/")
            if leaf != _SCIPY_MARK:
                folders.setdefault(folder, {})[leaf] = member
        stypes = {name: _FOLDERS.get(frozenset(folder)) for name, folder in folders.items()}
        records: dict[Key, Record] = {}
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
        header = npy.read_header(lambda _, count: data[:count], 0, self.about(folder["format"]))
        word = data[len(header) :]
        if word.replace(b"\0", b"") != stype.encode():
            problem = f"expected the sparse format {stype!r}, found {word[:20]!r}"
            raise self.error(folder["format"], problem)
        block = self.block(folder["shape"])
        if block.dtype.kind != "i" or len(block.shape) != 1 or block.shape[0] > MAX_RANK:
            problem = f"expected a few integers, found {block.dtype} of shape {block.shape}"
            raise self.error(folder["shape"], problem)
        shape = tuple(self.read_blocks([block], "copy")[0].tolist())
        return Sparse(stype, shape, tuple(self.block(folder[part]) for part in PARTS[stype]))

    def block(self, member: zipfile.ZipInfo) -> npy.NpyBlock:
        """Read a member's header. The offset of a compressed block counts from its member."""
        first = self.head(member, _FIRST_READ)
        start = 0
        if member.compress_type == zipfile.ZIP_STORED:
            sizes = _LOCAL_HEADER.unpack(self.source.read(member.header_offset, _LOCAL_HEADER.size))
            start = member.header_offset + _LOCAL_HEADER.size + sum(sizes)
        packed = min(member.compress_size, self.source.size - start)
        if member.file_size > packed * _MAX_RATIOS[member.compress_type]:
            found = f"{packed} bytes cannot expand to {member.file_size}"
            raise self.error(member, f"expected sizes that agree, but {found}")

        def read(_: int, count: int) -> bytes:
            return first[:count] if count <= len(first) else self.head(member, count)

        block = npy.read_block(read, start, member.file_size, self.about(member))
        if len(block.header) + block.nbytes != member.file_size:
            expected = len(block.header) + block.nbytes
            raise self.error(member, f"expected {expected} bytes, found {member.file_size}")
        self.member_of[block] = member
        if len(first) == member.file_size:  # To open it again would take most of its time.
            self.extracted[block] = first[len(block.header) :]
        return block

    @contextmanager
    def open(self, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        """Yield a member as a file, which checks the CRC when it is read to its end."""
        if member.compress_type not in _MAX_RATIOS:
            found = f"method {member.compress_type}"
            raise self.error(member, f"expected stored or deflated data, found {found}")
        try:
            with self.archive.open(member) as file:
                yield file
        except _DAMAGE as error:
            raise self.error(member, f"expected intact data, found damage ({error})") from None

    def head(self, member: zipfile.ZipInfo, count: int) -> bytes:
        """Return the first `count` bytes of a member, or all that it has."""
        with self.open(member) as file:
            return file.read(count)

    def read_blocks(self, blocks: list[Any], access: Access) -> list[NDArray[Any]]:
        arrays = {}

        def read(block: npy.NpyBlock) -> None:
            if access == "copy" or self.member_of[block].compress_type != zipfile.ZIP_STORED:
                array = np.empty(block.shape, block.dtype)
                self.extract(block, bytes_of(array))
                arrays[block] = block.arrange(array, "copy")
            else:
                if access == "view":
                    self.extract(block, None)
                arrays[block] = block.arrange(read_blocks(self.source, [block], access)[0], access)

        # Threads pay only where zlib holds them for long. zipfile has them take turns at the file.
        run_all(read, blocks, max(1, sum(block.nbytes >= 1 << 20 for block in blocks)))
        return [arrays[block] for block in blocks]

    def extract(self, block: npy.NpyBlock, out: NDArray[np.uint8] | None) -> None:
        """Read a block's bytes into `out` or, if that is None, only check them."""
        if out is not None and block in self.extracted:
            out[:] = np.frombuffer(self.extracted[block], np.uint8)
            return
        with self.open(self.member_of[block]) as file:
            file.read(len(block.header))
            for start in range(0, block.nbytes, _PIECE):
                piece = file.read(_PIECE)
                if len(piece) < min(_PIECE, block.nbytes - start):
                    raise EOFError("it ends early")
                if out is not None:
                    out[start : start + _PIECE] = np.frombuffer(piece, np.uint8)

    def about(self, member: zipfile.ZipInfo) -> str:
        """Say which member of which file this is."""
        return f"{self.source.name}: member {member.filename!r}"

    def error(self, member: zipfile.ZipInfo, problem: str) -> FormatError:
        """Return the error for a problem with a member."""
        return FormatError(f"{self.about(member)}, offset {member.header_offset}: {problem}.")


def write_npz(
    file: BinaryIO,
    arrays: Mapping[Key, Record | Value],
    fetch: Callable[[Key], NDArray[Any] | Sparse],
) -> None:
    """Write the values that `fetch` gives for the keys of `arrays`, without compression."""
    sparse = {name_of(key) for key, array in arrays.items() if isinstance(array, Sparse)}
    _check_names(map(name_of, arrays), sparse)
    with zipfile.ZipFile(file, "w") as archive:
        for key in arrays:
            _add(archive, name_of(key), fetch(key))


def _check_names(names: Iterable[str], sparse: set[str]) -> None:
    """Raise unless every array would come back under its name."""
    folders: dict[str, set[str]] = {}
    for name in names:
        # zipfile alters some names, and unpacking others would leave the folder.
        unsafe = name.startswith("/") or ".." in name.split("/") or len(name.encode()) > 65_000
        if unsafe or zipfile.ZipInfo(name).filename != name:
            raise ValueError(f"an npz cannot hold the name {name!r}")
        if name not in sparse:
            folder, _, leaf = name.rpartition("/")
            folders.setdefault(folder, set()).add(leaf)
    for folder, leaves in folders.items():
        if folder in sparse or frozenset(leaves - {_SCIPY_MARK}) in _FOLDERS:
            raise ValueError(f"in an npz, the names under {folder!r} would mix with a sparse array")


def _add(archive: zipfile.ZipFile, name: str, value: NDArray[Any] | Sparse) -> None:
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
            npy.write_npy(out, value)

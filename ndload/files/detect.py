"""Tells a file's format from its first bytes, and names what it is when it holds no arrays."""

import re
import struct

from ndload._core.base.errors import FormatError
from ndload._core.files.blocks import MAX_RANK

HEAD_SIZE = 64  # Enough to tell every format from its start.
NDARRAY = struct.pack("<Q", 0x112)
V1, V2, V3 = (struct.pack("<I", 0xF993FAC8 + i) for i in range(3))  # These start its records.
NPY = b"\x93NUMPY"
PYTORCH = "a PyTorch checkpoint; read it with torch.load"
RECORDIO = b"\x0a\x23\xd7\xce"
_TEXT = rb"(?:\xef\xbb\xbf)?\s*"
# What is often found under the name of an array file. The first match counts.
_STRANGERS = (
    (rb"\x80[\x02-\x05](?:\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46", PYTORCH),
    (rb"\x80[\x02-\x05]", "a Python pickle, which ndload never opens"),
    (_TEXT + rb"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"),
    (_TEXT + rb'\{\s*"nodes"', "an MXNet symbol JSON; the arrays are in the .params beside it"),
    (_TEXT + rb'[\[{]\s*["{\[]', "JSON text"),
    (_TEXT + rb"<\?xml", "XML, probably a server's error page; download the file again"),
    (_TEXT + rb"<[!a-zA-Z]", "an HTML page, probably a server's error; download the file again"),
    (RECORDIO, "a RecordIO file; read it with ndload.recordio.RecordFile"),
    (rb"PAR1", "a Parquet file; read it with ndload.open_dataset"),
    (rb"ARROW1|\xff{4}.{4}\x10\0\0\0", "an Arrow file; read it with ndload.open_dataset"),
    (rb"[^\0-\x1f]+\0+\Z", "what may be a tar shard; read it with ndload.open_dataset"),
    (rb"\x1f\x8b", "gzip data; unpack it, or pass gzip.open(path)"),
    (rb"\x89HDF", "an HDF5 file; read it with h5py"),
    (rb"[ -~]*[,;\t][ -~\t]*\r?\n", "a text table; read it with CSVIter or read_edge_list"),
    (rb"\0+\Z", "nothing but zeros at the start, as after a download or a write that failed"),
)


def detect_format(name: str, head: bytes) -> str:
    """Return "ndarray", "raw", "npy", "npz" or "safetensors", or raise."""
    if not head:
        raise FormatError(
            f"{name}: offset 0: expected an array file, but it is empty or already read to its end."
        )
    # A file that ends inside its magic is left to its parser, which reports the truncation.
    for kind, magics in (
        ("ndarray", [NDARRAY]),
        ("raw", [V1, V2, V3]),
        ("npy", [NPY]),
        ("npz", [b"PK\x03\x04", b"PK\x05\x06"]),
    ):
        if any(magic.startswith(head[: len(magic)]) for magic in magics):
            return kind
    if re.match(rb'.{4}\0{4}\{\s*["}]', head, re.DOTALL):
        return "safetensors"
    # A raw V0 record has no magic. It starts with its rank.
    if len(head) >= 4 and 1 <= int.from_bytes(head[:4], "little") <= MAX_RANK:
        return "raw"
    for pattern, found in _STRANGERS:
        if re.match(pattern, head, re.DOTALL):
            raise not_arrays(name, found)
    raise not_arrays(name, f"the bytes {head[:16]!r}")


def not_arrays(name: str, found: str) -> FormatError:
    """Return the error for a file of another kind."""
    return FormatError(f"{name}: offset 0: expected an NDArray, npy or npz file, found {found}.")

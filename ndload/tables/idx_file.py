"""IDX files, the format of MNIST: a big-endian header, then one array."""

import math
import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ndload._core.base.errors import FormatError
from ndload.text.chunks import Path, open_binary
from ndload.text.spill import Piece, collect

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAX_DIMENSIONS = 30
PIECE_BYTES = 1 << 20


def read_idx(path: Path, *, memory_limit: int | None = None) -> NDArray[np.number]:
    """Return the array in an IDX file, plain or gzip, in the machine's byte order."""
    with open_binary(path) as file:
        magic = file.read(4)
        if len(magic) < 4 or any(magic[:2]) or magic[2] not in DTYPES:
            raise FormatError(
                f"{path}: not an IDX file. It starts with bytes [{magic.hex(' ')}], where MNIST's "
                "images have [00 00 08 03] and its labels [00 00 08 01]."
            )
        dtype, rank = np.dtype(DTYPES[magic[2]]), magic[3]
        if not 1 <= rank <= MAX_DIMENSIONS:
            raise FormatError(f"{path}: {rank} dimensions, outside 1 to {MAX_DIMENSIONS}")
        header = file.read(4 * rank)
        if len(header) < 4 * rank:
            raise FormatError(f"{path}: the file ends inside its header")
        shape = struct.unpack(f">{rank}I", header)
        nbytes = math.prod(shape) * dtype.itemsize
        if 0 in shape[1:] or math.prod(shape[1:]) >= 2**59:
            raise FormatError(f"{path}: the header gives the impossible shape {shape}")
        needs = f"{path}: {dtype.name} data of shape {shape} needs {nbytes} bytes after the header"

        # In pieces, so that a damaged header cannot claim memory that the file does not fill.
        def pieces() -> Iterator[Piece]:
            for done in range(0, nbytes or 1, PIECE_BYTES):
                size = min(PIECE_BYTES, nbytes - done)
                piece = file.read(size)
                if len(piece) < size:
                    raise FormatError(
                        f"{needs}, but only {done + len(piece)} follow. The file looks truncated."
                    )
                values = np.frombuffer(piece, dtype).astype(dtype.newbyteorder("="), copy=False)
                yield (done + size) / nbytes if nbytes else 1, [values]

        [values] = collect(pieces(), memory_limit)
        if file.read(1):  # This also makes gzip verify its checksum.
            raise FormatError(f"{needs}, but more follow")
    return values.reshape(shape)

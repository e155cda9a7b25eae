"""IDX files. An array that is accepted must be the whole of the file after its header."""

import gzip
import struct

from ndload.tables.idx_file import read_idx

WORDS = [bytes(4), b"\xff" * 4]


def seeds():
    images = struct.pack(">4I", 0x803, 2, 2, 3) + bytes(range(12))
    return [images, gzip.compress(images, mtime=0), struct.pack(">2I2f", 0xD01, 2, 1.5, -2)]


def run(data, path):
    array = read_idx(path)
    plain = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    assert array.astype(array.dtype.newbyteorder(">")).tobytes() == plain[4 + 4 * array.ndim :]

"""NDArray files. Every way of reading one must agree, and what loads must be safe to use."""

from pathlib import Path

import numpy as np

import ndload
from ndload.files.detect import V1, V2, V3

GOLDEN = Path(__file__).parent.parent / "golden" / "ndarray"
WORDS = [V1, V2, V3, bytes(4), b"\xff" * 8]


def seeds():
    return [p.read_bytes() for p in sorted(GOLDEN.iterdir()) if p.suffix in (".nd", ".bin")]


def contents(arrays):
    """Return something to compare, and use the indices on the way."""
    result = []
    for key, value in arrays.items() if isinstance(arrays, dict) else enumerate(arrays):
        parts = [] if value is None else [value]
        if hasattr(value, "toarray"):
            parts = [value.data, value.indices]
            if np.prod([max(dim, 1) for dim in value.shape], dtype=float) < 1e5:
                parts.append(value.toarray())
        # A view of a big-endian npy keeps that order.
        parts = [part.astype(part.dtype.newbyteorder("=")) for part in parts]
        result.append((key, [(part.shape, part.dtype.name, part.tobytes()) for part in parts]))
    return result


def outcome(read):
    try:
        return contents(read())
    except ndload.FormatError:
        return None


def run(data, path):
    # An array of its own has no spare byte after it, as bytes have, to hide an overrun.
    buffer = np.frombuffer(data, np.uint8).copy()
    expected = outcome(lambda: ndload.load_frombuffer(buffer))
    assert outcome(lambda: ndload.load_frombuffer(buffer, copy=False)) == expected
    assert outcome(lambda: ndload.load(path)) == expected
    mapped = contents(ndload.load(path, mmap=True))
    assert expected in (mapped, None)  # A mapped npz is not checked against its CRCs.
    assert len(ndload.inspect(buffer)) == len(mapped)

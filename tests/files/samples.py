"""Random arrays of every kind, and a writer of NDArray bytes that shares no code with ndload's."""

import struct

import ml_dtypes
import numpy as np
import scipy.sparse

import ndload

DTYPES = [
    *map(np.dtype, ["f4", "f8", "f2", "u1", "i4", "i1", "i8", "?", "i2", "u2", "u4", "u8"]),
    np.dtype(ml_dtypes.bfloat16),
]
V2, V3 = 0xF993FAC9, 0xF993FACA


def random_dense(rng, shape, dtype):
    count = int(np.prod(shape)) * dtype.itemsize
    return rng.integers(0, 2 if dtype.kind == "b" else 256, count, "u1").view(dtype).reshape(shape)


def random_value(rng):
    dtype = DTYPES[rng.integers(len(DTYPES))]
    shape = tuple(rng.choice([0, 1, 2, 3, 5, 7], rng.integers(5)).tolist())
    match rng.integers(10):
        case 0:
            return None
        case 1:
            dense = rng.integers(3, size=rng.integers(6, size=2))
            return scipy.sparse.csr_array(dense.astype(rng.choice(["f4", "f8", "i8", "u1"])))
        case 2:
            rows = np.flatnonzero(rng.integers(2, size=9))
            data = random_dense(rng, (len(rows), *shape), dtype)
            return ndload.RowSparse(data, rows, (9, *shape))
        case 3:
            shape = (int(rng.integers(100_000)),)
    return random_dense(rng, shape, dtype)


def summary(value):
    """Return what two equal arrays, or collections of them, have in common."""
    if isinstance(value, dict):
        return [(key, summary(item)) for key, item in value.items()]
    if isinstance(value, list):
        return [summary(item) for item in value]
    if value is None:
        return None
    dense = value if isinstance(value, np.ndarray) else value.toarray()
    return dense is value, dense.shape, dense.dtype.name, dense.tobytes()


def shape_field(shape):
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def dense_record(shape, payload=b"", flag=0, version=V2, device=1):
    fields = struct.pack("<3i", device, 0, flag)
    return struct.pack("<Ii", version, 0) + shape_field(shape) + fields + payload


def sparse_record(shape, data, *indices):
    parts = [np.asarray(part) for part in (data, *indices)]
    flags = [struct.pack("<i", DTYPES.index(part.dtype)) for part in parts]
    record = struct.pack("<Ii", V2, len(indices)) + shape_field(parts[0].shape) + shape_field(shape)
    record += struct.pack("<ii", 1, 0) + flags[0]
    for flag, part in zip(flags[1:], parts[1:], strict=True):
        record += flag + shape_field(part.shape)
    return record + b"".join(part.tobytes() for part in parts)


def container(*records, names=()):
    ending = b"".join(struct.pack("<Q", len(name)) + name for name in names)
    start = struct.pack("<3Q", 0x112, 0, len(records))
    return start + b"".join(records) + struct.pack("<Q", len(names)) + ending

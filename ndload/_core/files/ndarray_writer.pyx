"""The work of writing an NDArray file that is done for every array, however small."""

cimport cython
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from ndload._core.files.ndarray_limits cimport MAX_ARRAYS, MAX_NAME, MAX_RANK

import numpy as np

cdef enum:
    SMALL = 1 << 14  # Below this many bytes, a copy costs less than a call.
    CAPACITY = 1 << 16

cdef object ndarray = np.ndarray


@cython.final
cdef class Writer:
    """Collects small pieces for `sink`. `flags` has the dtypes that are stored as they are."""

    cdef object sink
    cdef bytes version
    cdef dict flags
    cdef char pending[CAPACITY]
    cdef Py_ssize_t used

    def __cinit__(self, sink, bytes version not None, dict flags not None):
        self.sink, self.version, self.flags = sink, version, flags

    def small_array(self, value):
        """Write the record of `value` if it is small and needs no conversion, and say so."""
        if type(value) is not ndarray or value.nbytes >= SMALL:
            return False
        flag = self.flags.get(value.dtype)
        if flag is None:
            return False
        self.dense_header(value.shape, flag)
        self.write(value.tobytes())
        return True

    cpdef dense_header(self, tuple shape, int32_t flag):
        """Write what comes before the values of a dense array."""
        cdef int32_t[2] stype_and_rank = [0, len(shape)]
        cdef int32_t[3] cpu_and_flag = [1, 0, flag]
        cdef int64_t dim
        self.write(self.version)
        self.put(stype_and_rank, sizeof(stype_and_rank))
        for dim in shape:
            self.put(&dim, sizeof(dim))
        self.put(cpu_and_flag, sizeof(cpu_and_flag))

    cpdef write(self, data):
        """Write any buffer of bytes."""
        if type(data) is bytes and len(<bytes>data) < SMALL:
            self.put(<const char *><bytes>data, len(<bytes>data))
        else:
            self.flush()
            self.sink(data)

    cpdef flush(self):
        """Hand over what has been collected."""
        if self.used:
            self.sink(self.pending[:self.used])
            self.used = 0

    cdef inline put(self, const void *data, Py_ssize_t count):
        if count > CAPACITY - self.used:
            self.flush()
        memcpy(self.pending + self.used, data, count)
        self.used += count


def survey(list values not None, dict flags not None):
    """Return the positions of the values that need checking or converting, and of the rest their
    bytes in all and whether one is a scalar."""
    if len(values) > MAX_ARRAYS:
        raise ValueError(f"a file can hold at most {MAX_ARRAYS} arrays, not {len(values)}")
    cdef list others = []
    cdef bint has_scalar = False
    cdef Py_ssize_t i
    nbytes = 0
    for i, value in enumerate(values):
        if type(value) is ndarray and value.dtype in flags and value.ndim <= MAX_RANK:
            nbytes += value.nbytes
            has_scalar |= value.ndim == 0
        else:
            others.append(i)
    return others, nbytes, has_scalar


def encode_names(list names not None):
    """Return the end of a file."""
    cdef list pieces = []
    cdef int64_t count = len(names)
    writer = Writer(pieces.append, b"", {})
    writer.put(&count, sizeof(count))
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"names must be strings, not {type(name).__name__} such as {name!r}")
        text = (<str>name).encode("utf-8")
        count = len(text)
        if count > MAX_NAME:
            raise ValueError(f"the name {name[:40]!r}... is longer than {MAX_NAME} bytes")
        writer.put(&count, sizeof(count))
        writer.write(text)
    writer.flush()
    return b"".join(pieces)

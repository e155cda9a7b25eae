"""Copies sequences end to end into one array."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from ndload._core.base.pages cimport Request, add_to_request, begin_request, send_request

import numpy as np


def flatten_integers(list rows not None, Py_ssize_t total):
    """Return the `total` items of `rows` as int64, or None unless all are ints in lists or tuples.

    Raises OverflowError for an int beyond 64 bits.
    """
    values = np.empty(total, np.int64)
    cdef int64_t[::1] out = values
    cdef Py_ssize_t at = 0
    for row in rows:
        if type(row) is not list and type(row) is not tuple:
            return None
        for item in row:
            if type(item) is not int or at == total:
                return None
            out[at] = item
            at += 1
    return values if at == total else None


def join_spans(values, const int64_t[::1] starts not None, const int64_t[::1] ends not None):
    """Return each `values[start:end]`, joined. Nothing else may write to the bounds."""
    cdef Py_ssize_t i, size, at = 0, total = 0, count = len(values)
    for i in range(starts.shape[0]):
        if i >= ends.shape[0] or not 0 <= starts[i] <= ends[i] <= count:
            raise ValueError(f"span {i} lies outside the {count} values")
        total += ends[i] - starts[i]
    result = np.empty((total, *values.shape[1:]), values.dtype)
    if result.size == 0:
        return result
    cdef const unsigned char[::1] source = values.reshape(-1).view(np.uint8)
    cdef unsigned char[::1] out = result.reshape(-1).view(np.uint8)
    cdef Py_ssize_t step = source.shape[0] // count
    cdef Request request
    with nogil:
        if begin_request(&request, &source[0]):
            for i in range(starts.shape[0]):
                size = (ends[i] - starts[i]) * step
                add_to_request(&request, &source[0] + starts[i] * step, size)
            send_request(&request)
        for i in range(starts.shape[0]):
            size = (ends[i] - starts[i]) * step
            memcpy(&out[0] + at, &source[0] + starts[i] * step, size)
            at += size
    return result

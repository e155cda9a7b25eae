"""Copies lists of Python integers into one array."""

from libc.stdint cimport int64_t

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

"""Random integers for code outside the kernels, whose streams must not change with NumPy's."""

from libc.stdint cimport int64_t, uint64_t

from ndload._core.base.rng cimport below, child

import numpy as np


def integers_below(const int64_t[::1] bounds not None, uint64_t seed):
    """Return a uniform integer in [0, bound) for each bound, or 0 where that is empty."""
    cdef uint64_t rng = child(seed, 0)
    cdef Py_ssize_t i
    result = np.empty(bounds.shape[0], np.int64)
    cdef int64_t[::1] out = result
    for i in range(bounds.shape[0]):
        out[i] = below(&rng, max(bounds[i], 1))
    return result

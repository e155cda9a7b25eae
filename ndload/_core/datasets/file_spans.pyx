"""Reads a batch's bytes from many files, and gives up the GIL just once.

In Python each system call hands the GIL over, which takes longer than decoding a small image.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t

from ndload._core.base.spans cimport address

import os

import numpy as np

cdef extern from * nogil:
    """
    #if defined(_WIN32)
    #define nd_open_version(path, size, nanoseconds) (-1)
    #define pread(descriptor, out, size, offset) (-1)
    #define close(descriptor) (-1)
    #else
    #include <fcntl.h>
    #include <sys/stat.h>
    #include <unistd.h>
    #if defined(__APPLE__)
    #define st_mtim st_mtimespec
    #endif
    static int nd_open_version(const char *path, int64_t size, int64_t nanoseconds) {
        struct stat status;
        /* Without O_NONBLOCK, a pipe in the file's place would be waited for. */
        int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (descriptor < 0 || (
            fstat(descriptor, &status) == 0 && status.st_size == size
            && status.st_mtim.tv_sec * 1000000000ULL + status.st_mtim.tv_nsec
                == (uint64_t)nanoseconds
        ))
            return descriptor;
        close(descriptor);
        return -1;
    }
    #endif
    """
    # A descriptor, or -1 unless the file has this size and time of change.
    int open_version "nd_open_version"(const char *path, int64_t size, int64_t nanoseconds) noexcept
    Py_ssize_t pread(int descriptor, void *out, size_t size, int64_t offset) noexcept
    int close(int descriptor) noexcept


cdef struct Span:
    const char *path  # NULL if the file is that of the span before.
    int64_t file_size, nanoseconds, offset, size
    char *out


def read_spans(list files not None, const int64_t[::1] offsets not None,
               const int64_t[::1] sizes not None):
    """Return `sizes[i]` bytes from `offsets[i]` of each `files[i]`, a path and its stamp.

    Returns None if a file has changed or a read falls short. The caller then finds out why.
    """
    cdef Py_ssize_t i, count = len(files)
    if not count == offsets.shape[0] == sizes.shape[0]:
        raise ValueError(f"{count} files need as many offsets and sizes")
    cdef list found = [PyBytes_FromStringAndSize(NULL, sizes[i]) for i in range(count)]
    cdef list paths = []  # Keeps them alive.
    storage = np.empty(count * sizeof(Span), np.uint8)
    cdef Span *spans = <Span *>address(storage)
    for i in range(count):
        path, (size, nanoseconds) = files[i]
        spans[i] = Span(NULL, size, nanoseconds, offsets[i], sizes[i], PyBytes_AS_STRING(found[i]))
        if i == 0 or files[i] != files[i - 1]:
            paths.append(os.fsencode(path))
            spans[i].path = PyBytes_AS_STRING(paths[len(paths) - 1])
    cdef bint is_whole
    with nogil:
        is_whole = read_all(spans, count)
    return found if is_whole else None


cdef bint read_all(const Span *spans, Py_ssize_t count) noexcept nogil:
    cdef int descriptor
    cdef Py_ssize_t i = 0
    cdef bint is_whole = True
    while i < count and is_whole:
        descriptor = open_version(spans[i].path, spans[i].file_size, spans[i].nanoseconds)
        if descriptor < 0:
            return False
        while is_whole:
            is_whole = pread(descriptor, spans[i].out, spans[i].size, spans[i].offset) == (
                spans[i].size
            )
            i += 1
            if i == count or spans[i].path != NULL:
                break
        close(descriptor)
    return is_whole

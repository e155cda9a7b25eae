"""The RecordIO framing, and the header that image records start with.

A record is one or more parts: magic, a word of flag and length, data, padding to 4 bytes. The
writer cuts a record wherever it holds the magic at a multiple of 4, and the reader puts it back.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.time cimport PyTime_PerfCounterRaw
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from ndload._core.base.intrinsics cimport prefetch

import mmap
import sys
from collections import namedtuple

import numpy as np

from ndload._core.base.errors import FormatError

cdef uint32_t MAGIC = 0xCED7230AU

cdef enum:
    WHOLE, FIRST, MIDDLE, LAST

cdef enum:
    LENGTH_BITS = 29
    HEADER_SIZE = 24
    FIRST_PREFETCH = 1024  # Bytes fetched before the record's size is known.
    MOST_PREFETCH = 8192
    WORTH_THE_GIL = 1 << 16  # A shorter copy takes less time than getting the GIL back may.
    # Asking for the file's size costs as much as reading a cached record, so a quick loop asks
    # only this often, in nanoseconds.
    SIZE_CHECK_NS = 30000
    WORTH_A_REQUEST = 1 << 14  # A smaller record comes from the disk with its first page.

cdef enum Fault:
    SOUND, PAST_END, NO_RECORD, CUT, BROKEN_CHAIN

cdef struct Extent:
    int64_t size  # of the record, with its parts joined
    int64_t end  # where the next record starts

cdef struct Header:
    uint32_t flag
    float label
    uint64_t id
    uint64_t id2

IRHeader = namedtuple("IRHeader", "flag label id id2", module="ndload.recordio")
IRHeader.__doc__ = """The start of an image record.

Attributes:
    flag: 0, or the length of a vector `label`. `pack` works it out by itself.
    label: A number or a vector of numbers, stored as float32.
    id: An integer from 0 to 2**64-1, which is usually the record's key.
    id2: Another such integer, for any use.
"""

HEADER_DTYPE = np.dtype([("flag", "u4"), ("label", "f4"), ("id", "u8"), ("id2", "u8")])
NO_HEADER = 0xFFFFFFFF  # The `flag` that `Reader.headers` gives for a record that has none.

cdef int64_t PAGE_SIZE = mmap.PAGESIZE
# Elsewhere this advice is missing, or waits for the disk.
cdef object WILL_NEED = mmap.MADV_WILLNEED if sys.platform == "linux" else None


cdef inline uint32_t word_at(const uint8_t *place) noexcept nogil:
    cdef uint32_t word
    memcpy(&word, place, 4)
    return word


cdef inline int64_t padded(int64_t length) noexcept nogil:
    return (length + 3) & ~3


cdef inline void prefetch_span(const uint8_t *file, size_t offset, int64_t begin,
                               int64_t end) noexcept nogil:
    cdef int64_t at
    for at in range(begin, end, 64):
        prefetch(<const void *>(<size_t>file + offset + at))


cdef inline int64_t copy_some(uint8_t *out, int64_t room, int64_t at, const void *source,
                              int64_t length) noexcept nogil:
    """Copy to out[at:] as much as fits below `room`, and return at + length."""
    if at < room:
        memcpy(out + at, source, min(length, room - at))
    return at + length


cdef Fault parse(const uint8_t *file, int64_t file_size, int64_t offset, Extent *extent,
                 uint8_t *out, int64_t room) noexcept nogil:
    """Measure the record at `offset`, and copy up to `room` bytes of it to `out`."""
    cdef int64_t at = offset, size = 0, length
    cdef uint32_t word, flag
    if offset >= file_size:
        return PAST_END
    if offset < 0 or offset % 4:
        return NO_RECORD
    while True:
        if file_size - at < 8:
            return CUT
        word = word_at(file + at + 4)
        flag, length = word >> LENGTH_BITS, word & ((1 << LENGTH_BITS) - 1)
        if at == offset:
            if word_at(file + at) != MAGIC or flag > FIRST:
                return NO_RECORD
        elif word_at(file + at) != MAGIC or not MIDDLE <= flag <= LAST:
            return BROKEN_CHAIN
        if padded(length) > file_size - at - 8:
            return CUT
        size = copy_some(out, room, size, file + at + 8, length)
        at += 8 + padded(length)
        if flag == WHOLE or flag == LAST:
            extent.size, extent.end = size, at
            return SOUND
        size = copy_some(out, room, size, &MAGIC, 4)


@cython.final
cdef class Reader:
    """Reads records from the bytes of a file. It has no position, so threads can share it.

    `name` and each method's `key` are for errors only. `mapping` is the mmap that `data` views.
    """

    cdef const uint8_t[::1] data
    cdef const uint8_t *start
    cdef readonly object source
    cdef object mapping
    cdef int64_t checked_at  # It only times a system call, so threads may race on it.
    cdef readonly int64_t size
    cdef readonly str name

    def __cinit__(self, data not None, str name, mapping=None):
        self.data, self.source, self.name, self.mapping = data, data, name, mapping
        self.size = self.data.shape[0]
        self.start = &self.data[0] if self.size else NULL

    cpdef str place(self, int64_t offset, key):
        """Name a record, to start an error message."""
        return f"{self.name}: {'' if key is None else f'key {key!r}, '}offset {offset}"

    cdef fail_if(self, Fault fault, int64_t offset, key):
        if fault == SOUND:
            return
        if fault == PAST_END:
            reason = (f"the file ends at byte {self.size}. It is truncated, "
                      "or the index belongs to another file")
        elif fault == CUT:
            reason = (f"the record runs past the end of the file, at byte {self.size}. "
                      "The file looks truncated; copy or write it again")
        elif fault == BROKEN_CHAIN:
            reason = "the record is in several parts, and one is missing. The file is damaged"
        elif key is not None:
            reason = ("no record starts here. The file is damaged, or the index belongs to "
                      "another file; `ndload index` rebuilds it")
        elif offset:
            reason = "no record starts here. The file is damaged"
        else:
            reason = "no record starts here. This is not a RecordIO file"
        raise FormatError(f"{self.place(offset, key)}: {reason}.")

    cdef check_size(self, int64_t offset, key):
        """Touching a mapped page that has been cut off would kill the process."""
        cdef int64_t now = PyTime_PerfCounterRaw()
        if self.mapping is not None and now - self.checked_at > SIZE_CHECK_NS:
            if self.mapping.size() < self.size:
                raise FormatError(f"{self.place(offset, key)}: the file was truncated from "
                                  f"{self.size} to {self.mapping.size()} bytes while it was open.")
            self.checked_at = now

    cpdef request(self, int64_t offset, int64_t size):
        """Start reading these bytes from the disk, if they are not cached.

        Left to itself, the system reads up to megabytes around each page that a random read misses.
        """
        if self.mapping is not None and WILL_NEED is not None and 0 <= offset < self.size:
            self.mapping.madvise(WILL_NEED, offset - offset % PAGE_SIZE, size + offset % PAGE_SIZE)

    def end(self, int64_t offset, key=None):
        """Check the record at `offset`, and return the offset of the next."""
        cdef Extent extent
        self.check_size(offset, key)
        self.fail_if(parse(self.start, self.size, offset, &extent, NULL, 0), offset, key)
        return extent.end

    def read(self, int64_t offset, key=None):
        """Return a copy of the record at `offset`, and the offset of the next."""
        cdef Extent extent
        cdef Fault fault
        # Records of a few kilobytes are too short for the processor's own prefetcher.
        prefetch_span(self.start, offset, 0, FIRST_PREFETCH)
        self.check_size(offset, key)
        self.fail_if(parse(self.start, self.size, offset, &extent, NULL, 0), offset, key)
        if extent.size > WORTH_A_REQUEST:
            self.request(offset, extent.end - offset)
        cdef int64_t size = extent.size
        prefetch_span(self.start, offset, FIRST_PREFETCH, min(size + 8, MOST_PREFETCH))
        record = PyBytes_FromStringAndSize(NULL, size)
        cdef uint8_t *out = <uint8_t *>PyBytes_AS_STRING(record)
        if size < WORTH_THE_GIL:
            fault = parse(self.start, self.size, offset, &extent, out, size)
        else:
            with nogil:
                fault = parse(self.start, self.size, offset, &extent, out, size)
        if fault or extent.size != size:
            raise FormatError(f"{self.place(offset, key)}: the file changed while it was read.")
        return record, extent.end

    def scan(self, int64_t offset, Py_ssize_t most):
        """Return the offsets of up to `most` records from `offset` on, and where they end."""
        cdef Extent extent
        cdef Fault fault = SOUND
        cdef Py_ssize_t count = 0
        result = np.empty(most, np.int64)
        cdef int64_t[::1] offsets = result
        self.check_size(offset, None)
        with nogil:
            while count < most and offset < self.size:
                fault = parse(self.start, self.size, offset, &extent, NULL, 0)
                if fault:
                    break
                offsets[count] = offset
                offset = extent.end
                count += 1
        self.fail_if(fault, offset, None)
        return result[:count], offset

    def headers(self, const int64_t[::1] offsets not None):
        """Return each record's header. A short or unsound record's flag is NO_HEADER."""
        cdef Extent extent
        cdef Py_ssize_t i
        cdef uint8_t *out
        result = np.empty(offsets.shape[0], HEADER_DTYPE)
        cdef uint8_t[::1] raw = result.view(np.uint8)
        self.check_size(0, None)
        with nogil:
            for i in range(offsets.shape[0]):
                out = &raw[i * HEADER_SIZE]
                if (parse(self.start, self.size, offsets[i], &extent, out, HEADER_SIZE)
                        or extent.size < HEADER_SIZE):
                    memset(out, 0xFF, HEADER_SIZE)
        return result


cdef int64_t put_part(uint8_t *out, int64_t room, int64_t at, uint32_t flag, const uint8_t *data,
                      int64_t length) noexcept nogil:
    cdef uint32_t word = flag << LENGTH_BITS | <uint32_t>length, zero = 0
    at = copy_some(out, room, at, &MAGIC, 4)
    at = copy_some(out, room, at, &word, 4)
    at = copy_some(out, room, at, data, length)
    return copy_some(out, room, at, &zero, padded(length) - length)


cdef int64_t put_record(uint8_t *out, int64_t room, const uint8_t *data,
                        int64_t size) noexcept nogil:
    """Write as much of the framed record as fits in `room`, and return its full size."""
    cdef int64_t i, begin = 0, at = 0
    cdef uint32_t cuts = 0
    for i in range(size // 4):  # This loop vectorises, and nearly always spares us the next.
        cuts += word_at(data + 4 * i) == MAGIC
    if cuts:
        for i in range(0, size - 3, 4):
            if word_at(data + i) == MAGIC:
                at = put_part(out, room, at, MIDDLE if begin else FIRST, data + begin, i - begin)
                begin = i + 4
    return put_part(out, room, at, LAST if begin else WHOLE, data + begin, size - begin)


def frame(record):
    """Return a bytes-like `record` as it is stored in a file."""
    cdef Py_buffer view
    cdef int64_t room, needed
    PyObject_GetBuffer(record, &view, PyBUF_SIMPLE)
    try:
        if view.len >> LENGTH_BITS:
            raise ValueError(f"the record has {view.len} bytes; RecordIO holds at most "
                             f"{(1 << LENGTH_BITS) - 1} in one")
        room = 8 + padded(view.len)  # Enough unless it has several parts, which is rare.
        while True:
            framed = PyBytes_FromStringAndSize(NULL, room)
            needed = put_record(<uint8_t *>PyBytes_AS_STRING(framed), room,
                                <const uint8_t *>view.buf, view.len)
            if needed == room:
                return framed
            room = needed
    finally:
        PyBuffer_Release(&view)


def unpack(s):
    """Split a record into its `IRHeader` and its body.

    Args:
        s: A record that `pack` made.

    Returns:
        The header and the body. The label is a float, or a float32 array if `flag` is above 0.

    Raises:
        FormatError: The record is too short to have a header.
    """
    cdef Py_buffer view
    cdef Header header
    cdef int64_t body = HEADER_SIZE
    PyObject_GetBuffer(s, &view, PyBUF_SIMPLE)
    if view.len >= HEADER_SIZE:
        memcpy(&header, view.buf, HEADER_SIZE)
        body += 4 * <int64_t>header.flag
    cdef int64_t size = view.len
    PyBuffer_Release(&view)
    if size < body:
        raise FormatError(f"the record has {size} bytes, but its header and labels need {body}. "
                          "It was not made by `pack`.")
    if header.flag:
        label = np.frombuffer(s, np.float32, header.flag, HEADER_SIZE).copy()
    else:
        label = header.label
    return IRHeader(header.flag, label, header.id, header.id2), s[body:]

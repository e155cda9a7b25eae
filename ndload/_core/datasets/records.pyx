"""The RecordIO framing, and the header that image records start with.

A record is one or more parts: magic, a word of flag and length, data, padding to 4 bytes. The
writer cuts a record wherever it holds the magic at a multiple of 4, and the reader puts it back.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

import os
from collections import namedtuple

import numpy as np

from ndload._core.base.errors import FormatError
from ndload._core.base.pages import request_bytes

cdef extern from * nogil:
    """
    #if defined(_WIN32)
    #define pread(descriptor, out, size, offset) (-1)  /* Files are mapped there. */
    #else
    #include <unistd.h>
    #endif
    """
    Py_ssize_t pread(int descriptor, void *out, size_t size, int64_t offset) noexcept

cdef uint32_t MAGIC = 0xCED7230AU

cdef enum:
    WHOLE, FIRST, MIDDLE, LAST

cdef enum:
    LENGTH_BITS = 29
    HEADER_SIZE = 24
    WINDOW = 4096  # Bytes that are read before the record's size is known.
    WORTH_THE_GIL = 1 << 16  # A shorter copy takes less time than getting the GIL back may.

cdef enum Fault:
    SOUND, PAST_END, NO_RECORD, CUT, BROKEN_CHAIN, UNREAD

cdef struct File:
    # One call's view of `size` bytes, of which those from `start` to `stop` are at `held`. The
    # others are read, not mapped: touching a mapped page that has been cut off kills the process.
    int descriptor
    int error  # After UNREAD, the system's error, or 0 if the file has become shorter.
    int64_t size, start, stop
    const uint8_t *held
    uint8_t window[WINDOW]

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


cdef inline uint32_t word_at(const uint8_t *place) noexcept nogil:
    cdef uint32_t word
    memcpy(&word, place, 4)
    return word


cdef inline int64_t padded(int64_t length) noexcept nogil:
    return (length + 3) & ~3


cdef inline int64_t copy_some(uint8_t *out, int64_t room, int64_t at, const void *source,
                              int64_t length) noexcept nogil:
    """Copy to out[at:] as much as fits below `room`, and return at + length."""
    if at < room:
        memcpy(out + at, source, min(length, room - at))
    return at + length


cdef Fault read_at(File *file, uint8_t *out, int64_t offset, int64_t length) noexcept nogil:
    cdef int64_t count
    while length:
        count = pread(file.descriptor, out, length, offset)
        if count > 0:
            out, offset, length = out + count, offset + count, length - count
        elif count == 0 or errno != EINTR:
            file.error = errno if count else 0
            return UNREAD
    return SOUND


cdef Fault fetch(File *file, uint8_t *out, int64_t offset, int64_t length) noexcept nogil:
    """Copy bytes that lie within the file's size. A few come by way of the window."""
    cdef int64_t count = 0
    if length <= HEADER_SIZE and not file.start <= offset <= file.stop - length:
        file.start = file.stop = offset
        if read_at(file, file.window, offset, min(file.size - offset, <int64_t>WINDOW)):
            return UNREAD
        file.stop = min(file.size, offset + WINDOW)
    if file.start <= offset < file.stop:
        count = min(length, file.stop - offset)
        memcpy(out, file.held + offset - file.start, count)
    return read_at(file, out + count, offset + count, length - count)


cdef Fault parse(File *file, int64_t offset, Extent *extent, uint8_t *out,
                 int64_t room) noexcept nogil:
    """Measure the record at `offset`, and copy up to `room` bytes of it to `out`."""
    cdef int64_t at = offset, size = 0, length
    cdef uint32_t[2] words
    cdef uint32_t flag
    if offset >= file.size:
        return PAST_END
    if offset < 0 or offset % 4:
        return NO_RECORD
    while True:
        if file.size - at < 8:
            return CUT
        if fetch(file, <uint8_t *>words, at, 8):
            return UNREAD
        flag, length = words[1] >> LENGTH_BITS, words[1] & ((1 << LENGTH_BITS) - 1)
        if at == offset:
            if words[0] != MAGIC or flag > FIRST:
                return NO_RECORD
        elif words[0] != MAGIC or not MIDDLE <= flag <= LAST:
            return BROKEN_CHAIN
        if padded(length) > file.size - at - 8:
            return CUT
        if size < room and fetch(file, out + size, at + 8, min(length, room - size)):
            return UNREAD
        size += length
        at += 8 + padded(length)
        if flag == WHOLE or flag == LAST:
            extent.size, extent.end = size, at
            return SOUND
        size = copy_some(out, room, size, &MAGIC, 4)


@cython.final
cdef class Reader:
    """Reads records from a file. It has no position, so threads can share it.

    `source` is the file's bytes, or an object whose `descriptor` is open for as long as it lives.
    `name` and each method's `key` are for errors only.
    """

    cdef const uint8_t[::1] data
    cdef int descriptor
    cdef bint has_descriptor
    cdef int64_t last_end  # It only decides about a hint, so threads may race on it.
    cdef readonly object source
    cdef readonly int64_t size
    cdef readonly str name

    def __cinit__(self, source not None, str name):
        self.source, self.name = source, name
        if hasattr(source, "descriptor"):
            self.descriptor, self.has_descriptor = source.descriptor, True
            self.size = os.fstat(self.descriptor).st_size
        else:
            self.data = source
            self.size = self.data.shape[0]

    cdef void begin(self, File *file) noexcept:
        file.descriptor, file.size = self.descriptor, self.size
        file.start, file.stop, file.held = 0, 0, file.window
        if self.size and not self.has_descriptor:
            file.stop, file.held = self.size, &self.data[0]

    cpdef str place(self, int64_t offset, key):
        """Name a record, to start an error message."""
        return f"{self.name}: {'' if key is None else f'key {key!r}, '}offset {offset}"

    cdef fail_if(self, Fault fault, const File *file, int64_t offset, key):
        if fault == SOUND:
            return
        if fault == UNREAD and file.error:
            raise OSError(file.error, os.strerror(file.error), self.name)
        if fault == UNREAD:
            reason = f"the file was truncated from {self.size} bytes while it was open"
        elif fault == PAST_END:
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

    cpdef request(self, int64_t offset, int64_t size):
        """Start reading these bytes from the disk, if they are not cached."""
        if self.has_descriptor:
            request_bytes(self.descriptor, offset, max(size, <int64_t>WINDOW))

    def end(self, int64_t offset, key=None):
        """Check the record at `offset`, and return the offset of the next."""
        cdef File file
        cdef Extent extent
        self.begin(&file)
        self.fail_if(parse(&file, offset, &extent, NULL, 0), &file, offset, key)
        return extent.end

    def read(self, int64_t offset, key=None):
        """Return a copy of the record at `offset`, and the offset of the next."""
        cdef File file
        cdef Extent extent
        cdef Fault fault
        self.begin(&file)
        self.fail_if(parse(&file, offset, &extent, NULL, 0), &file, offset, key)
        # The system would take a read of the rest for the start of a sequential pass.
        if extent.end > file.stop and offset != self.last_end:
            self.request(offset, extent.end - offset)
        self.last_end = extent.end
        cdef int64_t size = extent.size
        record = PyBytes_FromStringAndSize(NULL, size)
        cdef uint8_t *out = <uint8_t *>PyBytes_AS_STRING(record)
        if size < WORTH_THE_GIL:
            fault = parse(&file, offset, &extent, out, size)
        else:
            with nogil:
                fault = parse(&file, offset, &extent, out, size)
        if fault == UNREAD:
            self.fail_if(fault, &file, offset, key)
        if fault or extent.size != size:
            raise FormatError(f"{self.place(offset, key)}: the file changed while it was read.")
        return record, extent.end

    def read_some(self, const int64_t[::1] offsets not None, int64_t room):
        """Return the records at the first of `offsets`, as far as they are sound and fit `room`."""
        cdef Extent extent
        cdef int64_t i, offset, at, size, count = 0
        buffer = np.empty(room + 1, np.uint8)
        cdef uint8_t[::1] out = buffer
        cdef int64_t[::1] ends = np.zeros(offsets.shape[0] + 1, np.int64)
        cdef File file
        self.begin(&file)
        with nogil:
            while count < offsets.shape[0]:
                offset, at = offsets[count], ends[count]
                if parse(&file, offset, &extent, NULL, 0) or extent.size > room - at:
                    break
                size = extent.size
                if parse(&file, offset, &extent, &out[at], size) or extent.size != size:
                    break
                count += 1
                ends[count] = at + size
        view = memoryview(buffer)
        return [view[ends[i]:ends[i + 1]] for i in range(count)]

    def scan(self, int64_t offset, Py_ssize_t most):
        """Return the offsets of up to `most` records from `offset` on, and where they end."""
        cdef Extent extent
        cdef Fault fault = SOUND
        cdef Py_ssize_t count = 0
        result = np.empty(most, np.int64)
        cdef int64_t[::1] offsets = result
        cdef File file
        self.begin(&file)
        with nogil:
            while count < most and offset < self.size:
                fault = parse(&file, offset, &extent, NULL, 0)
                if fault:
                    break
                offsets[count] = offset
                offset = extent.end
                count += 1
        self.fail_if(fault, &file, offset, None)
        return result[:count], offset

    def headers(self, const int64_t[::1] offsets not None):
        """Return each record's header. A short or unsound record's flag is NO_HEADER."""
        cdef Extent extent
        cdef Py_ssize_t i
        cdef uint8_t *out
        result = np.empty(offsets.shape[0], HEADER_DTYPE)
        cdef uint8_t[::1] raw = result.view(np.uint8)
        cdef File file
        self.begin(&file)
        with nogil:
            for i in range(offsets.shape[0]):
                out = &raw[i * HEADER_SIZE]
                if (parse(&file, offsets[i], &extent, out, HEADER_SIZE)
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

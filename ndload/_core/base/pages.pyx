"""Asks the disk for a batch's pages, all at once, before a kernel reads them.

Left to itself, Linux serves one missing page of a map at a time, and reads up to megabytes around
each. Asking costs a system call for each place, which is far more than copying a cached row. So a
few places are asked for first, and the others only if that made this thread read from a disk.
(`mincore` cannot tell: it calls every page cached in a file that the user may not write.)
"""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t, uint64_t

cdef extern from * nogil:
    """
    #if defined(__linux__)
    #include <fcntl.h>
    #include <sys/mman.h>
    #include <sys/resource.h>
    #include <time.h>
    #include <unistd.h>
    #define ND_CAN_ASK 1
    static void nd_ask(size_t address, size_t size) {
        size_t before = address & (size_t)(getpagesize() - 1);
        madvise((void *)(address - before), before + size, MADV_WILLNEED);
    }
    #define nd_ask_file(file, offset, size) posix_fadvise(file, offset, size, POSIX_FADV_WILLNEED)
    static long nd_blocks_read(void) {
        struct rusage usage;
        return getrusage(RUSAGE_THREAD, &usage) ? 0 : usage.ru_inblock;
    }
    static int64_t nd_milliseconds(void) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
        return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
    }
    #else  /* Elsewhere this advice is missing, or waits for the disk. */
    #define ND_CAN_ASK 0
    #define nd_ask(address, size) ((void)0)
    #define nd_ask_file(file, offset, size) ((void)0)
    #define nd_blocks_read() 0
    #define nd_milliseconds() 0
    #endif
    """
    const bint CAN_ASK "ND_CAN_ASK"
    void ask "nd_ask"(size_t address, size_t size) noexcept
    void ask_file "nd_ask_file"(int file, int64_t offset, int64_t size) noexcept
    long thread_blocks_read "nd_blocks_read"() noexcept
    int64_t milliseconds "nd_milliseconds"() noexcept

cdef enum:
    PAGE = 4096
    LONGEST_ASK = 1 << 17  # Linux cuts an ask off at the disk's read-ahead, by default this.
    DENSE = 4  # Places that fill one part in this many of a stretch are left to the read-ahead.
    SAMPLES = 8  # The places of a request that are asked for first.
    HITS_TO_REST = 32  # An array that had this many samples cached
    REST_MS = 20  # is not sampled for this long, so that sampling takes a thousandth of the time.
    HITS_TO_WARM = 2048  # One that was on the disk is asked for until this many places are cached.
    WATCH_BITS = 10


cdef struct Watch:
    # What is known of one array. It only decides about hints, so threads may race on it.
    size_t array, last_address
    bint is_cold
    int64_t hits, rest_until


# By a hash of the array's address, since many kernels live for one batch only.
cdef Watch[1 << WATCH_BITS] watches


cdef inline Watch *watch_of(size_t array) noexcept nogil:
    cdef uint64_t mixed = <uint64_t>array * 0x9E3779B97F4A7C15ULL  # Fibonacci hashing
    cdef Watch *watch = &watches[mixed >> (64 - WATCH_BITS)]
    if watch.array != array:
        watch[0] = Watch(array, 0, False, 0, 0)
    return watch


cdef bint may_be_on_disk(const void *array) noexcept nogil:
    """False if it has just been found cached. `array` is any address that stands for the array."""
    return CAN_ASK and array != NULL and milliseconds() >= watch_of(<size_t>array).rest_until


cdef bint begin_request(Request *request, const void *array) noexcept nogil:
    """Return whether a request may be of use."""
    request.array, request.count = <size_t>array, 0
    return may_be_on_disk(array)


cdef void add_to_request(Request *request, const void *address, int64_t size) noexcept nogil:
    if size > 0:
        request.places[request.count] = Place(<size_t>address, size)
        request.count += 1
        if request.count == MOST_PLACES:
            send_request(request)


cdef void send_request(Request *request) noexcept nogil:
    cdef Watch *watch = watch_of(request.array)
    cdef int64_t count = request.count
    request.count = 0
    if count == 0 or milliseconds() < watch.rest_until:
        return
    if is_dense(watch, request.places, count):
        note_hits(watch, 1)  # It says little about the other parts of the array.
        return
    if not watch.is_cold:
        sample(watch, request.places, count)
    if watch.is_cold:
        ask_for_all(watch, request.places, count)


cdef bint is_dense(Watch *watch, const Place *places, int64_t count) noexcept nogil:
    """Whether the places lie close together, as in a sequential pass or a small array."""
    cdef size_t low = places[0].address, high = low, filled = 0
    cdef int64_t i
    if count == 1:  # Only the place before it can tell.
        low, high = min(low, watch.last_address), max(high, watch.last_address)
        watch.last_address = places[0].address
    for i in range(count):
        low, high = min(low, places[i].address), max(high, places[i].address)
        filled += places[i].size
    return high - low <= DENSE * filled + count * PAGE


cdef void note_hits(Watch *watch, int64_t count) noexcept nogil:
    watch.hits += count
    if watch.hits >= (HITS_TO_WARM if watch.is_cold else HITS_TO_REST):
        watch.is_cold, watch.hits, watch.rest_until = False, 0, milliseconds() + REST_MS


cdef void sample(Watch *watch, const Place *places, int64_t count) noexcept nogil:
    cdef int64_t i, num_samples = min(count, <int64_t>SAMPLES)
    cdef long before = thread_blocks_read()
    for i in range(num_samples):
        ask(places[i * count // num_samples].address, 1)
    if thread_blocks_read() > before:
        watch.is_cold, watch.hits = True, 0
    else:
        note_hits(watch, num_samples)


cdef void ask_for_all(Watch *watch, const Place *places, int64_t count) noexcept nogil:
    cdef long before = thread_blocks_read()
    cdef int64_t i
    cdef size_t done
    for i in range(count):
        done = 0
        while done < places[i].size:
            ask(places[i].address + done, min(places[i].size - done, <size_t>LONGEST_ASK))
            done += LONGEST_ASK
    if thread_blocks_read() > before:
        watch.hits = 0
    else:
        note_hits(watch, count)


def request_arrays(owner, arrays):
    """Ask for the contiguous `arrays`, which view `owner`'s maps. Often none is looked at."""
    cdef Request request
    cdef Py_buffer view
    if begin_request(&request, <void *>owner):
        for array in arrays:
            PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
            add_to_request(&request, view.buf, view.len)
            PyBuffer_Release(&view)
        with nogil:
            send_request(&request)


def request_bytes(int file, int64_t offset, int64_t size):
    """Start reading these bytes of an open file from the disk, if they are not cached."""
    cdef int64_t done
    for done in range(0, size, LONGEST_ASK):
        ask_file(file, offset + done, min(size - done, <int64_t>LONGEST_ASK))


def blocks_read():
    """Return a count that rises when this thread reads from a disk, or 0 if there is none."""
    return thread_blocks_read()

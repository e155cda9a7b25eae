# A kernel that is about to read scattered places of an array, which may be a mapped file, writes:
#
#     if begin_request(&request, array):
#         for each place: add_to_request(&request, address, size)
#         send_request(&request)
#
# This is a hint only: any address is safe, mapped or not.
from libc.stdint cimport int64_t

cdef enum:
    MOST_PLACES = 512  # A longer request is sent in parts.

cdef struct Place:
    size_t address, size

cdef struct Request:
    size_t array
    int64_t count
    Place places[MOST_PLACES]

cdef bint may_be_on_disk(const void *array) noexcept nogil
cdef bint begin_request(Request *request, const void *array) noexcept nogil
cdef void add_to_request(Request *request, const void *address, int64_t size) noexcept nogil
cdef void send_request(Request *request) noexcept nogil

# The most that an NDArray file may hold, to be read or written.
cdef enum:
    MAX_RANK = 32  # NumPy 1 allows no more.
    MAX_ARRAYS = 10_000_000
    MAX_NAME = 1 << 20

"""Copies chosen rows out of an array of any dtype, strides and alignment."""

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy

from ndload._core.base.intrinsics cimport end_streaming, prefetch, stream_copy
from ndload._core.base.pages cimport Request, add_to_request, begin_request, send_request
from ndload._core.base.pool cimport Pool

import math

import numpy as np

cdef enum:
    MAX_RANK = 64  # NumPy's own limit
    LINE = 64  # bytes in a cache line
    PAGE = 4096
    BLOCK = 512  # rows checked and copied at a time
    AHEAD = 32  # the most rows requested before they are needed
    AHEAD_BYTES = 6144  # and the most bytes; more would push each other out of the first cache
    SHORT_LOOP = 8  # A loop of fewer turns costs more than the copies in it.
    PAGE_START = 512  # Past this many bytes of a row, the processor prefetches by itself.
    HOLD_GIL_BELOW = 1 << 16  # bytes; handing the GIL over would take longer than the copy
    # A large output is written past the cache if, with the others in use, it would not stay there.
    STREAM_FROM = 1 << 20
    CACHE_BYTES = 24 << 20

cdef object contiguous = np.ascontiguousarray
cdef object INT32 = np.dtype(np.int32)
cdef object INT64 = np.dtype(np.int64)


cdef struct Loop:
    Py_ssize_t extent, source_step, out_step


cdef struct Job:
    # One batch: `count` row numbers, which may be unaligned, and `size` bytes to fill.
    const char *index
    bint wide  # whether the numbers are int64 rather than int32
    char *out
    Py_ssize_t count, size


cdef struct Sources:
    # One array, or several that differ only in their number of rows. See `DenseRows`.
    Py_buffer *arrays
    Py_ssize_t count
    int axis
    bint endless


cdef struct Copy:
    # Nested loops, outermost first, around a copy of `run` contiguous bytes. The loop at
    # `row_depth` visits the chosen rows, which lie at `offsets`.
    Loop loops[MAX_RANK]
    int depth, row_depth
    Py_ssize_t run
    Py_ssize_t offsets[BLOCK + AHEAD]
    bint streaming


cdef inline void _move(char *out, const char *source, Py_ssize_t run) noexcept nogil:
    # Fixed sizes compile to single moves; the compiler lifts the tests out of the loops.
    if run == 4:
        memcpy(out, source, 4)
    elif run == 8:
        memcpy(out, source, 8)
    elif run == 2:
        memcpy(out, source, 2)
    elif run == 1:
        out[0] = source[0]
    elif 16 <= run <= 32:
        memcpy(out, source, 16)
        memcpy(out + run - 16, source + run - 16, 16)
    elif 8 < run < 16:
        memcpy(out, source, 8)
        memcpy(out + run - 8, source + run - 8, 8)
    else:
        memcpy(out, source, run)


cdef void _copy_rows(const Copy *copy, const char *source, char *out) noexcept nogil:
    """The innermost loop when rows are contiguous, with their cache misses overlapped."""
    cdef Py_ssize_t i, line, run = copy.run
    cdef Py_ssize_t count = copy.loops[copy.row_depth].extent
    cdef Py_ssize_t step = copy.loops[copy.row_depth].out_step
    cdef Py_ssize_t head = min(run, <Py_ssize_t>PAGE_START)
    cdef Py_ssize_t ahead = min(<Py_ssize_t>AHEAD, AHEAD_BYTES // head)
    cdef const char *later
    if run <= 32:
        for i in range(count):
            prefetch(source + copy.offsets[i + AHEAD])
            _move(out + i * step, source + copy.offsets[i], run)
        return
    for i in range(count):
        later = source + copy.offsets[i + ahead]
        for line in range((head + LINE - 1) // LINE):
            prefetch(later + line * LINE)
        prefetch(later + head - 1)
        if copy.streaming:
            stream_copy(out + i * step, source + copy.offsets[i], run)
        else:
            memcpy(out + i * step, source + copy.offsets[i], run)


cdef void _walk(const Copy *copy, int level, const char *source, char *out) noexcept nogil:
    cdef Loop loop = copy.loops[level]
    cdef Py_ssize_t i, run = copy.run
    if level == copy.row_depth:
        if level == copy.depth - 1:
            _copy_rows(copy, source, out)
            return
        for i in range(loop.extent):
            prefetch(source + copy.offsets[i + 4])
            _walk(copy, level + 1, source + copy.offsets[i], out + i * loop.out_step)
    elif level == copy.depth - 1:
        for i in range(loop.extent):
            _move(out + i * loop.out_step, source + i * loop.source_step, run)
    else:
        for i in range(loop.extent):
            _walk(copy, level + 1, source + i * loop.source_step, out + i * loop.out_step)


cdef void _arrange(Copy *copy, const Py_buffer *source, int axis, Py_ssize_t count) noexcept nogil:
    """Merge the contiguous tail into one run, and order the loops by falling source stride."""
    cdef int dim = source.ndim - 1, at, inner
    cdef Loop loop
    copy.run = source.itemsize
    while dim > axis and (source.strides[dim] == copy.run or source.shape[dim] == 1):
        copy.run *= source.shape[dim]
        dim -= 1
    copy.depth, copy.row_depth = 0, -1
    cdef Py_ssize_t out_step = copy.run
    while dim >= 0:
        loop = Loop(count if dim == axis else source.shape[dim], source.strides[dim], out_step)
        while dim > axis + 1 and source.strides[dim - 1] == loop.extent * loop.source_step:
            dim -= 1
            loop.extent *= source.shape[dim]
        out_step *= loop.extent
        at = copy.depth
        while at > 0 and llabs(copy.loops[at - 1].source_step) <= llabs(loop.source_step):
            copy.loops[at] = copy.loops[at - 1]
            at -= 1
        copy.loops[at] = loop
        copy.depth += 1
        if dim == axis:
            copy.row_depth = at
        elif at <= copy.row_depth:
            copy.row_depth += 1
        dim -= 1
    # A few colour channels make a poor innermost loop.
    inner = copy.depth - 1
    if inner - 1 > copy.row_depth and copy.loops[inner].extent < SHORT_LOOP:
        if copy.loops[inner].extent < copy.loops[inner - 1].extent:
            copy.loops[inner], copy.loops[inner - 1] = copy.loops[inner - 1], copy.loops[inner]


cdef void _request_rows(const Copy *copy, const char *source) noexcept nogil:
    """Ask the disk for the rows, unless they are interleaved, as in Fortran order."""
    cdef Request request
    cdef Py_ssize_t i, reach, below = 0, above = copy.run
    if copy.row_depth > 0 or not begin_request(&request, source):
        return
    for i in range(1, copy.depth):
        reach = (copy.loops[i].extent - 1) * copy.loops[i].source_step
        below, above = below + min(reach, 0), above + max(reach, 0)
    for i in range(copy.loops[0].extent):
        add_to_request(&request, source + copy.offsets[i] + below, above - below)
    send_request(&request)


cdef inline int64_t _row_at(const Job *job, Py_ssize_t i) noexcept nogil:
    """Read a number once, since another thread may write to the caller's array."""
    cdef int64_t wide
    cdef int32_t narrow
    if job.wide:
        memcpy(&wide, job.index + i * sizeof(wide), sizeof(wide))
        return wide
    memcpy(&narrow, job.index + i * sizeof(narrow), sizeof(narrow))
    return narrow


cdef inline bint _find(const Sources *sources, int64_t row, Py_ssize_t *offset) noexcept nogil:
    """Set how far a row is from the start of the first array. Return whether there is one."""
    cdef const Py_buffer *array = sources.arrays
    cdef int axis = sources.axis
    if sources.endless and row >= 0:
        array = &sources.arrays[row % sources.count]
        row = row // sources.count % max(array.shape[axis], 1)
    if not 0 <= row < array.shape[axis]:
        return False
    offset[0] = <Py_ssize_t>array.buf - <Py_ssize_t>sources.arrays.buf + row * array.strides[axis]
    return True


cdef int _gather(Sources sources, const Job *job, bint streaming, int64_t *bad_row) noexcept nogil:
    """Fill one batch and return 0, or note the first row that is out of range and return -1."""
    cdef const Py_buffer *source = sources.arrays
    cdef Py_ssize_t count = job.count
    cdef char *out = job.out
    cdef Copy copy
    cdef Py_ssize_t block, start, i, known, onward = 0
    cdef bint is_run
    cdef int64_t row
    _arrange(&copy, source, sources.axis, count)
    cdef Loop *rows = &copy.loops[copy.row_depth]
    cdef Py_ssize_t step = rows.source_step
    copy.streaming = streaming and (copy.run | <Py_ssize_t>out) % 16 == 0
    if copy.row_depth:
        onward = copy.loops[copy.row_depth - 1].source_step
    for block in range((count + BLOCK - 1) // BLOCK):
        start = block * BLOCK
        known = min(<Py_ssize_t>(BLOCK + AHEAD), count - start)
        is_run = True  # whether the rows follow one another in the source
        for i in range(known):
            row = _row_at(job, start + i)
            if not _find(&sources, row, &copy.offsets[i]):
                bad_row[0] = row
                return -1
            if copy.offsets[i] != copy.offsets[0] + i * step:
                is_run = False
        rows.extent = min(<Py_ssize_t>BLOCK, known)
        if job.size == 0:
            continue
        if not is_run or known == 1:
            _request_rows(&copy, <const char *>source.buf)
        if is_run and copy.depth == 1 and step == copy.run and not copy.streaming:
            memcpy(out + start * step, <char *>source.buf + copy.offsets[0], rows.extent * step)
            continue
        # What is asked for past the last row is what the loop around the rows needs next.
        for i in range(rows.extent if onward else known, rows.extent + AHEAD):
            copy.offsets[i] = copy.offsets[i - rows.extent] + onward
        _walk(&copy, 0, <const char *>source.buf, out + start * rows.out_step)
    if copy.streaming:
        end_streaming()
    return 0


cdef int _gather_all(Sources sources, const Job *jobs, Py_ssize_t num_jobs, bint streaming,
                     int64_t *bad_row) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(num_jobs):
        if _gather(sources, &jobs[i], streaming, bad_row) < 0:
            return -1
    return 0


@cython.final
cdef class DenseRows:
    """The slices of an array along one axis. Its dtype must hold no Python objects.

    With `others`, which may be empty, the n arrays take turns without end: row r is row r // n of
    array r % n, and an array that has run out starts again.
    """

    cdef Sources sources
    cdef Py_ssize_t row_bytes
    cdef str name
    cdef tuple before, after
    cdef object dtype
    cdef Pool pool

    def __cinit__(self, array, int axis, str name, Pool pool not None, tuple others=None):
        if array.dtype.hasobject or not 0 <= axis < array.ndim:
            raise ValueError(f"cannot gather along axis {axis} of {array.dtype} {array.shape}")
        self.name, self.pool, self.dtype = name, pool, array.dtype
        self.before, self.after = array.shape[:axis], array.shape[axis + 1:]
        self.row_bytes = array.itemsize * math.prod(self.before + self.after)
        cdef tuple arrays = (array, *(others or ()))
        self.sources.axis, self.sources.endless = axis, others is not None
        self.sources.arrays = <Py_buffer *>PyMem_Malloc(len(arrays) * sizeof(Py_buffer))
        if self.sources.arrays == NULL:
            raise MemoryError
        for each in arrays:
            # The buffer pins the memory and fixes the shape, whatever is done to `each` later.
            PyObject_GetBuffer(each, &self.sources.arrays[self.sources.count], PyBUF_STRIDES)
            self.sources.count += 1
            if each is not array and row_form(each, axis) != row_form(array, axis):
                raise ValueError(f"the arrays of {name!r} are not laid out alike")

    def __dealloc__(self):
        for i in range(self.sources.count):
            PyBuffer_Release(&self.sources.arrays[i])
        PyMem_Free(self.sources.arrays)

    def take_many(self, indices):
        """Return, for each vector of row numbers, a new C-order array of those rows.

        All are allocated first and then filled together: a thread that took the GIL back after
        each small batch would spend its time waiting for it.
        """
        cdef list vectors = [_as_index(index) for index in indices], batches = []
        cdef Py_ssize_t i, total = 0, num_jobs = len(vectors)
        cdef int64_t bad_row = 0
        cdef int status
        cdef bint streaming
        cdef Job *jobs = <Job *>PyMem_Malloc(num_jobs * sizeof(Job))
        if jobs == NULL:
            raise MemoryError
        try:
            for i in range(num_jobs):
                batches.append(self._prepare(vectors[i], &jobs[i], num_jobs > 1))
                total += jobs[i].size
            streaming = total >= STREAM_FROM and self.pool.leased_bytes >= CACHE_BYTES
            if total < HOLD_GIL_BELOW:
                status = _gather_all(self.sources, jobs, num_jobs, streaming, &bad_row)
            else:
                with nogil:
                    status = _gather_all(self.sources, jobs, num_jobs, streaming, &bad_row)
        finally:
            PyMem_Free(jobs)
        if status < 0:
            raise no_such_row(self.name, bad_row, self.sources.arrays.shape[self.sources.axis])
        return batches

    cdef _prepare(self, index, Job *job, bint in_group):
        """Return an empty batch. `job` points into it and into `index`, so keep both alive."""
        cdef Py_buffer view
        PyObject_GetBuffer(index, &view, PyBUF_C_CONTIGUOUS)
        job.index, job.count = <const char *>view.buf, view.len // view.itemsize
        job.wide = view.itemsize == sizeof(int64_t)
        cdef int rank = view.ndim
        PyBuffer_Release(&view)
        if rank != 1:
            raise ValueError(f"index must be a vector, not of shape {index.shape}")
        cdef tuple shape = self.before + (job.count,) + self.after
        job.size = job.count * self.row_bytes
        # When a whole group is freed, malloc returns its pages to the system, and faulting them in
        # again takes several times as long as the copy. The pool keeps them.
        if in_group and job.size >= PAGE:
            batch = self.pool.lease(shape, self.dtype, job.size)
        else:
            batch = self.pool.empty(shape, self.dtype)
        PyObject_GetBuffer(batch, &view, PyBUF_C_CONTIGUOUS)
        job.out = <char *>view.buf
        PyBuffer_Release(&view)
        return batch


cdef _as_index(index):
    """A graph's int32 positions are not widened, since the copy would be as large as the graph."""
    return contiguous(index, INT32 if getattr(index, "dtype", None) is INT32 else INT64)


def row_form(array, int axis):
    """Return what arrays must share to be gathered from together."""
    return array.dtype, array.strides, array.shape[:axis], array.shape[axis + 1:]


def no_such_row(name, row, num_rows):
    """Return the error for an index that is out of range."""
    return IndexError(f"there is no row {row} in {name!r}, which has {num_rows} rows")

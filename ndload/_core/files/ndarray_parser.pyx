"""Walks the headers of an NDArray file and says where each array is."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from ndload._core.files.blocks cimport MAX_RANK, Block, Window

from ndload._core.base.errors import FormatError

# The most that an NDArray file may hold, to be read or written.
cpdef enum:
    MAX_ARRAYS = 10_000_000
    MAX_NAME = 1 << 20

cdef enum:
    DENSE = 0
    ROW_SPARSE = 1
    CSR = 2

# The first word of a record. In V0 it is the rank.
cdef uint32_t V1 = 0xF993FAC8U, V2 = 0xF993FAC9U, V3 = 0xF993FACAU


@cython.final
cdef class Parser:
    """One pass over `source`. `dtype_named(dtypes[flag])` gives a dtype, and
    `sparse(stype, shape, blocks)` makes a sparse record. Values are stepped over.

    MXNet 1.x makes two slips, which `lenient` allows for. It marks a scalar as a none array, and
    writes its value all the same. And it writes the number of values of a sparse array before it
    waits for them, so that only the number of indices is right.
    """

    cdef Window window
    cdef str source_name
    cdef tuple dtypes
    cdef object dtype_named, sparse
    cdef bint lenient
    cdef int64_t field  # where the field last read begins
    cdef str item  # with `index` and `count`, what is being read
    cdef int64_t index, count
    cdef readonly int64_t offset
    cdef readonly bint saw_slip

    def __cinit__(self, source, tuple dtypes not None, dtype_named, sparse, bint lenient):
        self.window = Window(source)
        self.source_name = source.name
        self.dtypes, self.dtype_named = dtypes, dtype_named
        self.sparse, self.lenient = sparse, lenient

    def read_container(self):
        """Return the records, as a dict if they have names, and otherwise as a list."""
        self.take(16, "the file header")
        cdef uint64_t count = self.u64("the number of arrays")
        # The shortest record has 4 bytes.
        if count > <uint64_t>(self.window.size - self.offset) // 4:
            self.fail(
                f"expected {count} arrays, but only {self.window.size - self.offset} bytes remain. "
                "The file looks truncated or damaged"
            )
        if count > MAX_ARRAYS:
            self.fail(f"expected at most {MAX_ARRAYS} arrays, found {count}")
        cdef int64_t i
        cdef list records = []
        self.item, self.count = "array", count
        for i in range(self.count):
            self.index = i
            records.append(self.record())
        self.item = None
        cdef uint64_t num_names = self.u64("the number of names")
        if num_names == 0:
            return records
        if num_names != count:
            self.fail(f"expected 0 or {count} names, found {num_names}")
        return self.named(records)

    def read_raw(self):
        """Like `read_container`, for one record with nothing around it."""
        self.item, self.count = "array", 1
        record = self.record()
        self.field = self.offset
        if self.offset != self.window.size:
            self.fail(f"expected the end, found {self.window.size - self.offset} more bytes")
        return [record]

    cdef dict named(self, list records):
        cdef dict names = {}
        cdef uint64_t length
        cdef const char *text
        cdef int64_t i
        self.item = "the name of array"
        for i in range(self.count):
            self.index = i
            length = self.u64("its length")
            if length > MAX_NAME:
                self.fail(f"expected at most {MAX_NAME} bytes, found a length of {length}")
            text = b""
            if length:
                text = <const char *>self.take(length, "its text")
            try:
                name = text[:length].decode("utf-8")
            except UnicodeDecodeError as error:
                self.fail(f"expected UTF-8, found {error.object[:80]!r}")
            names[name] = records[i]
            if len(names) <= i:
                self.fail(
                    f"expected a new name, found a duplicate: array {list(names).index(name)} "
                    f"is also {name[:200]!r}"
                )
        return names

    cdef record(self):
        """Return a Block, a sparse record, or None for a none array."""
        cdef uint32_t version = <uint32_t>self.i32("the version")
        cdef int32_t stype = DENSE
        cdef tuple shape, stored = None
        if version == V2 or version == V3:
            stype = self.i32("the storage type")
            if not DENSE <= stype <= CSR:
                self.fail(f"expected a storage type from 0 to 2, found {stype}")
            if stype != DENSE:
                stored = self.shape(False)
        if V1 <= version <= V3:
            shape = self.shape(version == V3)
        elif version <= MAX_RANK:
            shape = tuple([<uint32_t>self.i32("the shape") for _ in range(version)])
        else:
            self.fail(f"expected the start of an array, found the word {version:#010x}")
        if shape is None:
            return None
        if not shape and version != V3:
            if version != V2:
                return None
            self.saw_slip = True
            if not self.lenient:
                return None
        self.take(8, "the device")
        dtype = self.dtype()
        if stype == DENSE:
            return self.block(shape, dtype)
        cdef list layouts = [(stored, dtype)]
        for _ in range(2 if stype == CSR else 1):
            dtype = self.dtype()
            layouts.append((self.shape(False), dtype))
        indices_shape = layouts[len(layouts) - 1][0]
        if stored and len(indices_shape) == 1 and stored[0] != indices_shape[0]:
            self.saw_slip = True
            if not self.lenient:
                self.fail(f"expected indices of shape ({stored[0]},), found {indices_shape}")
            layouts[0] = indices_shape + stored[1:], layouts[0][1]
        blocks = [self.block(stored, dtype) for stored, dtype in layouts]
        return self.sparse("csr" if stype == CSR else "row_sparse", shape, blocks)

    cdef tuple shape(self, bint may_be_unknown):
        """Return None for a shape that is unknown, which V3 marks with -1."""
        cdef int32_t rank = self.i32("the rank")
        cdef int64_t dims[MAX_RANK]
        if rank == -1 and may_be_unknown:
            return None
        if not 0 <= rank <= MAX_RANK:
            self.fail(f"expected a rank from 0 to {MAX_RANK}, found {rank}")
        if rank == 0:
            return ()
        memcpy(dims, self.take(8 * rank, "the shape"), 8 * rank)
        shape = tuple([dims[i] for i in range(rank)])
        return None if may_be_unknown and min(shape) == -1 else shape

    cdef dtype(self):
        cdef int32_t flag = self.i32("the dtype")
        if not 0 <= flag < len(self.dtypes):
            self.fail(f"expected a dtype flag from 0 to {len(self.dtypes) - 1}, found {flag}")
        return self.dtype_named(self.dtypes[flag])

    cdef Block block(self, tuple shape, dtype):
        """Step over the values, and say where they are."""
        cdef Block block
        self.field = self.offset
        try:
            block = Block(self.offset, shape, dtype)
        except ValueError as error:
            self.fail(str(error))
        if block.nbytes > self.window.size - self.offset:
            self.truncated(block.nbytes, f"{dtype} of shape {shape}")
        self.offset += block.nbytes
        return block

    cdef inline const uint8_t *take(self, int64_t count, str what) except NULL:
        self.field = self.offset
        if count > self.window.size - self.offset:
            self.truncated(count, what)
        self.offset += count
        return self.window.at(self.field, count)

    cdef inline int32_t i32(self, str what) except? -1:
        cdef int32_t value = 0
        memcpy(&value, self.take(4, what), 4)
        return value

    cdef uint64_t u64(self, str what) except? 0xFFFFFFFFFFFFFFFFULL:
        cdef uint64_t value = 0
        memcpy(&value, self.take(8, what), 8)
        return value

    cdef truncated(self, int64_t count, str what):
        self.fail(
            f"{what} needs {count} bytes, but only {self.window.size - self.offset} remain. "
            "The file looks truncated; copy or write it again"
        )

    cdef fail(self, str problem):
        place = f"{self.item} {self.index} of {self.count}, " if self.item else ""
        raise FormatError(f"{self.source_name}: {place}offset {self.field}: {problem}.") from None

"""The memory behind the id map of idmap.pxd."""

cimport cython
from libc.string cimport memset

import numpy as np

cdef enum:
    MAX_LABELS = 0x7FFFFFFF
    MIN_SLOTS = 1024


@cython.final
cdef class IdMap:
    """Scratch for one thread at a time: `reset`, then `reserve` before adding labels.

    With `num_keys`, keys must be in [0, num_keys). Without, they are any 64-bit values.
    """

    def __cinit__(self, int64_t num_keys=-1):
        self.num_keys = num_keys if num_keys <= MAX_DENSE else -1
        self.table.base = 1
        self.allocate(0)

    cdef int reset(self) except -1 nogil:
        """Forget every key."""
        if <int64_t>self.table.base + self.reserved <= MAX_LABELS:
            self.table.base += <uint32_t>self.reserved
        else:
            self.table.base = 1
            if self.table.dense:
                memset(self.table.dense, 0, self.num_keys * sizeof(uint32_t))
            else:
                memset(self.table.slots, 0, (self.table.mask + 1) * sizeof(Slot))
        # Give back what one unusually large use left behind.
        if <int64_t>self.table.mask > 16 * max(self.reserved, <int64_t>MIN_SLOTS):
            with gil:
                self.allocate(self.reserved)
        self.reserved = 0
        return 0

    cdef int reserve(self, int64_t count) except -1 nogil:
        """Make room for the labels below `count`."""
        if count > MAX_LABELS:
            with gil:
                raise ValueError(f"a sample of {count} nodes is above the limit of {MAX_LABELS}")
        if not self.table.dense and 2 * count > <int64_t>self.table.mask:
            with gil:
                self.allocate(count)
        self.reserved = max(self.reserved, count)
        return 0

    cdef int allocate(self, int64_t count) except -1:
        cdef Table old = self.table
        cdef uint64_t i, size = MIN_SLOTS
        while <int64_t>size <= 2 * count:
            size *= 2
        cdef bint dense = self.num_keys >= 0
        # NumPy asks for huge pages in `empty` but not in `zeros`, and look-ups here are random.
        storage = np.full(4 * (self.num_keys + 1) if dense else size * sizeof(Slot), 0, np.uint8)
        cdef unsigned char[::1] memory = storage
        if dense:
            self.table.dense = <uint32_t *>&memory[0]
        else:
            self.table.slots = <Slot *>&memory[0]
            self.table.mask = size - 1
        if old.slots:
            for i in range(old.mask + 1):
                if old.slots[i].mark >= old.base:
                    slot_for(&self.table, old.slots[i].key)[0] = old.slots[i]
        self.storage = storage
        return 0

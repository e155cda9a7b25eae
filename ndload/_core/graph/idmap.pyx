"""The memory behind the id map of idmap.pxd."""

cimport cython
from libc.string cimport memset

import numpy as np

cdef enum:
    MAX_LABELS = 0x7FFFFFFF  # `base` is at most this too, so that their sum fits in a mark.
    MIN_BITS = 10  # 1,024 slots are 12 KB, which fit in the first-level cache.
    MAX_OVERSIZE = 16  # A table that is this many times too large is replaced.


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
        self.forget()
        # Give back what one unusually large use left behind.
        if self.capacity > <int64_t>MAX_OVERSIZE << bits_for(self.most_entries):
            with gil:
                self.allocate(self.most_entries)
        use_slots(&self.table, bits_for(self.capacity // 2 - 1))
        self.most_entries = 0
        return 0

    cdef int reserve(self, int64_t count) except -1 nogil:
        """Make room for the labels below `count`."""
        self.allow_labels(count)
        self.most_entries = max(self.most_entries, count)
        if not self.table.dense and 2 * count > <int64_t>self.table.mask:
            with gil:
                self.allocate(count)
        return 0

    cdef int restart(self, int64_t entries, int64_t limit) except -1 nogil:
        """Forget every key, and use no more slots than `entries` labels below `limit` need."""
        self.forget()
        self.allow_labels(limit)
        self.most_entries = max(self.most_entries, entries)
        if not self.table.dense and 2 * entries >= self.capacity:
            with gil:
                self.allocate(entries)
        use_slots(&self.table, bits_for(entries))
        return 0

    cdef void forget(self) noexcept nogil:
        if <int64_t>self.table.base + self.label_limit <= MAX_LABELS:
            self.table.base += <uint32_t>self.label_limit
        else:  # The marks have run out, so this once they are really cleared.
            self.table.base = 1
            if self.table.dense:
                memset(self.table.dense, 0, self.num_keys * sizeof(uint32_t))
            else:
                memset(self.table.slots, 0, self.capacity * sizeof(Slot))
        self.label_limit = 0

    cdef int allow_labels(self, int64_t limit) except -1 nogil:
        if limit > MAX_LABELS:
            with gil:
                raise ValueError(f"a sample of {limit} nodes is above the limit of {MAX_LABELS}")
        self.label_limit = max(self.label_limit, limit)
        return 0

    cdef int allocate(self, int64_t entries) except -1:
        """Make the dense marks, or move the present entries to a hash table for `entries`."""
        cdef Table old = self.table
        cdef int64_t i, size = <int64_t>1 << bits_for(entries)
        cdef bint dense = self.num_keys >= 0
        nbytes = (self.num_keys + 1) * sizeof(uint32_t) if dense else size * sizeof(Slot)
        # Look-ups are random, so they gain from huge pages, which NumPy asks for in `full` but not
        # in `zeros`.
        storage = np.full(nbytes, 0, np.uint8)
        cdef unsigned char[::1] memory = storage
        if dense:
            self.table.dense = <uint32_t *>&memory[0]
        else:
            self.table.slots = <Slot *>&memory[0]
            use_slots(&self.table, bits_for(entries))
            for i in range(self.capacity):
                if old.slots[i].mark >= old.base:
                    slot_for(&self.table, old.slots[i].key)[0] = old.slots[i]
            self.capacity = size
        self.storage = storage
        return 0


cdef inline int bits_for(int64_t entries) noexcept nogil:
    """The logarithm of the fewest slots that `entries` fill less than half of."""
    cdef int bits = MIN_BITS
    while <int64_t>1 << bits <= 2 * entries:
        bits += 1
    return bits


cdef inline void use_slots(Table *table, int bits) noexcept nogil:
    table.mask = (<uint64_t>1 << bits) - 1
    table.shift = 64 - bits

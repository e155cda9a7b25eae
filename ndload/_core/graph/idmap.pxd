# A map from ids to small labels that is emptied in constant time. An entry holds a mark, which is
# `base + label`. Raising `base` above all marks makes every entry absent without clearing any.
cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from ndload._core.base.intrinsics cimport prefetch

cdef enum:
    MAX_DENSE = 12_000_000  # Keys; 48 MB. Above this, memory follows the number of entries.
    KEYS_PER_ENTRY = 64  # Clearing this many dense marks costs about as much as hashing one key.


cdef packed struct Slot:
    int64_t key
    uint32_t mark


# Copy this into a local variable before a hot loop, and again after each call on its IdMap.
cdef struct Table:
    uint32_t *dense  # One mark for each key; NULL where `slots` is used.
    Slot *slots  # A hash table with linear probing, at most half full.
    uint64_t mask  # The number of slots in use, a power of 2, less 1.
    int shift  # 64, less the bits of `mask`.
    uint32_t base


@cython.final
cdef class IdMap:
    cdef Table table
    cdef object storage
    cdef int64_t num_keys
    cdef int64_t capacity  # The slots in `storage`. `restart` may use fewer.
    cdef int64_t most_entries  # Since the last `reset`.
    cdef int64_t label_limit  # Above every label since the last `forget`.

    cdef int reset(self) except -1 nogil
    cdef int reserve(self, int64_t count) except -1 nogil
    cdef int restart(self, int64_t entries, int64_t limit) except -1 nogil
    cdef void forget(self) noexcept nogil
    cdef int allow_labels(self, int64_t limit) except -1 nogil
    cdef int allocate(self, int64_t entries) except -1


cdef inline IdMap map_for(int64_t entries, int64_t num_keys):
    """A map that is dense only if its entries are enough to repay setting that up."""
    return IdMap(num_keys) if num_keys // KEYS_PER_ENTRY < entries else IdMap()


cdef inline uint64_t home_slot(const Table *table, int64_t key) noexcept nogil:
    """Fibonacci hashing (Knuth): the top bits of the key times 2**64 over the golden ratio."""
    return (<uint64_t>key * 0x9E3779B97F4A7C15ULL) >> table.shift


cdef inline Slot *slot_for(const Table *table, int64_t key) noexcept nogil:
    cdef uint64_t i = home_slot(table, key)
    while table.slots[i].mark >= table.base and table.slots[i].key != key:
        i = (i + 1) & table.mask
    return &table.slots[i]


cdef inline void prefetch_key(const Table *table, int64_t key) noexcept nogil:
    if table.dense:
        prefetch(table.dense + key)
    else:
        prefetch(table.slots + home_slot(table, key))


cdef inline int64_t find(const Table *table, int64_t key) noexcept nogil:
    """The key's label, or a negative number."""
    cdef uint32_t mark = table.dense[key] if table.dense else slot_for(table, key).mark
    return <int64_t>mark - <int64_t>table.base


cdef inline bint is_new(const Table *table, int64_t key, int64_t fresh,
                        int64_t *place) noexcept nogil:
    """Set `place` to the key's label. An absent key gets `fresh`, which is above all so far.

    The answer does not depend on `fresh`, so a count of new keys need not wait for the labels.
    """
    cdef Slot *slot = NULL if table.dense else slot_for(table, key)
    cdef uint32_t mark = table.dense[key] if table.dense else slot.mark
    # An absent key's mark wraps round to a huge label, so a minimum does for a branch.
    cdef uint32_t found = min(<uint32_t>(mark - table.base), <uint32_t>fresh)
    if table.dense:
        table.dense[key] = found + table.base
    else:
        slot[0] = Slot(key, found + table.base)
    place[0] = found
    return mark < table.base


cdef inline int64_t label(const Table *table, int64_t key, int64_t fresh) noexcept nogil:
    """The label that `is_new` gives."""
    cdef int64_t place
    is_new(table, key, fresh, &place)
    return place

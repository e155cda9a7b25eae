"""Gives consecutive numbers to the ids of a file: integers of any size, or words."""

cimport cython
from libc.stdint cimport UINT32_MAX, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from ndload._core.base.intrinsics cimport multiply_high, prefetch
from ndload._core.base.rng cimport mix

import os

import numpy as np

cdef enum:
    BLOCK = 64  # Ids whose cache misses are overlapped.
    AHEAD = 32  # How many ids ahead to prefetch, so that the memory has answered in time.
    HEAD = 16  # The bytes of a record before its word: two int64.
    CACHED = 1 << 14  # A table of up to this many slots is in the cache.


def replace(int64_t[::1] numbers not None, const int64_t[::1] table not None):
    """Replace each number by its entry in `table`."""
    cdef Py_ssize_t i, count = numbers.shape[0]
    with nogil:
        for i in range(count):
            if i + AHEAD < count:
                prefetch(&table[0] + numbers[i + AHEAD])
            numbers[i] = table[numbers[i]] if 0 <= numbers[i] < table.shape[0] else -1


cdef struct Slot:
    uint64_t key  # An integer id, a word of up to 7 bytes itself, or a longer word's hash.
    int64_t entry  # 0 if free. Else 1 + the id's number or, for a long word, its record's offset.


cdef inline uint64_t _word_key(const uint8_t *word, int64_t size, int64_t readable,
                               uint64_t seed) noexcept nogil:
    """A word of up to 7 bytes, with its length in the top byte, or else a hash with the top bit."""
    cdef uint64_t key = 0, part
    cdef int64_t i
    if size < 8:
        if readable >= 8:
            memcpy(&key, word, 8)
        else:
            memcpy(&key, word, size)
        return key & ((1ULL << 8 * size) - 1) | <uint64_t>size << 56
    key = seed + size
    for i in range(0, size - 8, 8):
        memcpy(&part, word + i, 8)
        key = mix(key ^ part)
    memcpy(&part, word + size - 8, 8)
    return mix(key ^ part) | 1ULL << 63


cdef inline bint _same(const uint8_t *a, const uint8_t *b, int64_t size) noexcept nogil:
    """Compare at least 8 bytes. Unlike memcmp, this touches no cache line beyond them."""
    cdef uint64_t left, right, difference = 0
    cdef int64_t i
    for i in range(0, size, 8):
        memcpy(&left, a + min(i, size - 8), 8)
        memcpy(&right, b + min(i, size - 8), 8)
        difference |= left ^ right
    return difference == 0


@cython.final
cdef class Numbering:
    """Numbers ids in order of first appearance. It holds integers or words, for one thread.

    It is a hash table with open addressing and linear probing. A hash is mapped to a slot by
    Lemire's multiply-shift reduction, which needs no division.
    """

    cdef int64_t[:, ::1] table  # Slots, at most half of them in use.
    cdef uint8_t[::1] records  # For each word: its number, its length, its bytes.
    # Most integer ids are small, and an array is quicker than hashing. So once the table has been
    # asked for such an id, this has its `entry`. It starts afresh whenever the table grows.
    cdef uint32_t[::1] shortcuts
    cdef readonly int64_t count
    cdef int64_t used
    cdef uint64_t seed  # Random, so that no file collides every time. Results do not depend on it.

    def __cinit__(self):
        self.table = np.zeros((16 * BLOCK, 2), np.int64)
        self.records, self.shortcuts = np.empty(64, np.uint8), np.zeros(32 * BLOCK, np.uint32)
        self.seed = int.from_bytes(os.urandom(8))

    def add_integers(self, int64_t[::1] ids not None):
        """Replace each id by its number."""
        cdef Py_ssize_t i, count = ids.shape[0]
        cdef uint64_t key, size = self.shortcuts.shape[0]
        cdef uint32_t *shortcuts = &self.shortcuts[0]
        cdef Slot *slot
        with nogil:
            for i in range(count):
                key = ids[min(i + AHEAD, count - 1)]
                prefetch(<void *>(shortcuts + key) if key < size else <void *>self.home(key))
                key = ids[i]
                if key < size and shortcuts[key]:
                    ids[i] = shortcuts[key] - 1
                    continue
                self.make_room(1)
                shortcuts, size = &self.shortcuts[0], self.shortcuts.shape[0]
                slot = self.find(self.home(key), key)
                if not slot.entry:
                    self.count += 1
                    slot[0] = Slot(key, self.count)
                if key < size and slot.entry <= UINT32_MAX:
                    shortcuts[key] = slot.entry
                ids[i] = slot.entry - 1

    def add_words(self, bytes text not None, int64_t[::1] spans not None):
        """Replace each span of `text` (offset << 32 | length) by its number."""
        cdef const uint8_t *start = text
        cdef int64_t size = len(text), first = 0, count, i, offset, length
        cdef uint64_t keys[BLOCK]
        cdef Slot *homes[BLOCK]
        cdef int64_t *block
        cdef const uint8_t *record
        cdef Slot *slot
        with nogil:
            while first < spans.shape[0]:
                block, count = &spans[first], min(BLOCK, spans.shape[0] - first)
                self.make_room(BLOCK)
                # Three passes: fetch the slots, fetch the long words' records, then look up.
                for i in range(count):
                    offset, length = block[i] >> 32, block[i] & 0xFFFFFFFFLL
                    if offset < 0 or offset + length > size:
                        raise IndexError("a span lies outside the text")
                    keys[i] = _word_key(start + offset, length, size - offset, self.seed)
                    homes[i] = self.home(keys[i])
                    prefetch(homes[i])
                    prefetch(homes[i] + 1)
                for i in range(count):
                    if keys[i] >> 63:
                        slot = homes[i] = self.find(homes[i], keys[i])
                        record = &self.records[0] + slot.entry - 1
                        prefetch(record)
                        prefetch(record + HEAD - 1 + (block[i] & 0xFFFFFFFFLL))
                for i in range(count):
                    block[i] = self.add_word(
                        homes[i], keys[i], start + (block[i] >> 32), block[i] & 0xFFFFFFFFLL
                    )
                first += count

    def integers(self):
        """Return the integer ids, by number."""
        if self.used:
            raise ValueError("the ids are words")
        result = np.empty(self.count + 1, np.int64)
        cdef int64_t[::1] keys = result
        cdef Py_ssize_t i
        for i in range(self.table.shape[0]):
            keys[self.table[i, 1]] = self.table[i, 0]  # Free slots go to place 0.
        return result[1:]

    def words(self):
        """Return the words, by number."""
        cdef int64_t head[2]
        cdef int64_t offset = 0
        result = []
        while offset < self.used:
            memcpy(head, &self.records[offset], HEAD)
            result.append((<char *>&self.records[0] + offset + HEAD)[:head[1]].decode("utf-8"))
            offset += HEAD + head[1]
        return result

    cdef inline Slot *home(self, uint64_t key) noexcept nogil:
        return <Slot *>&self.table[multiply_high(mix(key ^ self.seed), self.table.shape[0]), 0]

    cdef inline Slot *after(self, Slot *slot) noexcept nogil:
        cdef Slot *first = <Slot *>&self.table[0, 0]
        return first if slot + 1 == first + self.table.shape[0] else slot + 1

    cdef inline Slot *find(self, Slot *slot, uint64_t key) noexcept nogil:
        """The first slot from this one on that has the key or is free."""
        while slot.key != key and slot.entry:
            slot = self.after(slot)
        return slot

    cdef inline int64_t add_word(self, Slot *slot, uint64_t key, const uint8_t *word,
                                 int64_t length) except -1 nogil:
        cdef int64_t head[2]
        slot = self.find(slot, key)
        while slot.entry:
            if length < 8:
                return slot.entry - 1
            memcpy(head, &self.records[slot.entry - 1], HEAD)
            if head[1] == length and _same(&self.records[slot.entry - 1 + HEAD], word, length):
                return head[0]
            slot = self.find(self.after(slot), key)
        if self.used + HEAD + length > self.records.shape[0]:
            self.grow_records(2 * (self.used + HEAD + length))
        slot[0] = Slot(key, 1 + (self.count if length < 8 else self.used))
        head[0], head[1] = self.count, length
        memcpy(&self.records[self.used], head, HEAD)
        memcpy(&self.records[self.used] + HEAD, word, length)
        self.used += HEAD + length
        self.count += 1
        return head[0]

    cdef inline int make_room(self, int64_t more) except -1 nogil:
        # In the cache, collisions cost more than spare slots do.
        if (self.count + more) * (2 if self.table.shape[0] >= CACHED else 8) > self.table.shape[0]:
            self.grow()
        return 0

    cdef int grow_records(self, int64_t size) except -1 with gil:
        cdef uint8_t[::1] larger = np.empty(size, np.uint8)
        memcpy(&larger[0], &self.records[0], self.used)
        self.records = larger
        return 0

    cdef int grow(self) except -1 with gil:
        cdef int64_t[:, ::1] old = self.table
        cdef Py_ssize_t i
        cdef Slot *slot
        self.table = np.zeros((2 * old.shape[0], 2), np.int64)
        self.shortcuts = np.zeros(4 * old.shape[0], np.uint32)
        with nogil:
            for i in range(old.shape[0]):  # Homes keep their order, so this writes in sequence.
                if old[i, 1]:
                    slot = self.home(old[i, 0])
                    while slot.entry:
                        slot = self.after(slot)
                    slot[0] = Slot(old[i, 0], old[i, 1])
        return 0

# The random numbers of every kernel: SplitMix64 streams, whose whole state is one uint64_t.
# Saved iterator states depend on these streams, and stored vectors in the tests pin them.
from libc.stdint cimport uint64_t

from ndload._core.base.intrinsics cimport multiply_high


cdef inline uint64_t mix(uint64_t x) noexcept nogil:
    """A bijection in which each input bit affects each output bit."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline uint64_t next_bits(uint64_t *state) noexcept nogil:
    state[0] += 0x9E3779B97F4A7C15ULL
    return mix(state[0])


cdef inline uint64_t child(uint64_t seed, uint64_t key) noexcept nogil:
    """The state of a stream that is unrelated to those of other seeds and other keys."""
    cdef uint64_t state = next_bits(&seed) ^ key
    return next_bits(&state)


cdef inline uint64_t below(uint64_t *state, uint64_t bound) noexcept nogil:
    """Exactly uniform in [0, bound), for bound > 0."""
    cdef uint64_t bits = next_bits(state)
    # The low half of the product shows the few draws that would bias the high half.
    # The division is reached with probability bound / 2**64.
    while bits * bound < bound and bits * bound < (0 - bound) % bound:
        bits = next_bits(state)
    return multiply_high(bits, bound)


cdef inline double unit(uint64_t *state) noexcept nogil:
    """Uniform in [0, 1), in steps of 2**-53."""
    return <double><long long>(next_bits(state) >> 11) * (1.0 / 9007199254740992.0)

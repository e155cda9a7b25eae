# The one home of compiler-specific code.
from libc.stdint cimport int32_t, int64_t, uint64_t

cdef extern from * nogil:
    """
    #include <stdint.h>
    #include <string.h>
    #if defined(_MSC_VER)
    #include <intrin.h>
    #endif

    #if defined(__GNUC__) || defined(__clang__)
    #define nd_prefetch(address) __builtin_prefetch(address)
    #elif defined(_M_X64)
    #define nd_prefetch(address) _mm_prefetch((const char *)(address), _MM_HINT_T0)
    #else
    #define nd_prefetch(address) ((void)0)
    #endif

    #if defined(_MSC_VER) && !defined(__clang__)
    #define nd_multiply_high(a, b) __umulh(a, b)
    static inline int nd_trailing_zeros(uint64_t x) {
        unsigned long position;
        _BitScanForward64(&position, x);
        return (int)position;
    }
    #else
    #define nd_multiply_high(a, b) ((uint64_t)(((unsigned __int128)(a) * (b)) >> 64))
    #define nd_trailing_zeros(x) __builtin_ctzll(x)
    #endif

    #if defined(__GNUC__) || defined(__clang__)
    #define ND_UNALIGNED __attribute__((aligned(1)))
    #else
    #define ND_UNALIGNED
    #endif
    typedef int32_t nd_unaligned_int32 ND_UNALIGNED;
    typedef int64_t nd_unaligned_int64 ND_UNALIGNED;
    typedef float nd_unaligned_float ND_UNALIGNED;
    typedef double nd_unaligned_double ND_UNALIGNED;

    #if defined(__SSE2__) || defined(_M_X64)
    #include <emmintrin.h>
    static inline void nd_stream_copy(char *out, const char *in, size_t size) {
        for (size_t at = 0; at < size; at += 16)
            _mm_stream_si128((__m128i *)(out + at), _mm_loadu_si128((const __m128i *)(in + at)));
    }
    #define nd_end_streaming() _mm_sfence()
    #else
    #define nd_stream_copy(out, in, size) memcpy(out, in, size)
    #define nd_end_streaming() ((void)0)
    #endif
    """
    # For reading arrays that a mapped file leaves at any address.
    ctypedef int32_t unaligned_int32 "nd_unaligned_int32"
    ctypedef int64_t unaligned_int64 "nd_unaligned_int64"
    ctypedef float unaligned_float "nd_unaligned_float"
    ctypedef double unaligned_double "nd_unaligned_double"
    # A hint only: any address is safe, mapped or not.
    void prefetch "nd_prefetch"(const void *address) noexcept
    # The upper 64 bits of the 128-bit product.
    uint64_t multiply_high "nd_multiply_high"(uint64_t a, uint64_t b) noexcept
    # The position of the lowest set bit, for x > 0.
    int trailing_zeros "nd_trailing_zeros"(uint64_t x) noexcept
    # A copy that writes past the cache. `out` and `size` are multiples of 16.
    void stream_copy "nd_stream_copy"(char *out, const char *source, size_t size) noexcept
    # Makes streamed writes visible to other threads.
    void end_streaming "nd_end_streaming"() noexcept

# The one home of compiler-specific code.
from libc.stdint cimport uint64_t

cdef extern from * nogil:
    """
    #include <stdint.h>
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
    #else
    #define nd_multiply_high(a, b) ((uint64_t)(((unsigned __int128)(a) * (b)) >> 64))
    #endif
    """
    # A hint only: any address is safe, mapped or not.
    void prefetch "nd_prefetch"(const void *address) noexcept
    # The upper 64 bits of the 128-bit product.
    uint64_t multiply_high "nd_multiply_high"(uint64_t a, uint64_t b) noexcept

"""The tables and the rare, exact path of the number readers in numerals.pxd."""

from libc.math cimport INFINITY, NAN, isinf
from libc.stdio cimport snprintf
from libc.stdlib cimport strtod, strtof

cdef enum:
    MAX_DIGITS = 800  # No midpoint of two doubles has more than 768.

POWERS[:] = [float(f"1e{power}") for power in range(-MAX_POWER, MAX_POWER + 1)]
SHIFTS[:] = [int("1" + "0" * zeros) for zeros in range(9)]


cdef _fill_factors():
    cdef object power = 1, unit = int("1" + "0" * MAX_POWER)
    for i in range(2 * MAX_POWER + 1):
        scaled = (power << 512) // unit
        excess = scaled.bit_length() - 63
        FACTORS[i], EXPONENTS[i] = scaled >> excess, excess - 512
        power *= 10


_fill_factors()


cdef text_t after_word(text_t p, text_t end, const char *word) noexcept nogil:
    """Read a word that is given in lower case, in any case."""
    while word[0]:
        if p == end or p[0] | 32 != word[0]:  # Bit 5 makes an ASCII letter lower case.
            return NULL
        p += 1
        word += 1
    return p


cdef text_t read_slowly(text_t p, text_t end, unsigned char point, bint single,
                        double *out) noexcept nogil:
    # The C library rounds correctly, and only its decimal point depends on the locale. So it is
    # given the number as digits and an exponent, with no point.
    cdef char plain[MAX_DIGITS + 32]
    cdef int kept = 0
    cdef int64_t power = 0, exponent = 0
    cdef bint fraction = False, found = False, dropped = False
    cdef double sign = -1 if p[0] == c"-" else 1
    if p[0] == c"-" or p[0] == c"+":
        p += 1
    if after_word(p, end, "nan"):
        out[0] = NAN
        return p + 3
    if after_word(p, end, "inf"):
        out[0] = sign * INFINITY
        return p + 8 if after_word(p, end, "infinity") else p + 3

    while p < end and (is_digit(p[0]) or p[0] == point and not fraction):
        if p[0] == point:
            fraction = True
        else:
            found = True
            if fraction:
                power -= 1
            if kept == MAX_DIGITS:
                power += 1
                dropped |= p[0] != c"0"
            elif kept or p[0] != c"0":
                plain[kept] = p[0]
                kept += 1
        p += 1
    if found and p < end and p[0] | 32 == c"e":
        p = read_integer(p + 1, end, &exponent)
    if not found or p == NULL:
        return NULL
    power += max(-(1LL << 40), min(exponent, 1LL << 40))
    # One more digit stands for all that were dropped, which can only break a tie.
    snprintf(plain + kept, 32, "%de%d", <int>dropped, <int>max(-9999, min(power - 1, 9999)))
    out[0] = sign * (strtof(plain, NULL) if single else strtod(plain, NULL))
    if isinf(out[0]):
        return NULL
    return p

# Numbers from text, correctly rounded and in any locale. Each reader takes the text [p, end) and
# returns the position after the number, or NULL if none starts at p or it is out of range.
from libc.math cimport INFINITY, trunc
from libc.stdint cimport INT32_MAX, INT32_MIN, INT64_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memcpy

from ndload._core.base.intrinsics cimport multiply_high, trailing_zeros

ctypedef const unsigned char *text_t

ctypedef fused real_t:
    float
    double

ctypedef fused number_t:
    float
    double
    int32_t
    int64_t

cdef enum:
    MAX_POWER = 64

cdef double POWERS[2 * MAX_POWER + 1]  # 10**(i - MAX_POWER)
# The same powers, rounded down, as FACTORS[i] * 2**EXPONENTS[i] with a factor of 63 bits.
cdef uint64_t FACTORS[2 * MAX_POWER + 1]
cdef int64_t EXPONENTS[2 * MAX_POWER + 1]
cdef uint64_t SHIFTS[9]  # 10**i

cdef text_t after_word(text_t p, text_t end, const char *word) noexcept nogil
cdef text_t read_slowly(text_t p, text_t end, unsigned char point, bint single,
                        double *out) noexcept nogil


cdef inline bint is_digit(unsigned char c) noexcept nogil:
    return <unsigned char>(c - 48) < 10


cdef inline text_t read_digits(text_t p, text_t end, uint64_t *value) noexcept nogil:
    """Append a run of digits, which may be empty, to `value`. It wraps after 19 digits."""
    cdef uint64_t word, others, count
    # Eight bytes at a time (little-endian): a loop over digits mispredicts at each number's end.
    # This is SWAR parsing, as Lemire describes it. The xor turns digits into 0 to 9, and adding
    # 0x76 sets the top bit of every other byte. Three multiplications then join neighbouring
    # digits into pairs, fours and all eight.
    while end - p >= 8:
        memcpy(&word, p, 8)
        word ^= 0x3030303030303030ULL
        others = (word | (word + 0x7676767676767676ULL)) & 0x8080808080808080ULL
        count = trailing_zeros(others) >> 3 if others else 8
        if count == 0:
            return p
        word <<= 64 - 8 * count
        word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FFULL
        word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFFULL
        value[0] = value[0] * SHIFTS[count] + ((word * 10000 + (word >> 32)) & 0xFFFFFFFFULL)
        if others:
            return p + count
        p += 8
    while p < end and is_digit(p[0]):
        value[0] = value[0] * 10 + (p[0] - 48)
        p += 1
    return p


cdef inline text_t read_integer(text_t p, text_t end, int64_t *out) noexcept nogil:
    cdef uint64_t value = 0, negative = 0
    cdef text_t first
    if p < end and not is_digit(p[0]):
        negative = p[0] == c"-"
        p += negative | (p[0] == c"+")
    first = p
    p = read_digits(p, end, &value)
    if p == first:
        return NULL
    if p - first > 18:
        while first < p and first[0] == c"0":
            first += 1
        if p - first > 19 or value > <uint64_t>INT64_MAX + negative:
            return NULL
    out[0] = <int64_t>(0 - value if negative else value)
    return p


cdef inline text_t read_natural(text_t p, text_t end, int64_t *out) noexcept nogil:
    """Read at most 18 digits with no sign. Unlike `read_integer`, compilers inline this."""
    cdef uint64_t value = 0
    cdef text_t stop = read_digits(p, end, &value)
    if not 0 < stop - p <= 18:
        return NULL
    out[0] = <int64_t>value
    return stop


cdef inline bint scale(uint64_t digits, int64_t power, double *out) noexcept nogil:
    """Round digits * 10**power, which is not 0. Fail, once in hundreds, if that is a close call.

    This is the first step of the Eisel-Lemire algorithm: one multiplication by a tabled power.
    """
    cdef double rough = <double>digits
    cdef uint64_t bits
    memcpy(&bits, &rough, 8)
    # 1086 is a double's exponent bias, 1023, plus 63.
    cdef int64_t shift = 1086 - <int64_t>(bits >> 52)  # Moves the first bit to the top.
    # The exact product is in [product, product + 2), so it rounds as both ends do if they agree.
    cdef int64_t product = multiply_high(digits << shift, FACTORS[MAX_POWER + power])
    rough = <double>product
    memcpy(&bits, &rough, 8)
    bits += <uint64_t>(EXPONENTS[MAX_POWER + power] + 64 - shift) << 52
    memcpy(out, &bits, 8)
    return rough == <double>(product + 2)


cdef inline text_t read_real(text_t p, text_t end, unsigned char point,
                             real_t *out) noexcept nogil:
    cdef text_t start = p, first
    cdef uint64_t digits = 0, bits, negative
    cdef int64_t count, power = 0, exponent = 0
    cdef double value = 0
    cdef bint sure
    if p == end:
        return NULL
    negative = p[0] == c"-"
    p += negative | (p[0] == c"+")
    first = p
    while p < end and is_digit(p[0]):
        digits = digits * 10 + (p[0] - 48)
        p += 1
    count = p - first
    if p < end and p[0] == point:
        first = p + 1
        p = read_digits(first, end, &digits)
        power = first - p
        if count - power > 19 and count == 1 and (first - 2)[0] == c"0":  # 0.00123 has 3 digits.
            count = 0
            while count - power > 19 and first[0] == c"0":
                first += 1
                count -= 1
        count -= power
    elif 0 < count < 16 and (p == end or p[0] | 32 != c"e"):  # An integer that a double holds.
        out[0] = <real_t>(-<double><int64_t>digits if negative else <double><int64_t>digits)
        return p
    sure = 0 < count <= 19
    if p < end and p[0] | 32 == c"e":
        p = read_integer(p + 1, end, &exponent)
        sure &= p != NULL and -MAX_POWER <= exponent <= MAX_POWER
        power += exponent if sure else 0
    sure &= -MAX_POWER <= power <= MAX_POWER

    if real_t is float:
        if sure:
            # This is within 3 units in the last place of a double, so it rounds to the right
            # float unless it is that close to the midpoint of two, or is not a normal float.
            value = <double>digits * POWERS[MAX_POWER + power]
            memcpy(&bits, &value, 8)
            # A float drops a double's last 29 bits, so 2**28 in those is a midpoint; and a
            # double's biased exponents from 897 to 1149 are those of normal floats.
            sure = (bits - 0x0FFFFFF8) & 0x1FFFFFFF > 16
            sure &= (<uint64_t>((bits >> 52) - 897) < 253) | (digits == 0)
    elif sure and digits:
        sure = scale(digits, power, &value)
    if sure:
        memcpy(&bits, &value, 8)
        bits |= negative << 63  # Signs are random, and a branch on them would mispredict.
        memcpy(&value, &bits, 8)
    else:
        p = read_slowly(start, end, point, real_t is float, &value)
    out[0] = <real_t>value
    return p


cdef inline bint lost_digits(text_t p, text_t stop, unsigned char point,
                             double value) noexcept nogil:
    """Whether `value`, a float32 read from this text, changed its whole part.

    A number that is not written out down to its units, such as 1.2345678e12, is rounded already.
    """
    cdef double wide = 0
    cdef int64_t num_digits = 0
    cdef text_t q = p
    if not 2.0**24 <= abs(value) < INFINITY:
        return False
    while q < stop and q[0] | 32 != c"e" and num_digits < MAX_POWER:
        num_digits += is_digit(q[0])
        q += 1
    if abs(value) > 1.000001 * POWERS[MAX_POWER + num_digits]:  # 99...9 may have been rounded up.
        return False
    read_real(p, stop, point, &wide)
    return trunc(wide) != value and abs(trunc(wide)) > 2.0**24


cdef inline text_t read_number(text_t p, text_t end, unsigned char point,
                               number_t *out) noexcept nogil:
    cdef int64_t value = 0
    if number_t is float or number_t is double:
        return read_real(p, end, point, out)
    else:
        p = read_integer(p, end, &value)
        if p == NULL or number_t is int32_t and not INT32_MIN <= value <= INT32_MAX:
            return NULL
        if p < end and p[0] == point:  # Spreadsheets and data frames write 3 as 3.0.
            p += 1
            while p < end and p[0] == c"0":
                p += 1
        out[0] = <number_t>value
        return p

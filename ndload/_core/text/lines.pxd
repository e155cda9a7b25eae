# Scanning of text that ends in a line end, which stops each of these loops.
from ndload._core.text.numerals cimport text_t


cdef inline bint ends_line(unsigned char c) noexcept nogil:
    return c == c"\n" or c == c"\r"


cdef inline bint is_blank(unsigned char c) noexcept nogil:
    return c == c" " or c == c"\t"


cdef inline bint separates(unsigned char c, unsigned char delimiter) noexcept nogil:
    """Whether c is the delimiter, or is blank where the delimiter is 0."""
    return c == delimiter if delimiter else is_blank(c)


cdef inline text_t skip_blanks(text_t p, unsigned char delimiter) noexcept nogil:
    """Skip spaces and tabs, unless they are the delimiter."""
    while is_blank(p[0]) and p[0] != delimiter:
        p += 1
    return p


cdef inline text_t line_end(text_t p) noexcept nogil:
    while not ends_line(p[0]):
        p += 1
    return p


cdef inline bint starts_comment(text_t p) noexcept nogil:
    """Whether p is at % or #, other than in a spreadsheet's error, such as #N/A or #DIV/0!."""
    cdef text_t q = p + 1
    if p[0] != c"#":
        return p[0] == c"%"
    while c"A" <= q[0] <= c"Z" or q[0] == c"/" or q[0] == c"0":
        q += 1
    return q - p < 4 or not (q[0] == c"!" or q[0] == c"?" or p[2] == c"/")


cdef inline text_t whole_lines(bytes text) except NULL:
    """The start of `text`, which is checked to be safe for the functions above."""
    if not text.endswith((b"\n", b"\r")):
        raise ValueError("the text must end with a line end")
    return <text_t>text

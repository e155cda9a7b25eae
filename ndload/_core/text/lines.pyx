"""Finds and counts line ends: LF, CRLF or CR."""


def count_lines(bytes text not None):
    """Return the number of line ends."""
    cdef text_t p = text
    cdef Py_ssize_t size = len(text), total = 0, block, i
    cdef unsigned char count  # A one-byte sum lets the compiler take 16 bytes at a time.
    with nogil:
        while size:
            block = min(size, 240)
            count = 0
            for i in range(block):  # p[size] is the NUL that follows every bytes object.
                count += (p[i] == c"\n") | ((p[i] == c"\r") & (p[i + 1] != c"\n"))
            total += count
            p += block
            size -= block
    return total


def last_line_end(bytes text not None, bint quoted):
    """Return the length of the whole lines. With `quoted`, a field in quotes may span lines."""
    cdef text_t p = text
    cdef Py_ssize_t size = len(text), last = 0, i
    cdef bint inside = False
    if size and p[size - 1] == c"\r":  # Its LF may be still to come.
        size -= 1
    if not quoted or b'"' not in text:
        last = text.rfind(b"\n", 0, size) + 1
        return text.rfind(b"\r", last, size) + 1 or last
    with nogil:
        for i in range(size):
            if p[i] > c'"':  # Most bytes.
                continue
            if p[i] == c'"':
                # A quote opens only at the start of a field, or as the second of a pair.
                inside = not inside and (i == 0 or p[i - 1] in b',;|\t\r\n"')
            elif ends_line(p[i]) and not inside:
                last = i + 1
    return last


def is_comment(bytes line not None):
    """Return whether a line is a comment."""
    return starts_comment(skip_blanks(line, 0))  # The NUL after a bytes object ends both scans.

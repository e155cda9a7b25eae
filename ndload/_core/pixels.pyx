"""Crops, mirrors, normalises and transposes an image in one pass."""

cimport cython
from libc.stdint cimport uint8_t

ctypedef fused value_t:
    uint8_t
    float


cdef void fill(const uint8_t *pixels, Py_ssize_t row_stride, Py_ssize_t step,
               const value_t *table, value_t *out, Py_ssize_t height, Py_ssize_t width,
               Py_ssize_t channels, bint planar) noexcept nogil:
    """`step` is the signed distance to the next pixel. `table` has 256 values a channel."""
    cdef Py_ssize_t _x, y, plane = height * width
    cdef const uint8_t *pixel
    cdef value_t red, green, blue
    for y in range(height):
        pixel = pixels + y * row_stride
        if channels == 1:
            for _x in range(width):
                out[0] = table[pixel[0]]
                out += 1
                pixel += step
        elif planar:
            for _x in range(width):
                red, green, blue = table[pixel[0]], table[256 + pixel[1]], table[512 + pixel[2]]
                out[0], out[plane], out[2 * plane] = red, green, blue
                out += 1
                pixel += step
        else:
            for _x in range(width):
                red, green, blue = table[pixel[0]], table[256 + pixel[1]], table[512 + pixel[2]]
                out[0], out[1], out[2] = red, green, blue
                out += 3
                pixel += step


@cython.final
cdef class Canvas:
    """Writes images into the rows of `batch`, which is NCHW if `planar` and else NHWC.

    `table[channel, pixel]` is the value written. It has the dtype of `batch`, float32 or uint8.
    """

    cdef uint8_t[:, ::1] rows
    cdef const uint8_t[:, ::1] table
    cdef Py_ssize_t height, width, channels
    cdef bint planar, floats

    def __cinit__(self, batch, table, bint planar):
        if planar:
            _, self.channels, self.height, self.width = batch.shape
        else:
            _, self.height, self.width, self.channels = batch.shape
        self.planar, self.floats = planar, batch.dtype == "float32"
        if (self.channels not in (1, 3) or table.shape != (self.channels, 256)
                or table.dtype != batch.dtype or not (self.floats or batch.dtype == "uint8")
                or not batch.flags.c_contiguous):
            raise ValueError(f"cannot fill {batch.dtype} {batch.shape} from "
                             f"a table of {table.dtype} {table.shape}")
        self.rows = batch.reshape(len(batch), -1).view("uint8")
        self.table = table.view("uint8")

    def put(self, Py_ssize_t row, const uint8_t[:, :, ::1] image not None, Py_ssize_t top,
            Py_ssize_t left, bint mirror):
        """Write the part of an HWC `image` whose corner is at (top, left)."""
        if not (0 <= row < self.rows.shape[0] and image.shape[2] == self.channels
                and 0 <= top <= image.shape[0] - self.height
                and 0 <= left <= image.shape[1] - self.width):
            raise IndexError(f"row {row} or the crop at ({top}, {left}) is out of bounds")
        cdef const uint8_t *corner = &image[top, left + self.width - 1 if mirror else left, 0]
        cdef Py_ssize_t stride = image.shape[1] * self.channels
        cdef Py_ssize_t step = -self.channels if mirror else self.channels
        with nogil:
            if self.floats:
                fill(corner, stride, step, <const float *>&self.table[0, 0],
                     <float *>&self.rows[row, 0], self.height, self.width, self.channels,
                     self.planar)
            else:
                fill(corner, stride, step, &self.table[0, 0], &self.rows[row, 0],
                     self.height, self.width, self.channels, self.planar)

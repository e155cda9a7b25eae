"""Crops, mirrors, normalises and transposes an image in one pass."""

cimport cython
from libc.stdint cimport uint8_t, uint32_t

cdef enum:
    MOST_CROPS = 16

MAX_CROPS = MOST_CROPS

# Floats are only moved, and as integers they are stored twice as fast.
ctypedef fused value_t:
    uint8_t
    uint32_t

cdef struct Crop:
    const uint8_t *corner
    Py_ssize_t row_stride
    Py_ssize_t step  # The signed distance to the next pixel.


cdef void fill(Crop crop, const value_t *table, value_t *out, Py_ssize_t height, Py_ssize_t width,
               Py_ssize_t channels, bint planar) noexcept nogil:
    """`table` has 256 values for each channel."""
    cdef Py_ssize_t _x, y, plane = height * width
    cdef const uint8_t *pixel
    cdef value_t red, green, blue
    for y in range(height):
        pixel = crop.corner + y * crop.row_stride
        if channels == 1:
            for _x in range(width):
                out[0] = table[pixel[0]]
                out += 1
                pixel += crop.step
        elif planar:
            for _x in range(width):
                red, green, blue = table[pixel[0]], table[256 + pixel[1]], table[512 + pixel[2]]
                out[0], out[plane], out[2 * plane] = red, green, blue
                out += 1
                pixel += crop.step
        else:
            for _x in range(width):
                red, green, blue = table[pixel[0]], table[256 + pixel[1]], table[512 + pixel[2]]
                out[0], out[1], out[2] = red, green, blue
                out += 3
                pixel += crop.step


@cython.final
cdef class Canvas:
    """Writes images into the rows of `batch`, which is NCHW if `planar` and else NHWC.

    `table[channel, pixel]` is the value written. It has the dtype of `batch`, float32 or uint8.
    """

    cdef uint8_t[:, ::1] rows
    cdef const uint8_t[:, ::1] table
    cdef Py_ssize_t height, width, channels, filled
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
        size = self.height * self.width * self.channels
        self.rows = batch.reshape(len(batch), size).view("uint8")
        self.table = table.view("uint8")

    cdef Crop locate(self, const uint8_t[:, :, ::1] image, Py_ssize_t top, Py_ssize_t left,
                     bint mirror) except *:
        if image is None or not (image.shape[2] == self.channels
                                 and 0 <= top <= image.shape[0] - self.height
                                 and 0 <= left <= image.shape[1] - self.width):
            raise IndexError(f"the crop at ({top}, {left}) is not inside its image")
        return Crop(&image[top, left + self.width - 1 if mirror else left, 0],
                    image.shape[1] * self.channels, -self.channels if mirror else self.channels)

    def add(self, crops):
        """Fill the next rows from up to MAX_CROPS tuples of (HWC image, top, left, mirror)."""
        cdef Crop[MOST_CROPS] located
        cdef tuple held = tuple(crops)  # Keeps the images alive.
        cdef Py_ssize_t i, first = self.filled, count = len(held)
        if count > min(MOST_CROPS, self.rows.shape[0] - first):
            raise IndexError(f"no room for {count} images after row {first}")
        for i in range(count):
            image, top, left, mirror = <tuple?>held[i]
            located[i] = self.locate(image, top, left, mirror)
        self.filled = first + count
        with nogil:
            for i in range(count):
                if self.floats:
                    fill(located[i], <const uint32_t *>&self.table[0, 0],
                         <uint32_t *>&self.rows[first + i, 0], self.height, self.width,
                         self.channels, self.planar)
                else:
                    fill(located[i], &self.table[0, 0], &self.rows[first + i, 0], self.height,
                         self.width, self.channels, self.planar)

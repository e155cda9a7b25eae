"""Crops, mirrors, normalises and transposes an image in one pass."""

cimport cython
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy

import numpy as np

cdef enum:
    MOST_CROPS = 16
    RUN = 256  # Pixels staged at a time.

MAX_CROPS = MOST_CROPS

ctypedef fused value_t:
    uint8_t
    float

cdef struct Crop:
    const uint8_t *corner
    Py_ssize_t row_stride
    Py_ssize_t step  # The signed distance to the next pixel.


cdef inline void convert(const uint8_t *pixel, const float *table, int channel,
                         value_t *value) noexcept nogil:
    if value_t is float:
        value[0] = table[256 * channel + pixel[channel]]
    else:
        value[0] = pixel[channel]


cdef void fill(Crop crop, const float *table, value_t *out, Py_ssize_t height, Py_ssize_t width,
               Py_ssize_t channels, bint planar) noexcept nogil:
    """Any layout. Floats come from `table`, which has 256 for each channel."""
    cdef Py_ssize_t _x, y, to_channel = height * width if planar else 1
    cdef Py_ssize_t to_pixel = 1 if planar else channels
    cdef const uint8_t *pixel
    cdef value_t[3] values
    for y in range(height):
        pixel = crop.corner + y * crop.row_stride
        for _x in range(width):
            convert(pixel, table, 0, &values[0])
            if channels == 3:  # All loads come first, since the stores might alias them.
                convert(pixel, table, 1, &values[1])
                convert(pixel, table, 2, &values[2])
                out[to_channel], out[2 * to_channel] = values[1], values[2]
            out[0] = values[0]
            out += to_pixel
            pixel += crop.step


cdef void fill_planes(Crop crop, const float *means, const float *gains, float *out,
                      Py_ssize_t height, Py_ssize_t width) noexcept nogil:
    """The usual case, RGB to NCHW floats. Pixels are staged as words, which vectorises."""
    cdef int32_t[RUN] words
    cdef Py_ssize_t x, y, run, start, count, last, plane = height * width, mirrored = crop.step < 0
    cdef const uint8_t *pixel
    cdef const uint8_t *source
    cdef float *red
    cdef float *green
    cdef float *blue
    cdef float mean_r = means[0], mean_g = means[1], mean_b = means[2]
    cdef float gain_r = gains[0], gain_g = gains[1], gain_b = gains[2]
    cdef int32_t word
    for y in range(height):
        for run in range((width + RUN - 1) // RUN):
            start = run * RUN
            count = min(RUN, width - start)
            pixel = crop.corner + y * crop.row_stride + start * crop.step
            # A word is a byte longer than a pixel, so the one at the highest address is read apart.
            last = 0 if mirrored else count - 1
            for x in range(mirrored, count - 1 + mirrored):
                memcpy(&words[x], pixel + x * crop.step, 4)
            source = pixel + last * crop.step
            words[last] = source[0] | source[1] << 8 | source[2] << 16
            red = out + y * width + start
            green, blue = red + plane, red + 2 * plane
            for x in range(count):
                word = words[x]
                red[x] = (<float>(word & 255) - mean_r) * gain_r
                green[x] = (<float>(word >> 8 & 255) - mean_g) * gain_g
                blue[x] = (<float>(word >> 16 & 255) - mean_b) * gain_b


@cython.final
cdef class Canvas:
    """Writes images into the rows of `batch`, which is NCHW if `planar` and else NHWC.

    A float32 batch gets `(pixel - mean) * gain` for each channel, and a uint8 one the pixels.
    """

    cdef uint8_t[:, ::1] rows
    cdef float[3] means, gains
    cdef float[3 * 256] table
    cdef Py_ssize_t height, width, channels, filled
    cdef bint planar, floats

    def __cinit__(self, batch, means, gains, bint planar):
        cdef Py_ssize_t i
        if planar:
            _, self.channels, self.height, self.width = batch.shape
        else:
            _, self.height, self.width, self.channels = batch.shape
        self.planar, self.floats = planar, batch.dtype == np.float32
        if (self.channels not in (1, 3) or not (self.floats or batch.dtype == np.uint8)
                or not batch.flags.c_contiguous):
            raise ValueError(f"cannot fill a batch of {batch.dtype} {batch.shape}")
        for i in range(self.channels):
            self.means[i], self.gains[i] = means[i], gains[i]
        for i in range(256 * self.channels):
            self.table[i] = (<float>(i & 255) - self.means[i >> 8]) * self.gains[i >> 8]
        size = self.height * self.width * self.channels
        self.rows = batch.reshape(len(batch), size).view(np.uint8)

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
        cdef uint8_t *out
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
                out = &self.rows[first + i, 0]
                if not self.floats:
                    fill(located[i], NULL, out, self.height, self.width, self.channels, self.planar)
                elif self.planar and self.channels == 3:
                    fill_planes(located[i], self.means, self.gains, <float *>out, self.height,
                                self.width)
                else:
                    fill(located[i], self.table, <float *>out, self.height, self.width,
                         self.channels, self.planar)

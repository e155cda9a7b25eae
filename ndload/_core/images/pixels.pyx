"""Crops, mirrors, normalises and transposes an image in one pass."""

cimport cython
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy, memset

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


cdef void fill_pixels(Crop crop, const float *table, value_t *out, Py_ssize_t height,
                      Py_ssize_t width, Py_ssize_t channels) noexcept nogil:
    """Grey or NHWC. Floats come from `table`, which has 256 for each channel."""
    cdef Py_ssize_t _x, y
    cdef const uint8_t *pixel
    for y in range(height):
        pixel = crop.corner + y * crop.row_stride
        for _x in range(width):
            if value_t is float:
                out[0] = table[pixel[0]]
                if channels == 3:
                    out[1], out[2] = table[256 + pixel[1]], table[512 + pixel[2]]
            elif channels == 3:
                memcpy(out, pixel, 3)
            else:
                out[0] = pixel[0]
            out += channels
            pixel += crop.step


cdef void fill_planes(Crop crop, const float *means, const float *gains, value_t *out,
                      Py_ssize_t height, Py_ssize_t width) noexcept nogil:
    """RGB to NCHW. Pixels are staged as words, which vectorises."""
    cdef int32_t[RUN] words
    cdef Py_ssize_t x, y, run, start, count, plane = height * width
    cdef Py_ssize_t first, highest
    cdef const uint8_t *pixel
    cdef const uint8_t *source
    cdef value_t *red
    cdef value_t *green
    cdef value_t *blue
    cdef float mean_r = means[0], mean_g = means[1], mean_b = means[2]
    cdef float gain_r = gains[0], gain_g = gains[1], gain_b = gains[2]
    cdef int32_t word
    for y in range(height):
        for run in range((width + RUN - 1) // RUN):
            start = run * RUN
            count = min(RUN, width - start)
            pixel = crop.corner + y * crop.row_stride + start * crop.step
            # A word is a byte longer than a pixel, so the one at the highest address is read apart.
            if crop.step < 0:
                first, highest = 1, 0
            else:
                first, highest = 0, count - 1
            for x in range(first, first + count - 1):
                memcpy(&words[x], pixel + x * crop.step, 4)
            source = pixel + highest * crop.step
            words[highest] = source[0] | source[1] << 8 | source[2] << 16
            red = out + y * width + start
            green, blue = red + plane, red + 2 * plane
            for x in range(count):
                word = words[x]
                if value_t is float:
                    red[x] = (<float>(word & 255) - mean_r) * gain_r
                    green[x] = (<float>(word >> 8 & 255) - mean_g) * gain_g
                    blue[x] = (<float>(word >> 16 & 255) - mean_b) * gain_b
                else:
                    red[x], green[x], blue[x] = word & 255, word >> 8 & 255, word >> 16 & 255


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
        cdef Py_ssize_t i, shade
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
            for shade in range(256):
                self.table[256 * i + shade] = (<float>shade - self.means[i]) * self.gains[i]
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
                    fill(self, located[i], <float *>&self.rows[first + i, 0])
                else:
                    fill(self, located[i], &self.rows[first + i, 0])


def with_border(const uint8_t[:, :, ::1] image not None, Py_ssize_t size, uint8_t value):
    """Return an HWC image inside a border. OpenCV's call would slow small images by a tenth."""
    cdef Py_ssize_t y, height = image.shape[0], width = image.shape[1], channels = image.shape[2]
    if size < 0 or not height * width * channels:
        raise ValueError(f"cannot put a border of {size} around an image of {width}x{height}")
    result = np.empty((height + 2 * size, width + 2 * size, channels), np.uint8)
    cdef uint8_t[:, :, ::1] out = result
    memset(&out[0, 0, 0], value, out.shape[0] * out.shape[1] * channels)
    for y in range(height):
        memcpy(&out[y + size, size, 0], &image[y, 0, 0], width * channels)
    return result


cdef void fill(Canvas canvas, Crop crop, value_t *out) noexcept nogil:
    if canvas.planar and canvas.channels == 3:
        fill_planes(crop, canvas.means, canvas.gains, out, canvas.height, canvas.width)
    else:
        fill_pixels(crop, canvas.table, out, canvas.height, canvas.width, canvas.channels)

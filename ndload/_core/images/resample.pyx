"""Antialiased resizing: a separable filter that widens with the reduction, as Pillow's does.

OpenCV's filters keep their width, so they skip pixels, and Pillow's own code is slower.
"""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.math cimport ceil, fabs
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy, memset

from ndload._core.base.spans cimport address

import numpy as np

cdef enum:
    LANES = 4  # An RGB pixel is summed with the value after it, which makes one vector.


cdef inline double triangle(double x) noexcept nogil:
    return max(1 - x, 0)


cdef inline double catmull_rom(double x) noexcept nogil:
    """Keys's cubic convolution, with a = -1/2."""
    if x < 1:
        return (1.5 * x - 2.5) * x * x + 1
    if x < 2:
        return ((-0.5 * x + 2.5) * x - 4) * x + 2
    return 0


@cython.final
@cython.internal
cdef class Filter:
    """Along one axis, output i is the sum of `weights[i]` times the inputs from `starts[i]` on."""

    cdef Py_ssize_t[::1] starts
    cdef float[:, ::1] weights
    cdef Py_ssize_t taps

    def __cinit__(self, Py_ssize_t inputs, Py_ssize_t outputs, bint cubic):
        cdef double scale = <double>inputs / outputs, stretch = max(scale, 1)
        cdef double reach = 2 * stretch if cubic else stretch
        cdef double centre, distance, total
        cdef Py_ssize_t i, tap, start
        self.taps = min(<Py_ssize_t>ceil(2 * reach), inputs)
        self.starts = np.empty(outputs, np.intp)
        self.weights = np.empty((outputs, self.taps), np.float32)
        for i in range(outputs):
            centre, total = (i + 0.5) * scale, 0
            start = min(max(<Py_ssize_t>(centre - reach + 0.5), 0), inputs - self.taps)
            self.starts[i] = start
            for tap in range(self.taps):
                distance = fabs(start + tap + 0.5 - centre) / stretch
                self.weights[i, tap] = catmull_rom(distance) if cubic else triangle(distance)
                total += self.weights[i, tap]
            for tap in range(self.taps):
                self.weights[i, tap] /= total


cdef void blend_rows(const uint8_t *row, Py_ssize_t stride, const float *weights, Py_ssize_t taps,
                     float *out, Py_ssize_t size) noexcept nogil:
    """Rows are summed two at a time, which halves the passes over `out`."""
    cdef Py_ssize_t x, pair
    cdef float first, second
    if taps % 2:
        first = weights[0]
        for x in range(size):
            out[x] = first * row[x]
        row, weights = row + stride, weights + 1
    else:
        memset(out, 0, size * sizeof(float))
    for pair in range(taps // 2):
        first, second = weights[2 * pair], weights[2 * pair + 1]
        for x in range(size):
            out[x] += first * row[x] + second * row[x + stride]
        row += 2 * stride


cdef inline void blend_pixels(const float *line, Filter across, Py_ssize_t taps, float *out,
                              Py_ssize_t channels) noexcept nogil:
    """Both lines need LANES values to spare. Each sum's surplus is overwritten by the next."""
    cdef Py_ssize_t x, tap, lane
    cdef const float *pixel
    cdef const float *weights = &across.weights[0, 0]
    cdef const Py_ssize_t *starts = &across.starts[0]
    cdef float[LANES] total
    for x in range(across.starts.shape[0]):
        pixel = line + starts[x] * channels
        for lane in range(LANES):
            total[lane] = 0.5  # So that truncation rounds.
        for tap in range(taps):
            for lane in range(LANES):
                total[lane] += weights[tap] * pixel[lane]
            pixel += channels
        weights += taps
        memcpy(out + x * channels, total, sizeof(total))


cdef void to_shades(const float *line, uint8_t *out, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t x
    cdef short shade  # Any x86-64 can clamp vectors of these, but not of wider integers.
    for x in range(size):
        shade = <short><int32_t>line[x]
        out[x] = min(max(shade, <short>0), <short>255)


def resample(images, Py_ssize_t height, Py_ssize_t width, bint cubic):
    """Return HWC images, or boxes of them, at another size. The filter is linear or `cubic`."""
    cdef tuple jobs = tuple([Resampling(image, height, width, cubic) for image in images])
    cdef PyObject **items = PySequence_Fast_ITEMS(jobs)
    cdef Py_ssize_t i, count = len(jobs)
    with nogil:
        for i in range(count):
            (<Resampling>items[i]).run()
    return [(<Resampling>job).result for job in jobs]


@cython.final
@cython.internal
cdef class Resampling:
    """One image, and all that it takes to resize it without the GIL."""

    cdef const uint8_t[:, :, :] image
    cdef Filter down, across
    cdef float[::1] blended, line
    cdef object result
    cdef uint8_t *out

    def __cinit__(self, const uint8_t[:, :, :] image not None, Py_ssize_t height, Py_ssize_t width,
                  bint cubic):
        cdef Py_ssize_t rows = image.shape[0], columns = image.shape[1], channels = image.shape[2]
        if min(rows, columns, height, width) < 1 or channels not in (1, 3):
            raise ValueError(f"cannot resize {rows}x{columns}x{channels} to {height}x{width}")
        if (channels > 1 and image.strides[2] != 1) or (
            columns > 1 and image.strides[1] != channels
        ):
            raise ValueError("each row of the image must be contiguous")
        self.image = image
        self.down, self.across = Filter(rows, height, cubic), Filter(columns, width, cubic)
        self.blended = np.empty(columns * channels + LANES, np.float32)
        self.blended[columns * channels:] = 0  # `np.zeros` would hand the GIL over.
        self.line = np.empty(width * channels + LANES, np.float32)
        self.result = np.empty((height, width, channels), np.uint8)
        self.out = <uint8_t *>address(self.result)

    cdef void run(self) noexcept nogil:
        cdef Py_ssize_t y, channels = self.image.shape[2], taps = self.across.taps
        cdef Py_ssize_t size = self.across.starts.shape[0] * channels
        cdef float *blended = &self.blended[0]
        cdef float *line = &self.line[0]
        for y in range(self.down.starts.shape[0]):
            blend_rows(&self.image[self.down.starts[y], 0, 0], self.image.strides[0],
                       &self.down.weights[y, 0], self.down.taps, blended,
                       self.image.shape[1] * channels)
            # The usual widths are constants here, so that the compiler unrolls their loops.
            if taps == 2:
                blend_pixels(blended, self.across, 2, line, channels)
            elif taps == 3:
                blend_pixels(blended, self.across, 3, line, channels)
            elif taps == 4:
                blend_pixels(blended, self.across, 4, line, channels)
            else:
                blend_pixels(blended, self.across, taps, line, channels)
            to_shades(line, self.out + y * size, size)

"""Crops, pads, mirrors, normalises and transposes images in one pass."""

from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy, memset

from ndload._core.base.spans cimport address

import numpy as np

ctypedef fused value_t:
    uint8_t
    float

cdef struct Crop:
    const uint8_t *image
    Py_ssize_t rows, columns, top, left
    bint mirror

cdef struct Target:
    Py_ssize_t height, width, channels
    uint8_t border
    float *means  # for each value in a row of pixels
    float *gains
    uint8_t *line  # Each of these two has room for a word for each pixel of a row, and one more.
    int32_t *words


cdef inline value_t value_of(int32_t shade, float mean, float gain, value_t *_type) noexcept nogil:
    if value_t is float:
        return (<float>shade - mean) * gain
    else:
        return shade


cdef void stage_line(const Crop *crop, Py_ssize_t y, const Target *target) noexcept nogil:
    """Copy row `y` of a crop to `target.line`, with the border where it overhangs its image."""
    cdef Py_ssize_t channels = target.channels, row = crop.top + y
    cdef Py_ssize_t start = max(crop.left, 0), stop = min(crop.left + target.width, crop.columns)
    cdef Py_ssize_t count = stop - start if 0 <= row < crop.rows else 0
    if count < target.width:
        memset(target.line, target.border, target.width * channels)
    if count > 0:
        memcpy(target.line + (start - crop.left) * channels,
               crop.image + (row * crop.columns + start) * channels, count * channels)


cdef void write_crop(const Crop *crop, Target target, bint planar, value_t *out) noexcept nogil:
    """Each row is put in order first, so that the loops which convert it vectorise."""
    cdef Py_ssize_t x, y, channel, width = target.width, channels = target.channels
    cdef Py_ssize_t step = -channels if crop.mirror else channels
    cdef const uint8_t *first = target.line + (width - 1) * channels if crop.mirror else target.line
    cdef uint8_t *ordered = <uint8_t *>target.words
    cdef value_t *row
    cdef float mean, gain
    for y in range(target.height):
        stage_line(crop, y, &target)
        if planar and channels == 3:
            for x in range(width):
                memcpy(&target.words[x], first + x * step, 4)
            for channel in range(3):
                row = out + (channel * target.height + y) * width
                mean, gain = target.means[channel], target.gains[channel]
                for x in range(width):
                    row[x] = value_of(target.words[x] >> 8 * channel & 255, mean, gain, out)
        else:
            for x in range(width):  # The next pixel overwrites each word's surplus.
                memcpy(ordered + x * channels, first + x * step, 4)
            row = out + y * width * channels
            for x in range(width * channels):
                row[x] = value_of(ordered[x], target.means[x], target.gains[x], out)


def write_crops(value_t[:, :, :, ::1] batch not None, bint planar, crops, uint8_t border,
                means=(0, 0, 0), gains=(1, 1, 1)):
    """Fill `batch`, which is NCHW if `planar` and else NHWC, from `(image, top, left, mirror)`s.

    Where a crop overhangs its HWC image, its pixels are `border`. A float32 batch gets
    `(pixel - mean) * gain` for each channel, and a uint8 one the pixels.
    """
    cdef const uint8_t[:, :, ::1] image
    cdef tuple held = tuple(crops)  # Keeps the images alive.
    cdef Py_ssize_t i, count = len(held)
    cdef Py_ssize_t channels, height, width
    if planar:
        channels, height, width = batch.shape[1], batch.shape[2], batch.shape[3]
    else:
        height, width, channels = batch.shape[1], batch.shape[2], batch.shape[3]
    if channels not in (1, 3) or count != batch.shape[0]:
        raise ValueError(f"{count} crops cannot fill a batch of shape {np.shape(batch)}")
    cdef float[:, ::1] scratch = np.zeros((4, 3 * width + 1), np.float32)
    for i in range(channels):
        scratch[0, i], scratch[1, i] = means[i], gains[i]
    for i in range(channels, width * channels):
        scratch[0, i], scratch[1, i] = scratch[0, i - channels], scratch[1, i - channels]
    cdef Target target = Target(height, width, channels, border, &scratch[0, 0], &scratch[1, 0],
                                <uint8_t *>&scratch[2, 0], <int32_t *>&scratch[3, 0])
    storage = np.empty(count * sizeof(Crop), np.uint8)
    cdef Crop *located = <Crop *>address(storage)
    cdef int32_t top, left  # So narrow, they overflow no sum.
    for i in range(count):
        image, top, left, mirror = <tuple?>held[i]
        if image is None or image.shape[2] != channels:
            raise ValueError(f"crop {i} is not of an image with {channels} channels")
        located[i] = Crop(&image[0, 0, 0], image.shape[0], image.shape[1], top, left, mirror)
    with nogil:
        for i in range(count):
            write_crop(&located[i], target, planar, &batch[i, 0, 0, 0])

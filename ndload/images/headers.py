"""What an encoded image says about itself, read without decoding it.

JPEG and PNG are read here, so that listing and unpacking them needs no image library. Pillow reads
the rarer formats.
"""

import io
import struct
from contextlib import suppress
from typing import NamedTuple

from ndload._base.extras import require
from ndload._core.base.errors import FormatError
from ndload._core.images.jpeg import find_segment

Encoded = bytes | memoryview

MAX_PIXELS = 1 << 27
PILLOW_FORMATS = ["PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM"]
PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"  # The width and the height follow.
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
FRAMES = bytes(sorted(set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}))  # One for each way of coding.
SCAN, EXIF = 0xDA, 0xE1
FRAMES_AND_SCAN, FRAMES_AND_EXIF = FRAMES + bytes([SCAN]), FRAMES + bytes([EXIF])
TABLES = bytes([0xDB, 0xC4, 0xCC, 0xDD])  # Quantisation, two kinds of coding, and restarts.
FRAME = struct.Struct(">xHHB")  # The bits of a sample, the height, the width and the channels.
EXIF_START = b"Exif\0\0"
ORIENTATION_TAG = 0x0112


class ImageHeader(NamedTuple):
    """An image's format, and its size as stored."""

    kind: str
    height: int
    width: int
    orientation: int = 1  # Of JPEG and WebP, as EXIF numbers it: 1 is upright.
    channels: int = 3  # Of all but PNG.


def read_header(data: Encoded) -> ImageHeader:
    """Return the header of an encoded image. Raises FormatError if `data` is not one."""
    try:
        if data[:2] == JPEG_START and (header := _jpeg_header(data)):
            return header
        if data[: len(PNG_START)] == PNG_START:
            width, height = struct.unpack_from(">II", data, len(PNG_START))
            return ImageHeader("PNG", height, width)
    except struct.error:
        raise FormatError("the image is cut short in its header") from None
    pillow = require("PIL.Image", "images")
    try:
        with pillow.open(io.BytesIO(data), formats=PILLOW_FORMATS) as image:
            orientation = _orientation(image.info.get("exif", b"").removeprefix(EXIF_START))
            channels = len(image.getbands())
            return ImageHeader(image.format, image.height, image.width, orientation or 1, channels)
    except pillow.DecompressionBombError:
        raise FormatError(f"the image is above the limit of {MAX_PIXELS} pixels") from None
    except (OSError, ValueError):
        raise FormatError(
            f"the {len(data)} bytes that start with {bytes(data[:8])!r} are not an image "
            f"in any of these formats: JPEG, {', '.join(PILLOW_FORMATS)}"
        ) from None


def check_size(height: int, width: int) -> None:
    """Refuse an image that would take too much memory."""
    if height * width > MAX_PIXELS:
        raise FormatError(f"an image of {width}x{height} is above the limit of {MAX_PIXELS} pixels")


def has_every_scan(jpeg: Encoded) -> bool:
    """Whether a JPEG's scans go on to the last bit of all 64 coefficients of every channel.

    A progressive JPEG is stored in several scans, and still decodes, blurred, from the first few.
    """
    missing, end = 0, 0
    while found := find_segment(jpeg, end, FRAMES_AND_SCAN):
        marker, start, end = found
        content = jpeg[start:end]
        if marker in FRAMES and len(content) >= 6:
            missing = 64 * content[5]  # That byte is the number of channels.
        elif marker == SCAN and len(content) >= 6:
            channels, (first, last, bits) = content[0], content[-3:]
            lowest_bit = bits & 0x0F
            if lowest_bit == 0:
                missing -= channels * (last - first + 1)
    return missing <= 0


def with_bare_header(jpeg: Encoded) -> bytes:
    """Return a JPEG with no metadata or stray bytes before its first scan, and with an end mark."""
    parts: list[Encoded] = [JPEG_START]
    end = 0
    while found := find_segment(jpeg, end, TABLES + FRAMES_AND_SCAN):
        marker, start, end = found
        marker_start = start - 4  # The marker and the length take two bytes each.
        if marker == SCAN:
            parts.append(jpeg[marker_start:])
            break
        parts.append(jpeg[marker_start:end])
    return b"".join([*parts, JPEG_END])


def _jpeg_header(jpeg: Encoded) -> ImageHeader | None:
    orientation, end = None, 0
    while found := find_segment(jpeg, end, FRAMES_AND_EXIF):
        marker, start, end = found
        content = jpeg[start:end]
        if marker != EXIF:
            height, width, channels = FRAME.unpack_from(content)
            return ImageHeader("JPEG", height, width, orientation or 1, channels)
        if content[:6] == EXIF_START:
            orientation = orientation or _orientation(content[6:])
    return None


def _orientation(exif: Encoded) -> int | None:
    """Look the tag up in EXIF's first table. Pillow would warn of each fault that cameras make."""
    order = "<" if exif[:2] == b"II" else ">"
    with suppress(struct.error):
        (table,) = struct.unpack_from(order + "4xI", exif)
        (entries,) = struct.unpack_from(order + "H", exif, table)
        for entry in range(entries):  # 12 bytes each: the tag, a type, a count and the value.
            tag, value = struct.unpack_from(order + "H6xH", exif, table + 2 + 12 * entry)
            if tag == ORIENTATION_TAG and 1 <= value <= 8:
                return int(value)
    return None

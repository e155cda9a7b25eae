"""Decoding and encoding images.

simplejpeg decodes JPEG: it writes into memory of our choice, and reports damage that OpenCV paints
grey. OpenCV does the rest. Both release the GIL.
"""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ndload._base.extras import require
from ndload._core.base.errors import FormatError
from ndload._core.datasets.records import IRHeader, unpack
from ndload._core.images.resample import resample
from ndload.datasets.recordio.writer import HeaderFields, pack
from ndload.images.headers import (
    JPEG_END,
    Encoded,
    ImageHeader,
    check_size,
    has_every_scan,
    read_header,
    with_bare_header,
)

Image = NDArray[np.uint8]

Antialiased = Literal["bilinear", "bicubic"]
Shrink = Callable[[int, int], float]

# The libjpeg messages which mean that pixels are lost. Its others are about harmless oddities.
DAMAGED = "(?i)premature end|bad huffman|bad arithmetic|instead of RST"
# EXIF's orientations 5 to 8 are undone by swapping rows and columns, and these by then flipping.
# In OpenCV's terms, 1 flips left and right, 0 top and bottom, and -1 both.
TRANSPOSED = {5, 6, 7, 8}
FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


@cache
def opencv() -> Any:
    """The cv2 module."""
    return require("cv2", "images")


@cache
def _simplejpeg() -> Any:
    return require("simplejpeg", "images")


def decode(
    data: Encoded, channels: int = 3, shrink: Shrink | None = None, *, as_pillow: bool = False
) -> Image:
    """Return an image as upright HWC uint8, in RGB or grey, with OpenCV's colours or Pillow's.

    `shrink(height, width)` says by how much a JPEG of that size may be made smaller. Raises
    FormatError if `data` is not a whole image of at most MAX_PIXELS.
    """
    header = kind, height, width, orientation, _ = read_header(data)
    check_size(height, width)
    if kind == "JPEG":
        factor = 1
        if shrink:
            allowed = shrink(width, height) if orientation in TRANSPOSED else shrink(height, width)
            factor = next((each for each in (8, 4, 2) if each <= allowed), 1)  # The fast ones.
        image = _decode_jpeg(data, header, "GRAY" if channels == 1 else "RGB", factor)
        if image is not None:
            return image if orientation == 1 else np.atleast_3d(_upright(image, orientation))
    cv2 = opencv()
    # OpenCV would multiply a TIFF by its alpha, show a GIF's background, and ignore a PPM's range.
    if as_pillow and (kind in ("GIF", "PPM") or (kind == "TIFF" and header.channels == 4)):
        image = _decode_by_pillow(data, kind, "L" if channels == 1 else "RGB")
    elif as_pillow and kind == "PNG" and channels == 1:  # libpng's grey depends on a stored gamma.
        image = _imdecode(data, cv2.IMREAD_ANYCOLOR, header)
        image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image
    else:
        mode = cv2.IMREAD_GRAYSCALE if channels == 1 else cv2.IMREAD_COLOR_RGB
        image = _imdecode(data, mode, header)
    return np.atleast_3d(image)


def _decode_by_pillow(data: Encoded, kind: str, mode: str) -> Image:
    try:
        with require("PIL.Image", "images").open(io.BytesIO(data), formats=[kind]) as image:
            if image.mode == "F":
                raise ValueError("its pixels are floats")
            if image.mode == "I":  # Grey of 16 bits, which `convert` would clip.
                return np.array(image.point(lambda shade: shade / 256).convert(mode))
            return np.array(image.convert(mode))
    except (OSError, OverflowError, TypeError, ValueError) as error:
        problem = f"the {kind} image is damaged or cut short, or of a rare kind ({error})"
        raise FormatError(problem) from None


def _decode_jpeg(data: Encoded, header: ImageHeader, colours: str, factor: int = 1) -> Image | None:
    """Return the pixels as they are stored, or None if the JPEG is whole but needs OpenCV."""
    height, width = header.height, header.width
    least_height = least_width = 0  # No reduction.
    if factor > 1:
        least_height, least_width = math.ceil(height / factor), math.ceil(width / factor)
    # libjpeg-turbo writes aligned rows past the cache, which costs a small image a fifth more
    # time. Starting at an odd address avoids that.
    buffer = np.empty(height * width * 3 + 1, np.uint8)[1:]
    decode_jpeg: Callable[..., Image] = _simplejpeg().decode_jpeg
    try:
        return decode_jpeg(
            data, colours, min_height=least_height, min_width=least_width, buffer=buffer
        )
    except (ValueError, KeyError) as error:  # KeyError: an unusual subsampling.
        if not has_every_scan(data):
            raise FormatError("the image is cut short: it lacks its last scans") from None
        if "end of JPEG file" in str(error) and data[-2:] != JPEG_END:  # It may lack no more.
            return _decode_jpeg(bytes(data) + JPEG_END, header, colours, factor)
        _refuse_damage(error)
    try:  # libjpeg stops at its first complaint, so an odd header would hide damage after it.
        decode_jpeg(with_bare_header(data), colours, buffer=buffer)
    except (ValueError, KeyError) as error:
        _refuse_damage(error)
    return None


def _refuse_damage(error: Exception) -> None:
    """Raise FormatError if this complaint of libjpeg's means that pixels are lost."""
    if re.search(DAMAGED, str(error)):
        raise FormatError(f"the image is damaged or cut short ({error})") from None


def _upright(image: Image, orientation: int) -> Image:
    if orientation in TRANSPOSED:
        image = opencv().transpose(image)
    if orientation in FLIPS:
        image = opencv().flip(image, FLIPS[orientation])
    return image


def resize(image: Image, height: int, width: int, method: int | Antialiased) -> Image:
    """Resize an HWC image by one of OpenCV's interpolation methods, or one of Pillow's filters."""
    if image.shape[:2] == (height, width):
        return image
    check_size(height, width)
    if isinstance(method, str):
        return resample([image], height, width, method == "bicubic")[0]
    resized: Image = opencv().resize(image, (width, height), interpolation=method)
    return resized.reshape(height, width, -1)


def with_shorter_edge(height: int, width: int, edge: int) -> tuple[int, int]:
    """Scale a size so that its shorter edge is `edge`."""
    shorter = min(height, width)
    return height * edge // shorter, width * edge // shorter


def _imdecode(data: Encoded, flags: int, header: ImageHeader) -> Image:
    cv2 = opencv()
    # OpenCV 4.11, the last for NumPy 1, does not turn WebP images upright.
    if header.kind == "WEBP" and not flags & cv2.IMREAD_IGNORE_ORIENTATION:
        stored = _imdecode(data, flags | cv2.IMREAD_IGNORE_ORIENTATION, header)
        return _upright(stored, header.orientation)
    try:
        image: Image | None = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise FormatError(f"the {header.kind} image is damaged or cut short, or of a rare kind")
    return image


def encode_bgr(image: Image, quality: int, extension: str) -> bytes:
    """OpenCV's `imencode`. For PNG, `quality` is the compression level."""
    if not isinstance(image, np.ndarray):
        raise TypeError(f"the image must be a NumPy array, not {type(image).__name__}")
    holds_floats = extension.lower().endswith(("tif", "tiff"))
    if image.dtype.kind == "f" and image.size and 0 < image.max() <= 1 and not holds_floats:
        raise ValueError("the image has values up to 1, and would be black; scale it to 0 to 255")
    cv2, extension = opencv(), "." + extension.lstrip(".")
    options = {
        ".jpg": [cv2.IMWRITE_JPEG_QUALITY, quality],
        ".jpeg": [cv2.IMWRITE_JPEG_QUALITY, quality],
        ".png": [cv2.IMWRITE_PNG_COMPRESSION, min(quality, 9)],
        ".webp": [cv2.IMWRITE_WEBP_QUALITY, quality],
    }
    try:
        done, encoded = cv2.imencode(extension, image, options.get(extension.lower(), []))
    except cv2.error:
        done = False
    if not done:
        raise ValueError(
            f"cannot encode an array of shape {image.shape} as {extension!r}. "
            "An image has the shape (height, width, channels)"
        )
    return bytes(encoded)


def pack_img(header: HeaderFields, img: Image, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """Encode an image, and make a record of it.

    Args:
        header: An `IRHeader`, as for `pack`.
        img: An array of shape (height, width, 3) in **BGR** order, or (height, width) for grey.
        quality: From 1 to 100 for JPEG and WebP. For PNG it is the compression level, up to 9.
        img_fmt: The format's extension, such as ".jpg" or ".png".

    Returns:
        The record.

    Raises:
        TypeError: `img` is not an array, or `header` is not a header.
        ValueError: The format cannot hold the array, or its values are floats of 0 to 1.

    Examples:
        >>> import numpy as np
        >>> from ndload.recordio import IRHeader, pack_img, unpack_img
        >>> record = pack_img(IRHeader(0, 3, 42, 0), np.zeros((48, 64, 3), np.uint8))
        >>> header, bgr = unpack_img(record)
        >>> header.label, bgr.shape
        (3.0, (48, 64, 3))
    """
    return pack(header, encode_bgr(img, quality, img_fmt))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Image]:
    """Split a record into its header and its decoded image.

    Args:
        s: A record that `pack_img` made.
        iscolor: One of OpenCV's `IMREAD` flags: -1 for the pixels as they are stored, 0 for
            upright grey, 1 for upright colour, and 129 for colour that is not turned upright.

    Returns:
        The `IRHeader`, and the image in **BGR** order.

    Raises:
        FormatError: The record holds no image, or one that is damaged or too large.
    """
    header, body = unpack(memoryview(s))
    stored = kind, height, width, orientation, channels = read_header(body)
    check_size(height, width)
    # This is also the check for damage, so OpenCV gets only JPEGs that are whole.
    bgr = _decode_jpeg(body, stored, "BGR") if kind == "JPEG" else None
    if bgr is not None and channels == 3 and (iscolor == -1 or iscolor == orientation == 1):
        return header, bgr.copy()  # Aligned, as frameworks expect.
    return header, _imdecode(body, iscolor, stored)

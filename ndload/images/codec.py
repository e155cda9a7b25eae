"""Decoding and encoding images.

simplejpeg decodes JPEG: it writes into memory of our choice, and reports damage that OpenCV paints
grey. OpenCV does the rest. Both release the GIL. Pillow only reads the size of the rarer formats.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.extras import require
from ndload._core.base.errors import FormatError
from ndload._core.datasets.records import IRHeader, unpack
from ndload._core.images.image_size import image_size
from ndload.datasets.recordio.writer import pack

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Image = NDArray[np.uint8]

Encoded = bytes | memoryview

MAX_PIXELS = 1 << 27
JPEG_END = b"\xff\xd9"
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM"]
# The libjpeg messages which mean that pixels are lost. Its others are about harmless oddities.
DAMAGED = "(?i)premature end|bad huffman|bad arithmetic|instead of RST"


@cache
def opencv() -> Any:
    """The cv2 module."""
    return require("cv2", "images")


@cache
def _simplejpeg() -> Any:
    return require("simplejpeg", "images")


class Decoder:
    """Decodes images to HWC uint8, in RGB or grey. Each result may overwrite the one before.

    `shrink(height, width)` says by how much a JPEG of that size may be made smaller.
    """

    def __init__(self, channels: int, shrink: Callable[[int, int], float] | None = None) -> None:
        self._grey = channels == 1
        self._shrink = shrink
        self._scratch = np.empty(0, np.uint8)

    def decode(self, data: Encoded) -> Image:
        """Raises FormatError if `data` is not a whole image of at most MAX_PIXELS."""
        kind, height, width = identify(data)
        check_size(height, width)
        if kind == "JPEG":
            try:
                return self._decode_jpeg(data, height, width)
            except (ValueError, KeyError) as error:  # KeyError: an unusual subsampling.
                if "end of JPEG file" in str(error) and data[-2:] != JPEG_END:
                    return self.decode(bytes(data) + JPEG_END)  # Only the end mark may be missing.
                if re.search(DAMAGED, str(error)):
                    raise FormatError(f"the image is damaged or cut short ({error})") from None
        cv2 = opencv()
        mode = cv2.IMREAD_GRAYSCALE if self._grey else cv2.IMREAD_COLOR_RGB
        image = _imdecode(data, mode | cv2.IMREAD_IGNORE_ORIENTATION, kind)
        return image[:, :, None] if self._grey else image

    def _decode_jpeg(self, data: Encoded, height: int, width: int) -> Image:
        if len(self._scratch) < height * width * 3:
            # libjpeg-turbo writes aligned rows past the cache, which costs a small image a fifth
            # more time. Starting at an odd address avoids that.
            self._scratch = np.empty(height * width * 3 + 1, np.uint8)[1:]
        least = {}
        if self._shrink and (allowed := self._shrink(height, width)) >= 2:
            factor = next(each for each in (8, 4, 2) if each <= allowed)  # The fast ones.
            least = {"min_height": -(-height // factor), "min_width": -(-width // factor)}
        colours = "GRAY" if self._grey else "RGB"
        image: Image = _simplejpeg().decode_jpeg(data, colours, buffer=self._scratch, **least)
        return image


def check_size(height: int, width: int) -> None:
    """Refuse an image that would take too much memory."""
    if height * width > MAX_PIXELS:
        raise FormatError(f"an image of {width}x{height} is above the limit of {MAX_PIXELS} pixels")


def resize(image: Image, height: int, width: int, method: int) -> Image:
    """Resize an HWC image by one of OpenCV's interpolation methods."""
    if image.shape[:2] == (height, width):
        return image
    check_size(height, width)
    resized: Image = opencv().resize(image, (width, height), interpolation=method)
    return resized.reshape(height, width, -1)


def with_shorter_edge(height: int, width: int, edge: int) -> tuple[int, int]:
    """Scale a size so that its shorter edge is `edge`."""
    shorter = min(height, width)
    return height * edge // shorter, width * edge // shorter


def identify(data: Encoded) -> tuple[str, int, int]:
    """Return the format, height and width of an encoded image, without decoding it."""
    if found := image_size(data):
        return found
    pillow = require("PIL.Image", "images")
    try:
        with pillow.open(io.BytesIO(data), formats=FORMATS) as image:
            return image.format, image.height, image.width
    except pillow.DecompressionBombError:
        raise FormatError(f"the image is above the limit of {MAX_PIXELS} pixels") from None
    except (OSError, ValueError):
        raise FormatError(
            f"the {len(data)} bytes that start with {bytes(data[:8])!r} are not an image "
            f"in any of these formats: {', '.join(FORMATS)}"
        ) from None


def decode_bgr(data: Encoded, flags: int) -> Image:
    """OpenCV's `imdecode`, with the size checked first and an error in place of None."""
    kind, height, width = identify(data)
    check_size(height, width)
    return _imdecode(data, flags, kind)


def _imdecode(data: Encoded, flags: int, kind: str) -> Image:
    cv2 = opencv()
    try:
        image: Image | None = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise FormatError(f"the {kind} image is damaged or cut short")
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


def pack_img(header: Sequence[Any], img: Image, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """Return a record of `header` and an encoded image, which is given in **BGR** order."""
    return pack(header, encode_bgr(img, quality, img_fmt))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Image]:
    """Return the header and the **BGR** image of a record.

    `iscolor` is -1 for the channels as stored, 0 for grey and 1 for colour.
    """
    header, body = unpack(memoryview(s))
    return header, decode_bgr(body, iscolor)

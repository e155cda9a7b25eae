"""The headers of JPEG and PNG images. Where Pillow reads a size too, it must be the same."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image, JpegImagePlugin, PngImagePlugin

from ndload import FormatError
from ndload._core.images.image_size import image_size

WORDS = [bytes([0xFF, marker]) for marker in (0x00, 0xC0, 0xC2, 0xC4, 0xD8, 0xDA, 0xE1, 0xFF)]
READERS = {"JPEG": JpegImagePlugin.JpegImageFile, "PNG": PngImagePlugin.PngImageFile}


def seeds():
    for kind, options in ("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {}):
        file = io.BytesIO()
        Image.new("RGB", (5, 3)).save(file, kind, **options)
        yield file.getvalue()


def run(data, path):
    # An array of its own has no spare byte after it, as bytes have, to hide an overrun.
    if (found := image_size(np.frombuffer(data, np.uint8).copy())) is None:
        raise FormatError("left to the decoder")
    kind, height, width = found
    # Of several frame headers Pillow takes the last, and decoders refuse the file.
    frames = sum(
        data.count(bytes([0xFF, marker])) for marker in {*range(0xC0, 0xD0), 0xDE} - {0xC4}
    )
    with suppress(OSError, SyntaxError, ValueError):
        if frames + data.count(b"IHDR") == 1:
            assert READERS[kind](io.BytesIO(data)).size == (width, height)

"""The headers of JPEG and PNG images. Where Pillow reads a size too, it must be the same."""

import io
import warnings
from contextlib import suppress

from PIL import Image, JpegImagePlugin, PngImagePlugin

from ndload.images.headers import has_every_scan, read_header

WORDS = [bytes([0xFF, marker]) for marker in (0x00, 0xC0, 0xC2, 0xC4, 0xD8, 0xDA, 0xE1, 0xFF)]
READERS = {"JPEG": JpegImagePlugin.JpegImageFile, "PNG": PngImagePlugin.PngImageFile}


def seeds():
    exif = Image.Exif()
    exif[0x0112] = 6
    for kind, options in ("JPEG", {"exif": exif}), ("JPEG", {"progressive": True}), ("PNG", {}):
        file = io.BytesIO()
        Image.new("RGB", (5, 3)).save(file, kind, **options)
        yield file.getvalue()


def run(data, path):
    has_every_scan(data)
    kind, height, width, orientation, _ = read_header(data)
    assert 1 <= orientation <= 8
    # Of several frame headers Pillow takes the last, and decoders refuse the file.
    frames = sum(
        data.count(bytes([0xFF, marker])) for marker in {*range(0xC0, 0xD0), 0xDE} - {0xC4}
    )
    with suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        if kind in READERS and frames + data.count(b"IHDR") == 1:
            assert READERS[kind](io.BytesIO(data)).size == (width, height)

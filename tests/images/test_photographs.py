"""JPEGs as cameras and broken downloads leave them, through every way of reading one."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from ndload import FormatError, ImageRecordIter
from ndload.cli.main import main
from ndload.recordio import ImageRecords, RecordFile, pack, unpack_img

# Six patches of 16x16 pixels, so that each orientation looks different.
SHADES = np.random.default_rng(0).integers(0, 256, (2, 3, 3), np.uint8)
PATCHES = SHADES.repeat(16, axis=0).repeat(16, axis=1)
ORIENTATIONS = pytest.mark.parametrize("orientation", range(1, 9))


def photograph(orientation, kind="JPEG", byte_order="<", pixels=PATCHES, **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif.endian = byte_order
    exif[0x010F], exif[0x0112] = "a maker", orientation
    options |= {"quality": 100, "subsampling": 0, "lossless": True}
    Image.fromarray(pixels).save(file, kind, exif=exif, **options)
    return file.getvalue()


def by_pillow(data, mode="RGB"):
    return np.atleast_3d(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert(mode))


def record(data):
    return pack((0, 0, 0, 0), data)


def batched(path, shape, **settings):
    height, width, channels = shape
    it = ImageRecordIter(path, (channels, height, width), 1, layout="NHWC", **settings)
    return next(it).data[0][0]


def assert_close(image, expected):
    np.testing.assert_allclose(image.astype(float), expected, atol=4)


@ORIENTATIONS
@pytest.mark.parametrize(
    ("kind", "byte_order"), [("JPEG", "<"), ("JPEG", ">"), ("PNG", "<"), ("WEBP", "<")]
)
def test_images_are_upright_as_in_pillow(write, orientation, kind, byte_order):
    data = photograph(orientation, kind, byte_order)
    path, upright = write([record(data)]), by_pillow(data)
    assert np.array_equal(upright, by_pillow(photograph(1, kind))) == (orientation == 1)
    assert_close(ImageRecords(path)[0][0], upright)
    for expected in upright, by_pillow(data, "L"):
        assert_close(batched(path, expected.shape), expected)
    assert_close(unpack_img(record(data), 1)[1][..., ::-1], upright)
    for as_stored in -1, 129:
        assert_close(unpack_img(record(data), as_stored)[1][..., ::-1], PATCHES)


@ORIENTATIONS
def test_a_jpeg_that_is_shrunk_or_has_stray_bytes_is_upright(write, orientation):
    data = photograph(orientation)
    small = by_pillow(data)[::2, ::2]
    assert_close(batched(write([record(data)]), small.shape, resize=16, shrink_on_load=True), small)
    stray = data.replace(b"\xff\xdb", b"stray\xff\xdb", 1)
    assert_close(ImageRecords(write([record(stray)]))[0][0], by_pillow(data))


def test_a_faulty_tag_leaves_the_image_as_it_is(write):
    lost_table = photograph(6).replace(b"II*\0\x08\0", b"II*\0\xff\xff")
    for image, _ in ImageRecords(write(map(record, [photograph(0), photograph(9), lost_table]))):
        assert_close(image, PATCHES)


@ORIENTATIONS
@pytest.mark.parametrize("edge", [32, 16])
def test_pack_stores_files_untouched_or_all_upright(tmp_path, monkeypatch, orientation, edge):
    monkeypatch.chdir(tmp_path)
    data = photograph(orientation)
    Path("photos/cat").mkdir(parents=True)
    Path("photos/cat/a.jpg").write_bytes(data)
    for line in "pack photos a.rec", "unpack a.rec out", f"pack photos b.rec --resize {edge}":
        assert main(line.split()) == 0
    assert Path("out/0/0.jpg").read_bytes() == data
    stored = unpack_img(RecordFile("b.rec")[0])[1][..., ::-1]
    patch = edge // 2
    centres = stored[patch // 2 :: patch, patch // 2 :: patch]
    np.testing.assert_allclose(centres.astype(float), by_pillow(data)[8::16, 8::16], atol=12)


@pytest.mark.parametrize("pixels", [PATCHES, PATCHES[:, :, 0]])
def test_a_progressive_jpeg_cut_anywhere_raises(write, pixels):
    data = photograph(1, pixels=pixels, progressive=True, restart_marker_blocks=2)
    first_scan = data.index(b"\xff\xda")
    images = ImageRecords(write([record(data[:cut]) for cut in range(first_scan, len(data) - 2)]))
    for sample in range(len(images)):
        with pytest.raises(FormatError, match="cut short"):
            images[sample]
    for whole, _ in ImageRecords(write([record(data), record(data[:-2]), record(data + b"more")])):
        assert_close(whole, by_pillow(data))


@pytest.mark.parametrize(
    "usual, odd", [(b"\xff\xdb", b"stray\xff\xdb"), (b"JFIF\0\x01", b"JFIF\0\x03")]
)
def test_an_odd_header_does_not_hide_lost_pixels(write, usual, odd):
    noise = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
    whole = photograph(1, pixels=noise).replace(usual, odd, 1)
    assert odd in whole
    half = whole[: len(whole) // 2]
    images = ImageRecords(write(map(record, [whole, half, half + b"\xff\xd9"])))
    assert_close(images[0][0], by_pillow(whole))
    for sample in 1, 2:
        with pytest.raises(FormatError, match="cut short"):
            images[sample]


def test_every_reader_refuses_a_jpeg_cut_between_scans(write, tmp_path, capsys):
    data = photograph(1, progressive=True)
    (tmp_path / "photos/cat").mkdir(parents=True)
    for scan in list(re.finditer(b"\xff\xda", data))[1:]:
        cut = data[: scan.start()]
        with pytest.raises(OSError, match="truncated"):
            by_pillow(cut)
        path = write([record(cut)])
        with pytest.raises(FormatError, match=r"key 0, .*cut short"):
            batched(path, (8, 8, 3))
        with pytest.raises(FormatError, match="cut short"):
            unpack_img(record(cut))
        (tmp_path / "photos/cat/a.jpg").write_bytes(cut)
        assert main(["check", str(path)]) == 1
        assert main(["pack", str(tmp_path / "photos"), str(tmp_path / "new.rec")]) == 1
        assert capsys.readouterr().err.count("cut short") == 2

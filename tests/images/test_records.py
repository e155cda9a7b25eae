import io
import pickle
import shutil
import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from ndload import FormatError
from ndload.recordio import ImageRecords, RecordFile, pack, pack_img, unpack_img


def test_pixels_are_mxnets(files):
    records, images = RecordFile(files / "images.rec"), ImageRecords(files / "images.rec")
    expected = np.load(files / "images.rec.expected.npz")
    for i, (image, label) in enumerate(images):
        bgr = expected[f"k{i}"]
        assert np.array_equal(unpack_img(records[i])[1], bgr)
        rgb = np.dstack([bgr] * 3) if bgr.ndim == 2 else bgr[..., 2::-1]
        assert np.array_equal(image, rgb)
        assert (label, label.dtype) == (i, np.float32)
    assert (i, images.num_classes, images.is_faces) == (4, 5, False)


def test_pack_img_takes_bgr(write, picture):
    bgr = picture()
    record = pack_img((0, 1, 2, 3), bgr, img_fmt=".png")
    assert np.array_equal(Image.open(io.BytesIO(record[24:])), bgr[..., ::-1])
    assert unpack_img(record, 0)[1].shape == (8, 8)
    assert len(pack_img((0, 1, 2, 3), bgr, 10)) < len(pack_img((0, 1, 2, 3), bgr))
    with pytest.raises(ValueError, match="cannot encode"):
        pack_img((0, 1, 2, 3), bgr, img_fmt=".txt")


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        ("RGB", "JPEG", {"progressive": True}),
        ("CMYK", "JPEG", {}),
        ("P", "PNG", {}),
        ("RGB", "WEBP", {"lossless": True}),
        ("RGB", "BMP", {}),
        ("RGB", "TIFF", {}),
    ],
)
def test_other_formats_agree_with_pillow(write, picture, mode, kind, options):
    file = io.BytesIO()
    Image.fromarray(picture(9, 14)).convert(mode).save(file, kind, **options)
    image, _ = ImageRecords(write([pack((0, 0, 0, 0), file.getvalue())]))[0]
    assert np.abs(image.astype(int) - np.array(Image.open(file).convert("RGB"))).max() <= 2


def test_harmless_oddities_in_a_jpeg(write, picture, encode):
    jpeg = encode(picture(32, 32), ".jpg")
    forms = jpeg, jpeg[:-2], jpeg + b"more", jpeg[:-2] + bytes(50) + jpeg[-2:]
    forms += (jpeg[:20] + b"\xff\xff" + jpeg[20:],)
    images = [image for image, _ in ImageRecords(write([pack((0, 0, 0, 0), f) for f in forms]))]
    assert all(np.array_equal(image, images[0]) for image in images[1:])


def test_bad_images_are_named(write, picture, encode):
    jpeg, png = encode(picture(32, 32), ".jpg"), encode(picture(32, 32))
    frame = jpeg.index(b"\xff\xc0") + 5
    cases = [
        (b"", "not an image"),
        (b"<html>", "not an image"),
        (jpeg[:100], "not an image"),
        (jpeg[:1000], "cut short"),
        (jpeg[:900] + b"\xff\xd3" + jpeg[902:], "damaged"),
        (png[:1000], "cut short"),
        (jpeg[:frame] + struct.pack(">HH", 60000, 50000) + jpeg[frame + 4 :], "50000x60000.*limit"),
        (png[:16] + struct.pack(">II", 2**31, 2**31) + png[24:], "limit"),
    ]
    images = ImageRecords(write({10 + i: pack((0, 0, 0, 0), c[0]) for i, c in enumerate(cases)}))
    for i, (_, reason) in enumerate(cases):
        place = f"data.rec: key {10 + i}, offset {images.records.offsets[i]}"
        with pytest.raises(FormatError, match=f"{place}: .*{reason}"):
            images[i]
        for flags in -1, 0, 1, 129:  # OpenCV alone would paint a JPEG's damage grey.
            with pytest.raises(FormatError, match=reason):
                unpack_img(images.records[i], flags)


@pytest.mark.parametrize("flags", [-1, 0, 1, 129, 17])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_unpack_img_gives_opencvs_pixels(picture, mode, flags):
    Image.fromarray(picture(21, 34)).convert(mode).save(file := io.BytesIO(), "JPEG")
    expected = cv2.imdecode(np.frombuffer(file.getvalue(), np.uint8), flags)
    assert np.array_equal(unpack_img(pack((0, 0, 0, 0), file.getvalue()), flags)[1], expected)


@pytest.mark.parametrize("indexed", [True, False])
def test_faces(files, manifest, tmp_path, indexed):
    path = files / "faces.rec" if indexed else shutil.copy(files / "faces.rec", tmp_path)
    faces = pickle.loads(pickle.dumps(ImageRecords(path)))
    expected = np.load(files / "faces.rec.expected.npz")
    assert (len(faces), faces.num_classes, faces.is_faces) == (5, 2, True)
    for (image, label), record in zip(faces, manifest("faces")[:5], strict=True):
        assert np.array_equal(image, expected[f"k{record['key']}"][..., ::-1])
        assert (label, label.dtype) == (np.ravel(record["label"])[0], np.int64)


@pytest.mark.parametrize("identities", [0, 1, 20])
@pytest.mark.parametrize("end", [2**24 + 1, 2**24 + 3, 2**25 + 2, 2**26 + 3, 2**26 + 4, 2**26 + 5])
def test_faces_past_the_integers_of_float32(write, picture, encode, end, identities):
    """Only the keys around the end of the images are written: the others take no part."""
    body, first = encode(picture(2, 2)), end - 20
    records = {0: pack((0, [float(end), float(end + identities)], 0, 0), b"")}
    for key in range(first, end):
        records[key] = pack((0, [(key - first) * identities // 20, 0.5], key, 0), body)
    for i in range(identities):
        span = [float(first + 20 // identities * j) for j in (i, i + 1)]
        records[end + i] = pack((0, span, end + i, 0), b"")
    faces = ImageRecords(write(records))
    assert [label for _, label in faces] == [i * identities // 20 for i in range(20)]
    assert faces.num_classes == max(identities, 1)


def test_identities_that_skip_numbers(write, picture, encode):
    records = [pack((0, [4, 7], 0, 0), b"")]
    records += [pack((0, label, 0, 0), encode(picture())) for label in (3, 90, 5)]
    records += [pack((0, [key, key + 1], 0, 0), b"") for key in (1, 2, 3)]
    assert ImageRecords(write(records)).num_classes == 91


def test_vector_labels_are_not_taken_for_faces(write_images, picture):
    labels = [[3, 4], [1, 2], [2, 3], [1, 3]]
    images = ImageRecords(write_images([picture()] * 4, labels))
    assert [label.tolist() for _, label in images] == labels
    assert (images.is_faces, images.num_classes) == (False, None)


def test_transform_and_label_dtype(write_images, picture):
    path = write_images([picture(3, 5)] * 2, [7, 0.5])
    images = ImageRecords(path, transform=np.shape, label_dtype="int64")
    assert images[0] == ((3, 5, 3), 7)
    assert images[0][1].dtype == np.int64
    with pytest.raises(FormatError, match=r"key 1, .*0\.5"):
        images[-1]
    assert images.num_classes is None


def test_an_image_scaled_to_one_is_not_stored_as_black():
    with pytest.raises(ValueError, match="scale it"):
        pack_img((0, 0, 0, 0), np.full((8, 8, 3), 0.5))
    record = pack_img((0, 0, 0, 0), np.full((8, 8, 3), 200.0), img_fmt=".png")
    assert (unpack_img(record)[1] == 200).all()

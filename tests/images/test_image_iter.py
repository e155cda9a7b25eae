import io
import pickle

import numpy as np
import pytest

import ndload
from ndload._core.images.resample import resample
from ndload.images import colour
from ndload.testing import check_iterator

pytest.importorskip("simplejpeg")
from PIL import Image, ImageEnhance, ImageOps, PngImagePlugin

PIXELS = {"dtype": "uint8", "layout": "NHWC"}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def encoded(pixels, format="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def only_image(image, shape, **options):
    return next(ndload.ImageIter([image], None, shape, **options))["data"][0]


def gap(ours, theirs):
    return np.abs(np.asarray(ours, int) - np.asarray(theirs, int))


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("filter", [Image.BILINEAR, Image.BICUBIC])
def test_resizing_is_within_two_shades_of_pillow(mode, filter):
    rng = np.random.default_rng(0)
    for _ in range(200):
        rows, columns, height, width = (2 ** rng.uniform(0, 8, 4)).astype(int).tolist()
        # Mid-tones, since Pillow clips the cubic filter's overshoot between its two passes too.
        whole = Image.fromarray(noise(rows + 3, columns + 3) // 2 + 64).convert(mode)
        (ours,) = resample(
            [np.atleast_3d(whole)[1:-2, 2:-1]], height, width, filter == Image.BICUBIC
        )
        theirs = whole.crop((2, 1, columns + 2, rows + 1)).resize((width, height), filter)
        assert gap(ours, np.atleast_3d(theirs)).max() <= 2


def test_a_cubic_overshoot_is_clipped():
    edge = np.repeat(np.uint8([0, 255]), 4).reshape(1, 8, 1)
    theirs = Image.fromarray(edge[:, :, 0]).resize((40, 1), Image.BICUBIC)
    assert gap(resample([edge], 1, 40, True)[0][:, :, 0], theirs).max() <= 1


def test_evaluation_is_a_resize_a_centre_crop_and_torchvisions_normalisation():
    photo = encoded(noise(300, 405), "JPEG")
    ours = only_image(photo, (3, 56, 55), resize=64, mean=MEAN, std=STD)
    small = Image.open(io.BytesIO(photo)).resize((86, 64), Image.BILINEAR)
    theirs = np.array(small.crop((16, 4, 71, 60))) / 255  # 15.5 is rounded to 16.
    assert np.abs(ours.transpose(1, 2, 0) * STD + MEAN - theirs).max() < 1.5 / 255


@pytest.mark.parametrize(
    ("options", "value"),
    [({}, 51), ({"scale": 1 / 255}, 0.2), ({"mean": 0.5, "std": 0.5}, -0.6),
     ({"mean": 1, "std": 10, "scale": 1}, 5), ({"mean": 0.1, "scale": 1 / 255}, 0.1)],
)  # fmt: skip
def test_values(options, value):
    image = encoded(np.full((4, 4, 3), 51, np.uint8))
    np.testing.assert_allclose(only_image(image, (3, 4, 4), **options), value, 1e-5)


def test_photographs_are_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = encoded(noise(16, 24), "JPEG", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(photo)))
    assert gap(only_image(photo, (3, 24, 16), **PIXELS), upright).max() <= 2


@pytest.mark.parametrize("factor", [0.3, 1.4])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (colour._brighten, ImageEnhance.Brightness),
        (colour._add_contrast, ImageEnhance.Contrast),
        (colour._saturate, ImageEnhance.Color),
    ],
)
def test_each_change_of_colour_is_pillows(ours, theirs, factor):
    pixels = noise(20, 30) // np.uint8([1, 2, 3])
    assert gap(ours(pixels, factor - 1), theirs(Image.fromarray(pixels)).enhance(factor)).max() <= 2


def test_a_third_of_a_turn_of_hue_moves_each_channel_to_the_next():
    pixels = noise(20, 30)
    assert gap(colour._turn_hue(pixels, 1 / 3), np.roll(pixels, 1, axis=2)).mean() < 2


@pytest.mark.parametrize("channels", [1, 3])
def test_jitter_spans_its_range(channels):
    grey = [encoded(np.full((4, 4, 3), 100, np.uint8))] * 500
    it = ndload.ImageIter(grey, None, (channels, 4, 4), 500, color_jitter=(0.4, 0.4, 0.4, 0.1))
    shades = next(it)["data"].mean(axis=(1, 2, 3))
    assert np.quantile(shades, [0, 0.5, 1]) == pytest.approx([60, 100, 140], abs=4)


def test_the_transform_gets_the_mirrored_crop_and_a_seeded_generator():
    images = [encoded(noise(20, 30, seed)) for seed in range(20)]

    def batch(**options):
        crops = {"rand_crop": True, "rand_mirror": True, **PIXELS}
        return next(ndload.ImageIter(images, None, (3, 8, 9), 20, **crops, **options))["data"]

    def shift(image, rng):
        return image + rng.integers(256, dtype=np.uint8)

    assert np.array_equal(batch(transform=lambda image: image[::-1]), batch()[:, ::-1])
    assert np.array_equal(batch(transform=shift), batch(transform=shift))
    assert not np.array_equal(batch(transform=shift), batch())
    with pytest.raises(ValueError, match="must keep the shape"):
        batch(transform=lambda image: image[1:])


def test_class_labels_become_int64_and_others_stay():
    labels = {"class": np.uint8([1, 2]), "age": np.float32([1.5, 2]), "caption": ["a", "b"]}
    it = ndload.ImageIter([encoded(noise(4, 4), "BMP")] * 2, labels, (3, 4, 4), 2)
    batch = next(it)
    assert (batch["class"].dtype, batch["age"].dtype) == (np.int64, np.float32)
    assert list(batch["caption"]) == ["a", "b"]
    assert [desc.name for desc in it.provide_label] == list(labels)


def test_the_promises_hold():
    images = [encoded(noise(50, 60, seed), "JPEG") for seed in range(21)]
    settings = {"shuffle": True, "random_resized_crop": True, "color_jitter": 0.4}

    def make(**options):
        return ndload.ImageIter(images, np.arange(21), (3, 8, 8), 4, **settings, **options)

    check_iterator(make)
    assert np.array_equal(next(pickle.loads(pickle.dumps(make())))["data"], next(make())["data"])


def test_a_damaged_image_in_a_hugging_face_column_is_named_or_skipped(tmp_path):
    datasets = pytest.importorskip("datasets")
    pixels = [noise(6, 6, seed) for seed in range(9)]
    files = [encoded(each) for each in pixels]
    files[4] = files[4][:60]
    stored = datasets.Dataset.from_dict({"image": files, "label": range(9)})
    stored.cast_column("image", datasets.Image()).save_to_disk(tmp_path / "set")
    data = ndload.open_dataset(tmp_path / "set").select(slice(1, None))

    def make(**options):
        return ndload.ImageIter(data["image"], data["label"], (3, 6, 6), 8, **PIXELS, **options)

    with pytest.raises(ndload.FormatError, match=r"sample 3 \(.*\.arrow: column 'image', row 4\)"):
        next(make())
    batch = next(it := make(on_error="skip"))
    assert list(it.skipped) == [3] and batch.pad == 1
    assert np.array_equal(batch.data[0], np.array(pixels)[batch.label[0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": (123.7, 116.3, 103.5)}, "pass scale=1"),
        ({"mean": (0.5, 0.5)}, "mean must be a number, or 3"),
        ({"std": 0}, "std must not be 0"),
        ({"mean": 0.5, "dtype": "uint8"}, "uint8 cannot hold"),
        ({"crop_area": (0.5, 1)}, "need random_resized_crop"),
        ({"crop_area": (0.5, 2), "random_resized_crop": True}, "crop_area must be"),
        ({"color_jitter": (0, 0, 0, 0.6)}, "hue at most"),
        ({"interpolation": "nearest"}, "interpolation"),
        ({"label": [1, 2]}, "has 1 samples but"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ndload.ImageIter([encoded(noise(4, 4))], **options)


@pytest.mark.parametrize("column", [["a.jpg"], np.zeros((1, 4, 4, 3), np.uint8)])
def test_paths_and_pixels_are_not_encoded_images(column):
    with pytest.raises(ndload.FormatError, match=r"sample 0 is .*, not the bytes of an image"):
        next(ndload.ImageIter(column))


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_neither_alpha_nor_a_stored_gamma_changes_the_colours(mode):
    colours, gamma, exif = noise(6, 9), PngImagePlugin.PngInfo(), Image.Exif()
    gamma.add(b"sRGB", b"\0")
    exif[0x0112] = 6  # On its side.
    pixels = np.dstack([colours, noise(6, 9, 1)[..., 0]])
    expected = np.rot90(np.atleast_3d(Image.fromarray(colours).convert(mode)), -1)
    for image in encoded(pixels, pnginfo=gamma, exif=exif), encoded(pixels, "TIFF", exif=exif):
        assert gap(only_image(image, (len(mode), 9, 6), **PIXELS), expected).max() <= 1
        with pytest.raises(ndload.FormatError, match="sample 0"):
            only_image(image[:-40], (len(mode), 9, 6))


def test_the_transparent_pixels_of_a_gif_keep_their_colour():
    places, palette = noise(6, 9)[..., 0] % 3, noise(1, 3, 1)[0]
    image, file = Image.fromarray(places), io.BytesIO()
    image.putpalette(palette.tobytes())
    image.save(file, "GIF", transparency=1)
    assert np.array_equal(only_image(file.getvalue(), (3, 6, 9), **PIXELS), palette[places])
    with pytest.raises(ndload.FormatError, match="sample 0"):
        only_image(file.getvalue()[:-10], (3, 6, 9))


@pytest.mark.parametrize(("magic", "channels"), [(b"P5", 1), (b"P6", 3)])
@pytest.mark.parametrize(("most", "dtype"), [(15, "u1"), (1023, ">u2"), (65535, ">u2")])
def test_a_ppm_is_scaled_by_the_maximum_that_it_states(magic, channels, most, dtype):
    shades = np.random.default_rng(0).integers(most + 1, size=(6, 9, channels))
    image = b"%s 9 6 %d\n" % (magic, most) + shades.astype(dtype).tobytes()
    assert abs(only_image(image, (channels, 6, 9), **PIXELS) - shades * 255 / most).max() < 1.01

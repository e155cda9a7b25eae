import json
import pickle
import threading
from collections import Counter

import cv2
import numpy as np
import pytest

from ndload import FormatError, ImageRecordIter
from ndload.recordio import pack
from ndload.testing import check_iterator

PLAIN = {"dtype": "uint8", "layout": "NHWC"}


def pixels(path, size, **settings):
    """A whole epoch, as NHWC uint8."""
    it = ImageRecordIter(path, (3, *size), 50, **PLAIN, **settings)
    return np.concatenate([batch.data[0] for batch in it])


def coordinates(height, width):
    """An image whose red is its row and whose green is its column."""
    return np.dstack([*np.indices((height, width)), np.zeros((height, width))]).astype(np.uint8)


def test_mxnets_traces(golden, monkeypatch):
    monkeypatch.chdir(golden)
    for case in json.loads((golden / "traces" / "image_record_iter.json").read_text()):
        it = ImageRecordIter(**{"round_batch": True} | case["args"])
        for desc, expected in zip(
            it.provide_data + it.provide_label,
            case["provide_data"] + case["provide_label"],
            strict=True,
        ):
            assert (desc.name, list(desc.shape)) == (expected["name"], expected["shape"])
        for batch, expected in zip(it, case["epochs"][0], strict=True):
            np.testing.assert_allclose(batch.data, expected["data"], rtol=1e-6, atol=1e-6)
            assert (batch.label[0].tolist(), batch.pad) == (expected["label"][0], expected["pad"])


def test_the_promises(write_images, picture):
    path = write_images([picture(9 + i % 3, 12, i) for i in range(11)], extension=".jpg")
    random = {"shuffle": True, "rand_mirror": True, "random_resized_crop": True}
    check_iterator(lambda **options: ImageRecordIter(path, (3, 4, 5), 3, **random, **options))


def test_the_last_batch_and_the_ids(files):
    short = list(ImageRecordIter(files / "images.rec", (3, 4, 4), 3, round_batch=False))
    assert [(batch.index.tolist(), batch.ids.tolist(), batch.pad) for batch in short] == [
        ([0, 1, 2], [100, 101, 102], 0),
        ([3, 4], [103, 104], 0),
    ]
    *_, last = ImageRecordIter(files / "images.rec", (3, 4, 4), 3, round_batch=True)
    assert last.pad == 1
    assert np.array_equal(last.data[0], [*short[1].data[0], short[0].data[0][0]])


def test_the_shuffle_spans_the_file(write_images, picture):
    it = ImageRecordIter(write_images([picture(1, 1)] * 500), (3, 1, 1), 50, shuffle=True)
    batches = [batch.label[0] for batch in it]
    assert sorted(np.concatenate(batches)) == list(range(500))
    assert all(np.ptp(batch) > 400 for batch in batches)


@pytest.mark.parametrize("extension", [".png", ".jpg"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mirror", [False, True])
def test_values(write_images, picture, encode, extension, layout, channels, mirror):
    images = [picture(9 + i % 2, 13, i) for i in range(40)]  # More than one group of the canvas.
    means, stds = np.array([10, 20, 30]), np.array([2, 3, 4])
    settings = dict(zip(["mean_r", "mean_g", "mean_b"], means, strict=True))
    settings |= dict(zip(["std_r", "std_g", "std_b"], stds, strict=True))
    path = write_images(images, extension=extension)
    it = ImageRecordIter(
        path, (channels, 6, 7), 40, layout=layout, mirror=mirror, scale=0.5, **settings
    )
    (batch,) = it
    assert (batch.provide_data, batch.provide_label) == (it.provide_data, it.provide_label)
    got = batch.data[0].transpose(0, 2, 3, 1) if layout == "NCHW" else batch.data[0]
    for row, image in zip(got, images, strict=True):
        decoded = cv2.imdecode(np.frombuffer(encode(image, extension), np.uint8), channels // 3)
        top = (len(image) - 6) // 2
        crop = np.atleast_3d(decoded)[top : top + 6, 3:10, ::-1][:, :: -1 if mirror else 1]
        np.testing.assert_allclose(row, (crop - means[:channels]) / stds[:channels] / 2, 1e-6)


def test_resize_then_centre(write_images, picture):
    wide, tall = picture(20, 31), picture(45, 15)
    got = pixels(write_images([wide, tall]), (8, 8), resize=10)
    assert np.array_equal(got[0], cv2.resize(wide, (15, 10))[1:9, 3:11])
    assert np.array_equal(got[1], cv2.resize(tall, (10, 30))[11:19, 1:9])
    got = pixels(write_images([tall]), (8, 8), resize=10, inter_method=9)
    assert np.array_equal(got[0], cv2.resize(tall, (10, 30), interpolation=3)[11:19, 1:9])


def test_small_images_are_enlarged(write_images, picture):
    image = picture(4, 6)
    assert np.array_equal(
        pixels(write_images([image]), (8, 8))[0], cv2.resize(image, (12, 8))[:, 2:10]
    )


def test_pad(write_images, picture):
    got = pixels(write_images([picture(4, 4)]), (8, 8), pad=2, fill_value=9)[0]
    assert np.array_equal(got, np.pad(picture(4, 4), [(2, 2), (2, 2), (0, 0)], constant_values=9))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    "crop", [{"rand_crop": True}, {"random_resized_crop": True}, {"data_shape": (14, 15)}]
)
def test_pad_is_a_border_stored_with_the_image(write_images, picture, channels, layout, crop):
    images = [picture(3, 4, seed) for seed in range(60)]
    bordered = [np.pad(image, [(4, 4), (4, 4), (0, 0)], constant_values=9) for image in images]
    settings = crop | {"data_shape": (channels, *crop.get("data_shape", (3, 3))), "layout": layout}
    settings |= {"batch_size": 60, "rand_mirror": True, "mean_r": 2, "std_g": 4}
    ours = next(ImageRecordIter(write_images(images), pad=4, fill_value=9, **settings))
    assert np.array_equal(ours.data, next(ImageRecordIter(write_images(bordered), **settings)).data)


def test_a_batch_may_span_many_reads(write, picture, encode, monkeypatch):
    monkeypatch.setattr("ndload.datasets.recordio.file.READ_BYTES", 1000)
    images = [picture(size, size, size) for size in (2, 3, 40, 4, 12, 13, 14, 2)]
    records = [pack((0, 0, 0, 0), encode(image)) for image in images]
    centres = [image[(len(image) - 2) // 2 :, (len(image) - 2) // 2 :][:2, :2] for image in images]
    assert np.array_equal(pixels(write(records), (2, 2)), centres)
    with pytest.raises(FormatError, match=r"key 2, .*not made by `pack`"):
        pixels(write([*records[:2], b"short", *records]), (2, 2))


def test_random_crops_and_mirrors_are_uniform_and_independent(write_images):
    path = write_images([coordinates(4, 5)] * 1200)
    crops = pixels(path, (3, 3), rand_crop=True, rand_mirror=True)
    counts = Counter((c[0, 0, 0], c[0, 1, 1], c[0, 0, 1] > c[0, 1, 1]) for c in crops)
    assert len(counts) == 2 * 3 * 2
    assert sum((count - 100) ** 2 / 100 for count in counts.values()) < 31.3  # p = 0.001
    for other in {"seed": 1}, {"seed_aug": 1}:
        assert (pixels(path, (3, 3), rand_crop=True, rand_mirror=True, **other) != crops).any()


def test_random_resized_crops_cover_their_ranges(write_images):
    path = write_images([coordinates(100, 100)] * 300)
    ranges = {"min_random_area": 0.1, "max_random_area": 0.4}
    ranges |= {"min_aspect_ratio": 1, "max_aspect_ratio": 2}
    crops = pixels(path, (100, 100), random_resized_crop=True, inter_method=0, **ranges)
    height, width = np.ptp(crops[..., :2], axis=(1, 2)).T + 1.0
    for values, low, high in (height * width / 100**2, 0.1, 0.4), (width / height, 1, 2):
        np.testing.assert_allclose([values.min(), values.max()], [low, high], rtol=0.06)
    assert (crops[..., :2].min(), crops[..., :2].max()) == (0, 99)


def test_a_box_that_never_fits_is_the_centre(write_images):
    path = write_images([coordinates(3, 200)])
    (crop,) = pixels(path, (3, 4), random_resized_crop=True, min_random_area=0.9)
    assert crop[0, :, 1].tolist() == [98, 99, 100, 101]


@pytest.mark.parametrize("settings", [{"resize": 20}, {"random_resized_crop": True}])
def test_shrink_on_load(write_images, settings):
    path = write_images([coordinates(200, 250)] * 2, extension=".jpg")
    settings = settings | ({} if "resize" in settings else {"min_random_area": 1})
    exact, shrunk = (pixels(path, (16, 16), shrink_on_load=on, **settings) for on in (False, True))
    assert 0 < np.abs(exact.astype(int) - shrunk).mean() < 3


def test_transform(write_images, picture):
    images, seen, threads = [picture(6, 4, i) for i in range(5)], [], set()
    reused = np.empty((4, 6, 3), np.uint8)

    def turn(image):
        seen.append(image)
        threads.add(threading.current_thread())
        reused[:] = np.rot90(image)
        return reused

    path = write_images(images)
    assert np.array_equal(pixels(path, (4, 6), transform=turn), np.rot90(images, axes=(1, 2)))
    assert np.array_equal(seen, images)
    assert threads == {threading.current_thread()}
    with pytest.raises(ValueError, match="must return a uint8") as caught:
        pixels(path, (4, 4), transform=lambda image: image / 255)
    assert "key 0, offset 0" in caught.value.__notes__[0]


def noise(image, rng):
    return rng.integers(0, 256, image.shape, np.uint8)


def test_a_transforms_rng_follows_the_seed(files):
    it = ImageRecordIter(files / "uniform.rec", (3, 4, 4), 5, transform=noise)
    copy = pickle.loads(pickle.dumps(it))
    (first,), (second,), (again,) = list(it), list(it), list(copy)
    assert np.array_equal(first.data, again.data)
    assert not np.array_equal(first.data, second.data)
    assert len(np.unique(first.data[0], axis=0)) == 5


def test_labels(files, write_images, picture, tmp_path):
    (batch,) = ImageRecordIter(files / "faces.rec", (3, 8, 8), 9)
    assert (batch.label[0].tolist(), batch.label[0].dtype) == ([0, 0, 1, 1, 1], np.int64)
    path = write_images([picture()] * 3, [[1, 2], [3, 4], [5, 6, 7]])
    it = ImageRecordIter(path, (3, 8, 8), 2, label_name="box")
    assert next(it)["box"].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(FormatError, match=r"key 2, .* has 3 values, but label_width is 2"):
        next(it)
    listing = tmp_path / "other.lst"
    listing.write_text(f"1\t{2**24 + 1}\tb.png\n0\t5\ta.png\n")
    it = ImageRecordIter(path, (3, 8, 8), 2, path_imglist=listing, label_dtype="int64")
    assert next(it).label[0].tolist() == [5, 2**24 + 1]
    with pytest.raises(FormatError, match=r"id 2 is not in .*other\.lst"):
        next(it)
    with pytest.raises(FormatError, match="label_dtype"):
        next(ImageRecordIter(path, (3, 8, 8), 2, path_imglist=listing))


def test_a_list_with_labels_of_different_lengths_needs_a_width(write_images, picture, tmp_path):
    path, listing = write_images([picture()] * 2, [0, 0]), tmp_path / "other.lst"
    listing.write_text("1\t1\t2\t3\tb.png\n0\t4\t5\ta.png\n")
    it = ImageRecordIter(path, (3, 8, 8), 2, path_imglist=listing, label_width=2)
    assert next(it).label[0].tolist() == [[4, 5], [1, 2]]
    with pytest.raises(FormatError, match="id 1 has 3 labels, but id 0 has 2"):
        ImageRecordIter(path, (3, 8, 8), 2, path_imglist=listing)
    with pytest.raises(ValueError, match="has 2 for id 0"):
        ImageRecordIter(path, (3, 8, 8), 2, path_imglist=listing, label_width=3)


def test_labels_of_different_lengths_are_padded_on_request(write_images, picture):
    boxes = [list(range(length)) for length in (7, 12, 17)]
    path = write_images([picture()] * 4, [*boxes, 5])
    with pytest.raises(FormatError, match=r"key 1, .*12 values.*label_pad_value=-1"):
        next(ImageRecordIter(path, (3, 8, 8), 2))
    for given, width in (None, 17), (20, 20):
        it = ImageRecordIter(path, (3, 8, 8), 2, label_pad_value=-1, label_width=given)
        batches = list(it)
        assert it.provide_label == batches[0].provide_label == batches[1].provide_label
        rows = [row for batch in batches for row in batch.label[0].tolist()]
        assert rows == [label + [-1] * (width - len(label)) for label in [*boxes, [5]]]
        assert [batch.lengths["softmax_label"].tolist() for batch in batches] == [[7, 12], [17, 1]]
    with pytest.raises(FormatError, match=r"key 2, .*17 values, but label_width is 12"):
        list(ImageRecordIter(path, (3, 8, 8), 2, label_pad_value=-1, label_width=12))
    check_iterator(lambda **more: ImageRecordIter(path, (3, 8, 8), 2, label_pad_value=0, **more))


def test_the_advice_on_means_gives_torchvisions_values(write_images, picture):
    grey = np.repeat(picture()[:, :, :1], 3, axis=2)
    it = ImageRecordIter(write_images([grey]), (1, 8, 8), 1, mean_r=0.485 * 255, std_r=0.229 * 255)
    expected = (grey[:, :, 0] / 255 - 0.485) / 0.229
    np.testing.assert_allclose(next(it).data[0][0, 0], expected, atol=1e-5)


def test_a_bad_image_reaches_the_loop(write, picture, encode):
    path = write([pack((0, 0, 0, 0), body) for body in (encode(picture(1, 9000)), b"junk")])
    it = ImageRecordIter(path, (3, 1, 1), 1, num_threads=2)
    next(it)
    with pytest.raises(FormatError, match=r"data\.rec: key 1, offset \d+: .*not an image"):
        next(it)
    with pytest.raises(FormatError, match=r"key 0, offset 0: .*limit"):
        pixels(path, (1, 1), resize=256)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_rotate_angle": 10}, "lacks MXNet's max_rotate_angle.*transform"),
        ({"mean_img": "mean.bin"}, "lacks MXNet's mean_img"),
        ({"rand_mirrror": True}, "rand_mirrror"),
        ({"data_shape": (4, 4, 3)}, "data_shape"),
        ({"dtype": "uint8", "mean_r": 1}, "uint8"),
        ({"dtype": "int8"}, "dtype"),
        ({"std_g": 0}, "std"),
        ({"mean_r": 0.485, "std_r": 0.229, "scale": 1 / 255}, "scale of 0 to 1.*by 255"),
        ({"mean_r": 0.5, "mean_g": 0.5, "mean_b": 0.5, "std_r": 0.5}, "scale of 0 to 1"),
        ({"data_shape": (1, 4, 4), "mean_r": 0.1307, "std_r": 0.3081}, "scale of 0 to 1"),
        ({"label_pad_value": -1, "label_dtype": "uint8"}, "label_pad_value is -1"),
        ({"label_pad_value": -1, "path_imglist": "a.lst"}, "not a list's"),
        ({"layout": "CHW"}, "layout"),
        ({"transform": [abs]}, "transform must be a function"),
        ({"inter_method": 7}, "inter_method"),
        ({"min_random_area": 0.5}, "needs random_resized_crop"),
        ({"random_resized_crop": True, "max_aspect_ratio": 1.33}, "min_aspect_ratio"),
    ],
)
def test_bad_settings(files, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ImageRecordIter(files / "uniform.rec", batch_size=2, **{"data_shape": (3, 4, 4)} | settings)


def test_mxnets_keywords_that_change_nothing(files):
    idle = {"verbose": False, "prefetch_buffer": 4, "preprocess_threads": 2, "max_rotate_angle": 0}
    idle |= {"path_imgidx": "", "path_imglist": "", "resize": -1, "label_width": 1}
    path = files / "uniform.rec"
    assert np.array_equal(pixels(path, (4, 4), **idle), pixels(path, (4, 4)))


def test_an_empty_file_is_not_an_empty_epoch(write):
    with pytest.raises(FormatError, match="no images"):
        ImageRecordIter(write([]), (3, 4, 4), 2)


@pytest.mark.parametrize("width", [1, 256, 257, 600])
@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_rows_of_any_width(write_images, picture, width, mirror, dtype):
    image = picture(2, width)
    (batch,) = ImageRecordIter(write_images([image]), (3, 2, width), 1, mirror=mirror, dtype=dtype)
    assert np.array_equal(batch.data[0][0].transpose(1, 2, 0), image[:, :: -1 if mirror else 1])

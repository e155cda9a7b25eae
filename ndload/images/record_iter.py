"""Batches of images from a RecordIO file."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from ndload._base.arguments import whole_number
from ndload._core.base.errors import FormatError
from ndload.engine.batch import DataBatch
from ndload.engine.indexed import IndexedIter
from ndload.engine.options import (
    LastBatch,
    NumParts,
    OnError,
    check_options,
    from_round_batch,
    refuse_unknown,
)
from ndload.engine.plans.count import plan_by_count
from ndload.images.codec import Image
from ndload.images.geometry import (
    AREAS,
    AT_RANDOM,
    BY_DIRECTION,
    OPENCV_METHODS,
    RATIOS,
    Geometry,
    checked_range,
)
from ndload.images.pipeline import ImageLayout, Pipeline
from ndload.images.record_load import RecordLoad
from ndload.images.records import ImageRecords
from ndload.text.chunks import Path

# MXNet's keywords that tune its own machinery, and mean nothing here.
IGNORED = "verbose", "prefetch_buffer", "shuffle_chunk_size", "shuffle_chunk_seed", "device_id"
# MXNet's keywords that ndload lacks, each with the value that turns it off.
LACKING = {
    **dict.fromkeys(["max_rotate_angle", "max_shear_ratio", "random_h", "random_s", "random_l"], 0),
    **dict.fromkeys(["brightness", "contrast", "saturation", "pca_noise", "min_img_size"], 0),
    **dict.fromkeys(["max_random_contrast", "max_random_illumination", "mean_a"], 0),
    **dict.fromkeys(["max_random_scale", "min_random_scale", "std_a"], 1),
    **dict.fromkeys(["max_crop_size", "min_crop_size", "rotate"], -1),
    **dict.fromkeys(["mean_img", "rotate_list"], ""),
    "max_img_size": 1e10,
    "aug_seq": "aug_default",
    "ctx": "cpu",
}


class ImageRecordIter(IndexedIter[DataBatch]):
    """Decodes, crops and normalises the images of a .rec file into batches.

    Each image is turned upright, goes through `resize`, `transform`, `pad`, the crop and the
    mirror, and becomes `(pixel - mean) / std * scale`, in RGB order. `batch.index` holds positions
    in `images`, the `ImageRecords` that is read, and `batch.ids` holds the records' ids.

    Args:
        path_imgrec: The file.
        data_shape: (channels, height, width) in either layout, with 3 channels or 1.
        batch_size: The most images in one rank's batch.
        path_imgidx: The index. By default the one beside the file, or one rebuilt in memory.
        path_imglist: A .lst file whose labels replace the records', matched by id.
        label_width: The length of vector labels. By default that of the first or, with
            `label_pad_value`, of the longest.
        label_pad_value: Fills up labels that are shorter than `label_width`.
            `batch.lengths[label_name]` then holds their real lengths.
        label_dtype: The labels' dtype. By default float32, or int64 for a face data set.
        resize: Scale each image so that its shorter edge has this length.
        shrink_on_load: Let the JPEG decoder do part of a large reduction. Faster, and smoother.
        inter_method: How to resize: 0 nearest, 1 bilinear, 2 cubic, 3 area, 4 Lanczos, 9 cubic to
            enlarge and area to reduce, 10 any of the first five at random.
        transform: Takes and returns an HWC uint8 image, of any size. If it has a parameter `rng`,
            that gets a NumPy generator which follows the batch's seed. It runs in the caller,
            unless `num_threads` is given.
        pad: The width in pixels of a border that is added before the crop.
        fill_value: The border's shade, from 0 to 255.
        rand_crop: Crop at a random place, not at the centre. An image that is too small is
            enlarged first.
        random_resized_crop: Crop a box of random area and aspect ratio, and resize it.
        min_random_area: The box's least share of the image's area. By default 0.08.
        max_random_area: Its greatest share.
        min_aspect_ratio: The box's least width over height. By default 3/4.
        max_aspect_ratio: Its greatest. By default 4/3. An m given alone means 1 - m to 1 + m.
        mirror: Flip every image left and right.
        rand_mirror: Flip each image with a chance of one half.
        mean_r: What is subtracted from red, or from grey, on the pixels' scale of 0 to 255.
        mean_g: The same for green.
        mean_b: The same for blue.
        std_r: What red, or grey, is then divided by.
        std_g: The same for green.
        std_b: The same for blue.
        scale: What every value is multiplied by, last of all.
        dtype: float32, which is the default, or uint8 for plain pixels.
        layout: "NCHW" for channels first, or "NHWC" for channels last.
        data_name: The name of the images in a batch.
        label_name: The name of the labels.
        round_batch: MXNet's way to say `last_batch_handle`: True is "pad", and False "keep".
        seed_aug: Gives other random crops and flips, with the same order of images.
        preprocess_threads: MXNet's name for `num_threads`.
        shuffle: Whether each epoch has a new order.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it,
            or "roll_over" its samples into the next epoch.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".
        **mxnet: MXNet's other keywords. Those that tune its machinery are ignored.

    Raises:
        FormatError: The file has no images or is damaged. A bad image or label raises when its
            batch is reached, with the record's key and offset.
        TypeError: A keyword asks for one of MXNet's augmentations that ndload lacks.
        ValueError: A setting is out of range, or conflicts with another.

    Examples:
        >>> import numpy as np
        >>> from ndload import ImageRecordIter, recordio
        >>> photo = np.zeros((48, 64, 3), np.uint8)
        >>> with recordio.MXIndexedRecordIO("photos.idx", "photos.rec", "w") as writer:
        ...     for key in range(4):
        ...         writer.write_idx(key, recordio.pack_img((0, key % 2, key, 0), photo))
        >>> it = ImageRecordIter("photos.rec", (3, 32, 32), 4, rand_crop=True, scale=1 / 255)
        >>> pixels, labels = next(it)
        >>> pixels.shape, labels.tolist()
        ((4, 3, 32, 32), [0.0, 1.0, 0.0, 1.0])
    """

    def __init__(
        self,
        path_imgrec: Path,
        data_shape: Sequence[int],
        batch_size: int,
        *,
        path_imgidx: Path | None = None,
        path_imglist: Path | None = None,
        label_width: int | None = None,
        label_pad_value: float | None = None,
        label_dtype: DTypeLike | None = None,
        resize: int | None = None,
        shrink_on_load: bool = False,
        inter_method: Literal[0, 1, 2, 3, 4, 9, 10] = 1,
        transform: Callable[..., Image] | None = None,
        pad: int = 0,
        fill_value: int = 255,
        rand_crop: bool = False,
        random_resized_crop: bool = False,
        min_random_area: float | None = None,
        max_random_area: float = 1.0,
        min_aspect_ratio: float | None = None,
        max_aspect_ratio: float | None = None,
        mirror: bool = False,
        rand_mirror: bool = False,
        mean_r: float = 0.0,
        mean_g: float = 0.0,
        mean_b: float = 0.0,
        std_r: float = 1.0,
        std_g: float = 1.0,
        std_b: float = 1.0,
        scale: float = 1.0,
        dtype: DTypeLike | None = None,
        layout: ImageLayout = "NCHW",
        data_name: str = "data",
        label_name: str = "softmax_label",
        round_batch: bool | None = None,
        seed_aug: int | None = None,
        preprocess_threads: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        last_batch_handle: LastBatch | None = None,
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        **mxnet: object,
    ) -> None:
        unknown = _without_mxnet_keywords(mxnet)
        last_batch_handle = from_round_batch(round_batch, last_batch_handle)
        if num_threads is None:
            num_threads = preprocess_threads
        refuse_unknown(self, unknown)
        options = check_options(
            shuffle, seed, last_batch_handle, num_parts, part_index, num_threads, on_error
        )
        if inter_method not in (*range(OPENCV_METHODS), BY_DIRECTION, AT_RANDOM):
            raise ValueError(f"inter_method must be 0 to 4, 9 or 10, not {inter_method!r}")
        edge = None if resize in (0, -1) else resize
        geometry = Geometry(
            data_shape, edge, inter_method, pad, fill_value, rand_crop, rand_mirror, mirror
        )
        has_area = min_random_area not in (None, 1) or max_random_area != 1
        if random_resized_crop:
            areas = AREAS[0] if min_random_area is None else min_random_area, max_random_area
            ratios = _ratios(min_aspect_ratio, max_aspect_ratio)
            geometry.areas = checked_range("min_random_area and max_random_area", areas, 1)
            geometry.ratios = checked_range("min_aspect_ratio and max_aspect_ratio", ratios)
        elif has_area or min_aspect_ratio or max_aspect_ratio:
            raise ValueError("a random area or aspect ratio needs random_resized_crop=True")
        means = (mean_r, mean_g, mean_b)[: geometry.channels]
        stds = (std_r, std_g, std_b)[: geometry.channels]
        if 0 < max(means) < 1:  # No photographs are so dark: these are means of pixel / 255.
            raise ValueError(
                f"the means {means} are on a scale of 0 to 1, but they are subtracted from pixels "
                "of 0 to 255, before `scale` applies. Multiply each mean and std by 255, and leave "
                "out scale"
            )
        values = means, stds, scale, np.dtype(dtype or np.float32)
        pipeline = Pipeline(
            data_name, batch_size, geometry, *values, layout, shrink_on_load, before_crop=transform
        )

        self.images = ImageRecords(path_imgrec, path_imgidx or None, label_dtype=label_dtype)
        if not len(self.images):
            raise FormatError(f"{path_imgrec}: the file or its index has no images")
        seed_aug = whole_number("seed_aug", seed_aug or 0)
        load = RecordLoad(
            self.images, pipeline, label_name, path_imglist, label_width, label_pad_value, seed_aug
        )
        super().__init__(plan=plan_by_count(len(self.images), batch_size, options), load=load)


def _without_mxnet_keywords(options: dict[str, object]) -> dict[str, object]:
    for name, off in LACKING.items():
        if options.get(name, off) != off:
            raise TypeError(
                f"ndload's ImageRecordIter lacks MXNet's {name}. For other augmentation, pass "
                "transform=, a function of one image; to work on whole batches, use .map()."
            )
    return {name: options[name] for name in options if name not in (*IGNORED, *LACKING)}


def _ratios(low: float | None, high: float | None) -> tuple[float, float]:
    """Return the range of aspect ratios, of which the user may have given either end."""
    if high is not None:
        return (1 - high, 1 + high) if low is None else (low, high)  # As MXNet reads a lone end.
    if low is None:
        return RATIOS
    return low, 1 / low if low else math.inf

"""Batches of images from any column of encoded images."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Never

import numpy as np
from numpy.typing import DTypeLike

from ndload._base.arguments import one_of
from ndload.arrays.naming import joined, named
from ndload.arrays.source import Source
from ndload.engine.batch import DATA_NAME, LABEL_NAME, DataBatch
from ndload.engine.indexed import IndexedIter
from ndload.engine.options import LastBatch, NumParts, OnError, check_options, refuse_unknown
from ndload.engine.plans.windows import plan_reading
from ndload.images.codec import Antialiased, Image
from ndload.images.colour import Jitter
from ndload.images.column_load import ColumnLoad
from ndload.images.geometry import AREAS, RATIOS, Geometry, checked_range
from ndload.images.pipeline import ImageLayout, Pipeline

Numbers = float | Sequence[float]


class ImageIter(IndexedIter[DataBatch]):
    """Decodes, crops and normalises a column of encoded images into batches.

    Each image is turned upright, goes through `resize`, `pad`, the crop, the mirror,
    `color_jitter` and `transform`, and becomes `(pixel * scale - mean) / std`, in RGB order.
    Resizing is antialiased, as in Pillow and torchvision.

    Args:
        data: The bytes of image files: a column of a data set, a list or a `Source`.
        label: A column or an array, a list or a dict of them, or None. Where a sample's label is
            one integer, it becomes int64.
        data_shape: (channels, height, width) in either layout, with 3 channels or 1.
        batch_size: The most images in one rank's batch.
        resize: Scale each image so that its shorter edge has this length.
        interpolation: The filter that resizes: "bilinear" or "bicubic".
        shrink_on_load: Let the JPEG decoder do part of a large reduction. Faster, and less like
            Pillow's result.
        pad: The width in pixels of a border that is added before the crop.
        fill_value: The border's shade, from 0 to 255.
        rand_crop: Crop at a random place, not at the centre. An image that is too small is
            enlarged first.
        random_resized_crop: Crop a box of random area and aspect ratio, and resize it.
        crop_area: The box's least and greatest share of the image. By default (0.08, 1).
        crop_ratio: Its least and greatest width over height. By default (3/4, 4/3).
        rand_mirror: Flip each image with a chance of one half.
        color_jitter: The greatest change of brightness, contrast, saturation and perhaps hue, as
            for torchvision's `ColorJitter`. One number serves the first three.
        transform: Takes the crop as an HWC uint8 array, and returns one of the same shape. If it
            has a parameter `rng`, that gets a NumPy generator which follows the batch's seed. It
            runs in the caller, unless `num_threads` is given.
        scale: What pixels of 0 to 255 are first multiplied by. By default 1/255 if `mean` or `std`
            is given, as in torchvision, and otherwise 1.
        mean: What is then subtracted: one number, or one for each channel.
        std: What the result is divided by, given in the same way.
        dtype: float32, which is the default, or uint8 for plain pixels.
        layout: "NCHW" for channels first, or "NHWC" for channels last.
        data_name: The name of the images in a batch.
        label_name: The name of `label`, unless that is a dict.
        shuffle: Whether each epoch has a new order.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it,
            or "roll_over" its samples into the next epoch.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".

    Raises:
        FormatError: An image is damaged. That shows when its batch is reached, with the sample's
            number and its file.
        TypeError: An argument is unknown or of the wrong type.
        ValueError: A setting is out of range, or the columns differ in length.

    Examples:
        >>> import io, ndload, PIL.Image
        >>> PIL.Image.new("RGB", (64, 48), "white").save(file := io.BytesIO(), "PNG")
        >>> it = ndload.ImageIter([file.getvalue()] * 2, [0, 1], (3, 32, 32), 2, mean=0.5, std=0.5)
        >>> pixels, labels = next(it)
        >>> pixels.shape, float(pixels.max()), labels.tolist()
        ((2, 3, 32, 32), 1.0, [0, 1])
    """

    def __init__(
        self,
        data: Source | Sequence[bytes],
        label: object = None,
        data_shape: Sequence[int] = (3, 224, 224),
        batch_size: int = 1,
        *,
        resize: int | None = None,
        interpolation: Antialiased = "bilinear",
        shrink_on_load: bool = False,
        pad: int = 0,
        fill_value: int = 0,
        rand_crop: bool = False,
        random_resized_crop: bool = False,
        crop_area: tuple[float, float] | None = None,
        crop_ratio: tuple[float, float] | None = None,
        rand_mirror: bool = False,
        color_jitter: Numbers | None = None,
        transform: Callable[..., Image] | None = None,
        scale: float | None = None,
        mean: Numbers | None = None,
        std: Numbers | None = None,
        dtype: DTypeLike | None = None,
        layout: ImageLayout = "NCHW",
        data_name: str = DATA_NAME,
        label_name: str = LABEL_NAME,
        shuffle: bool = False,
        seed: int = 0,
        last_batch_handle: LastBatch = "keep",
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        **unknown: Never,
    ) -> None:
        refuse_unknown(self, unknown)
        options = check_options(
            shuffle, seed, last_batch_handle, num_parts, part_index, num_threads, on_error
        )
        method = one_of("interpolation", interpolation, Antialiased)
        geometry = Geometry(data_shape, resize, method, pad, fill_value, rand_crop, rand_mirror)
        if random_resized_crop:
            geometry.areas = checked_range("crop_area", _numbers("crop_area", crop_area, AREAS), 1)
            geometry.ratios = checked_range(
                "crop_ratio", _numbers("crop_ratio", crop_ratio, RATIOS)
            )
        elif crop_area is not None or crop_ratio is not None:
            raise ValueError("crop_area and crop_ratio need random_resized_crop=True")
        pipeline = Pipeline(
            data_name,
            batch_size,
            geometry,
            *_values(geometry.channels, scale, mean, std),
            np.dtype(dtype or np.float32),
            layout,
            shrink_on_load,
            jitter=None if color_jitter is None else _jitter(color_jitter),
            after_crop=transform,
        )
        labels = named(label, label_name)
        joined({data_name: data}, labels)  # Refuses a name that is used twice.
        load = ColumnLoad(data, labels, pipeline)
        super().__init__(plan=plan_reading(load.sources, batch_size, options), load=load)


def _numbers(name: str, given: Numbers | None, default: tuple[float, ...]) -> tuple[float, ...]:
    """Return as many numbers as `default` has. A lone number is repeated."""
    numbers = np.ravel(default if given is None else given)
    if numbers.dtype.kind not in "iuf" or len(numbers) not in (1, len(default)):
        raise ValueError(f"{name} must be a number, or {len(default)} of them, not {given!r:.80}")
    return tuple(np.broadcast_to(numbers, len(default)).astype(float).tolist())


def _jitter(given: Numbers) -> Jitter:
    has_hue = np.size(given) > 3
    jitter = Jitter(*_numbers("color_jitter", given, (0, 0, 0, 0) if has_hue else (0, 0, 0)))
    if not all(0 <= each < math.inf for each in jitter) or jitter.hue > 0.5:
        raise ValueError(f"color_jitter must be 0 or more, and its hue at most 0.5, not {given}")
    return jitter


def _values(
    channels: int, scale: float | None, mean: Numbers | None, std: Numbers | None
) -> tuple[tuple[float, ...], tuple[float, ...], float]:
    """Return the means on the pixels' own scale, the stds and the scale."""
    means, stds = _numbers("mean", mean, (0,) * channels), _numbers("std", std, (1,) * channels)
    if scale is None and mean is None and std is None:
        scale = 1
    elif scale is None:
        if max(means + stds) > 1:
            raise ValueError(
                f"mean and std apply to pixels of 0 to 1, as in torchvision, but they are {means} "
                f"and {stds}. If those are for pixels of 0 to 255, pass scale=1"
            )
        scale = 1 / 255
    if not scale:
        raise ValueError("scale must not be 0")
    return tuple(each / scale for each in means), stds, scale

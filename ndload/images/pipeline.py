"""From encoded images to one array: decoding, the crop, augmentation and normalisation."""

from __future__ import annotations

import inspect
import math
import random
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ndload._base.arguments import one_of, whole_number
from ndload._core.base.errors import FormatError
from ndload._core.base.pool import Pool
from ndload._core.images.pixels import write_crops
from ndload.engine.desc import DataDesc
from ndload.images.codec import Image, decode
from ndload.images.colour import Jitter
from ndload.images.geometry import Crop, Draw, Geometry
from ndload.images.headers import Encoded

Transform = Callable[[Image], Image]

ImageLayout = Literal["NCHW", "NHWC"]

GROUP_BYTES = 1 << 18  # Of decoded images waiting to be written: they should stay in the cache.
# Threads take about this long for each image however small it is, since they hand the GIL over.
SERIAL_SECONDS = 15e-6


@dataclass(eq=False)
class Pipeline:
    """Turns encoded images, wherever they are stored, into the array of a batch.

    A pixel becomes `(pixel - mean) / std * scale`, for each channel. `before_crop` and `after_crop`
    are a user's transforms, which may not be thread-safe. `desc` describes a full batch.
    """

    name: str
    batch_size: int
    geometry: Geometry
    means: tuple[float, ...]
    stds: tuple[float, ...]
    scale: float
    dtype: np.dtype[np.generic]
    layout: ImageLayout
    shrink_on_load: bool
    before_crop: Callable[..., Image] | None = None
    jitter: Jitter | None = None
    after_crop: Callable[..., Image] | None = None

    def __post_init__(self) -> None:
        means, stds, scale, dtype = self.means, self.stds, self.scale, self.dtype
        if dtype not in (np.float32, np.uint8):
            raise ValueError(f"dtype must be float32 or uint8, not {dtype}")
        if dtype == np.uint8 and (any(means) or set(stds) != {1} or scale != 1):
            raise ValueError("uint8 cannot hold normalised values; drop mean, std and scale")
        if not all(stds) or not np.isfinite([*means, *stds, scale]).all():
            raise ValueError("mean, std and scale must be finite, and std must not be 0")
        self._gains = [scale / std for std in stds]
        self._planar = one_of("layout", self.layout, ImageLayout) == "NCHW"
        channels, height, width = self.geometry.data_shape
        self._shape = (channels, height, width) if self._planar else (height, width, channels)
        transforms = [each for each in (self.before_crop, self.after_crop) if each is not None]
        if not all(map(callable, transforms)):
            raise TypeError(f"transform must be a function, not {transforms[0]!r:.80}")
        self.thread_safe = not transforms
        shape = whole_number("batch_size", self.batch_size, 1), *self._shape
        self.desc, self.pool = DataDesc(self.name, shape, dtype, self.layout), Pool()
        self.serial_seconds = SERIAL_SECONDS * self.batch_size

    def run(
        self, images: Iterable[Encoded], count: int, seed: int, place: Callable[[int], str]
    ) -> NDArray[np.generic]:
        """Return the array of `count` images. `place(row)` names one of them in an error."""
        geometry, channels = self.geometry, self.geometry.channels
        shrink = geometry.spare_scale if self.shrink_on_load else None
        before_crop, after_crop = _seeded(self.before_crop, seed), _seeded(self.after_crop, seed)
        retouches = bool(self.jitter) or after_crop is not None
        draw = random.Random(seed).random  # Python promises these numbers in every version.
        batch = self.pool.empty((count, *self._shape), self.dtype)
        # Each call that gives up the GIL may have to wait for it afterwards, so small images are
        # resized and written in groups.
        group: list[Crop] = []
        group_bytes, crop_bytes = 0, math.prod(self._shape)
        for row, encoded in enumerate(images):
            try:
                image = decode(encoded, channels, shrink, as_pillow=geometry.as_pillow)
                image = geometry.rescale(image, draw)
                if before_crop is not None:
                    image = _transformed(image, before_crop)
                crop = geometry.crop(image, draw)
                if retouches:
                    crop = self._retouched(geometry.fitted([crop])[0], draw, after_crop)
            except FormatError as error:
                raise FormatError(f"{place(row)}: {error}") from None
            except Exception as error:
                error.add_note(f"in the image of {place(row)}")
                raise
            group.append(crop)
            group_bytes += max(image.size, crop_bytes)
            if group_bytes > GROUP_BYTES or row + 1 == count:
                out = batch[row + 1 - len(group) : row + 1]
                crops = group if retouches else geometry.fitted(group)
                write_crops(out, self._planar, crops, geometry.fill_value, self.means, self._gains)
                group, group_bytes = [], 0
        return batch

    def _retouched(self, crop: Crop, draw: Draw, transform: Transform | None) -> Crop:
        image = self.geometry.cut(crop, self.geometry.height, self.geometry.width)
        if self.jitter:
            image = self.jitter.apply(image, draw)
        if transform is not None:
            shape, image = image.shape, _transformed(image, transform)
            if image.shape != shape:
                raise ValueError(f"transform must keep the shape {shape}, not give {image.shape}")
        return image, 0, 0, False


def _transformed(image: Image, transform: Transform) -> Image:
    channels = image.shape[2]
    # Both copies are needed: a transform may keep its argument, and may reuse its result.
    result = transform(image.copy())
    image = np.array(result, order="C")
    if image.ndim == 2:
        image = image[:, :, None]
    if image.dtype != np.uint8 or image.shape[2:] != (channels,) or not image.size:
        raise ValueError(
            f"transform must return a uint8 array of shape (height, width, {channels}), "
            f"not {image.dtype} of shape {np.shape(result)}"
        )
    return image


def _seeded(function: Callable[..., Image] | None, seed: int) -> Transform | None:
    """Return a user's function of an image, and perhaps of `rng`, for one batch."""
    with suppress(ValueError):  # Some compiled functions have no signature.
        if function is not None and "rng" in inspect.signature(function).parameters:
            return partial(function, rng=np.random.default_rng(seed))
    return function

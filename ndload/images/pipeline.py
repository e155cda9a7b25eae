"""From encoded images to one array: decoding, the crop, augmentation and normalisation."""

from __future__ import annotations

import inspect
import math
import random
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from ndload._core.base.errors import FormatError
from ndload._core.base.pool import Pool
from ndload._core.images.pixels import MAX_CROPS, Canvas
from ndload.engine.desc import DataDesc
from ndload.images.codec import Decoder
from ndload.images.headers import Encoded, read_header

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ndload.images.codec import Image
    from ndload.images.colour import Jitter
    from ndload.images.geometry import Crop, Draw, Geometry

ImageLayout = Literal["NCHW", "NHWC"]

GROUP_BYTES = 1 << 18  # Of decoded images waiting to be written: they should stay in the cache.
# Up to this size, threads spend longer passing the GIL than they save in decoding a JPEG.
TINY_PIXELS = 40 * 40
PROBES = 8  # How many images are looked at to tell whether threads would gain.


class Values(NamedTuple):
    """How pixels become a batch's values: `(pixel - mean) / std * scale`, for each channel."""

    means: tuple[float, ...]
    stds: tuple[float, ...]
    scale: float
    dtype: np.dtype[np.generic]

    def validate(self) -> None:
        """Raise ValueError for a bad setting."""
        means, stds, scale, dtype = self
        if dtype not in (np.float32, np.uint8):
            raise ValueError(f"dtype must be float32 or uint8, not {dtype}")
        if dtype == np.uint8 and (any(means) or set(stds) != {1} or scale != 1):
            raise ValueError("uint8 cannot hold normalised values; drop mean, std and scale")
        if not all(stds) or not np.isfinite([*means, *stds, scale]).all():
            raise ValueError("mean, std and scale must be finite, and std must not be 0")


class Pipeline:
    """Turns encoded images, wherever they are stored, into the array of a batch.

    `before_crop` and `after_crop` are a user's transforms. Threads can share a pipeline, unless
    those forbid it. `shape` is that of one image.
    """

    def __init__(
        self,
        geometry: Geometry,
        values: Values,
        layout: ImageLayout,
        *,
        shrink_on_load: bool = False,
        before_crop: Callable[..., Image] | None = None,
        jitter: Jitter | None = None,
        after_crop: Callable[..., Image] | None = None,
    ) -> None:
        values.validate()
        self._channels = len(values.means)
        if layout == "NCHW":
            self.shape = (self._channels, geometry.height, geometry.width)
        elif layout == "NHWC":
            self.shape = (geometry.height, geometry.width, self._channels)
        else:
            raise ValueError(f"layout must be 'NCHW' or 'NHWC', not {layout!r}")
        self.layout, self.dtype = layout, values.dtype
        self._geometry, self._jitter = geometry, jitter
        self._before_crop = None if before_crop is None else _Transform(before_crop)
        self._after_crop = None if after_crop is None else _Transform(after_crop)
        self._means, self._gains = values.means, [values.scale / std for std in values.stds]
        self._shrink = geometry.spare_scale if shrink_on_load else None
        self._pool = Pool()

    def describe(self, name: str, rows: int) -> DataDesc:
        """Return the descriptor of a batch of `rows` images."""
        return DataDesc(name, (rows, *self.shape), self.dtype, self.layout)

    def suits_threads(self, examples: Iterable[Encoded]) -> bool:
        """Whether threads are safe, and would gain on images like these."""
        if self._before_crop or self._after_crop:  # A user's code may not be thread-safe.
            return False
        if math.prod(self.shape) > 3 * TINY_PIXELS:
            return True
        try:
            return any(
                header.kind != "JPEG" or header.height * header.width > TINY_PIXELS
                for header in map(read_header, examples)
            )
        except FormatError:  # The batch that holds the image will say so.
            return True

    def run(
        self, images: Iterable[Encoded], count: int, seed: int, place: Callable[[int], str]
    ) -> NDArray[np.generic]:
        """Return the array of `count` images. `place(row)` names one of them in an error."""
        geometry = self._geometry
        before_crop = self._before_crop.seeded(seed) if self._before_crop else None
        after_crop = self._after_crop.seeded(seed) if self._after_crop else None
        draw = random.Random(seed).random  # Python promises these numbers in every version.
        batch = self._pool.empty((count, *self.shape), self.dtype)
        canvas = Canvas(batch, self._means, self._gains, self.layout == "NCHW")
        # Each call that gives up the GIL may have to wait for it afterwards, so small images go to
        # the canvas in groups. Each in a group needs a decoder, whose memory it is in.
        decoders = [Decoder(self._channels, self._shrink) for _ in range(min(count, MAX_CROPS))]
        group: list[Crop] = []
        group_bytes = 0
        for row, encoded in enumerate(images):
            try:
                image = decoders[len(group)].decode(encoded)
                group_bytes += image.size
                image = geometry.rescale(image, draw)
                if before_crop is not None:
                    image = _transformed(image, before_crop)
                crop = geometry.crop(image, draw)
                if self._jitter or after_crop is not None:
                    crop = self._retouched(crop, draw, after_crop)
                group.append(crop)
            except FormatError as error:
                raise FormatError(f"{place(row)}: {error}") from None
            except Exception as error:
                error.add_note(f"in the image of {place(row)}")
                raise
            if group_bytes > GROUP_BYTES or len(group) == MAX_CROPS:
                canvas.add(group)
                group, group_bytes = [], 0
        canvas.add(group)
        return batch

    def _retouched(
        self, crop: Crop, draw: Draw, transform: Callable[[Image], Image] | None
    ) -> Crop:
        image = np.empty((self._geometry.height, self._geometry.width, self._channels), np.uint8)
        Canvas(image[None], self._means, self._gains, False).add([crop])
        if self._jitter:
            image = self._jitter.apply(image, draw)
        if transform is not None:
            shape, image = image.shape, _transformed(image, transform)
            if image.shape != shape:
                raise ValueError(f"transform must keep the shape {shape}, not give {image.shape}")
        return image, 0, 0, False

    def close(self) -> None:
        """Free the memory that is kept for later batches."""
        self._pool.clear()


def _transformed(image: Image, transform: Callable[[Image], Image]) -> Image:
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


class _Transform:
    """A user's function of an image, and perhaps of `rng`."""

    def __init__(self, function: Callable[..., Image]) -> None:
        self._function = function
        try:
            self._wants_rng = "rng" in inspect.signature(function).parameters
        except ValueError:  # Some compiled functions have no signature.
            self._wants_rng = False

    def seeded(self, seed: int) -> Callable[[Image], Image]:
        """Return the function for one batch."""
        if self._wants_rng:
            return partial(self._function, rng=np.random.default_rng(seed))
        return self._function

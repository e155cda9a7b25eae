"""Which part of an image goes into a batch: resizing, padding, cropping and mirroring."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from ndload._base.arguments import whole_number
from ndload._core.images.pixels import with_border
from ndload._core.images.resample import resample
from ndload.images.codec import resize, with_shorter_edge
from ndload.images.headers import check_size

if TYPE_CHECKING:
    from ndload.images.codec import Image

    Crop = tuple[Image, int, int, bool]  # An image, the part's top and left, and whether to mirror.

Draw = Callable[[], float]  # Gives a uniform number in [0, 1).

# MXNet's `inter_method`: OpenCV's five methods, and two ways to choose among them.
LINEAR, CUBIC, AREA, OPENCV_METHODS, BY_DIRECTION, AT_RANDOM = 1, 2, 3, 5, 9, 10
Antialiased = Literal["bilinear", "bicubic"]  # Pillow's filters.

# The ranges of the random resized crop in Szegedy et al., "Going Deeper with Convolutions".
AREAS, RATIOS = (0.08, 1.0), (3 / 4, 4 / 3)
BOX_ATTEMPTS = 10  # As in MXNet and torchvision.
MAX_PAD = 4096


def checked_shape(data_shape: Sequence[int]) -> tuple[int, int, int]:
    """Return the channels, height and width that an iterator was given."""
    if isinstance(data_shape, int):
        raise TypeError(f"data_shape is (channels, height, width), not {data_shape}")
    shape = tuple(whole_number("each size in data_shape", size, 1) for size in data_shape)
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise ValueError(
            f"data_shape must be (3, height, width) or (1, height, width), whatever the "
            f"layout, not {shape}"
        )
    channels, height, width = shape
    check_size(height, width)
    return channels, height, width


class Geometry(NamedTuple):
    """The settings. `areas` and `ratios` are the ranges of a random resized crop, if any."""

    height: int
    width: int
    shorter_edge: int | None
    pad: int
    fill_value: int
    rand_crop: bool
    areas: tuple[float, float] | None
    ratios: tuple[float, float]
    mirror: bool
    rand_mirror: bool
    method: int | Antialiased
    rounds_centre: bool = False  # A half goes to the even pixel in torchvision, and down in MXNet.

    def spare_scale(self, height: int, width: int) -> float:
        """By how much an image can be made smaller and still need no enlarging."""
        if self.shorter_edge:
            return min(height, width) / self.shorter_edge
        if not self.areas or self.pad:
            return 1
        # The smallest box that can be drawn must still be as large as the crop.
        area = self.areas[0] * height * width
        least_height = min(height, width / self.ratios[0], math.sqrt(area / self.ratios[1]))
        least_width = min(width, height * self.ratios[1], math.sqrt(area * self.ratios[0]))
        return min(least_height / self.height, least_width / self.width)

    def rescale(self, image: Image, draw: Draw) -> Image:
        """Apply `shorter_edge`, if it is set."""
        if not self.shorter_edge:
            return image
        rows, columns, _ = image.shape
        return self._resize(image, *with_shorter_edge(rows, columns, self.shorter_edge), draw)

    def crop(self, image: Image, draw: Draw) -> Crop:
        """Return an image, the top and left of the part of it to use, and whether to mirror."""
        heads = draw() < 0.5  # Always drawn, so that mirroring does not change the crops.
        mirror = self.mirror or (self.rand_mirror and heads)
        if self.pad:
            image = with_border(image, self.pad, self.fill_value)
        rows, columns, _ = image.shape
        if self.areas:
            box = image[_random_box(rows, columns, self.areas, self.ratios, draw)]
            image = np.ascontiguousarray(self._resize(box, self.height, self.width, draw))
            return image, 0, 0, mirror
        if rows < self.height:
            image = self._resize(image, self.height, columns * self.height // rows, draw)
            rows, columns, _ = image.shape
        if columns < self.width:
            image = self._resize(image, rows * self.width // columns, self.width, draw)
            rows, columns, _ = image.shape
        down, across = rows - self.height, columns - self.width
        if self.rand_crop:
            return image, int(draw() * (down + 1)), int(draw() * (across + 1)), mirror
        if self.rounds_centre:
            return image, round(down / 2), round(across / 2), mirror
        return image, down // 2, across // 2, mirror

    def _resize(self, image: Image, height: int, width: int, draw: Draw) -> Image:
        method = self.method
        if isinstance(method, str):
            if image.shape[:2] == (height, width):
                return image
            check_size(height, width)
            return resample(image, height, width, method == "bicubic")
        if method == AT_RANDOM:
            method = int(draw() * OPENCV_METHODS)
        elif method == BY_DIRECTION:
            rows, columns, _ = image.shape
            if height > rows and width > columns:
                method = CUBIC
            else:
                method = AREA if height < rows and width < columns else LINEAR
        return resize(image, height, width, method)


def _random_box(
    rows: int, columns: int, areas: tuple[float, float], ratios: tuple[float, float], draw: Draw
) -> tuple[slice, slice]:
    """A box of uniform area and log-uniform ratio of width to height, in a uniform place.

    This is Inception's crop (Szegedy et al., 2015), by rejection sampling.
    """
    for _ in range(BOX_ATTEMPTS):
        area = rows * columns * (areas[0] + draw() * (areas[1] - areas[0]))
        ratio = ratios[0] * (ratios[1] / ratios[0]) ** draw()
        height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < height <= rows and 0 < width <= columns:
            top, left = int(draw() * (rows - height + 1)), int(draw() * (columns - width + 1))
            break
    else:  # The largest central box whose ratio is in range.
        height = max(1, min(rows, round(columns / ratios[0])))
        width = max(1, min(columns, round(rows * ratios[1])))
        top, left = (rows - height) // 2, (columns - width) // 2
    return slice(top, top + height), slice(left, left + width)

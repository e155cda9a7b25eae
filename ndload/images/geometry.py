"""Which part of an image goes into a batch: resizing, padding, cropping and mirroring."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ndload._base.arguments import whole_number
from ndload._core.images.pixels import write_crops
from ndload._core.images.resample import resample
from ndload.images.codec import Antialiased, Image, resize, with_shorter_edge
from ndload.images.headers import check_size

# An image, the part's top and left, and whether to mirror. Beyond the image lies the border.
Crop = tuple[Image, int, int, bool]

Range = tuple[float, float]
Draw = Callable[[], float]  # Gives a uniform number in [0, 1).

# MXNet's `inter_method`: OpenCV's five methods, and two ways to choose among them.
LINEAR, CUBIC, AREA, OPENCV_METHODS, BY_DIRECTION, AT_RANDOM = 1, 2, 3, 5, 9, 10

# The ranges of the random resized crop in Szegedy et al., "Going Deeper with Convolutions".
AREAS, RATIOS = (0.08, 1.0), (3 / 4, 4 / 3)
BOX_ATTEMPTS = 10  # As in MXNet and torchvision.
MAX_PAD = 4096


def checked_range(name: str, ends: Sequence[float], most: float = math.inf) -> Range:
    """Return the least and the greatest area or ratio of a random resized crop."""
    low, high = ends
    if not 0 < low <= high <= most or math.isinf(high):
        raise ValueError(f"{name} must be a finite range in (0, {most}], not {tuple(ends)}")
    return low, high


@dataclass
class Geometry:
    """The settings. `areas` and `ratios` are the ranges of a random resized crop, if any."""

    data_shape: Sequence[int]
    shorter_edge: int | None
    method: int | Antialiased
    pad: int
    fill_value: int
    rand_crop: bool
    rand_mirror: bool
    mirror: bool = False
    areas: Range | None = None
    ratios: Range = RATIOS

    def __post_init__(self) -> None:
        if isinstance(self.data_shape, int):
            raise TypeError(f"data_shape is (channels, height, width), not {self.data_shape}")
        shape = tuple(whole_number("each size in data_shape", size, 1) for size in self.data_shape)
        if len(shape) != 3 or shape[0] not in (1, 3):
            raise ValueError(
                f"data_shape must be (3, height, width) or (1, height, width), whatever the "
                f"layout, not {shape}"
            )
        self.channels, self.height, self.width = self.data_shape = shape
        check_size(self.height, self.width)
        if self.shorter_edge is not None:
            self.shorter_edge = whole_number("resize", self.shorter_edge, 1)
        self.pad = whole_number("pad", self.pad, 0, MAX_PAD)
        self.fill_value = whole_number("fill_value", self.fill_value, 0, 255)
        #: Whether it follows Pillow and torchvision. MXNet's methods are numbers.
        self.as_pillow = isinstance(self.method, str)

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
        rows, columns, _ = image.shape
        pad = self.pad
        rows, columns = rows + 2 * pad, columns + 2 * pad
        if pad and (self.areas or rows < self.height or columns < self.width):
            image, pad = self.cut((image, -pad, -pad, False), rows, columns), 0  # To be resized.
        if self.areas:
            box = image[_random_box(rows, columns, self.areas, self.ratios, draw)]
            if not self.as_pillow:  # Otherwise `fitted` resizes it.
                box = np.ascontiguousarray(self._resize(box, self.height, self.width, draw))
            return box, 0, 0, mirror
        if rows < self.height:
            image = self._resize(image, self.height, columns * self.height // rows, draw)
            rows, columns, _ = image.shape
        if columns < self.width:
            image = self._resize(image, rows * self.width // columns, self.width, draw)
            rows, columns, _ = image.shape
        down, across = rows - self.height, columns - self.width
        if self.rand_crop:
            top, left = int(draw() * (down + 1)), int(draw() * (across + 1))
        elif self.as_pillow:  # A half goes to the even pixel in torchvision,
            top, left = round(down / 2), round(across / 2)
        else:  # and down in MXNet.
            top, left = down // 2, across // 2
        return image, top - pad, left - pad, mirror

    def fitted(self, crops: list[Crop]) -> list[Crop]:
        """Finish what `crop` gave. Antialiased boxes are resized together, without the GIL."""
        if not (self.areas and self.as_pillow):
            return crops
        boxes = [box for box, *_ in crops]
        images = resample(boxes, self.height, self.width, self.method == "bicubic")
        return [(image, 0, 0, mirror) for image, (*_, mirror) in zip(images, crops, strict=True)]

    def cut(self, crop: Crop, height: int, width: int) -> Image:
        """Return the pixels of a crop as an image of their own."""
        image = np.empty((height, width, self.channels), np.uint8)
        write_crops(image[None], False, [crop], self.fill_value)
        return image

    def _resize(self, image: Image, height: int, width: int, draw: Draw) -> Image:
        method = self.method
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
    rows: int, columns: int, areas: Range, ratios: Range, draw: Draw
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

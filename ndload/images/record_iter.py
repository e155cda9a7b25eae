"""Batches of images from a RecordIO file."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.arguments import whole_number
from ndload._core.base.errors import FormatError
from ndload._core.images.pixels import MAX_CROPS, Canvas
from ndload.engine.batch import DataBatch
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.indexed import IndexedIter, releases_gil
from ndload.engine.options import last_batch_option
from ndload.images.codec import Decoder, check_size, identify
from ndload.images.geometry import Geometry
from ndload.images.labels import Labels
from ndload.images.records import ImageRecords
from ndload.text.chunks import Path

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from ndload.images.codec import Image

MAX_PAD = 4096
GROUP_BYTES = 1 << 18  # Of decoded images waiting to be written: they should stay in the cache.
# Up to this size, threads spend longer passing the GIL than they save in decoding a JPEG.
TINY_PIXELS = 40 * 40
PROBES = 8  # How many images are looked at to tell.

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


class ImageRecordIter(IndexedIter):
    """Decodes, crops and normalises the images of a .rec file into batches.

    Each image goes through `resize`, `transform`, `pad`, the crop and the mirror, and becomes
    `(pixel - mean) / std * scale`, in RGB order. `batch.ids` holds the records' ids.

    Args:
        path_imgrec: The file, read as `ImageRecords` reads it.
        data_shape: (channels, height, width) in either layout, with 3 channels or 1.
        path_imgidx: Its index. By default the one beside it, or one rebuilt in memory.
        path_imglist: A .lst file whose labels replace the records', matched by id.
        label_width: The length of vector labels. By default, that of the first.
        resize: Scale each image so that its shorter edge has this length.
        shrink_on_load: Let the JPEG decoder do part of a large reduction. Faster, and smoother.
        transform: Takes and returns an HWC uint8 image, of any size. If it has a parameter `rng`,
            that gets a NumPy generator which follows the batch's seed.
        rand_crop: Crop at a random place, not at the centre.
        random_resized_crop: Crop a box of random area and aspect ratio, and resize it.
        dtype: float32, or uint8 for plain pixels.
        layout: "NCHW" or "NHWC".
        **options: The options of every iterator.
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
        label_dtype: DTypeLike | None = None,
        resize: int | None = None,
        shrink_on_load: bool = False,
        inter_method: int = 1,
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
        layout: str = "NCHW",
        data_name: str = "data",
        label_name: str = "softmax_label",
        round_batch: bool | None = None,
        seed_aug: int | None = None,
        preprocess_threads: int | None = None,
        **options: Any,
    ) -> None:
        options = last_batch_option(round_batch, _without_mxnet_keywords(options))
        options.setdefault("num_threads", preprocess_threads)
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
        if layout not in ("NCHW", "NHWC"):
            raise ValueError(f"layout must be 'NCHW' or 'NHWC', not {layout!r}")
        self._shape = shape if layout == "NCHW" else (height, width, channels)
        self._layout, self._data_name, self._label_name = layout, data_name, label_name

        boxed = min_random_area not in (None, 1) or max_random_area != 1 or max_aspect_ratio
        if (boxed or min_aspect_ratio) and not random_resized_crop:
            raise ValueError("a random area or aspect ratio needs random_resized_crop=True")
        areas = 0.08 if min_random_area is None else min_random_area, max_random_area
        self._geometry = Geometry(
            height=height,
            width=width,
            shorter_edge=None if resize in (None, 0, -1) else whole_number("resize", resize),
            pad=whole_number("pad", pad, 0, MAX_PAD),
            fill_value=whole_number("fill_value", fill_value, 0, 255),
            rand_crop=rand_crop,
            areas=areas if random_resized_crop else None,
            ratios=_ratios(min_aspect_ratio, max_aspect_ratio),
            mirror_chance=1 if mirror else 0.5 if rand_mirror else 0,
            method=inter_method,
        )
        self._geometry.validate()
        means, stds = (mean_r, mean_g, mean_b)[:channels], (std_r, std_g, std_b)[:channels]
        self._dtype, self._channels = np.dtype(dtype or np.float32), channels
        _check_values(means, stds, scale, self._dtype)
        self._means, self._gains = list(means), [scale / std for std in stds]
        self._shrink_on_load = shrink_on_load
        self._seed_aug = whole_number("seed_aug", seed_aug or 0)
        self._transform = transform
        self._wants_rng = transform is not None and _has_rng_parameter(transform)

        self.images = ImageRecords(path_imgrec, path_imgidx or None, label_dtype=label_dtype)
        if not len(self.images):
            raise FormatError(f"{path_imgrec}: the file or its index has no images")
        self._labels = Labels(self.images, path_imglist, label_width)
        super().__init__(len(self.images), batch_size, **options)

    def _suits_threads(self) -> bool:
        return self._transform is None and super()._suits_threads() and not self._has_tiny_jpegs()

    def _has_tiny_jpegs(self) -> bool:
        images = self.images
        for sample in range(0, len(images), len(images) // PROBES + 1):
            try:
                kind, height, width = identify(images.records.unpack(images.positions(sample))[1])
            except FormatError:  # The batch that holds it will say so.
                return False
            if kind != "JPEG" or max(height * width, math.prod(self._shape) // 3) > TINY_PIXELS:
                return False
        return True

    def _describe(self) -> Descriptors:
        rows = self.batch_size
        data = DataDesc(self._data_name, (rows, *self._shape), self._dtype, self._layout)
        label = DataDesc(self._label_name, (rows, *self._labels.shape), self.images.label_dtype)
        return [data], [label]

    @releases_gil
    def load(self, index: NDArray[np.int64], seed: int) -> DataBatch:
        """Return the batch of the images numbered `index`."""
        images = self.images
        samples = np.asarray(index).tolist()
        if samples and not 0 <= min(samples) <= max(samples) < len(images):
            raise IndexError(f"{images.records.path} has images 0 to {len(images) - 1} only")
        positions = images.positions(samples).tolist() if images.is_faces else samples
        images.records.request(positions)
        data = self._pool.empty((len(index), *self._shape), self._dtype)
        headers = self._fill(data, positions, int(seed) + (self._seed_aug << 64))
        ids = np.array([header.id for header in headers], np.uint64)
        labels = self._labels.take(headers, ids, positions)
        fields = [DataDesc(self._data_name, data.shape, data.dtype, self._layout)]
        return DataBatch([data], {self._label_name: labels}, provide_data=fields, ids=ids)

    def _fill(self, data: NDArray[Any], positions: list[int], seed: int) -> list[Any]:
        """Put the images of these records into `data`, and return their headers."""
        import random  # Its random() is promised to stay the same in every Python version.

        images, geometry = self.images, self._geometry
        draw = random.Random(seed).random
        extras = {"rng": np.random.default_rng(seed)} if self._wants_rng else {}
        canvas = Canvas(data, self._means, self._gains, self._layout == "NCHW")
        shrink = geometry.spare_scale if self._shrink_on_load else None
        # Each call that gives up the GIL may have to wait for it afterwards, so small images go to
        # the canvas in groups. Each in a group needs a decoder, whose memory it is in.
        decoders = [Decoder(self._channels, shrink) for _ in positions[:MAX_CROPS]]
        group: list[tuple[Image, int, int, bool]] = []
        headers, group_bytes = [], 0
        for position in positions:
            header, body = images.records.unpack(position)
            image = images.decode(position, body, decoders[len(group)])
            headers.append(header)
            group_bytes += image.size
            try:
                if geometry.shorter_edge:
                    image = geometry.rescale(image, draw)
                if self._transform is not None:
                    image = self._transformed(image, extras)
                group.append(geometry.crop(image, draw))
            except FormatError as error:
                raise FormatError(f"{images.records.place(position)}: {error}") from None
            except Exception as error:
                error.add_note(f"in the image of {images.records.place(position)}")
                raise
            if group_bytes > GROUP_BYTES or len(group) == MAX_CROPS:
                canvas.add(group)
                group, group_bytes = [], 0
        canvas.add(group)
        return headers

    def _transformed(self, image: Image, extras: dict[str, Any]) -> Image:
        assert self._transform is not None
        # Both copies are needed: a transform may keep its argument, and may reuse its result.
        result = self._transform(image.copy(), **extras)
        image, channels = np.array(result, order="C"), self._channels
        if image.ndim == 2:
            image = image[:, :, None]
        if image.dtype != np.uint8 or image.shape[2:] != (channels,) or not image.size:
            raise ValueError(
                f"transform must return a uint8 array of shape (height, width, {channels}), "
                f"not {image.dtype} of shape {np.shape(result)}"
            )
        return image


def _without_mxnet_keywords(options: dict[str, Any]) -> dict[str, Any]:
    for name, off in LACKING.items():
        if options.get(name, off) != off:
            raise TypeError(
                f"ndload's ImageRecordIter lacks MXNet's {name}. For other augmentation, pass "
                "transform=, a function of one image; to work on whole batches, use .map()."
            )
    return {name: options[name] for name in options if name not in (*IGNORED, *LACKING)}


def _ratios(low: float | None, high: float | None) -> tuple[float, float]:
    if high is None:
        return (3 / 4, 4 / 3) if low is None else (low, 1 / low if low else low)
    return (1 - high, 1 + high) if low is None else (low, high)  # As MXNet reads a lone maximum.


def _check_values(
    means: Sequence[float], stds: Sequence[float], scale: float, dtype: np.dtype[Any]
) -> None:
    if dtype not in (np.float32, np.uint8):
        raise ValueError(f"dtype must be float32 or uint8, not {dtype}")
    if dtype == np.uint8 and (any(means) or set(stds) != {1} or scale != 1):
        raise ValueError("uint8 cannot hold normalised values; drop mean, std and scale")
    if not all(stds) or not np.isfinite([*means, *stds, scale]).all():
        raise ValueError("mean, std and scale must be finite, and std must not be 0")


def _has_rng_parameter(transform: Callable[..., Any]) -> bool:
    import inspect

    try:
        return "rng" in inspect.signature(transform).parameters
    except ValueError:  # Some compiled functions have no signature.
        return False

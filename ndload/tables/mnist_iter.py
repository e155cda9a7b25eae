"""Batches from MNIST's files."""

from __future__ import annotations

import math
import os
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.casts import cast, is_safe
from ndload._core.base.errors import FormatError
from ndload.engine.batch import DataBatch
from ndload.engine.indexed import releases_gil
from ndload.tables.idx_file import read_idx
from ndload.tables.parsed import ParsedIter, check_paired, iterator_options
from ndload.text.chunks import Path, check_path

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


class MNISTIter(ParsedIter):
    """Batches of images and labels from a pair of IDX files, such as MNIST or Fashion-MNIST.

    Args:
        image: The images, plain or gzip. If the path is missing, the same with `.gz` is tried.
        label: The labels, likewise.
        batch_size: The number of images in one rank's batch.
        shuffle: Whether each epoch has a new order.
        flat: Whether an image is a vector, and not of shape (1, rows, columns).
        silent: Accepted for MXNet's sake. Nothing is printed either way.
        dtype: For images and labels. In a floating type, pixels are divided by 256, as in MXNet.
        memory_limit: Images of more bytes than this go to a mapped temporary file.
        round_batch: True means `last_batch_handle="pad"`, and False means "keep".
        **options: `seed`, `last_batch_handle`, `num_parts`, `part_index`, `num_threads`,
            `data_name` and `label_name`.
    """

    def __init__(
        self,
        image: Path = "./train-images-idx3-ubyte",
        label: Path = "./train-labels-idx1-ubyte",
        batch_size: int = 128,
        shuffle: bool = True,
        flat: bool = False,
        *,
        silent: bool = False,
        dtype: DTypeLike | None = None,
        memory_limit: int | None = None,
        round_batch: bool | None = None,
        **options: Any,
    ) -> None:
        options = iterator_options(self, round_batch, options)
        dtype = np.dtype(np.float32 if dtype is None else dtype)
        if not flat:
            options = {"layout": "NCHW"} | options
        parse, paths = partial(_parse, flat, dtype, memory_limit), map(_find, (image, label))
        super().__init__(parse, paths, batch_size, shuffle=shuffle, dtype=dtype, **options)
        self._scale = None if dtype.kind in "iu" else np.array(1 / 256, dtype)

    @releases_gil
    def load(self, index: NDArray[np.int64], seed: int) -> DataBatch:
        """Return the images that `index` names."""
        batch = super().load(index, seed)
        if self._scale is not None:
            batch.data[0] *= self._scale
        return batch


def _find(path: Path) -> Path:
    check_path(path)
    packed = f"{os.fspath(path)}.gz"
    return packed if not os.path.exists(path) and os.path.exists(packed) else path


def _parse(
    flat: bool, dtype: np.dtype[Any], memory_limit: int | None, image: Path, label: Path
) -> tuple[NDArray[Any], NDArray[Any]]:
    images, labels = (read_idx(path, memory_limit=memory_limit) for path in (image, label))
    if images.ndim != 3 or images.dtype != np.uint8:
        raise FormatError(
            f"{image}: images must be uint8 of shape (count, rows, columns), "
            f"not {images.dtype} of shape {images.shape}"
        )
    if labels.ndim != 1:
        raise FormatError(f"{label}: labels must have shape (count,), not {labels.shape}")
    check_paired(image, images, label, labels)
    if not is_safe(images.dtype, dtype):
        raise ValueError(f"dtype {dtype} cannot hold every pixel")
    shape = [math.prod(images.shape[1:])] if flat else [1, *images.shape[1:]]
    # The images stay bytes until they are in a batch, which takes a quarter of the memory.
    return images.reshape(len(images), *shape), cast(labels, dtype, f"{label}: labels")

"""Batches from MNIST's files."""

import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Never

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ndload._base.casts import cast, is_safe
from ndload._core.base.errors import FormatError
from ndload.arrays.ndarray_iter import Layouts
from ndload.engine.batch import DATA_NAME, LABEL_NAME, DataBatch
from ndload.engine.load import Step
from ndload.engine.options import (
    LastBatch,
    NumParts,
    OnError,
    check_options,
    from_round_batch,
    refuse_unknown,
)
from ndload.tables.idx_file import read_idx
from ndload.tables.parsed import ParsedIter, ParsedLoad, check_paired
from ndload.text.chunks import Path, check_path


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
        data_name: The name of the data in a batch.
        label_name: The name of the labels.
        layout: A layout such as "NCHW" for the descriptors, or a dict of them by name.
        prefetch_buffer: Accepted for MXNet's sake. The engine sizes its own queue.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it,
            or "roll_over" its samples into the next epoch.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".

    Raises:
        FormatError: A file is not IDX or is cut short, or the two differ in length.

    Examples:
        >>> import pathlib, struct, ndload
        >>> images = struct.pack(">4I", 2051, 3, 28, 28) + bytes(3 * 28 * 28)
        >>> _ = pathlib.Path("images").write_bytes(images)
        >>> _ = pathlib.Path("labels").write_bytes(struct.pack(">2I3B", 2049, 3, 7, 2, 1))
        >>> x, y = next(ndload.MNISTIter("images", "labels", batch_size=2, shuffle=False))
        >>> x.shape, y.tolist()
        ((2, 1, 28, 28), [7.0, 2.0])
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
        data_name: str = DATA_NAME,
        label_name: str = LABEL_NAME,
        layout: Layouts = None,
        prefetch_buffer: int | None = None,
        seed: int = 0,
        last_batch_handle: LastBatch | None = None,
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        **unknown: Never,
    ) -> None:
        last_batch_handle = from_round_batch(round_batch, last_batch_handle)
        refuse_unknown(self, unknown)
        options = check_options(
            shuffle, seed, last_batch_handle, num_parts, part_index, num_threads, on_error
        )
        dtype = np.dtype(np.float32 if dtype is None else dtype)
        if layout is None and not flat:
            layout = "NCHW"
        parse, paths = partial(_parse, flat, dtype, memory_limit), [_find(image), _find(label)]
        kind = ParsedLoad if dtype.kind in "iu" else _ScaledLoad
        load = kind(parse, paths, batch_size, data_name, label_name, layout, dtype)
        super().__init__(load, options)


class _ScaledLoad(ParsedLoad):
    def batches(self, steps: Sequence[Step]) -> list[DataBatch]:
        batches = super().batches(steps)
        for batch in batches:
            pixels = batch.data[0]
            pixels *= pixels.dtype.type(1 / 256)
        return batches


def _find(path: Path) -> Path:
    check_path(path)
    packed = f"{os.fspath(path)}.gz"
    return packed if not os.path.exists(path) and os.path.exists(packed) else path


def _parse(
    flat: bool, dtype: np.dtype[np.generic], memory_limit: int | None, image: Path, label: Path
) -> tuple[NDArray[np.generic], NDArray[np.generic]]:
    images, labels = (read_idx(path, memory_limit=memory_limit) for path in (image, label))
    if images.ndim != 3 or images.dtype != np.uint8:
        raise FormatError(
            f"{image}: images must be uint8 of shape (count, rows, columns), "
            f"not {images.dtype} of shape {images.shape}"
        )
    if labels.ndim != 1:
        raise FormatError(f"{label}: labels must have shape (count,), not {labels.shape}")
    check_paired(image, len(images), label, len(labels))
    if not is_safe(images.dtype, dtype):
        raise ValueError(f"dtype {dtype} cannot hold every pixel")
    shape = [math.prod(images.shape[1:])] if flat else [1, *images.shape[1:]]
    # The images stay bytes until they are in a batch, which takes a quarter of the memory.
    return images.reshape(len(images), *shape), cast(labels, dtype, f"{label}: labels")

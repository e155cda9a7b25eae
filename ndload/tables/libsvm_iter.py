"""Sparse batches from LibSVM files."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Never

import numpy as np

from ndload.engine.batch import DATA_NAME, LABEL_NAME
from ndload.engine.options import (
    LastBatch,
    NumParts,
    OnError,
    check_options,
    from_round_batch,
    refuse_unknown,
)
from ndload.tables.libsvm_file import read_libsvm
from ndload.tables.parsed import (
    ParsedIter,
    ParsedLoad,
    Shape,
    as_shape,
    check_paired,
    split_path,
)
from ndload.text.chunks import Path

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray
    from scipy.sparse import csr_array

    Reader = Callable[[Path], tuple[csr_array[np.floating], NDArray[np.floating]]]


class LibSVMIter(ParsedIter):
    """Batches of the rows of a LibSVM file, which is parsed once. The data are csr arrays.

    Args:
        data_libsvm: A file, plain or gzip, or a folder of them.
        data_shape: `(columns,)`. By default, as many as the largest index needs.
        batch_size: The number of rows in one rank's batch.
        label_libsvm: A file whose entries make csr labels. By default a row's label is the number
            that starts its line.
        label_shape: `(columns,)` of `label_libsvm`.
        zero_based: Whether the first column has index 0, and not 1.
        drop_weights: Whether a line may start with `label:weight`, as an unlabelled one seems to.
        dtype: float32 or float64, for data and labels. By default float32, but a number that
            would lose digits before its point is an error.
        memory_limit: A result of more bytes than this goes to a mapped temporary file.
        round_batch: True means `last_batch_handle="pad"`, and False means "keep".
        data_name: The name of the data in a batch.
        label_name: The name of the labels.
        prefetch_buffer: Accepted for MXNet's sake. The engine sizes its own queue.
        shuffle: Whether each epoch has a new order.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it,
            or "roll_over" its samples into the next epoch.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".

    Raises:
        FormatError: A line is not of the form `label index:value ...`, or an index is repeated or
            out of range.

    Examples:
        >>> import pathlib, ndload
        >>> _ = pathlib.Path("rows.libsvm").write_text("+1 1:0.5 3:2\\n-1 2:1\\n")
        >>> x, y = next(ndload.LibSVMIter("rows.libsvm", batch_size=2, zero_based=False))
        >>> x.toarray().tolist(), y.tolist()
        ([[0.5, 0.0, 2.0], [0.0, 1.0, 0.0]], [1.0, -1.0])
    """

    def __init__(
        self,
        data_libsvm: Path,
        data_shape: Shape | None = None,
        batch_size: int = 1,
        label_libsvm: Path | None = None,
        label_shape: Shape | None = None,
        *,
        zero_based: bool = True,
        drop_weights: bool = False,
        dtype: DTypeLike | None = None,
        memory_limit: int | None = None,
        round_batch: bool | None = None,
        data_name: str = DATA_NAME,
        label_name: str = LABEL_NAME,
        prefetch_buffer: int | None = None,
        shuffle: bool = False,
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
        data_width = _width("data_shape", data_shape)
        label_width = _width("label_shape", label_shape)
        if not isinstance(zero_based, bool | np.bool_):
            raise TypeError(f"zero_based must be True or False, not {zero_based!r}")

        def reader(path: Path | None, width: int | None) -> tuple[Path | None, Reader]:
            file, mode = split_path(path, "indexing_mode")
            if mode not in (None, "0", "1"):
                raise ValueError(f"indexing_mode must be 0 or 1, not {mode!r}")
            return file, partial(
                read_libsvm,
                width=width,
                zero_based=zero_based if mode is None else mode == "0",
                drop_weights=drop_weights,
                dtype=dtype,
                memory_limit=memory_limit,
            )

        data_file, read_data = reader(data_libsvm, data_width)
        label_file, read_label = reader(label_libsvm, label_width)
        if label_file is None and label_width not in (None, 1):
            raise ValueError(f"label_shape={label_shape} needs label_libsvm")
        parse = partial(_parse, read_data, read_label)
        paths = data_file, label_file
        load = ParsedLoad(parse, paths, batch_size, data_name, label_name)
        super().__init__(load, options)


def _parse(
    read_data: Reader, read_label: Reader, data_libsvm: Path, label_libsvm: Path | None
) -> tuple[csr_array[np.floating], csr_array[np.floating] | NDArray[np.floating]]:
    data, leading = read_data(data_libsvm)
    if label_libsvm is None:
        return data, leading
    label, leading = read_label(label_libsvm)
    if not label.nnz and leading.any():
        raise ValueError(
            f"{label_libsvm} has no index:value entries. In a label file, those are the "
            "labels, and the number that starts a line is ignored."
        )
    check_paired(data_libsvm, data.shape[0], label_libsvm, label.shape[0])
    return data, label


def _width(name: str, shape: Shape | None) -> int | None:
    extents = as_shape(name, shape)
    if extents is not None and len(extents) != 1:
        raise ValueError(f"{name} must be (columns,), not {shape}")
    return extents[0] if extents else None

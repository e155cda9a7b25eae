"""Sparse batches from LibSVM files."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndload.formats.libsvm import read_libsvm
from ndload.formats.text import Path
from ndload.iterators.ndarray import NDArrayIter
from ndload.iterators.parsed import Shape, as_shape, check_paired, iterator_options, split_path

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class LibSVMIter(NDArrayIter):
    """Batches of the rows of a LibSVM file, which is parsed once. The data are csr arrays.

    Args:
        data_libsvm: A file, plain or gzip, or a folder of them.
        data_shape: `(columns,)`. By default, as many as the largest index needs.
        batch_size: The number of rows in one rank's batch.
        label_libsvm: A file whose entries make csr labels. By default a row's label is the number
            that starts its line.
        label_shape: `(columns,)` of `label_libsvm`.
        zero_based: Whether the first column has index 0, and not 1.
        dtype: float32 or float64, for data and labels.
        memory_limit: A result of more bytes than this goes to a mapped temporary file.
        round_batch: True means `last_batch_handle="pad"`, and False means "keep".
        **options: `shuffle`, `seed`, `last_batch_handle`, `num_parts`, `part_index`,
            `num_threads`, `data_name` and `label_name`.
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
        dtype: DTypeLike | None = None,
        memory_limit: int | None = None,
        round_batch: bool | None = None,
        **options: Any,
    ) -> None:
        options = iterator_options(self, round_batch, options)
        data_width, label_width = (
            _width("data_shape", data_shape),
            _width("label_shape", label_shape),
        )
        if not isinstance(zero_based, bool | np.bool_):
            raise TypeError(f"zero_based must be True or False, not {zero_based!r}")
        if label_libsvm == "NULL":  # MXNet's None.
            label_libsvm = None
        if label_libsvm is None and label_width not in (None, 1):
            raise ValueError(f"label_shape={label_shape} needs label_libsvm")

        def read(path: Path, width: int | None) -> tuple[Any, Any]:
            path, mode = split_path(path, "indexing_mode")
            if mode not in (None, "0", "1"):
                raise ValueError(f"indexing_mode must be 0 or 1, not {mode!r}")
            return read_libsvm(
                path,
                width,
                zero_based=zero_based if mode is None else mode == "0",
                dtype=np.float32 if dtype is None else dtype,
                memory_limit=memory_limit,
            )

        data, label = read(data_libsvm, data_width)
        if label_libsvm is not None:
            label, leading = read(label_libsvm, label_width)
            if not label.nnz and leading.any():
                raise ValueError(
                    f"{label_libsvm} has no index:value entries. In a label file, those are the "
                    "labels, and the number that starts a line is ignored."
                )
            check_paired(data_libsvm, data, label_libsvm, label)
        super().__init__(data, label, batch_size, **options)


def _width(name: str, shape: Shape | None) -> int | None:
    extents = as_shape(name, shape)
    if extents is not None and len(extents) != 1:
        raise ValueError(f"{name} must be (columns,), not {shape}")
    return extents[0] if extents else None

"""Batches from CSV files."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._core.arguments import whole_number
from ndload._core.errors import FormatError
from ndload.formats.csv import CSVOptions, read_csv
from ndload.formats.text import Path
from ndload.iterators.ndarray import NDArrayIter
from ndload.iterators.parsed import Shape, as_shape, check_paired, iterator_options, split_path

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

Columns = int | str | Iterable[int | str]


class CSVIter(NDArrayIter):
    """Batches of the rows of a CSV file, which is parsed once.

    Args:
        data_csv: A file, plain or gzip, or a folder of them.
        data_shape: The shape of one sample. By default, a vector of its columns.
        batch_size: The number of rows in one rank's batch.
        label_csv: A file with a row of labels for each sample. With no labels at all, they are 0.
        label_shape: The shape of one label. A single number gives batches of shape (batch_size,).
        columns: The data columns, by name or position. By default, all but the labels.
        label_column: The label's column or columns, in `label_csv` if that is given.
        classes: The names in the label column, which become 0, 1, ... in this order.
        dtype: float32, float64, int32 or int64, for data and labels.
        delimiter: One character; " " stands for any run of blanks. By default it is detected.
        decimal: The decimal mark, "." or ",".
        header: Whether a row names the columns. By default it is detected.
        skip_rows: The number of lines to skip at the top of each file.
        fill_value: What stands in for a missing or unreadable value, which is otherwise an error.
        memory_limit: A result of more bytes than this goes to a mapped temporary file.
        round_batch: True means `last_batch_handle="pad"`, and False means "keep".
        **options: `shuffle`, `seed`, `last_batch_handle`, `num_parts`, `part_index`,
            `num_threads`, `data_name`, `label_name` and `layout`.
    """

    def __init__(
        self,
        data_csv: Path,
        data_shape: Shape | None = None,
        batch_size: int = 1,
        label_csv: Path | None = None,
        label_shape: Shape | None = None,
        *,
        columns: Columns | None = None,
        label_column: Columns | None = None,
        classes: Iterable[str] | None = None,
        dtype: DTypeLike | None = None,
        delimiter: str | None = None,
        decimal: str = ".",
        header: bool | None = None,
        skip_rows: int = 0,
        fill_value: float | None = None,
        memory_limit: int | None = None,
        round_batch: bool | None = None,
        **options: Any,
    ) -> None:
        options = iterator_options(self, round_batch, options)
        data_shape = as_shape("data_shape", data_shape)
        label_shape = as_shape("label_shape", label_shape)
        if label_csv == "NULL":  # MXNet's None.
            label_csv = None
        if classes is not None and label_csv is None and label_column is None:
            raise ValueError("classes needs label_column or label_csv")
        common = CSVOptions(
            dtype=np.dtype(np.float32 if dtype is None else dtype),
            columns=_as_list(columns),
            delimiter=delimiter,
            decimal=decimal,
            header=header,
            skip_rows=whole_number("skip_rows", skip_rows, 0),
            fill_value=fill_value,
            memory_limit=memory_limit,
        )
        labelled = common._replace(
            label_columns=_as_list(label_column) or (),
            classes=None if classes is None else [str(name) for name in classes],
        )
        if label_csv is None:
            data, label = _read(data_csv, labelled)
            if label_column is None:
                label = np.zeros((len(data), math.prod(label_shape or ())), data.dtype)
        else:
            data, _ = _read(data_csv, common)
            labelled = labelled._replace(columns=(), label_columns=_as_list(label_column))
            _, label = _read(label_csv, labelled)
            check_paired(data_csv, data, label_csv, label)
        data = _shaped(data_csv, data, "data_shape", data_shape)
        label = _shaped(label_csv or data_csv, label, "label_shape", label_shape)
        super().__init__(
            data, label[:, 0] if label.shape[1:] == (1,) else label, batch_size, **options
        )


def _as_list(columns: Columns | None) -> list[int | str] | None:
    if columns is None:
        return None
    return (
        [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else [*columns]
    )


def _read(path: Path, options: CSVOptions) -> tuple[NDArray[Any], NDArray[Any]]:
    path, delimiter = split_path(path, "delimiter")
    return read_csv(path, options._replace(delimiter=delimiter or options.delimiter))


def _shaped(
    path: Path, rows: NDArray[Any], name: str, shape: tuple[int, ...] | None
) -> NDArray[Any]:
    if shape is None:
        return rows
    if math.prod(shape) != rows.shape[1]:
        raise FormatError(
            f"{path}: {name}={shape} needs {math.prod(shape)} values in each row, "
            f"but there are {rows.shape[1]}"
        )
    return rows.reshape(len(rows), *shape)

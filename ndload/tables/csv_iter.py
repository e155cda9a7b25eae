"""Batches from CSV files."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Literal, Never

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ndload._base.arguments import whole_number
from ndload._core.base.errors import FormatError
from ndload.arrays.ndarray_iter import Layouts
from ndload.engine.batch import DATA_NAME, LABEL_NAME
from ndload.engine.options import (
    LastBatch,
    NumParts,
    OnError,
    check_options,
    from_round_batch,
    refuse_unknown,
)
from ndload.tables.csv_file import read_csv
from ndload.tables.csv_layout import CSVOptions
from ndload.tables.parsed import (
    ParsedIter,
    ParsedLoad,
    Shape,
    as_shape,
    check_paired,
    split_path,
)
from ndload.text.chunks import Path

Columns = int | str | Iterable[int | str]


class CSVIter(ParsedIter):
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
        dtype: float32, float64, int32 or int64, for data and labels. By default float32, but a
            number that would lose digits before its point is an error.
        delimiter: One character; " " stands for any run of blanks. By default it is detected.
        decimal: The decimal mark, "." or ",".
        header: Whether a row names the columns. By default it is detected.
        skip_rows: The number of lines to skip at the top of each file.
        fill_value: What stands in for a missing or unreadable number, which is otherwise an error.
            It would pass for a class or a target, so unless it is NaN it is for the data alone.
        label_fill_value: The same for labels that are numbers.
        empty_rows: What becomes of a row such as `,,,`: "skip" drops it, and "fill" makes it a
            sample of fill values. By default it is dropped, but with `fill_value` it is an error.
        memory_limit: A result of more bytes than this goes to a mapped temporary file.
        round_batch: True means `last_batch_handle="pad"`, and False means "keep".
        data_name: The name of the data in a batch.
        label_name: The name of the labels.
        layout: A layout such as "NCHW" for the descriptors, or a dict of them by name.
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
        FormatError: A value cannot be read, or the layout is ambiguous. The message names the
            line, and the keyword that settles it.

    Examples:
        >>> import pathlib, ndload
        >>> _ = pathlib.Path("birds.csv").write_text("bill,mass,kind\\n39.5,3750,a\\n46,5200,g\\n")
        >>> birds = ndload.CSVIter(
        ...     "birds.csv", batch_size=2, label_column="kind", classes=["a", "g"]
        ... )
        >>> x, y = next(birds)
        >>> x.tolist(), y.tolist()
        ([[39.5, 3750.0], [46.0, 5200.0]], [0.0, 1.0])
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
        decimal: Literal[".", ","] = ".",
        header: bool | None = None,
        skip_rows: int = 0,
        fill_value: float | None = None,
        label_fill_value: float | None = None,
        empty_rows: Literal["skip", "fill"] | None = None,
        memory_limit: int | None = None,
        round_batch: bool | None = None,
        data_name: str = DATA_NAME,
        label_name: str = LABEL_NAME,
        layout: Layouts = None,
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
        data_file, data_delimiter = split_path(data_csv, "delimiter")
        label_file, label_delimiter = split_path(label_csv, "delimiter")
        if classes is not None and label_file is None and label_column is None:
            raise ValueError("classes needs label_column or label_csv")
        if label_fill_value is None and fill_value != fill_value:  # NaN still says "missing".
            label_fill_value = fill_value
        reading = CSVOptions(
            dtype=np.dtype(np.float32 if dtype is None else dtype),
            columns=_as_list("columns", columns),
            label_columns=_as_list("label_column", label_column),
            classes=None if classes is None else _class_names(classes),
            delimiter=data_delimiter or delimiter,
            decimal=decimal,
            header=header,
            skip_rows=whole_number("skip_rows", skip_rows, 0),
            fill_value=fill_value,
            label_fill_value=label_fill_value,
            empty_rows=empty_rows,
            memory_limit=memory_limit,
            exact=dtype is None,
        )
        parse = partial(
            _parse,
            reading,
            label_delimiter or delimiter,
            as_shape("data_shape", data_shape),
            as_shape("label_shape", label_shape),
        )
        paths = data_file, label_file
        load = ParsedLoad(parse, paths, batch_size, data_name, label_name, layout)
        super().__init__(load, options)


def _parse(
    options: CSVOptions,
    label_delimiter: str | None,
    data_shape: tuple[int, ...] | None,
    label_shape: tuple[int, ...] | None,
    data_csv: Path,
    label_csv: Path | None,
) -> tuple[NDArray[np.number], NDArray[np.number]]:
    if label_csv is None:
        data, label = read_csv(
            data_csv, options._replace(label_columns=options.label_columns or ())
        )
        if options.label_columns is None:
            label = np.zeros((len(data), math.prod(label_shape or ())), data.dtype)
    else:
        data, _ = read_csv(data_csv, options._replace(label_columns=(), classes=None))
        _, label = read_csv(label_csv, options._replace(columns=(), delimiter=label_delimiter))
        may_be_header = len(label) == len(data) + 1 and not label[0].any()
        advice = ". If its first 0 is a header, as pandas writes, remove it or pass header=True."
        check_paired(data_csv, len(data), label_csv, len(label), advice if may_be_header else "")
    data = _shaped(data_csv, data, "data_shape", data_shape)
    label = _shaped(label_csv or data_csv, label, "label_shape", label_shape)
    return data, label[:, 0] if label.shape[1:] == (1,) else label


def _as_list(name: str, columns: Columns | None) -> list[int | str] | None:
    if columns is None:
        return None
    listed = (
        [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else [*columns]
    )
    for column in listed:  # A mask of True and False would pass for columns 1 and 0.
        if isinstance(column, bool) or not isinstance(column, str | int | np.integer):
            raise TypeError(f"{name} takes names or integer positions, not {column!r}")
    return listed


def _class_names(classes: Iterable[str]) -> list[str]:
    names = [*map(str, classes)] if isinstance(classes, Iterable) else []
    if isinstance(classes, str) or not names or len(set(names)) < len(names):
        raise ValueError(f"classes must list the name of each class once, not {classes!r:.80}")
    return names


def _shaped(
    path: Path, rows: NDArray[np.number], name: str, shape: tuple[int, ...] | None
) -> NDArray[np.number]:
    if shape is None:
        return rows
    if math.prod(shape) != rows.shape[1]:
        raise FormatError(
            f"{path}: {name}={shape} needs {math.prod(shape)} values in each row, "
            f"but there are {rows.shape[1]}. Leave it out to take them all."
        )
    return rows.reshape(len(rows), *shape)

"""`open_dataset`, and the table of formats."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from ndload._base.arguments import one_of
from ndload._core.base.errors import FormatError
from ndload.datasets import arrow, folder, parquet, rec_files, tar, tokens
from ndload.datasets.cache import Cache
from ndload.datasets.class_folders import IMAGE_SUFFIXES
from ndload.datasets.dataset import Dataset
from ndload.datasets.request import Classes, Request
from ndload.datasets.storage import File, expand, files_in
from ndload.files.detect import RECORDIO

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

FormatName = Literal["arrow", "parquet", "tar", "recordio", "folder", "tokens"]


class Format(NamedTuple):
    """How a format is told from the others, and read."""

    read: Callable[[Request], Dataset]
    suffixes: tuple[str, ...]  # of its files, in lower case
    magics: tuple[bytes, ...] = ()  # what they may start with
    arguments: tuple[str, ...] = ()  # which of dtype, classes and fill it takes


# A folder has the first of these formats that any file in it has.
FORMATS: dict[FormatName, Format] = {
    "arrow": Format(arrow.read, arrow.SUFFIXES, arrow.MAGICS, ("fill",)),
    "parquet": Format(parquet.read, parquet.SUFFIXES, parquet.MAGICS, ("fill",)),
    "tar": Format(tar.read, tar.SUFFIXES, (), ("classes",)),
    "recordio": Format(rec_files.read, rec_files.SUFFIXES, (RECORDIO,), ("classes",)),
    "folder": Format(folder.read, IMAGE_SUFFIXES, (), ("classes",)),
    "tokens": Format(tokens.read, tokens.SUFFIXES, tokens.MAGICS, ("dtype",)),
}


def open_dataset(
    source: object,
    *,
    format: FormatName | None = None,
    dtype: DTypeLike | None = None,
    classes: Classes | None = None,
    fill: Mapping[str, object] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Dataset:
    """Open a data set where it is stored. Rows are read when an iterator asks for them.

    Args:
        source: A file, a folder, a pattern such as "train-*.parquet" or "{000..127}.tar", or a list
            of those. Or a Hugging Face `Dataset`, or a PyArrow, pandas or polars table.
        format: The format, if the files' names and first bytes do not tell.
        dtype: The type of the tokens in a file that does not say.
        classes: The names of the classes, in the order of their numbers.
        fill: For columns that have nulls, the value to read in their place, by column.
        cache_dir: Where indexes and copies are kept. By default the variable `NDLOAD_CACHE`, or
            else ~/.cache/ndload.

    Returns:
        The data set. Give its columns to an iterator.

    Raises:
        FileNotFoundError: If a file is missing, or a pattern matches nothing.
        FormatError: If a file is damaged or of no known format, or the files' columns differ.
        ValueError: If an argument does not apply to the format, or a folder holds several splits.

    Examples:
        >>> import ndload, pyarrow
        >>> data = ndload.open_dataset(pyarrow.table({"ids": [[1, 2], [3]], "label": [0, 1]}))
        >>> data
        <Dataset: 2 rows in memory; 'ids': sequences of int64, 'label': int64>
        >>> it = ndload.BucketIter(data["ids"], data["label"], 2, buckets=1, shuffle=False)
        >>> it.peek()["data"].tolist()
        [[1, 2], [3, 0]]
    """
    if isinstance(source, Dataset):
        if any(argument is not None for argument in (format, dtype, classes, fill)):
            raise ValueError("the data set is open already, so it takes no other arguments")
        return source
    if format is not None:
        one_of("format", format, FormatName)
    in_memory = arrow.is_table(source)
    request = Request([] if in_memory else expand(source), Cache(cache_dir), dtype, classes, fill)
    format = "arrow" if in_memory else format or format_of(request.paths[0])
    if format is None:
        raise FormatError(
            f"{request.paths[0]} is not a data set in any of the formats {list(FORMATS)}. If it "
            "is, pass format. CSVIter reads text tables, and ndload.load reads arrays"
        )
    for name in ("dtype", "classes", "fill"):
        if getattr(request, name) is not None and name not in FORMATS[format].arguments:
            raise ValueError(f"{name} does not apply to the format {format!r}")
    return arrow.read_table(source, request) if in_memory else FORMATS[format].read(request)


def format_of(path: str) -> FormatName | None:
    """Return the format of a file or folder, by the names of files or else by their first bytes."""
    is_folder = os.path.isdir(path)
    names = [each.lower() for each in (files_in(path) if is_folder else [path])]
    for name, format in FORMATS.items():
        if any(each.endswith(format.suffixes) for each in names):
            return name
    if is_folder:
        return None
    with File.at(path).open() as file:
        head = file.read(16)
    return next((name for name, each in FORMATS.items() if head.startswith(each.magics)), None)

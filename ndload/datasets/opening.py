"""`open_dataset`, and the table of formats."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Literal

from ndload._base.arguments import one_of, whole_number
from ndload._base.remote import StorageOptions, is_url, local_path
from ndload._core.base.errors import FormatError
from ndload.datasets.cache import Cache
from ndload.datasets.dataset import Dataset
from ndload.datasets.request import Classes, Request
from ndload.datasets.storage import LOCAL, Storage, expand

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

FormatName = Literal["arrow", "parquet", "tar", "recordio", "folder", "tokens"]
CACHE_LIMIT = 50 * 10**9


# Each format's module. It has `read(request)`, its files' SUFFIXES in lower case, the MAGICS that
# they may start with, and the ARGUMENT that it takes: dtype, classes or fill. A folder has the
# first format that any file in it has.
FORMATS: dict[FormatName, str] = {
    "arrow": "arrow",
    "parquet": "parquet",
    "tar": "tar",
    "recordio": "rec_files",
    "folder": "folder",
    "tokens": "tokens",
}


def _format(name: FormatName) -> ModuleType:
    """Formats are imported on use, so that `import ndload` stays quick."""
    return import_module(f"ndload.datasets.{FORMATS[name]}")


def open_dataset(
    source: object,
    *,
    format: FormatName | None = None,
    dtype: DTypeLike | None = None,
    classes: Classes | None = None,
    fill: Mapping[str, object] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_limit: int | None = None,
    storage_options: StorageOptions | None = None,
) -> Dataset:
    """Open a data set where it is stored. Rows are read when an iterator asks for them.

    Args:
        source: A file, a folder, a pattern such as "train-*.parquet" or "{000..127}.tar", or a list
            of those, on this machine or as URLs such as "s3://bucket/train/". Or a Hugging Face
            `Dataset`, or a PyArrow, pandas or polars table.
        format: The format, if the files' names and first bytes do not tell.
        dtype: The type of the tokens in a file that does not say.
        classes: The names of the classes, in the order of their numbers.
        fill: For columns that have nulls, the value to read in their place, by column.
        cache_dir: Where indexes and copies are kept. By default the variable `NDLOAD_CACHE`, or
            else ~/.cache/ndload.
        cache_limit: For URLs, the most bytes of fetched data to keep there. By default 50 GB.
        storage_options: For URLs, the options of fsspec's file system, such as its keys.

    Returns:
        The data set. Give its columns to an iterator.

    Raises:
        FileNotFoundError: If a file is missing, or a pattern matches nothing.
        FormatError: If a file is damaged or of no known format, or the files' columns differ.
        ValueError: If an argument does not apply to the format, or a folder holds several splits.
        OSError: If an object cannot be fetched.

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
    in_memory = _format("arrow").is_table(source)
    limit = whole_number("cache_limit", CACHE_LIMIT if cache_limit is None else cache_limit, 1)
    request = Request([], Cache(cache_dir), dtype, classes, fill)
    if not in_memory:
        request = _located(source, request, limit, storage_options)
    format = "arrow" if in_memory else format or format_of(request.paths[0], request.storage)
    if format is None:
        first, storage = request.paths[0], request.storage
        if storage.is_folder(first) and not any(storage.files_below(first)):
            raise FormatError(f"{first} is not a data set: there are no files below it")
        raise FormatError(
            f"{first} is not a data set in any of the formats {list(FORMATS)}. If it "
            "is, pass format. CSVIter reads text tables, and ndload.load reads arrays"
        )
    for name in ("dtype", "classes", "fill"):
        if getattr(request, name) is not None and name != _format(format).ARGUMENT:
            raise ValueError(f"{name} does not apply to the format {format!r}")
    module = _format(format)
    data: Dataset = module.read_table(source, request) if in_memory else module.read(request)
    return data


def _located(
    source: object, request: Request, limit: int, options: StorageOptions | None
) -> Request:
    """Add the paths that `source` names to a request, and where they are."""
    names = source if isinstance(source, list | tuple) else [source]
    if not any(is_url(local_path(name)) for name in names):
        return request._replace(paths=expand(source))
    from ndload.datasets.remote.objects import Fetcher
    from ndload.datasets.remote.pieces import PieceCache
    from ndload.datasets.remote.store import Store

    store = Store(names, Fetcher(PieceCache(request.cache, limit), options))
    return request._replace(paths=store.paths, storage=store)


def format_of(path: str, storage: Storage = LOCAL) -> FormatName | None:
    """Return the format of a file or folder, by the names of files or else by their first bytes."""
    is_folder = storage.is_folder(path)
    # Cameras name images as Spark names its work files, so those count if there are no others.
    paths = (storage.files_in(path) or storage.files_below(path)) if is_folder else [path]
    names = [each.lower() for each in paths]
    for format in FORMATS:
        suffixes = _format(format).SUFFIXES
        if any(name.endswith(suffixes) for name in names):
            return format
    if is_folder:
        return None
    head = storage.at(path).read(0, 16)
    return next((format for format in FORMATS if head.startswith(_format(format).MAGICS)), None)

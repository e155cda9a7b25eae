"""`open_dataset`, and the table of formats."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from ndload._base.arguments import one_of, whole_number
from ndload._base.remote import StorageOptions, is_url, local_path
from ndload._core.base.errors import FormatError
from ndload.datasets import arrow, folder, parquet, rec_files, tar, tokens
from ndload.datasets.cache import Cache
from ndload.datasets.class_folders import IMAGE_SUFFIXES
from ndload.datasets.dataset import Dataset
from ndload.datasets.remote import formats as remote_formats
from ndload.datasets.remote.objects import Fetcher
from ndload.datasets.remote.pieces import PieceCache
from ndload.datasets.remote.store import Store
from ndload.datasets.request import Classes, Request
from ndload.datasets.storage import LOCAL, Storage, expand
from ndload.files.detect import RECORDIO

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

FormatName = Literal["arrow", "parquet", "tar", "recordio", "folder", "tokens"]
CACHE_LIMIT = 50 * 10**9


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
    in_memory = arrow.is_table(source)
    limit = whole_number("cache_limit", CACHE_LIMIT if cache_limit is None else cache_limit, 1)
    request = Request([], Cache(cache_dir), dtype, classes, fill)
    if not in_memory:
        request = _located(source, request, limit, storage_options)
    format = "arrow" if in_memory else format or format_of(request.paths[0], request.storage)
    if format is None:
        raise FormatError(
            f"{request.paths[0]} is not a data set in any of the formats {list(FORMATS)}. If it "
            "is, pass format. CSVIter reads text tables, and ndload.load reads arrays"
        )
    for name in ("dtype", "classes", "fill"):
        if getattr(request, name) is not None and name not in FORMATS[format].arguments:
            raise ValueError(f"{name} does not apply to the format {format!r}")
    if request.storage is not LOCAL:
        return remote_formats.read(format, request, FORMATS[format].read)
    return arrow.read_table(source, request) if in_memory else FORMATS[format].read(request)


def _located(
    source: object, request: Request, limit: int, options: StorageOptions | None
) -> Request:
    """Add the paths that `source` names to a request, and where they are."""
    names = source if isinstance(source, list | tuple) else [source]
    if not any(is_url(local_path(name)) for name in names):
        return request._replace(paths=expand(source))
    store = Store(names, Fetcher(PieceCache(request.cache, limit), options))
    return request._replace(paths=store.paths, storage=store)


def format_of(path: str, storage: Storage = LOCAL) -> FormatName | None:
    """Return the format of a file or folder, by the names of files or else by their first bytes."""
    is_folder = storage.is_folder(path)
    names = [each.lower() for each in (storage.files_in(path) if is_folder else [path])]
    for name, format in FORMATS.items():
        if any(each.endswith(format.suffixes) for each in names):
            return name
    if is_folder:
        return None
    with storage.at(path).open() as file:
        head = file.read(16)
    return next((name for name, each in FORMATS.items() if head.startswith(each.magics)), None)

"""Writing arrays in any of the formats, to a path, a URL or a file."""

import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal, cast

from ndload._base.atomic import atomic_write
from ndload._base.remote import (
    Remote,
    StorageOptions,
    is_url,
    local_path,
    public_name,
    scratch_path,
)
from ndload._core.files.blocks import MAX_RANK
from ndload.files import ndarray_file, npy, npz, safetensors
from ndload.files.container import Key, Record, Value, total_size
from ndload.files.sparse import Sparse

Location = str | os.PathLike[str]
Format = Literal["ndarray", "npy", "npz", "safetensors"]
EXTENSIONS: dict[str, Format] = {
    ".params": "ndarray",
    ".nd": "ndarray",
    ".ndarray": "ndarray",
    ".npy": "npy",
    ".npz": "npz",
    ".safetensors": "safetensors",
}


def format_named_by(target: Location | BinaryIO) -> Format | None:
    """Return the format that the extension of a path, a URL or an open file's name stands for."""
    name = target if isinstance(target, str | os.PathLike) else getattr(target, "name", None)
    if not isinstance(name, str | os.PathLike):
        return None
    path = os.fsdecode(name)
    if is_url(path):  # Of a chain of URLs, the first link that has a path names the file.
        path = next(link for link in public_name(path).split("::") if "://" in link)
    return EXTENSIONS.get(os.path.splitext(path)[1].lower())


def write_arrays(
    target: Location | BinaryIO,
    format: Format,
    arrays: Mapping[Any, Record | Value],
    fetch: Callable[[Any], Any],
    metadata: Mapping[str, str],
    storage_options: StorageOptions | None = None,
) -> None:
    """Write arrays under their keys. They are checked before the target is touched.

    `arrays` only has to give their shapes and dtypes. `fetch(key)` returns the values, of which
    one is held at a time. Only safetensors stores `metadata`.
    """
    if format == "npy" and len(arrays) != 1:
        raise ValueError(f"an npy holds one array, not {len(arrays)}; end the name in .npz")
    for key, array in arrays.items():
        try:
            _check_storable(array, format)
        except (TypeError, ValueError) as error:
            raise cannot_save(key, error) from None
    with _open_target(target, total_size(arrays), storage_options) as file:
        if format == "ndarray":
            ndarray_file.write_ndarray(file, arrays, fetch)
        elif format == "npy":
            npy.write_npy(file, fetch(*arrays))
        elif format == "npz":
            npz.write_npz(file, arrays, fetch)
        else:
            safetensors.write_safetensors(file, arrays, fetch, metadata)


def cannot_save(key: Key, error: Exception) -> Exception:
    """Return an error of the same kind that names the array."""
    kind = TypeError if isinstance(error, TypeError) else ValueError
    return kind(f"cannot save array {key!r}: {error}")


def _check_storable(array: Record | Value, format: Format) -> None:
    if array is None:
        if format != "ndarray":
            raise ValueError(f"{format} cannot hold a none array")
    elif len(array.shape) > MAX_RANK:
        raise ValueError(f"an array can have at most {MAX_RANK} dimensions, not {len(array.shape)}")
    elif format == "ndarray":
        ndarray_file.flag_of(array.dtype)
    elif isinstance(array, Sparse) and format != "npz":
        raise ValueError(
            f"{format} cannot hold a {array.stype} array; use .toarray(), or convert's --dense"
        )
    elif format == "safetensors":
        safetensors.code_of(array.dtype)
    else:
        npy.descr_of(array.dtype)


@contextmanager
def _open_target(
    target: Location | BinaryIO, min_size: int, storage_options: StorageOptions | None
) -> Iterator[BinaryIO]:
    place = local_path(target)
    if is_url(place):
        remote = Remote(place, storage_options)
        # A remote file that is closed after a failure would be stored as far as it had got.
        with scratch_path() as draft:
            with open(draft, "wb") as copy:
                yield copy
            remote.upload(draft)
    elif isinstance(place, str | os.PathLike):
        with atomic_write(place, min_size) as file:
            yield file
    elif isinstance(place, io.TextIOBase):
        raise TypeError("the file is open as text; open it with mode 'wb'")
    elif not hasattr(place, "write"):
        raise TypeError(f"expected a path, URL or binary file, not {type(place).__name__}")
    elif isinstance(place, io.RawIOBase):  # It may take only a part of each write.
        buffered = io.BufferedWriter(place)
        try:
            yield cast(BinaryIO, buffered)
        finally:
            buffered.detach()
    else:
        yield place

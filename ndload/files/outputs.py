"""Writing arrays in any of the formats, to a path, a URL or a file."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal, cast, get_args

from ndload._base.arrays import ArrayInfo
from ndload._base.atomic import atomic_write
from ndload._base.remote import (
    Remote,
    StorageOptions,
    is_url,
    local_path,
    public_name,
    scratch_path,
)
from ndload._core.files.ndarray_parser import MAX_RANK
from ndload.files import ndarray_file

Location = str | os.PathLike[str]
Format = Literal["ndarray", "npy", "npz", "safetensors"]
FORMATS: tuple[Format, ...] = get_args(Format)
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


def check_storable(info: ArrayInfo, format: Format) -> None:
    """Raise a `TypeError` or a `ValueError` if the format cannot hold such an array."""
    if info.shape is None or info.dtype is None:
        if format != "ndarray":
            raise ValueError(f"{format} cannot hold a none array")
    elif len(info.shape) > MAX_RANK:
        raise ValueError(f"an array can have at most {MAX_RANK} dimensions, not {len(info.shape)}")
    elif format == "ndarray":
        ndarray_file.flag_of(info.dtype)
    elif info.stype != "default" and format != "npz":
        raise ValueError(
            f"{format} cannot hold a {info.stype} array; use .toarray(), or convert's --dense"
        )
    elif format == "safetensors":
        from ndload.files import safetensors

        safetensors.check_dtype(info.dtype)
    else:
        from ndload.files import npy

        npy.descr_of(info.dtype)


def write_arrays(
    target: Location | BinaryIO,
    format: Format,
    infos: Sequence[ArrayInfo],
    value_at: Callable[[int], Any],
    metadata: Mapping[str, str],
    storage_options: StorageOptions | None = None,
) -> None:
    """Write the arrays that `infos` describe, which have passed `check_storable`.

    `value_at(position)` returns an array, a `Sparse` or None. It is called once for each, and only
    one of its results is held at a time. Only safetensors stores `metadata`.
    """
    if format == "npy" and len(infos) != 1:
        raise ValueError(f"an npy holds one array, not {len(infos)}; end the name in .npz")
    if format in ("npz", "safetensors") and infos and infos[0].name is None:
        infos = [info._replace(name=f"arr_{i}") for i, info in enumerate(infos)]  # as NumPy does
    with _open_target(target, sum(info.nbytes for info in infos), storage_options) as file:
        if format == "ndarray":
            ndarray_file.write_ndarray(file, infos, value_at)
        elif format == "npy":
            from ndload.files.npy import write_npy

            write_npy(file, value_at(0))
        elif format == "npz":
            from ndload.files.npz import write_npz

            write_npz(file, infos, value_at)
        else:
            from ndload.files.safetensors import write_safetensors

            write_safetensors(file, infos, value_at, metadata)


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

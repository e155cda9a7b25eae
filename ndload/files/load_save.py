"""Loading and saving arrays: the public functions."""

from __future__ import annotations

import io
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from ndload._base.arrays import ArrayInfo, as_array
from ndload._base.remote import StorageOptions, public_name
from ndload._core.base.errors import FormatError
from ndload.files import sparse
from ndload.files.container import Container
from ndload.files.identify import identify
from ndload.files.inputs import HEAD_SIZE, open_source
from ndload.files.ndarray_file import NDArrayFile
from ndload.files.outputs import FORMATS, Format, check_storable, format_named_by, write_arrays

Location = str | os.PathLike[str]
# Attributes that tell one array from a sequence of arrays.
_ARRAY_MARKS = ("shape", "typecode", "__array__", "__dlpack__")


def load(
    source: Location | BinaryIO,
    *,
    mmap: bool = False,
    names: Iterable[str | int] | None = None,
    max_unzipped: int | None = None,
    storage_options: StorageOptions | None = None,
) -> Any:
    """Read an NDArray, npy or npz file: a dict in file order if it has names, otherwise a list.

    Dense arrays are `numpy.ndarray`, csr arrays `scipy.sparse.csr_array`, row_sparse arrays
    `RowSparse`, and none arrays None. By default each is writable and owns its memory.

    Args:
        source: A path, a URL, or a binary file, which is read from its present position.
        mmap: Return read-only views of the mapped file, and read nothing yet.
        names: Read only these arrays. In a file without names, give their positions.
        max_unzipped: The most bytes that an npz may expand to. The default is 1 GiB plus 100
            times its size.
        storage_options: Settings for a URL's file system, such as keys or headers, as in fsspec.

    Raises:
        FormatError: The file is damaged, or of another kind.
    """
    return _load(
        source, names, max_unzipped, view=mmap, mapped=mmap, storage_options=storage_options
    )


def load_frombuffer(
    buffer: Any,
    *,
    copy: bool = True,
    names: Iterable[str | int] | None = None,
    max_unzipped: int | None = None,
) -> Any:
    """Like `load`, from bytes or any other buffer.

    With `copy=False`, each array that is aligned in the buffer is a view of it.
    """
    if isinstance(buffer, str | os.PathLike):
        raise TypeError(f"expected a buffer, not {type(buffer).__name__}; use load for a path")
    if isinstance(buffer, io.BytesIO):
        buffer = buffer.getbuffer()
    return _load(buffer, names, max_unzipped, view=not copy, mapped=False)


def inspect(source: Any, *, storage_options: StorageOptions | None = None) -> list[ArrayInfo]:
    """Describe the arrays of a path, URL, binary file or buffer, without reading their values."""
    with open_arrays(source, storage_options=storage_options) as container:
        return container.infos


def load_params(
    prefix: Location, epoch: int, *, storage_options: StorageOptions | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return `(arg_params, aux_params)` of the checkpoint `{prefix}-{epoch:04d}.params`."""
    if not (isinstance(prefix, str | os.PathLike) and isinstance(epoch, int | np.integer)):
        raise TypeError(f"expected a prefix and an epoch number, not {prefix!r} and {epoch!r}")
    path = f"{os.fspath(prefix)}-{epoch:04d}.params"
    if os.path.isfile(prefix) and not os.path.exists(path):
        raise FileNotFoundError(
            f"found no {path}; the prefix is the name before -{epoch:04d}.params"
        )
    arrays = load(path, storage_options=storage_options)
    path = public_name(path)
    if isinstance(arrays, list) and arrays:
        raise FormatError(f"{path}: expected a checkpoint, found arrays without names; use load.")
    groups: dict[str, dict[str, Any]] = {"arg": {}, "aux": {}}
    for key in arrays:
        group, colon, name = key.partition(":")
        if not colon or group not in groups:
            raise FormatError(
                f"{path}: expected names that start with 'arg:' or 'aux:', found {key!r}; use load."
            )
        groups[group][name] = arrays[key]
    return groups["arg"], groups["aux"]


def save(
    target: Location | BinaryIO,
    arrays: object,
    *,
    format: Format | None = None,
    storage_options: StorageOptions | None = None,
) -> None:
    """Write arrays to a file. A path is replaced only by a complete file.

    Args:
        target: A path, a URL or a binary file.
        arrays: An array, a sequence of arrays, or a mapping of names to arrays. An array is a
            NumPy or SciPy array, a `RowSparse`, a CPU tensor of any framework, or None.
        format: By default "npy", "npz" or "safetensors" if the target's name ends so, and
            otherwise "ndarray", which is MXNet's.
        storage_options: Settings for a URL's file system, such as keys or headers, as in fsspec.

    Raises:
        TypeError: The format cannot hold an array's dtype, or a name is not a string.
        ValueError: The format cannot hold an array or a name for another reason.
        OSError: The file could not be stored.

    Example:
        >>> import numpy as np
        >>> import ndload
        >>> ndload.save("net.params", {"weight": np.ones((2, 3)), "bias": np.zeros(2)})
        >>> ndload.save("net.npz", ndload.load("net.params"))
        >>> np.load("net.npz")["bias"]
        array([0., 0.])
    """
    names, values = _names_and_values(arrays)
    format = format or format_named_by(target) or "ndarray"
    if format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if format == "npy" and names:
        raise ValueError("an npy cannot hold names; give one array, or end the name in .npz")
    # Everything is checked before the target is touched.
    infos = []
    for i, value in enumerate(values):
        try:
            info, values[i] = _describe(names[i] if names else None, value)
            check_storable(info, format)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"cannot save array {names[i] if names else i!r}: {error}") from None
        infos.append(info)
    write_arrays(target, format, infos, values.__getitem__, {}, storage_options)


def save_tobuffer(arrays: Any) -> bytes:
    """Return the bytes that `save` would write."""
    file = io.BytesIO()
    save(file, arrays)
    return file.getvalue()


@contextmanager
def open_arrays(
    source: Any,
    *,
    mmap: bool = False,
    whole: bool = False,
    eager: bool = False,
    only: Collection[str | int] | None = None,
    max_unzipped: int | None = None,
    storage_options: StorageOptions | None = None,
) -> Iterator[Container]:
    """Open a file of any format that holds arrays, and read its table of contents.

    `whole` says that every array will be read, and `eager` that small ones may be copied at once.
    With `only`, no other array will be read or described.
    """
    with open_source(source, mmap, whole, identify, storage_options) as opened:
        kind = identify(opened.name, opened.read(0, HEAD_SIZE))
        container: Container
        if kind in ("ndarray", "raw"):
            container = NDArrayFile(opened, kind == "raw", eager)
        elif kind == "npy":
            from ndload.files.npy import NpyFile

            container = NpyFile(opened)
        elif kind == "npz":
            from ndload.files.npz import NpzFile

            container = NpzFile(opened, max_unzipped, only)
        else:
            from ndload.files.safetensors import SafetensorsFile

            container = SafetensorsFile(opened, only)
        yield container
        opened.leave_at(container.end)


def _load(
    source: Any,
    names: Iterable[str | int] | None,
    limit: int | None,
    view: bool,
    mapped: bool,
    storage_options: StorageOptions | None = None,
) -> Any:
    only = None if names is None else {names} if isinstance(names, str | int) else set(names)
    whole = only is None
    with open_arrays(
        source,
        mmap=mapped,
        whole=whole,
        eager=whole and not view,
        only=only,
        max_unzipped=limit,
        storage_options=storage_options,
    ) as container:
        positions = container.unread if only is None else container.find(only)
        container.check_size(positions)
        values = container.read(positions, view and container.source.memory is not None, mapped)
    for i, position in enumerate(positions):
        if position in container.sparse:
            values[i] = sparse.assemble(values[i])
            if mapped:
                from ndload.files.unchecked import checked_on_use

                values[i] = checked_on_use(values[i], container.label(position))
    keys = [container.key(position) for position in positions]
    if names is not None:
        return values if container.named is None else dict(zip(keys, values, strict=True))
    # The table of contents becomes the result, as what is not `unread` is already in place.
    arrays: Any = container.records if container.named is None else container.named
    for key, value in zip(keys, values, strict=True):
        arrays[key] = value
    return arrays


def _names_and_values(arrays: object) -> tuple[list[str], list[object]]:
    if isinstance(arrays, Mapping):
        for name in arrays:
            if not isinstance(name, str):
                kind = type(name).__name__
                raise TypeError(f"names must be strings, not {kind} such as {name!r}")
        return list(arrays), list(arrays.values())
    if isinstance(arrays, str | bytes | bytearray | os.PathLike | io.IOBase):
        raise TypeError(
            f"expected arrays, not {type(arrays).__name__}; the order is save(target, arrays)"
        )
    is_array = any(hasattr(arrays, mark) for mark in _ARRAY_MARKS)
    if isinstance(arrays, Iterable) and not is_array:
        return [], list(arrays)
    return [], [arrays]


def _describe(name: str | None, value: Any) -> tuple[ArrayInfo, Any]:
    """Describe what `save` was given, and return it as a dense array, a `Sparse` or None."""
    if value is None:
        return ArrayInfo(name, None, None, "none", 0), None
    if type(value) is not np.ndarray and (stored := sparse.disassemble(value)):
        nbytes = sum(part.nbytes for part in stored.parts)
        return ArrayInfo(name, stored.shape, stored.parts[0].dtype, stored.stype, nbytes), stored
    array = as_array(value)
    return ArrayInfo(name, array.shape, array.dtype, "default", array.nbytes), array

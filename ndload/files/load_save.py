"""Loading and saving arrays: the public functions."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from ndload._base.arrays import ArrayInfo, as_array
from ndload._base.atomic import atomic_write
from ndload._base.extras import require
from ndload._core.base.errors import FormatError
from ndload._core.files.ndarray_writer import encode_names, survey
from ndload.files import sparse
from ndload.files.container import Container
from ndload.files.identify import identify
from ndload.files.inputs import HEAD_SIZE, is_url, local_path, open_source, scratch_path
from ndload.files.ndarray_file import FLAGS, NDArrayFile, check_storable, write_ndarray

Location = str | os.PathLike[str]


def load(
    source: Location | BinaryIO,
    *,
    mmap: bool = False,
    names: Iterable[str | int] | None = None,
    max_unzipped: int | None = None,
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

    Raises:
        FormatError: The file is damaged, or of another kind.
    """
    return _load(source, names, max_unzipped, view=mmap, mapped=mmap)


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


def inspect(source: Any) -> list[ArrayInfo]:
    """Describe the arrays of a path, URL, binary file or buffer, without reading their values."""
    with open_arrays(source) as container:
        return container.infos


def load_params(prefix: Location, epoch: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return `(arg_params, aux_params)` of the checkpoint `{prefix}-{epoch:04d}.params`."""
    if not (isinstance(prefix, str | os.PathLike) and isinstance(epoch, int | np.integer)):
        raise TypeError(f"expected a prefix and an epoch number, not {prefix!r} and {epoch!r}")
    path = f"{os.fspath(prefix)}-{epoch:04d}.params"
    if os.path.isfile(prefix) and not os.path.exists(path):
        raise FileNotFoundError(
            f"found no {path}; the prefix is the name before -{epoch:04d}.params"
        )
    arrays = load(path)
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


def save(target: Location | BinaryIO, arrays: Any) -> None:
    """Write an array, a sequence of arrays or a mapping of names to arrays as an NDArray file.

    An array is a NumPy or SciPy array, a `RowSparse`, a CPU tensor of any framework, or None.
    `target` is a path, a URL or a binary file. A path is replaced only by a complete file.
    """
    names: list[str] = []
    if isinstance(arrays, Mapping):
        names, values = list(arrays), list(arrays.values())
    elif isinstance(arrays, str | bytes | bytearray | os.PathLike | io.IOBase):
        raise TypeError(
            f"expected arrays, not {type(arrays).__name__}; the order is save(target, arrays)"
        )
    else:
        values = [arrays] if _is_one_array(arrays) else list(arrays)
    # Everything is checked before the target is touched.
    ending = encode_names(names)
    others, min_size, has_scalar = survey(values, FLAGS)
    for i in others:
        values[i] = _storable(names[i] if names else i, values[i])
        if isinstance(values[i], np.ndarray):
            min_size += values[i].nbytes
            has_scalar |= values[i].ndim == 0
    with _writer(target, min_size) as write:
        write_ndarray(write, values, len(values), ending, has_scalar)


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
) -> Iterator[Container]:
    """Open a file of any format that holds arrays, and read its table of contents.

    `whole` says that every array will be read, and `eager` that small ones may be copied at once.
    With `only`, no other array will be read or described.
    """
    with open_source(source, mmap, whole, identify) as opened:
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

            container = SafetensorsFile(opened)
        yield container
        opened.leave_at(container.end)


def _load(
    source: Any, names: Iterable[str | int] | None, limit: int | None, view: bool, mapped: bool
) -> Any:
    only = None if names is None else {names} if isinstance(names, str | int) else set(names)
    whole = only is None
    with open_arrays(
        source, mmap=mapped, whole=whole, eager=whole and not view, only=only, max_unzipped=limit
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


def _is_one_array(value: Any) -> bool:
    marks = "shape", "typecode", "__array__", "__dlpack__"
    return not isinstance(value, Iterable) or any(hasattr(value, mark) for mark in marks)


def _storable(key: object, value: Any) -> Any:
    """Return a dense array, a `Sparse` or None that can be written, or say why there is none."""
    try:
        if parts := sparse.disassemble(value):
            value = parts
            check_storable(value.shape, value.parts[0].dtype)
        elif value is not None:
            value = as_array(value)
            check_storable(value.shape, value.dtype)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"cannot save array {key!r}: {error}") from None
    return value


@contextmanager
def _writer(target: Any, min_size: int) -> Iterator[Callable[[Any], object]]:
    target = local_path(target)
    if is_url(target):
        system, path = require("fsspec", "url").core.url_to_fs(target)
        # A remote file that is closed after a failure would be stored as far as it had got.
        with scratch_path() as draft:
            with open(draft, "wb") as file:
                yield file.write
            system.put_file(draft, path)
    elif isinstance(target, str | os.PathLike):
        with atomic_write(target, min_size) as file:
            yield file.write
    elif isinstance(target, io.TextIOBase):
        raise TypeError("the file is open as text; open it with mode 'wb'")
    elif not hasattr(target, "write"):
        raise TypeError(f"expected a path, URL or binary file, not {type(target).__name__}")
    elif isinstance(target, io.RawIOBase):  # It may take only a part of each write.
        buffered = io.BufferedWriter(target)
        try:
            yield buffered.write
        finally:
            buffered.detach()
    else:
        yield target.write

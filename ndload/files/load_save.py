"""Loading and saving arrays: the public functions."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from ndload._base.arguments import one_of
from ndload._base.arrays import ArrayInfo, as_array
from ndload._base.remote import StorageOptions, public_name
from ndload._core.base.errors import FormatError
from ndload.files import outputs, sparse
from ndload.files.container import Container, Key, describe
from ndload.files.detect import HEAD_SIZE, detect_format
from ndload.files.inputs import open_input
from ndload.files.ndarray_file import NDArrayFile
from ndload.files.npy import NpyFile
from ndload.files.npz import NpzFile
from ndload.files.outputs import Format
from ndload.files.payload import Access
from ndload.files.safetensors import SafetensorsFile

if TYPE_CHECKING:
    from typing_extensions import Buffer

Location = str | os.PathLike[str]
Names = str | int | Iterable[str | int]
# Attributes that tell one array from a sequence of arrays.
_ARRAY_MARKS = ("shape", "typecode", "__array__", "__dlpack__")


# The file decides between a dict and a list. A union would make every caller check which it is.
def load(
    source: Location | BinaryIO,
    *,
    mmap: bool = False,
    names: Names | None = None,
    max_unzipped: int | None = None,
    storage_options: StorageOptions | None = None,
) -> Any:
    """Read an NDArray, npy, npz or safetensors file, whatever its name.

    Args:
        source: A path, a URL, or a binary file, which is read from its present position.
        mmap: Return read-only views of the mapped file, and read nothing yet. By default each
            array is writable and owns its memory.
        names: Read only these arrays. In a file without names, give their positions.
        max_unzipped: The most bytes that an npz may expand to. The default is 1 GiB plus 100
            times its size.
        storage_options: Settings for a URL's file system, such as keys or headers, as in fsspec.

    Returns:
        A dict in file order if the arrays have names, and otherwise a list. Dense arrays are
        `numpy.ndarray`, csr arrays `scipy.sparse.csr_array`, row_sparse arrays `RowSparse`, and
        none arrays None.

    Raises:
        FormatError: The file is damaged, or of another kind.
        KeyError: One of `names` is not in the file.
        OSError: The file cannot be read, or a remote one was replaced meanwhile.

    Examples:
        >>> import numpy as np
        >>> import ndload
        >>> ndload.save("net.params", {"weight": np.ones((2, 3)), "bias": np.zeros(2)})
        >>> list(ndload.load("net.params"))
        ['weight', 'bias']
        >>> ndload.load("net.params", names=["bias"])
        {'bias': array([0., 0.])}
    """
    return _load(source, "map" if mmap else "copy", names, max_unzipped, storage_options)


def load_frombuffer(
    buffer: Buffer | io.BytesIO,
    *,
    copy: bool = True,
    names: Names | None = None,
    max_unzipped: int | None = None,
) -> Any:
    """Like `load`, from memory.

    Args:
        buffer: The bytes of a file, in any object that has the buffer protocol.
        copy: If false, each array that is aligned in the buffer is a view of it.
        names: Read only these arrays. In a file without names, give their positions.
        max_unzipped: The most bytes that an npz may expand to, as in `load`.

    Returns:
        A dict or a list of arrays, as from `load`.

    Raises:
        FormatError: The bytes are damaged, or of another kind.
        KeyError: One of `names` is not there.

    Examples:
        >>> import ndload
        >>> ndload.load_frombuffer(ndload.save_tobuffer([[1, 2], [3]]))
        [array([1, 2]), array([3])]
    """
    if isinstance(buffer, str | os.PathLike):
        raise TypeError(f"expected a buffer, not {type(buffer).__name__}; use load for a path")
    if isinstance(buffer, io.BytesIO):
        buffer = buffer.getbuffer()
    return _load(buffer, "copy" if copy else "view", names, max_unzipped, None)


def inspect(
    source: Location | BinaryIO | Buffer, *, storage_options: StorageOptions | None = None
) -> list[ArrayInfo]:
    """Describe the arrays of a file from their headers, without reading their values.

    Args:
        source: A path, a URL, a binary file or a buffer.
        storage_options: Settings for a URL's file system, as in `load`.

    Returns:
        An `ArrayInfo` for each array, in file order.

    Raises:
        FormatError: A header is damaged, or the file is of another kind.
        OSError: The file cannot be read.

    Examples:
        >>> import numpy as np
        >>> import ndload
        >>> ndload.save("net.params", {"weight": np.ones((2, 3), np.float32)})
        >>> (info,) = ndload.inspect("net.params")
        >>> info.name, info.shape, info.nbytes
        ('weight', (2, 3), 24)
    """
    with open_arrays(source, None, storage_options=storage_options) as container:
        return [describe(key, record) for key, record in container.records.items()]


def load_params(
    prefix: Location, epoch: int, *, storage_options: StorageOptions | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read the checkpoint `{prefix}-{epoch:04d}.params` that an MXNet module saved.

    Args:
        prefix: The path or URL, up to the dash.
        epoch: The number in the name.
        storage_options: Settings for a URL's file system, as in `load`.

    Returns:
        `(arg_params, aux_params)`: the arrays by name, without their "arg:" and "aux:".

    Raises:
        FormatError: The file is damaged, or an array's name starts with neither.
        OSError: The file cannot be read.

    Examples:
        >>> import ndload
        >>> ndload.save("net-0007.params", {"arg:weight": [1, 2], "aux:mean": [3]})
        >>> ndload.load_params("net", 7)
        ({'weight': array([1, 2])}, {'mean': array([3])})
    """
    if not (isinstance(prefix, str | os.PathLike) and isinstance(epoch, int | np.integer)):
        raise TypeError(f"expected a prefix and an epoch number, not {prefix!r} and {epoch!r}")
    path = f"{os.fspath(prefix)}-{epoch:04d}.params"
    if os.path.isfile(prefix) and not os.path.exists(path):
        raise FileNotFoundError(f"found no {path}; the prefix is the name before the epoch")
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

    Examples:
        >>> import numpy as np
        >>> import ndload
        >>> ndload.save("net.params", {"weight": np.ones((2, 3)), "bias": np.zeros(2)})
        >>> ndload.save("net.npz", ndload.load("net.params"))
        >>> np.load("net.npz")["bias"]
        array([0., 0.])
    """
    values = _by_key(arrays)
    format = one_of("format", format or outputs.format_named_by(target) or "ndarray", Format)
    if format == "npy" and isinstance(arrays, Mapping):
        raise ValueError("an npy cannot hold names; give one array, or end the name in .npz")
    for key, value in values.items():
        if value is not None and type(value) is not np.ndarray:
            try:
                values[key] = sparse.disassemble(value) or as_array(value)
            except (TypeError, ValueError) as error:
                raise outputs.cannot_save(key, error) from None
    outputs.write_arrays(target, format, values, values.__getitem__, {}, storage_options)


def save_tobuffer(arrays: object) -> bytes:
    """Like `save`, into memory.

    Args:
        arrays: An array, a sequence of arrays, or a mapping of names to arrays.

    Returns:
        The bytes of an NDArray file.

    Raises:
        TypeError: The format cannot hold an array's dtype, or a name is not a string.
        ValueError: The format cannot hold an array or a name for another reason.
    """
    file = io.BytesIO()
    save(file, arrays)
    return file.getvalue()


@contextmanager
def open_arrays(
    source: Location | BinaryIO | Buffer,
    access: Access | None,
    names: Names | None = None,
    max_unzipped: float | None = None,
    storage_options: StorageOptions | None = None,
) -> Iterator[Container]:
    """Open a file of any format that holds arrays, and read its table of contents.

    `access` says how the arrays will be read, and is None if they will not be.
    """
    if isinstance(names, str | int):
        names = [names]
    only = None if names is None else dict.fromkeys(names)
    whole = access is not None and only is None
    with open_input(source, access == "map", whole, storage_options) as opened:
        kind = detect_format(opened.name, opened.read(0, HEAD_SIZE))
        container: Container
        if kind == "npy":
            container = NpyFile(opened, only)
        elif kind == "npz":
            container = NpzFile(opened, max_unzipped if access else math.inf, only)
        elif kind == "safetensors":
            container = SafetensorsFile(opened, only)
        else:
            container = NDArrayFile(opened, kind == "raw", only)
        yield container
        if opened.file is not None:  # Its owner may go on to read what follows.
            opened.file.seek(opened.start + container.end)


def _load(
    source: Location | BinaryIO | Buffer,
    access: Access,
    names: Names | None,
    max_unzipped: int | None,
    storage_options: StorageOptions | None,
) -> Any:
    with open_arrays(source, access, names, max_unzipped, storage_options) as container:
        values: dict[Key, Any] = container.read(container.records, access)
    for key, value in values.items():
        if type(value) is sparse.Sparse:
            values[key] = sparse.assemble(value)
            if access == "map":
                from ndload.files.unchecked import checked_on_use

                values[key] = checked_on_use(values[key], container.label(key))
    return values if container.has_names else list(values.values())


def _by_key(arrays: object) -> dict[Key, Any]:
    """Return what is to be saved, by name or by position."""
    if isinstance(arrays, Mapping):
        for name in arrays:
            if not isinstance(name, str):
                kind = type(name).__name__
                raise TypeError(f"names must be strings, not {kind} such as {name!r}")
        return dict(arrays)
    if isinstance(arrays, str | bytes | bytearray | os.PathLike | io.IOBase):
        raise TypeError(
            f"expected arrays, not {type(arrays).__name__}; the order is save(target, arrays)"
        )
    is_array = any(hasattr(arrays, mark) for mark in _ARRAY_MARKS)
    return dict(enumerate(arrays)) if isinstance(arrays, Iterable) and not is_array else {0: arrays}

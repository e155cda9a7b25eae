"""Loading and saving arrays: the public functions."""

from __future__ import annotations

import io
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from ndload._base.arrays import ArrayInfo, as_array
from ndload._base.remote import StorageOptions, public_name
from ndload._core.base.errors import FormatError
from ndload.files import sparse
from ndload.files.container import Container, Value, describe
from ndload.files.detect import detect_format
from ndload.files.inputs import HEAD_SIZE, open_input
from ndload.files.ndarray_file import NDArrayFile
from ndload.files.outputs import FORMATS, Format, check_storable, format_named_by, write_arrays
from ndload.files.payload import Access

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
    with open_arrays(source, storage_options=storage_options) as container:
        return container.infos()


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

    Examples:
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
            values[i] = _as_value(value)
            info = describe(names[i] if names else None, values[i])
            check_storable(info, format)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"cannot save array {names[i] if names else i!r}: {error}") from None
        infos.append(info)
    write_arrays(target, format, infos, values.__getitem__, {}, storage_options)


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
    *,
    mmap: bool = False,
    whole: bool = False,
    only: Collection[str | int] | None = None,
    max_unzipped: int | None = None,
    storage_options: StorageOptions | None = None,
) -> Iterator[Container]:
    """Open a file of any format that holds arrays, and read its table of contents.

    `whole` says that every array will be read.
    With `only`, no other array will be read or described.
    """
    with open_input(source, mmap, whole, detect_format, storage_options) as opened:
        kind = detect_format(opened.name, opened.read(0, HEAD_SIZE))
        container: Container
        if kind in ("ndarray", "raw"):
            container = NDArrayFile(opened, kind == "raw")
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
    source: Location | BinaryIO | Buffer,
    access: Access,
    names: Names | None,
    max_unzipped: int | None,
    storage_options: StorageOptions | None,
) -> Any:
    if isinstance(names, str | int):
        names = [names]
    only = None if names is None else set(names)
    with open_arrays(
        source,
        mmap=access == "map",
        whole=only is None,
        only=only,
        max_unzipped=max_unzipped,
        storage_options=storage_options,
    ) as container:
        positions = range(len(container.records)) if only is None else container.find(only)
        container.check_size(positions)
        if container.source.memory is None:  # Only memory can be viewed.
            access = "copy"
        values: list[Any] = container.read(positions, access)
    for i, value in enumerate(values):
        if type(value) is sparse.Sparse:
            values[i] = sparse.assemble(value)
            if access == "map":
                from ndload.files.unchecked import checked_on_use

                values[i] = checked_on_use(values[i], container.label(positions[i]))
    if container.names is None:
        return values
    return dict(zip([container.names[i] for i in positions], values, strict=True))


def _names_and_values(arrays: object) -> tuple[list[str], list[Any]]:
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


def _as_value(array: object) -> Value:
    if array is None or type(array) is np.ndarray:
        return array
    return sparse.disassemble(array) or as_array(array)

"""Memory-mapped files, and pickling their arrays by path."""

from __future__ import annotations

import mmap
import os
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from ndload._base.arrays import RowSparse, is_sparse
from ndload._core.base.errors import FormatError

if TYPE_CHECKING:
    from numpy.typing import NDArray

Stamp = tuple[int, int]


class _Mapping(mmap.mmap):
    path: str | None  # None if the file has no name by which another process could open it
    status: os.stat_result


# Each mapping holds a file descriptor, so the arrays that are unpickled from one file share one.
_reopened: weakref.WeakValueDictionary[tuple[str, Stamp, int], _Mapping]
_reopened = weakref.WeakValueDictionary()


def map_file(path: str | os.PathLike[str]) -> NDArray[np.uint8]:
    """Return the bytes of a file as a read-only array, without reading them."""
    with open(path, "rb", buffering=0) as file:
        return map_open_file(file)


def map_open_file(file: BinaryIO) -> NDArray[np.uint8]:
    """Like `map_file`. The array outlives `file`."""
    if os.fstat(file.fileno()).st_size == 0:  # An empty file cannot be mapped.
        return np.frombuffer(b"", np.uint8)
    return np.frombuffer(_map(file), np.uint8)


def is_mapped(array: NDArray[Any]) -> bool:
    """Whether `array` views a mapped file, so that reading it may mean reading the disk."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, mmap.mmap)


def stamp_of(file: str | os.PathLike[str] | os.stat_result) -> Stamp:
    """Return a file's size and time of change, by which a later version of it is told apart."""
    status = file if isinstance(file, os.stat_result) else os.stat(file)
    return status.st_size, status.st_mtime_ns


def pickles_by_path(array: NDArray[Any]) -> bool:
    """Whether `array` views a mapped file that has a name, and has the values that are in it."""
    return _map_behind(array) is not None


def by_path(value: Any) -> Any:
    """Return `value` ready to be pickled without the contents of the files that it maps.

    Each array that views a mapped file, also inside dicts, lists, tuples and sparse arrays,
    becomes a stand-in. Unpickling that maps the file again, and raises if the file has changed.

    Raises:
        FormatError: A file has changed or gone since it was mapped.
    """
    if isinstance(value, np.ndarray):
        return _stand_in(value) or value
    if type(value) is dict:
        return {key: by_path(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(by_path, value))
    if isinstance(value, RowSparse) or is_sparse(value):
        return _Call(_with_attributes, type(value), by_path(vars(value)))
    return value


class _Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


def _with_attributes(kind: Any, attributes: dict[str, Any]) -> Any:
    instance = kind.__new__(kind)
    vars(instance).update(attributes)
    return instance


def _map(file: BinaryIO) -> _Mapping:
    mapping = _Mapping(file.fileno(), 0, access=mmap.ACCESS_READ)
    mapping.status = os.fstat(file.fileno())
    mapping.path = None
    if isinstance(file.name, str | os.PathLike) and os.path.exists(file.name):
        mapping.path = os.path.realpath(file.name)
    return mapping


def _sample(array: NDArray[Any]) -> bytes:
    """A few values, to tell apart files that have the same size and time."""
    count = min(array.size, 32)
    return array.flat[[i * (array.size - 1) // max(count - 1, 1) for i in range(count)]].tobytes()


def _map_behind(array: NDArray[Any]) -> _Mapping | np.memmap[Any, Any] | None:
    if array.size == 0 or type(array) not in (np.ndarray, np.memmap):
        return None
    root: Any = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    owner = root.base.obj if isinstance(root.base, memoryview) else root.base
    if isinstance(owner, _Mapping) and owner.path:
        return owner
    # Changes to a copy-on-write map are not in its file.
    if isinstance(root, np.memmap) and root.filename and root.mode != "c":
        return root
    return None


def _stand_in(array: NDArray[Any]) -> _Call | None:
    whole = _map_behind(array)
    if whole is None:
        return None
    if isinstance(whole, _Mapping):
        path, start = str(whole.path), np.frombuffer(whole, np.uint8).ctypes.data
    else:
        path, start = str(whole.filename), whole.ctypes.data - whole.offset
    # The file is looked at before the array, whose pages are gone if the file has been shortened.
    with suppress(OSError, TypeError, ValueError):
        if _still_maps(whole, path):
            layout = array.shape, array.dtype, array.ctypes.data - start, array.strides
            arguments = path, stamp_of(path), layout, _sample(array)
            _reopen(*arguments)
            return _Call(_reopen, *arguments)
    raise FormatError(
        f"{path} has changed or gone since it was mapped, so its arrays cannot be pickled by "
        "path; load it again, or copy them"
    )


def _still_maps(whole: _Mapping | np.memmap[Any, Any], path: str) -> bool:
    """Whether the file at `path` is the one that was mapped."""
    status = os.stat(path)
    if isinstance(whole, _Mapping):
        return os.path.samestat(status, whole.status) and stamp_of(status) == stamp_of(whole.status)
    if status.st_size < whole.offset + whole.nbytes:
        return False
    # NumPy keeps only the name that it opened. Linux lists what each mapped file is called now.
    with suppress(FileNotFoundError), open("/proc/self/maps", "rb") as regions:
        for line in regions:
            start, stop = line.split()[0].split(b"-")
            if int(start, 16) <= whole.ctypes.data < int(stop, 16):
                return line.endswith(os.fsencode(os.path.basename(os.path.realpath(path)) + "\n"))
    return True


def _reopen(path: str, stamp: Stamp, layout: tuple[Any, ...], sample: bytes) -> NDArray[Any]:
    shape, dtype, offset, strides = layout
    with open(path, "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if stamp_of(status) == stamp:
            key = path, stamp, status.st_ino
            mapping = _reopened[key] = _reopened.get(key) or _map(file)
            whole = np.frombuffer(mapping, np.uint8)
            array: NDArray[Any] = np.ndarray(shape, dtype, whole, offset, strides)
            if _sample(array) == sample:
                return array
    raise FormatError(f"{path} has changed since an array that maps it was pickled; load it again")

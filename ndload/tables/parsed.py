"""What the iterators over CSV, LibSVM and MNIST files share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from ndload._base.arguments import whole_number
from ndload._base.mapped import Stamp
from ndload._core.base.errors import FormatError
from ndload.arrays.field import Field
from ndload.arrays.ndarray_iter import NDArrayIter
from ndload.engine.options import check_options, last_batch_option
from ndload.text.chunks import Path, check_path, list_files

Shape = int | Sequence[int]


class ParsedIter(NDArrayIter):
    """Batches of the data and the labels that `parse(*paths)` returns. A path may be None.

    A pickle holds `parse` and the paths, not the arrays, unless the files can no longer give them.
    """

    def __init__(
        self,
        parse: Callable[..., tuple[Any, Any]],
        paths: Iterable[Path | None],
        batch_size: int,
        **options: Any,
    ) -> None:
        paths = list(paths)
        for path in paths[:1] + [path for path in paths[1:] if path is not None]:
            check_path(path)
        whole_number("batch_size", batch_size, 1)  # Now, so that a slip does not cost a parse.
        self._parse = parse
        self._paths = [None if path is None else os.path.join(os.getcwd(), path) for path in paths]
        self._stamps = _stamps(self._paths)
        super().__init__(*parse(*paths), batch_size, **options)

    def __getstate__(self) -> Any:
        state = super().__getstate__()
        if self._stamps and self._stamps == _stamps(self._paths):
            state["_fields"] = [(rows.name, rows.axis, rows.dtype) for rows in state.pop("_rows")]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = state.pop("_fields", None)
        vars(self).update(state)
        if fields is None:
            return
        if self._stamps != _stamps(self._paths):
            raise FormatError(
                f"{' or '.join(filter(None, self._paths))} has changed or gone since this "
                f"{type(self).__name__} was pickled; make a new one"
            )
        self._rows = [
            Field(array, name, self._pool, axis, dtype)
            for array, (name, axis, dtype) in zip(self._parse(*self._paths), fields, strict=True)
        ]


def _stamps(paths: Iterable[Path | None]) -> dict[str, Stamp] | None:
    """The size and time of each file, or None if one cannot be read again, as a pipe cannot."""
    with suppress(OSError, FormatError):
        files = [file for path in paths if path for file in list_files(path)]
        if all(map(os.path.isfile, files)):
            return {file: (os.path.getsize(file), os.stat(file).st_mtime_ns) for file in files}
    return None


def iterator_options(
    iterator: object, round_batch: bool | None, options: dict[str, Any]
) -> dict[str, Any]:
    """Return the options for `NDArrayIter`, checked now so that a slip does not cost a parse."""
    options = last_batch_option(round_batch, options)
    options.pop("prefetch_buffer", None)  # MXNet's. The engine sizes its own queue.
    own = ("data_name", "label_name", "layout")
    check_options(type(iterator).__name__, **{k: v for k, v in options.items() if k not in own})
    return options


def split_path(path: Path | None, option: str) -> tuple[Path | None, str | None]:
    """Take MXNet's `?option=value` off the end of a path. "NULL" is MXNet's None."""
    if not isinstance(path, str | os.PathLike):
        return path, None
    if path == "NULL":
        return None, None
    name, found, value = os.fspath(path).rpartition(f"?{option}=")
    return (name, value) if found and not os.path.exists(path) else (path, None)


def as_shape(name: str, shape: Shape | None) -> tuple[int, ...] | None:
    if shape is None:
        return None
    extents = shape if isinstance(shape, Sequence) else [shape]
    return tuple(whole_number(f"each extent of {name}", extent, 1) for extent in extents)


def check_paired(data_path: Path, data: Any, label_path: Path, label: Any) -> None:
    if data.shape[0] != label.shape[0]:
        raise FormatError(
            f"{data_path} has {data.shape[0]} samples, but {label_path} has {label.shape[0]} labels"
        )

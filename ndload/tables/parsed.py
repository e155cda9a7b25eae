"""What the iterators over CSV, LibSVM and MNIST files share."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from numpy.typing import DTypeLike

from ndload._base.arguments import whole_number
from ndload._base.mapped import Stamp, stamp_of
from ndload._core.base.errors import FormatError
from ndload.arrays.gather import GatherLoad
from ndload.arrays.ndarray_iter import Layouts, gather
from ndload.engine.batch import DataBatch
from ndload.engine.desc import Descriptors
from ndload.engine.indexed import IndexedIter
from ndload.engine.load import Load, Step
from ndload.engine.options import Options
from ndload.engine.plans.count import plan_by_count
from ndload.text.chunks import Path, check_path, list_files

Shape = int | Sequence[int]


class ParsedLoad(Load[DataBatch]):
    """Gathers from the data and the labels that `parse(*paths)` returns. A path may be None.

    A pickle holds `parse` and the paths, not the arrays, unless the files can no longer give them.
    """

    def __init__(
        self,
        parse: Callable[..., tuple[object, object]],
        paths: Sequence[Path | None],
        batch_size: int,
        data_name: str,
        label_name: str,
        layout: Layouts = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        for path in [paths[0], *(path for path in paths[1:] if path is not None)]:
            check_path(path)
        # Checked now, so that a slip does not cost a parse.
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self._parse, self._arguments = parse, (batch_size, data_name, label_name, layout, dtype)
        self._paths = [None if path is None else os.path.join(os.getcwd(), path) for path in paths]
        self._stamps = _stamps(self._paths)
        self._gather = self._read(paths)
        self.thread_safe, self.step_bytes = self._gather.thread_safe, self._gather.step_bytes
        self.num_rows = len(self._gather.fields[0])

    def _read(self, paths: Sequence[Path | None]) -> GatherLoad:
        data, label = self._parse(*paths)
        return gather(data, label, *self._arguments)

    def batch(self, step: Step) -> DataBatch:
        return self.batches([step])[0]

    def batches(self, steps: Sequence[Step]) -> list[DataBatch]:
        return self._gather.batches(steps)

    def describe(self) -> Descriptors:
        return self._gather.describe()

    def close(self) -> None:
        self._gather.close()

    def __getstate__(self) -> dict[str, Any]:
        if self._stamps and self._stamps == _stamps(self._paths):
            return vars(self) | {"_gather": None}
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state["_gather"] is not None:
            return
        if self._stamps != _stamps(self._paths):
            raise FormatError(
                f"{' or '.join(filter(None, self._paths))} has changed or gone since this "
                "iterator was pickled; make a new one"
            )
        self._gather = self._read(self._paths)


def _stamps(paths: Iterable[Path | None]) -> dict[str, Stamp] | None:
    """The size and time of each file, or None if one cannot be read again, as a pipe cannot."""
    with suppress(OSError, FormatError):
        files = [file for path in paths if path for file in list_files(path)]
        if all(map(os.path.isfile, files)):
            return {file: stamp_of(file) for file in files}
    return None


class ParsedIter(IndexedIter[DataBatch]):
    """An iterator over the rows of files that are parsed once."""

    def __init__(self, load: ParsedLoad, options: Options) -> None:
        super().__init__(plan=plan_by_count(load.num_rows, load.batch_size, options), load=load)
        #: MXNet's name for `num_samples`.
        self.num_data = load.num_rows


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


def check_paired(data: Path, num_rows: int, label: Path, num_labels: int, advice: str = "") -> None:
    if num_rows != num_labels:
        raise FormatError(
            f"{data} has {num_rows} samples, but {label} has {num_labels} labels{advice}"
        )

"""One step's arrays, and what is known about them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ndload.engine.desc import DataDesc, Descriptors, default_names, describe

DATA_NAME, LABEL_NAME = "data", "softmax_label"
#: What names an array: its name, a `(name, shape)` pair or a descriptor.
Named = str | Sequence[Any] | DataDesc


class DataBatch:
    """The arrays of one step: `batch.data` and `batch.label` are lists of them.

    `x, y = batch` unpacks the data and then the labels, and `batch["name"]` finds one array.
    An iterator sets `pad`, `index`, `bucket_key` and `seed`, the batch's own 32-bit seed.

    Args:
        data: One array, a list of them, or a dict, whose keys become their names.
        label: The same, or None.
        pad: How many rows at the end are filler, which repeats other samples.
        index: The number of the sample in each row.
        bucket_key: The length that sequences are padded to.
        provide_data: Descriptors or `(name, shape)` pairs, which give `data` names and layouts.
        provide_label: The same for `label`.
        **extras: Further attributes. More may be set later.

    Examples:
        >>> batch = DataBatch({"x": np.zeros((3, 2))}, np.arange(3), pad=1)
        >>> batch["x"].shape, batch.valid.tolist()
        ((3, 2), [True, True, False])
    """

    pad = 0
    seed: int | None = None
    _known: tuple[Any, dict[str, int]] | None = None

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Sequence[Named] | None = None,
        provide_label: Sequence[Named] | None = None,
        **extras: Any,
    ) -> None:
        if type(data) is np.ndarray:
            data = [data]
        elif type(data) is not list:
            data, provide_data = _listed(data, provide_data)
        if type(label) is np.ndarray:
            label = [label]
        elif type(label) is not list:
            label, provide_label = _listed(label, provide_label)
        self.data: list[Any] = data
        self.label: list[Any] = label
        if pad is not None:
            self.pad = pad
        self.index = index
        self.bucket_key = bucket_key
        # Only names and layouts are read from these. Shapes and dtypes come from the arrays when
        # they are asked for, so that a descriptor cannot be wrong and an unused one costs nothing.
        self._data_fields = provide_data
        self._label_fields = provide_label
        if extras:
            vars(self).update(extras)

    @property
    def provide_data(self) -> list[DataDesc]:
        """The exact descriptors of `data`."""
        return _descriptors(self.data, self._data_fields, DATA_NAME)

    @provide_data.setter
    def provide_data(self, fields: Sequence[Named] | None) -> None:
        self._data_fields = fields

    @property
    def provide_label(self) -> list[DataDesc]:
        """The exact descriptors of `label`."""
        return _descriptors(self.label, self._label_fields, LABEL_NAME)

    @provide_label.setter
    def provide_label(self, fields: Sequence[Named] | None) -> None:
        self._label_fields = fields

    @property
    def valid(self) -> NDArray[np.bool_]:
        """True for each row that is a real sample, and False for filler."""
        if self.index is not None:
            rows = len(self.index)
        else:
            first = (self.provide_data + self.provide_label)[0]
            rows = first.shape[first.batch_axis] or 0
        return np.arange(rows) < rows - self.pad

    def _declare(self, data: Sequence[Named] | None, label: Sequence[Named] | None) -> None:
        """Take names and layouts from the descriptors that the batch's iterator declares."""
        if data is not None:
            self._data_fields = _with_declared(self._data_fields, data)
        if label is not None:
            self._label_fields = _with_declared(self._label_fields, label)

    def _places(self) -> dict[str, int]:
        """Return each name's position, or -1 if it has several. Many look-ups share the work."""
        key = self._data_fields, self._label_fields, len(self.data), len(self.label)
        if self._known is None or self._known[0] != key:
            places: dict[str, int] = {}
            names = _names(self._data_fields, len(self.data), DATA_NAME)
            names += _names(self._label_fields, len(self.label), LABEL_NAME)
            for place, name in enumerate(names):
                places[name] = -1 if name in places else place
            self._known = key, places
        return self._known[1]

    def __iter__(self) -> Iterator[Any]:
        return iter([*self.data, *self.label])

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._places()

    def __getitem__(self, name: str) -> Any:
        places = self._places()
        if not isinstance(name, str) or name not in places:
            raise KeyError(f"the batch has no array {name!r}, only {list(places)}")
        if (place := places[name]) < 0:
            raise KeyError(f"the batch has several arrays named {name!r}; use rename_data")
        return self.data[place] if place < len(self.data) else self.label[place - len(self.data)]

    def __repr__(self) -> str:
        parts = [f"data={self.provide_data}", f"label={self.provide_label}"]
        if self.pad:
            parts.append(f"pad={self.pad}")
        if self.bucket_key is not None:
            parts.append(f"bucket_key={self.bucket_key!r}")
        return f"{type(self).__name__}({', '.join(parts)})"

    if TYPE_CHECKING:  # Iterators and users add attributes of their own.

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


#: What an iterator yields.
if TYPE_CHECKING:
    from typing_extensions import TypeVar  # Python has defaults from 3.13 on.

    Batch = TypeVar("Batch", covariant=True, default=DataBatch)
else:
    from typing import TypeVar

    Batch = TypeVar("Batch", covariant=True)

#: The functions given to `map`, in the order in which they apply.
Functions = tuple[Callable[[Any], Any], ...]


def apply(functions: Functions, batch: Any) -> Any:
    """Return a batch after the functions given to `map`."""
    for function in functions:
        try:
            result = function(batch)
        except StopIteration as error:  # It would pass for the end of the epoch.
            raise RuntimeError("the function given to map() raised StopIteration") from error
        if result is None:
            raise TypeError("the function given to map() returned None; it must return the batch")
        if result is not batch and isinstance(result, DataBatch) and isinstance(batch, DataBatch):
            inherit(result, batch)
        batch = result
    return batch


def inherit(batch: DataBatch, original: DataBatch) -> DataBatch:
    """Give `batch` each attribute of `original` that it was not given."""
    own = vars(batch)
    for name, value in vars(original).items():
        if own.get(name) is None:
            own[name] = value
    return batch


def _with_declared(fields: Sequence[Named] | None, declared: Sequence[Named]) -> Sequence[Named]:
    if fields and type(fields[0]) is DataDesc:
        return fields
    if fields is None:
        return declared
    by_name = {_name(desc): desc for desc in declared}
    return [by_name.get(_name(field), field) for field in fields]


def generalise(batches: list[DataBatch], batch_size: int | None, known: list[Any]) -> Descriptors:
    """Return an iterator's descriptors of data and of labels, from some of its batches.

    A size varies if it differs between them, or varies in `known` under the same name and rank.
    So does the batch axis of an array that has not one row for each sample, as with subgraphs.
    """
    priors = dict(known)

    def general(desc: DataDesc, *others: DataDesc) -> DataDesc:
        shape = list(desc.shape)
        for other in others:
            shape = [a if a == b else None for a, b in zip(shape, other.shape, strict=True)]
        if shape:
            per_sample = all(
                batch.index is None or own.shape[own.batch_axis] == len(batch.index)
                for own, batch in zip((desc, *others), batches, strict=True)
            )
            shape[desc.batch_axis] = batch_size if per_sample else None
        if len(prior := priors.get(desc.name, ())) == len(shape):
            shape = [None if b is None else a for a, b in zip(shape, prior, strict=True)]
        return desc._replace(shape=shape)

    return (
        list(map(general, *(batch.provide_data for batch in batches))),
        list(map(general, *(batch.provide_label for batch in batches))),
    )


def _listed(
    arrays: Any, fields: Sequence[Named] | None
) -> tuple[list[Any], Sequence[Named] | None]:
    if arrays is None:
        return [], fields
    if type(arrays) is dict or isinstance(arrays, Mapping):  # The second test alone is slow.
        if fields:
            described = {_name(field): field for field in fields}
            return list(arrays.values()), [described.get(name) or name for name in arrays]
        return list(arrays.values()), list(arrays)
    return list(arrays) if isinstance(arrays, list | tuple) else [arrays], fields


def _name(field: Named) -> str:
    return field if isinstance(field, str) else field.name if type(field) is DataDesc else field[0]


def _names(fields: Sequence[Named] | None, count: int, default: str) -> list[str]:
    names = [_name(field) for field in (fields or ())[:count]]
    return names if len(names) == count else names + default_names(default, count)[len(names) :]


def _descriptors(arrays: list[Any], fields: Sequence[Named] | None, default: str) -> list[DataDesc]:
    layouts = {i: getattr(field, "layout", None) for i, field in enumerate(fields or ())}
    names = _names(fields, len(arrays), default)
    return [describe(name, arrays[i], layouts.get(i)) for i, name in enumerate(names)]

"""One step's arrays, and what is known about them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload.iterators.desc import DataDesc, default_names, describe

if TYPE_CHECKING:
    from numpy.typing import NDArray

DATA_NAME, LABEL_NAME = "data", "softmax_label"


class DataBatch:
    """The arrays of one step: `batch.data` and `batch.label` are lists of them.

    Each may be given as a list, as one array, or as a dict, whose keys become the names.
    `x, y = batch` unpacks the data and then the labels, and `batch["name"]` finds one array.
    The last `pad` rows are filler. `index` holds the sample numbers, and `seed` the batch's own
    seed. Further keyword arguments become attributes, and more may be set later.
    """

    pad = 0
    seed: int | None = None

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Sequence[Any] | None = None,
        provide_label: Sequence[Any] | None = None,
        **extras: Any,
    ) -> None:
        if type(data) is not list:
            data, provide_data = _listed(data, provide_data)
        if type(label) is not list:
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
    def provide_data(self, fields: Sequence[Any] | None) -> None:
        self._data_fields = fields

    @property
    def provide_label(self) -> list[DataDesc]:
        """The exact descriptors of `label`."""
        return _descriptors(self.label, self._label_fields, LABEL_NAME)

    @provide_label.setter
    def provide_label(self, fields: Sequence[Any] | None) -> None:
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

    def _names(self) -> list[str]:
        return _names(self._data_fields, len(self.data), DATA_NAME) + _names(
            self._label_fields, len(self.label), LABEL_NAME
        )

    def __iter__(self) -> Iterator[Any]:
        return iter([*self.data, *self.label])

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __getitem__(self, name: str) -> Any:
        names = self._names()
        if name not in names:
            raise KeyError(f"the batch has no array {name!r}, only {names}")
        if names.count(name) > 1:
            raise KeyError(f"the batch has several arrays named {name!r}; use rename_data")
        return [*self.data, *self.label][names.index(name)]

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


def inherit(batch: DataBatch, original: DataBatch) -> DataBatch:
    """Give `batch` each attribute of `original` that it was not given."""
    own = vars(batch)
    for name, value in vars(original).items():
        if own.get(name) is None:
            own[name] = value
    return batch


def generalise(
    batches: list[DataBatch], batch_size: int | None, known: list[Any]
) -> tuple[list[DataDesc], list[DataDesc]]:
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


def _listed(arrays: Any, fields: Sequence[Any] | None) -> tuple[list[Any], Sequence[Any] | None]:
    if arrays is None:
        return [], fields
    if isinstance(arrays, Mapping):
        if fields:
            described = {_name(field): field for field in fields}
            return list(arrays.values()), [described.get(name, name) for name in arrays]
        return list(arrays.values()), list(arrays)
    return list(arrays) if isinstance(arrays, list | tuple) else [arrays], fields


def _name(field: Any) -> str:
    """A field is a name, a `(name, shape)` pair or a DataDesc."""
    return field if isinstance(field, str) else field.name if type(field) is DataDesc else field[0]


def _names(fields: Sequence[Any] | None, count: int, default: str) -> list[str]:
    names = [_name(field) for field in (fields or ())[:count]]
    return names if len(names) == count else names + default_names(default, count)[len(names) :]


def _descriptors(arrays: list[Any], fields: Sequence[Any] | None, default: str) -> list[DataDesc]:
    layouts = {i: getattr(field, "layout", None) for i, field in enumerate(fields or ())}
    names = _names(fields, len(arrays), default)
    return [describe(name, arrays[i], layouts.get(i)) for i, name in enumerate(names)]

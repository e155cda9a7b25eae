"""What each Arrow type is read as, and how a chunk of it is laid out for the gather."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from ndload._base.extras import require
from ndload._core.base.errors import FormatError
from ndload._core.datasets.chunks import Chunk

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Form(NamedTuple):
    """What a column is read as."""

    kind: Literal["array", "ragged", "text", "bytes", "objects"]
    text: str  # for people
    dtype: np.dtype[Any] = np.dtype(np.uint8)
    shape: tuple[int, ...] = ()  # of a row of an array, or of a step of a sequence


def form_of(schema: Any, name: str) -> Form:
    """Return what a column is read as."""
    types = require("pyarrow", "arrow").types
    if len(schema.get_all_field_indices(name)) > 1:
        raise FormatError(f"the data set has several columns named {name!r}")
    stored = schema.field(name).type
    kind = _plain(stored)
    if types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}:
        return Form("bytes", "bytes")  # Hugging Face's Image, Audio and Video.
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return Form("text", "text")
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind):
        return Form("bytes", "bytes")
    objects = Form("objects", str(kind))
    sizes: list[int | None] = []
    while types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        is_tensor = getattr(stored, "extension_name", None) == "arrow.fixed_shape_tensor"
        # PyArrow writes some permutations the other way round than the format defines them.
        if is_tensor and stored.permutation not in (None, list(range(len(stored.shape)))):
            raise FormatError(
                f"column {name!r} holds tensors with permuted axes, which are not read. Write "
                "them from numpy.ascontiguousarray(values)"
            )
        sizes += stored.shape if is_tensor else [getattr(kind, "list_size", None)]
        kind = _plain(stored := kind.value_type)
    declared = _features(schema).get(name, {}).get("shape")  # Hugging Face's Array2D and its kin.
    if isinstance(declared, list) and len(declared) == len(sizes):
        sizes = declared
    dtype = _dtype_of(kind)
    if dtype is None or None in sizes[1:]:
        return objects
    shape = tuple(size for size in sizes if size is not None)
    text = f"{dtype} {shape}" if shape else str(dtype)
    if None in sizes:
        return Form("ragged", f"sequences of {text}", dtype, shape)
    return Form("array", text, dtype, shape)


def class_names(schema: Any) -> dict[str, list[str]]:
    """Return the names of the classes of each of Hugging Face's ClassLabel columns."""
    labels = {name: each.get("names") for name, each in _features(schema).items()}
    return {name: each for name, each in labels.items() if name in schema.names and each}


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    return _parse_features((schema.metadata or {}).get(b"huggingface", b"{}"))


@lru_cache(4)  # Each column asks.
def _parse_features(text: bytes) -> dict[str, dict[str, Any]]:
    try:
        features = json.loads(text).get("info", {}).get("features", {})
        return {name: each for name, each in features.items() if isinstance(each, dict)}
    except (ValueError, AttributeError, RecursionError) as error:
        raise FormatError(f"the data set's Hugging Face features are damaged: {error}") from None


def _plain(kind: Any) -> Any:
    """Return the type of the values behind an extension or a dictionary."""
    kind = getattr(kind, "storage_type", kind)
    return kind.value_type if hasattr(kind, "index_type") else kind


def _dtype_of(kind: Any) -> np.dtype[Any] | None:
    types = require("pyarrow", "arrow").types
    if types.is_boolean(kind):
        return np.dtype(bool)
    if types.is_integer(kind) or types.is_floating(kind):
        letter = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
        return np.dtype(f"{letter}{kind.byte_width}")
    if types.is_timestamp(kind) or types.is_duration(kind):
        return np.dtype(f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
    if types.is_date(kind):
        return np.dtype("M8[D]" if types.is_date32(kind) else "M8[ms]")
    return None


def unwrapped(array: Any, form: Form) -> Any:
    """Check an array, and return the values behind an extension, a dictionary or an Image."""
    pa = require("pyarrow", "arrow")
    # The gather checks offsets itself, and a full check of text would read all of it.
    array.validate(full=array.type not in (pa.string(), pa.large_string()))
    array = _decoded(array)
    if form.kind == "bytes" and pa.types.is_struct(array.type):
        return array.flatten()[array.type.get_field_index("bytes")]
    return array


def as_chunk(array: Any, form: Form, fill: Any) -> Chunk:
    """Return a view of an Arrow array, or a copy where its encoding or `fill` needs one."""
    pa, array = require("pyarrow", "arrow"), unwrapped(array, form)
    if form.kind in ("text", "bytes"):
        return _bytes_chunk(array, fill)
    nulls, offsets = _nulls(array), None
    if form.kind == "objects":
        return Chunk(np.arange(len(array)), None, nulls if fill is None else None, array)
    if form.kind == "array":
        values, nulls = _block(array, form.dtype, form.shape)
    else:
        if nulls is not None and fill is not None:
            array, nulls = array.fill_null(pa.scalar([], array.type)), None
        offsets = np.frombuffer(array.buffers()[1], f"i{array.offsets.type.byte_width}")
        offsets = offsets[array.offset : array.offset + len(array) + 1]
        # The chunk may be a slice of a far longer array.
        steps = array.values[offsets[0] : offsets[-1]]
        values, inner = _block(steps, form.dtype, form.shape)
        if inner is not None and fill is None:
            before = np.concatenate([[0], np.cumsum(_any_in_row(inner))])[offsets - offsets[0]]
            inner = np.diff(before) > 0
            return Chunk(values, offsets, inner if nulls is None else inner | nulls)
        nulls = nulls if inner is None else inner
    if nulls is not None and fill is not None:
        return Chunk(np.where(nulls, fill, values), offsets)
    return Chunk(values, offsets, None if nulls is None else _any_in_row(nulls))


def _decoded(array: Any) -> Any:
    array = getattr(array, "storage", array)
    if not hasattr(array, "dictionary"):
        return array
    pa, values = require("pyarrow", "arrow"), array.dictionary
    if values.type in (pa.string_view(), pa.binary_view()):  # PyArrow cannot take from these.
        values = values.cast(
            pa.large_string() if values.type == pa.string_view() else "large_binary"
        )
    return values.take(array.indices)


def _nulls(array: Any) -> NDArray[np.bool_] | None:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


def _any_in_row(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(mask.any(axis=tuple(range(1, mask.ndim))))


def _bytes_chunk(array: Any, fill: Any) -> Chunk:
    pa = require("pyarrow", "arrow")
    if array.type not in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        array = array.cast(pa.large_binary())
    if array.null_count and fill is not None:
        array.validate(full=True)
        array = array.fill_null(fill)
    _, offsets, values = array.buffers()
    width = 8 if array.type in (pa.large_string(), pa.large_binary()) else 4
    offsets = np.frombuffer(offsets, f"i{width}", len(array) + 1, array.offset * width)
    return Chunk(np.frombuffer(values or b"", np.uint8)[offsets[0] :], offsets, _nulls(array))


def _block(
    array: Any, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """Return items of `shape` as one array, and a mask of its nulls if there are any."""
    pa = require("pyarrow", "arrow")
    array = _decoded(array)
    nulls, whole = _nulls(array), (len(array), *shape)
    if hasattr(array.type, "value_field"):
        is_tensor = not hasattr(array.type.value_type, "value_field")  # It is stored flat.
        size, inner_shape = (int(np.prod(shape)), ()) if is_tensor else (shape[0], shape[1:])
        if not pa.types.is_fixed_size_list(array.type):  # This raises if a list has another size.
            array = array.cast(pa.list_(array.type.value_field, size))
        items = array.values.slice(array.offset * size, len(array) * size)
        values, inner = _block(items, dtype, inner_shape)
        if nulls is not None:
            nulls = np.repeat(nulls, np.prod(shape)).reshape(whole)
        if inner is not None:
            nulls = inner.reshape(whole) if nulls is None else inner.reshape(whole) | nulls
        return values.reshape(whole), nulls
    if len(array) == 0:
        return np.empty(0, dtype), None
    if dtype.kind == "b":  # Arrow has eight to a byte.
        return array.fill_null(False).to_numpy(zero_copy_only=False), nulls
    stored = np.dtype(np.int32) if pa.types.is_date32(array.type) else dtype
    values = np.frombuffer(array.buffers()[1], stored, len(array), array.offset * stored.itemsize)
    return values.astype(dtype, copy=False), nulls

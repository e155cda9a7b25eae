"""Batches from arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Never

from numpy.typing import DTypeLike

from ndload._base.arguments import whole_number
from ndload._core.base.pool import Pool
from ndload.arrays.field import Field
from ndload.arrays.gather import GatherLoad
from ndload.arrays.naming import by_name, common_length, joined, named
from ndload.engine.batch import DATA_NAME, LABEL_NAME, DataBatch
from ndload.engine.desc import DataDesc
from ndload.engine.indexed import IndexedIter
from ndload.engine.options import LastBatch, NumParts, OnError, check_options, refuse_unknown
from ndload.engine.plans.windows import plan_reading

#: A layout such as "TNC" for all arrays, or one for each name.
Layouts = str | Mapping[str, str] | None
AXIS_ADVICE = ". Samples lie along axis 0, or along the N of `layout`"
LIST_ADVICE = ". A list of arrays is several fields; for a list of samples, use np.stack"


class NDArrayIter(IndexedIter[DataBatch]):
    """Batches of the rows of one or more arrays, which are not copied beforehand.

    Args:
        data: An array, a list of arrays or a dict of them. Each may be a NumPy array or memory
            map, a SciPy sparse array, an h5py or zarr array, a CPU tensor, a pandas object or
            a `Source`.
        label: The same, or None.
        batch_size: The number of rows in one rank's batch.
        shuffle: Whether each epoch has a new order.
        data_name: The name of `data`, unless that is a dict.
        label_name: The same for `label`.
        layout: A layout such as "TNC", whose N is the batch axis, or a dict of them by name.
        dtype: A dtype to convert all arrays to, or a dict of them by name.
        seed: The seed of every order and random choice, the same on every rank.
        last_batch_handle: What to do with a short last batch: "keep", "pad" or "discard" it,
            or "roll_over" its samples into the next epoch.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".

    Raises:
        TypeError: If an argument is unknown or of the wrong type.
        ValueError: If the arrays differ in their number of rows, or `dtype` would change a value.

    Examples:
        >>> it = NDArrayIter([10, 20, 30], [0, 1, 0], batch_size=2)
        >>> [(x.tolist(), y.tolist()) for x, y in it]
        [([10, 20], [0, 1]), ([30], [0])]
    """

    def __init__(
        self,
        data: object,
        label: object = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: LastBatch = "keep",
        data_name: str = DATA_NAME,
        label_name: str = LABEL_NAME,
        layout: Layouts = None,
        *,
        dtype: DTypeLike | Mapping[str, DTypeLike] | None = None,
        seed: int = 0,
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        **unknown: Never,
    ) -> None:
        refuse_unknown(self, unknown)
        options = check_options(
            shuffle, seed, last_batch_handle, num_parts, part_index, num_threads, on_error
        )
        load = gather(data, label, batch_size, data_name, label_name, layout, dtype)
        #: MXNet's name for `num_samples`.
        self.num_data = len(load.fields[0])
        super().__init__(plan=plan_reading(load.sources, batch_size, options), load=load)


def gather(
    data: object,
    label: object,
    batch_size: int,
    data_name: str,
    label_name: str,
    layout: Layouts,
    dtype: DTypeLike | Mapping[str, DTypeLike] | None = None,
) -> GatherLoad:
    """Return the load for the arguments of an `NDArrayIter`."""
    inputs = named(data, data_name)
    arrays = joined(inputs, named(label, label_name))
    batch_size = whole_number("batch_size", batch_size, 1)
    dtypes, pool = by_name("dtype", dtype, arrays), Pool()
    fields = [Field(arrays[name], name, pool, dtype=dtypes[name]) for name in arrays]
    layouts = _layouts(layout, {field.name: field.shape for field in fields})
    fields = [field.along(DataDesc.get_batch_axis(layouts[field.name])) for field in fields]
    common_length(fields, LIST_ADVICE if isinstance(data, list | tuple) else AXIS_ADVICE)
    descs = [field.describe(batch_size, layouts[field.name]) for field in fields]
    return GatherLoad(fields, descs, len(inputs), batch_size, pool)


def _layouts(layout: Layouts, shapes: dict[str, tuple[int | None, ...]]) -> dict[str, str | None]:
    """Give each array its layout. One string serves arrays of other ranks as far as it can."""
    layouts = by_name("layout", layout, shapes)
    if isinstance(layout, str) and any(len(shape) == len(layout) for shape in shapes.values()):
        axis = DataDesc.get_batch_axis(layout)
        for name, shape in shapes.items():
            if len(shape) == 1:
                layouts[name] = "N"
            elif len(shape) != len(layout):
                # The labels of TNC data are TN. Past a leading N, nothing is known.
                layouts[name] = layout[: len(shape)] if axis else None
    return {
        name: DataDesc(name, shape, layout=layouts[name]).layout for name, shape in shapes.items()
    }

"""Batches from arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ndload.arrays.array_sources import DenseSource
from ndload.arrays.field import Field
from ndload.arrays.fields import by_name, common_length, joined, named
from ndload.engine.batch import DATA_NAME, LABEL_NAME, DataBatch, batches_from
from ndload.engine.desc import DataDesc, Descriptors
from ndload.engine.indexed import IndexedIter, releases_gil

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# Small batches are gathered several at a time, up to this size, and handed out as slices. That
# shares the cost of the calls, and makes each load long enough to be worth a thread.
GROUP_BYTES = 4 << 20
AXIS_ADVICE = ". Samples lie along axis 0, or along the N of `layout`"
LIST_ADVICE = ". A list of arrays is several fields; for a list of samples, use np.stack"


class NDArrayIter(IndexedIter):
    """Batches of the rows of one or more arrays, which are not copied beforehand.

    Args:
        data: An array, a list of arrays or a dict of them. Each may be a NumPy array or memory
            map, a SciPy sparse array, an h5py or zarr array, a CPU tensor or a pandas object.
        label: The same, or None.
        batch_size: The number of rows in one rank's batch.
        shuffle: Whether each epoch has a new order.
        last_batch_handle: "keep" a short last batch, "pad" it, "discard" it or "roll_over".
        data_name: The name of `data`, unless that is a dict.
        label_name: The same for `label`.
        layout: A layout such as "TNC", whose N is the batch axis, or a dict of them by name.
        dtype: A dtype to convert all arrays to, or a dict of them by name.
        **options: `seed`, `num_parts`, `part_index` and `num_threads`.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "keep",
        data_name: str = DATA_NAME,
        label_name: str = LABEL_NAME,
        layout: str | Mapping[str, str] | None = None,
        *,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        advice = LIST_ADVICE if isinstance(data, list | tuple) else AXIS_ADVICE
        data, label = named(data, data_name), named(label, label_name)
        arrays = joined(data, label)
        dtypes = by_name("dtype", dtype, arrays)
        rows = [Field(arrays[name], name, self._pool, dtype=dtypes[name]) for name in arrays]
        layouts = _layouts(layout, {each.name: each.shape for each in rows})
        rows = [each.along(DataDesc.get_batch_axis(layouts[each.name])) for each in rows]
        self.num_data = common_length(rows, advice)
        super().__init__(
            self.num_data,
            batch_size,
            shuffle=shuffle,
            last_batch_handle=last_batch_handle,
            **options,
        )
        self._rows, self._num_inputs = rows, len(data)
        descs = [each.describe(self.batch_size, layouts[each.name]) for each in rows]
        self._descs = descs[: len(data)], descs[len(data) :]
        sliceable = all(isinstance(each.source, DenseSource) for each in rows)
        if sliceable and type(self).load is NDArrayIter.load:
            row_bytes = sum(each.row_bytes or 0 for each in rows) + 8
            self._load_in_groups(GROUP_BYTES // row_bytes // batch_size)

    @releases_gil
    def load(self, index: NDArray[np.int64], seed: int) -> DataBatch:
        """Return the rows that `index` names."""
        arrays, split = [rows.take(index) for rows in self._rows], self._num_inputs
        return DataBatch(arrays[:split], arrays[split:], 0, None, None, *self._descs)

    def _load_steps(self, numbers: range) -> list[Any]:
        run = self._run
        block = run.schedule.block(numbers, run.rank) if len(numbers) > 1 else None
        if block is None:
            return super()._load_steps(numbers)
        count, split = len(block), self._num_inputs
        indices = tuple(index.copy() for index in block)
        fields = [rows.take_many(indices) for rows in self._rows]
        seeds = run.seeds(numbers[:count])
        batches = batches_from(
            count,
            self._descs,
            data=fields[:split],
            label=fields[split:],
            index=indices,
            seed=seeds,
        )
        return batches + super()._load_steps(numbers[count:])

    def hard_reset(self) -> None:
        """Go back to the very first batch, dropping any rows that were rolled over."""
        self._seek(0)
        self._arrive(None)

    def _describe(self) -> Descriptors:
        return list(self._descs[0]), list(self._descs[1])

    def _suits_threads(self) -> bool:
        return super()._suits_threads() and all(rows.thread_safe for rows in self._rows)


def _layouts(layout: Any, shapes: dict[str, tuple[int | None, ...]]) -> dict[str, str | None]:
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

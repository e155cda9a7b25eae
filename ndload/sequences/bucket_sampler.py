"""Bucketing for loaders that fetch the samples themselves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload._base.arguments import whole_number
from ndload.engine.batch import DataBatch
from ndload.engine.indexed import IndexedIter
from ndload.engine.state import to_state

if TYPE_CHECKING:
    from numpy.typing import NDArray


class BucketSampler(IndexedIter):
    """Lists of the numbers of samples of similar length: a `batch_sampler` for a `DataLoader`.

    The arguments are those of `BucketIter`. A list cannot mark filler, so settings that would need
    any are an error, on every rank alike. With `too_long="truncate"`, cutting a sample to
    `default_bucket_key` is left to the caller.
    """

    def __init__(
        self,
        lengths: Any,
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        buckets: Any = None,
        **options: Any,
    ) -> None:
        if isinstance(lengths, int):
            raise TypeError(f"the first argument is the length of each sample, not {lengths}")
        lengths = lengths if hasattr(lengths, "__len__") else list(lengths)
        super().__init__(
            len(lengths),
            batch_size,
            lengths=lengths,
            buckets=buckets,
            max_tokens=max_tokens,
            **options,
        )
        self._by_length.refuses_filler = True
        self._first_step = 0
        self._load_in_groups()
        self.provide_data, self.provide_label = [], []
        len(self)  # Makes the first schedule, which raises if it needs filler.

    def load(self, index: NDArray[np.int64], seed: int) -> DataBatch:
        """Return the sample numbers as a batch. Iterating gives plain lists instead."""
        return DataBatch(index)

    def state_dict(self, delivered: int | None = None) -> dict[str, Any]:
        """Return a state that resumes at the next batch.

        A `DataLoader` with workers draws ahead of the training loop, so pass `delivered`: the
        number of batches that the present `for` loop has had, as `enumerate(loader, 1)` counts.
        """
        if delivered is None:
            return super().state_dict()
        drawn = self._step - self._first_step
        name = f"with {drawn} batches drawn in this loop, delivered"
        step = self._first_step + whole_number(name, delivered, most=drawn)
        return to_state(self._plan, self._position._replace(step=step))

    def _arrive(self, restored: tuple[int, Mapping[str, Any]] | None) -> None:
        super()._arrive(restored)
        self._first_step = self._step

    def _load_steps(self, numbers: range) -> list[Any]:
        if self._functions:
            return super()._load_steps(numbers)
        return [step[0].tolist() for step in self._run.schedule.steps(numbers, self._run.rank)]

    def _load_batch(
        self, index: NDArray[np.int64], seed: int, pad: int, bucket_key: int | None
    ) -> Any:
        return index.tolist()

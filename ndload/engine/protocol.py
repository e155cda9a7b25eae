"""MXNet's iterator protocol."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ndload.engine.batch import DataBatch


class DataIter:
    """The base of all iterators, with MXNet's protocol and nothing more.

    Override `reset()`, and either `next()` or `iter_next()` with the getters. Set `provide_data`
    and `provide_label` to lists of `DataDesc` or of `(name, shape)`. A `for` loop does not reset
    it. For shuffling, sharding, threads and resuming, subclass `IndexedIter` instead.

    Args:
        batch_size: The number of samples in a batch, for whoever asks.
    """

    batch_size: int | None = 0

    def __init__(self, batch_size: int | None = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return self.next()

    def reset(self) -> None:
        """Begin the next epoch."""

    def next(self) -> Any:
        """Return the next batch, or raise StopIteration at the end of the epoch."""
        if not self.iter_next():
            raise StopIteration
        return DataBatch(
            self.getdata(),
            self.getlabel(),
            self.getpad(),
            self.getindex(),
            provide_data=getattr(self, "provide_data", None),
            provide_label=getattr(self, "provide_label", None),
        )

    def iter_next(self) -> bool | None:
        """Move to the next batch, and return whether there is one."""
        return None

    def getdata(self) -> Any:
        """Return the data of the batch that `iter_next` moved to."""

    def getlabel(self) -> Any:
        """Return its labels."""

    def getpad(self) -> Any:
        """Return its number of filler rows."""

    def getindex(self) -> Any:
        """Return its sample numbers."""

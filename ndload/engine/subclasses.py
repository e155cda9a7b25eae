"""Lets the engine run a subclass's `load(index, seed)` as it runs any `Load`."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload.engine.batch import DataBatch
from ndload.engine.load import Load, Step
from ndload.engine.plans.base import Ints

if TYPE_CHECKING:
    from ndload.engine.indexed import IndexedIter


def overrides(instance: object, base: type, *names: str) -> bool:
    """Whether a subclass of `base` has its own version of any of these attributes.

    The manual lets a subclass replace `load`, `next` and the getters of any iterator. Loading in
    groups and on threads would go round such methods, so it is done only where there are none.
    """
    return any(getattr(type(instance), name) is not getattr(base, name) for name in names)


class NoLoad(Load[Any]):
    """The load of an iterator whose subclass makes batches from nothing of ours."""

    def batch(self, step: Step) -> Any:
        raise NotImplementedError("IndexedIter has no load of its own to extend")


class MethodLoad(Load[DataBatch]):
    """Calls a subclass's `load`, and checks what it does. Users' code may not be thread-safe.

    With `as_declared`, batches get the names and layouts of the descriptors that it declares.
    """

    def __init__(self, it: IndexedIter[Any], as_declared: bool = True) -> None:
        # The iterator keeps this object, and its threads must end with its last reference.
        self.it, self.owner = weakref.proxy(it), type(it).__name__
        self.as_declared = as_declared

    def batch(self, step: Step) -> DataBatch:
        it, planned = self.it, step.index.tobytes()
        it._under_way[id(step)] = step
        try:
            batch = it.load(step.index, step.seed)
        except StopIteration as error:  # It would pass for the end of the epoch.
            raise RuntimeError(f"{self.owner}.load raised StopIteration") from error
        finally:
            del it._under_way[id(step)]
        if not isinstance(batch, DataBatch):
            kind = type(batch).__name__
            raise TypeError(f"{self.owner}.load must return a DataBatch, not {kind}")
        # Sorting in place is usual and harmless, unless it moves filler rows away from the end.
        if planned != step.index.tobytes():
            real = len(step.index) - step.pad
            if sorted(np.frombuffer(planned, np.int64, real)) != sorted(step.index[:real]):
                raise ValueError(
                    f"{self.owner}.load changed `index` in place, so that samples would "
                    "be lost. Change a copy, and return the rows in the order of `index`"
                )
        if self.as_declared:
            batch._declare(it._declared_descs("provide_data"), it._declared_descs("provide_label"))
        return batch


def planned_step(under_way: dict[int, Step], index: Ints, seed: int) -> Step | None:
    """Return the step for which a subclass is calling `super().load(index, seed)`, if it is.

    That call names no filler and no bucket. It is known by its samples, since the subclass may
    pass a copy of `index` or a seed of its own.
    """
    steps = [step for step in list(under_way.values()) if np.array_equal(step.index, index)]
    if not steps:
        return None
    step = next((step for step in steps if step.seed == seed), steps[0])
    return step._replace(seed=seed)

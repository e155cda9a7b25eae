"""Lets the engine run a subclass's `load(index, seed)` as it runs any `Load`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndload.engine.batch import DataBatch
from ndload.engine.load import Load, Step

if TYPE_CHECKING:
    from numpy.typing import NDArray


def overrides(instance: object, base: type, *names: str) -> bool:
    """Whether a subclass of `base` has its own version of any of these attributes.

    The manual lets a subclass replace `load`, `next` and the getters of any iterator. Loading in
    groups and on threads would go round such methods, so it is done only where there are none.
    """
    return any(getattr(type(instance), name) is not getattr(base, name) for name in names)


class MethodLoad(Load[DataBatch]):
    """Calls a subclass's `load`, and checks what it does. Users' code may not be thread-safe.

    Args:
        method: The bound method.
        owner: The name of its class.
        under_way: Holds each step while it is being loaded; see `planned_step`.
    """

    def __init__(
        self,
        method: Callable[[NDArray[np.int64], int], DataBatch],
        owner: str,
        under_way: dict[int, Step],
    ) -> None:
        self.method, self.owner, self.under_way = method, owner, under_way
        #: The descriptors of data and of labels that the subclass declares, if it does.
        self.declared: tuple[Sequence[Any] | None, Sequence[Any] | None] = None, None

    def batch(self, step: Step) -> DataBatch:
        planned = step.index.tobytes()
        self.under_way[id(step)] = step
        try:
            batch = self.method(step.index, step.seed)
        except StopIteration as error:  # It would pass for the end of the epoch.
            raise RuntimeError(f"{self.owner}.load raised StopIteration") from error
        finally:
            del self.under_way[id(step)]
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
        batch._declare(*self.declared)
        return batch


def planned_step(under_way: dict[int, Step], index: NDArray[np.int64], seed: int) -> Step | None:
    """Return the step for which a subclass is calling `super().load(index, seed)`, if it is.

    That call names no filler and no bucket. It is known by its samples, since the subclass may
    pass a copy of `index` or a seed of its own.
    """
    steps = [step for step in list(under_way.values()) if np.array_equal(step.index, index)]
    if not steps:
        return None
    step = next((step for step in steps if step.seed == seed), steps[0])
    return step._replace(seed=seed)

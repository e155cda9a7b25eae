"""The iterator that joins a plan, a load and the engine."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from ndload._base.mapped import by_path
from ndload._core.base.pool import Pool
from ndload.engine.batch import DataBatch, generalise, with_declared
from ndload.engine.desc import Descriptors
from ndload.engine.epochs import EpochIter, Functions
from ndload.engine.length_report import LengthReport
from ndload.engine.options import check_options
from ndload.engine.plans.base import Plan
from ndload.engine.plans.count import plan_by_count
from ndload.engine.plans.length import plan_by_length
from ndload.engine.runner import GROUP_STEPS, Engine
from ndload.engine.state import Position, Run, from_state, to_state
from ndload.engine.wrappers.base import MapIter, apply

if TYPE_CHECKING:
    from numpy.typing import NDArray

Load = TypeVar("Load", bound=Callable[..., Any])
BUCKET_OPTIONS = ("pad_to_multiple", "too_long")


def releases_gil(load: Load) -> Load:
    """Mark a built-in `load`: thread-safe, and spending its time in kernels.

    The mark is on the method, so a subclass that overrides it runs in the caller again.
    """
    load.releases_gil = True  # type: ignore[attr-defined]
    return load


class IndexedIter(EpochIter, LengthReport):
    """An iterator over numbered samples. A subclass writes `load` and gets everything else.

    Every epoch yields each sample once across all ranks, in the same number of steps on each.
    Batches depend on the arguments, the seed and the epoch alone, and `state_dict()` resumes them.

    Args:
        num_samples: How many samples there are.
        batch_size: The most samples in one rank's batch.
        lengths: Each sample's length, to batch samples of similar length together.
        buckets: With `lengths`, the buckets' lengths or their number.
        max_tokens: With `lengths`, the most rows times bucket length in a batch.
        **options: `shuffle`, `seed`, `last_batch_handle`, `num_parts`, `part_index` and
            `num_threads`. With `lengths`, `shuffle` is on unless turned off, and `pad_to_multiple`
            and `too_long` are as for `BucketIter`.
    """

    def __init__(
        self,
        num_samples: int,
        batch_size: int | None = None,
        *,
        lengths: Any = None,
        buckets: Any = None,
        max_tokens: int | None = None,
        **options: Any,
    ) -> None:
        if lengths is not None:
            bucketing = {key: options.pop(key) for key in BUCKET_OPTIONS if key in options}
            options.setdefault("shuffle", True)
            self._options = check_options(type(self).__name__, **options)
            self._plan = plan_by_length(
                num_samples, batch_size, lengths, buckets, max_tokens, self._options, **bucketing
            )
        elif buckets is None and max_tokens is None:
            self._options = check_options(type(self).__name__, **options)
            self._plan = plan_by_count(num_samples, batch_size, self._options)
        else:
            raise ValueError("buckets and max_tokens need lengths, the length of each sample")
        super().__init__(self._plan.settings.batch_size)
        self.num_samples = self._plan.num_samples
        self._epoch, self._legs, self._step = Position(0, (), 0)
        self._functions: Functions = ()  # those of map() that run on the engine's threads
        self._grouped: list[Any] = []  # the rest of the last load's batches, in reverse
        self._steps_at_once = 1
        self._in_lockstep = self._options.shuffle and self._options.num_parts > 1

    @abstractmethod
    def load(self, index: NDArray[np.int64], seed: int) -> DataBatch:
        """Return the batch of the samples numbered `index`, using `seed` for any random choice."""

    @cached_property
    def _plan(self) -> Plan:
        raise self._not_initialised()

    @property
    def epoch(self) -> int:
        """The number of the current epoch, from 0."""
        return self._epoch

    @property
    def _steps_done(self) -> int:
        return self._run.earlier_steps + self._step

    @property
    def num_dropped(self) -> int:
        """The number of samples that this epoch leaves out, over all ranks."""
        return self._run.schedule.num_dropped

    def __len__(self) -> int:
        return self._run.earlier_steps + self._run.end

    def __repr__(self) -> str:
        if "_plan" not in vars(self):
            return super().__repr__()
        options = self._options
        shard = f", part {options.part_index} of {options.num_parts}" * (options.num_parts > 1)
        return (
            f"<{type(self).__name__}: {self._plan.num_samples} samples, "
            f"batch_size={self.batch_size}, shuffle={options.shuffle}{shard}; "
            f"epoch {self.epoch}, at batch {self._steps_done} of {len(self)}>"
        )

    def peek(self) -> Any:
        """Return what `next` would, without moving on."""
        self._stop()
        engine, step, progress = self._engine, self._step, vars(self._progress).copy()
        # An overriding next() may count, or keep a position of its own.
        attributes = None if type(self).next is EpochIter.next else vars(self).copy()
        self._engine = Engine(0)
        try:
            return self.next()
        finally:
            self._engine, self._step = engine, step
            vars(self._progress).update(progress)
            if attributes is not None:
                self.__dict__ = attributes
            self._grouped = []

    def map(self, function: Callable[[Any], Any]) -> EpochIter:
        """Return an iterator over `function(batch)` that shares this one's position."""
        return MapIter(self, (function,))

    def close(self) -> None:
        """End the threads and free the buffers. Further use starts them again."""
        self._stop()
        self._pool.clear()

    # Loading.

    @cached_property
    def _pool(self) -> Pool:
        return Pool()

    @cached_property
    def _run(self) -> Run:
        return Run(self._plan, self._position, self._options.part_index)

    @cached_property
    def _engine(self) -> Engine:
        threads = self._options.num_threads
        return Engine(0 if threads is None and not self._suits_threads() else threads)

    @cached_property
    def _is_built_in(self) -> bool:
        return hasattr(self.load, "releases_gil")

    def _load_in_groups(self, steps: int = GROUP_STEPS) -> None:
        """Give `_load_steps` up to so many steps at once. `num_threads=0` reads nothing early."""
        if self._options.num_threads != 0:
            self._steps_at_once = max(min(steps, GROUP_STEPS), 1)

    def _suits_threads(self) -> bool:
        """Whether `num_threads=None` may load on threads. Users' code may not be thread-safe."""
        return self._is_built_in

    def _advance(self, functions: Functions) -> Any:
        if (ready := self._grouped) and not functions:  # Most small batches come this way.
            self._step += 1
            return ready.pop()
        step = self._step
        if self._options.num_threads:  # The user has asked for their code to run on threads.
            if functions != self._functions:
                self._stop()
            self._functions, functions = functions, ()
        try:
            batch = self._grouped.pop() if self._grouped else self._load_next(step)
            if functions:
                batch = apply(functions, batch)
            self._step = step + 1
        except BaseException:
            # The failed batch is still the next one, so nothing is skipped.
            self._stop()
            raise
        return batch

    def _load_next(self, step: int) -> Any:
        if step >= (end := self._run.end):
            raise StopIteration
        engine, most = self._engine, 1 if self._functions else self._steps_at_once
        if most == 1 and not engine.num_threads:
            return self._load_step(step)
        self._grouped = batches = engine.take(self._load_steps, step, end, most)[::-1]
        return batches.pop()

    def _load_steps(self, numbers: range) -> list[Any]:
        return list(map(self._load_step, numbers))

    def _load_step(self, number: int) -> Any:
        run = self._run
        index, pad, bucket_key = run.schedule.step(number, run.rank)
        seed = run.seed(number)
        try:
            batch = self._load_batch(index, seed, pad, bucket_key)
            return apply(self._functions, batch) if self._functions else batch
        except Exception as error:
            samples = np.array2string(index, threshold=8, separator=", ")
            error.add_note(
                f"in batch {run.earlier_steps + number} of epoch {run.epoch} of "
                f"{type(self).__name__}, samples {samples}"
            )
            raise

    def _load_batch(
        self, index: NDArray[np.int64], seed: int, pad: int, bucket_key: int | None
    ) -> DataBatch:
        planned = None if self._is_built_in else index.tobytes()
        batch = self._call_load(index, seed)
        # Sorting in place is usual and harmless, unless it moves filler rows away from the end.
        if planned is not None and planned != index.tobytes():
            real = len(index) - pad
            if sorted(np.frombuffer(planned, np.int64, real)) != sorted(index[:real]):
                raise ValueError(
                    f"{type(self).__name__}.load changed `index` in place, so that samples would "
                    "be lost. Change a copy, and return the rows in the order of `index`"
                )
        batch.pad = pad
        if bucket_key is not None:
            batch.bucket_key = bucket_key
        own, by_class = self.__dict__, self._declared_by_class
        if "provide_data" in own or "provide_data" in by_class:
            batch._data_fields = with_declared(batch._data_fields, self, "provide_data")
        if "provide_label" in own or "provide_label" in by_class:
            batch._label_fields = with_declared(batch._label_fields, self, "provide_label")
        return batch

    def _call_load(self, index: NDArray[np.int64], seed: int) -> DataBatch:
        try:
            batch = self.load(index, seed)
        except StopIteration as error:  # It would pass for the end of the epoch.
            raise RuntimeError(f"{type(self).__name__}.load raised StopIteration") from error
        if not isinstance(batch, DataBatch):
            raise TypeError(
                f"{type(self).__name__}.load must return a DataBatch, not {type(batch).__name__}"
            )
        batch.index, batch.seed = index, seed
        return batch

    # Descriptors.

    @cached_property
    def _declared_by_class(self) -> set[str]:
        sides = "provide_data", "provide_label"
        return {side for side in sides if getattr(type(self), side) is not getattr(EpochIter, side)}

    def _describe(self) -> Descriptors:
        return [], []

    def _examples(self) -> list[Any]:
        if type(self).next is not EpochIter.next and self.remaining:
            return super()._examples()
        self._stop()
        probes = self._plan.probes() if self.num_samples else []
        return [self._load_batch(index, 0, 0, None) for index in probes]

    @cached_property
    def _descriptors(self) -> Descriptors:
        data, label = self._describe()
        if self._plan.num_samples == 0 or (self._is_built_in and (data or label)):
            return data, label
        # A user's load may return anything, so look at what it returns.
        self._stop()
        batches = [self._call_load(index, 0) for index in self._plan.probes()]
        return generalise(batches, self.batch_size, data + label)

    # Position.

    @property
    def _position(self) -> Position:
        return Position(self._epoch, self._legs, self._step)

    def _move(self, position: Position) -> None:
        self._stop()
        if position[:2] != (self._epoch, self._legs):
            vars(self).pop("_run", None)
        self._epoch, self._legs, self._step = position

    def _seek(self, epoch: int, step: int = 0) -> None:
        self._move(self._position.moved(self._plan, epoch, step))

    def _steps_in(self, epoch: int) -> int:
        return self._plan.steps_in(epoch)

    def _save(self) -> dict[str, Any]:
        position = self._position
        if self._progress.ran_out:
            position = position.moved(self._plan, self._epoch + 1)
        return to_state(self._plan, position)

    def _restore(self, state: Mapping[str, Any]) -> None:
        position = from_state(self._plan, state)
        in_hand = position[:2] == self._position[:2]
        run = self._run if in_hand else Run(self._plan, position, self._options.part_index)
        if position.step > run.end or run.end < 0:
            raise ValueError(f"the state is damaged: it is past the end of epoch {position.epoch}")
        self._move(position)
        self._run = run

    def _stop(self) -> None:
        self._grouped = []
        if "_engine" in vars(self):
            self._engine.stop()

    def _lasting(self) -> dict[str, Any]:
        """Return the attributes that a copy starts with."""
        passing = ("_run", "_engine", "_current")
        attributes = {name: value for name, value in vars(self).items() if name not in passing}
        return attributes | {"_functions": (), "_grouped": []}

    def __getstate__(self) -> Any:
        return by_path(self._lasting())

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(self._lasting(), _progress=copy.copy(self._progress))
        return twin

"""`on_error="skip"`: a sample that fails to load becomes a filler row."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ndload._base.remote import FetchError
from ndload._core.engine.shuffle import Permutation
from ndload.engine.load import Load, Step

# When most of a batch fails, this many samples from all over the data say whether most do.
POLL_SIZE = 101


class Skipper:
    """Loads steps around their bad samples. Threads share it, and a copy starts afresh."""

    def __init__(self, samples: Sequence[int]) -> None:
        self.samples = samples  # the numbers of those that may be polled, and serve as filler
        #: The error of each sample that was left out.
        self.skipped: dict[Any, Exception] = {}
        self._spare = 0  # a sample that loaded in the last poll
        self._poll_lasts = 0  # for how many more rows of failing batches that poll is trusted

    def __reduce__(self) -> tuple[Any, ...]:
        return Skipper, (self.samples,)

    def batch(
        self, load: Load[Any], step: Step, name_of: Callable[[int], object] = int
    ) -> tuple[Any, Step]:
        """Return a batch of as many rows as `step` has, and the step that it really is.

        A bad sample is listed as `name_of` it.
        """
        with suppress(Exception):
            return load.batch(step), step
        real = step.index[: len(step.index) - step.pad].tolist()
        errors = [_error_of(load, step, sample) for sample in real]
        good = [sample for sample, error in zip(real, errors, strict=True) if error is None]
        filler = good
        if 2 * len(good) <= len(real):
            spare = self._poll(load, step)
            filler = good or [spare]
        index = np.concatenate([good, np.resize(filler, len(step.index) - len(good))])
        step = step._replace(index=index.astype(np.int64), pad=len(index) - len(good))
        batch = load.batch(step)  # If this fails too, no single sample is to blame.
        for sample, error in zip(real, errors, strict=True):
            if error is not None:
                self.note(name_of(sample), error)
        return batch, step

    def note(self, sample: object, error: Exception) -> None:
        """List a sample as skipped, and log it the first time."""
        _drop_tracebacks(error)
        if self.skipped.setdefault(sample, error) is error:
            logging.getLogger("ndload").warning("skipping sample %r: %r", sample, error)

    def _poll(self, load: Load[Any], step: Step) -> int:
        """Return a sample that loads, or raise if most do not."""
        # The spare may load from a cache long after the storage has gone, so it proves little.
        self._poll_lasts -= len(step.index)
        if self._poll_lasts > 0 and _error_of(load, step, self._spare) is None:
            return self._spare
        size = len(self.samples)
        polled: list[int] = [
            self.samples[at] for at in Permutation(size, 0).take(0, min(POLL_SIZE, size))
        ]
        errors = [_error_of(load, step, sample) for sample in polled]
        failures = [error for error in errors if error is not None]
        if 2 * len(failures) > len(polled):
            raise RuntimeError(
                f"most samples fail to load ({len(failures)} of {len(polled)} tried), so "
                f"on_error='skip' gives up. One of them raised {failures[0]!r}"
            ) from failures[0]
        self._spare, self._poll_lasts = polled[errors.index(None)], POLL_SIZE
        return self._spare


def _drop_tracebacks(error: BaseException | None) -> None:
    """They would keep the arrays of every failed load alive."""
    if error is not None and error.__traceback__ is not None:
        error.__traceback__ = None
        _drop_tracebacks(error.__cause__)
        _drop_tracebacks(error.__context__)


def _error_of(load: Load[Any], step: Step, sample: int) -> Exception | None:
    """Return what one sample raises: alone and, since a load may rely on that, in a full batch."""
    error = None
    for rows in sorted({1, len(step.index)}):
        try:
            load.batch(step._replace(index=np.full(rows, sample, np.int64), pad=0))
        except (MemoryError, FetchError):  # The sample is not to blame.
            raise
        except Exception as raised:
            error = raised
        else:
            return None
    return error

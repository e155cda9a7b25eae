"""The plan that batches samples of similar length together."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ndload._base.arguments import one_of, whole_number
from ndload._base.arrays import as_array
from ndload._base.casts import cast
from ndload._base.lazy import lazy
from ndload._core.engine.grouping import group_by_length
from ndload.engine.load import Step
from ndload.engine.options import Options
from ndload.engine.plans.base import Ints, Leg, Plan, Schedule, Settings, checksum
from ndload.engine.plans.boundaries import best_buckets, default_buckets
from ndload.engine.plans.length_steps import COUNT, PAD, LengthSchedule, Steps

TooLong = Literal["error", "truncate", "drop"]
#: The buckets' lengths, their number, or None to have both chosen.
Buckets = Iterable[int] | int | None
# The most samples times longest length. Sums of padded sizes and prices then fit in 64 bits.
MAX_PADDED_SIZE = 2**60
# This many samples, or 1%, count as outliers that "discard" may leave out of every epoch.
FEW_SAMPLES = 100


def _check_sizes(batch_size: int | None, max_tokens: int | None) -> tuple[int | None, int | None]:
    if batch_size is None and max_tokens is None:
        raise ValueError("give batch_size, max_tokens or both")
    return (
        None if batch_size is None else whole_number("batch_size", batch_size, 1),
        None if max_tokens is None else whole_number("max_tokens", max_tokens, 1),
    )


def check_lengths(lengths: object, num_samples: int) -> Ints:
    """Return a length for each sample as int64, or say what is wrong with them."""
    try:
        given = as_array(lengths)
    except ValueError as error:
        raise ValueError("lengths needs one number for each sample, such as its len()") from error
    if given.shape != (num_samples,):
        raise ValueError(
            f"lengths needs one number for each of {num_samples} samples, not shape {given.shape}"
        )
    if given.dtype.kind not in "iuf":
        raise TypeError(f"lengths must be integers, not {given.dtype}")
    result = np.ascontiguousarray(cast(given, np.int64, "lengths"))
    if (wrong := result < 0).any():
        at = int(wrong.argmax())
        raise ValueError(
            f"lengths[{at}] is {given[at]}, but a length is a whole number from 0 up, "
            "such as a count of tokens or frames"
        )
    return result


def _check_buckets(buckets: Buckets, multiple: int) -> Ints | int | None:
    if buckets is None:
        return None
    if isinstance(buckets, str) or not isinstance(buckets, Iterable):
        return whole_number("buckets", buckets, 1)
    given = [whole_number("each of buckets", each, 1, MAX_PADDED_SIZE) for each in buckets]
    if not given:
        raise ValueError(
            "buckets is empty; give some lengths, a count, or None to have them chosen"
        )
    return np.unique(_round_up(np.array(given, np.int64), multiple))


def _round_up(lengths: Ints, multiple: int) -> Ints:
    # No bucket has length 0, which few models accept.
    rounded: Ints = -(-np.maximum(lengths, 1) // multiple) * multiple
    return rounded


def histogram(lengths: Ints) -> tuple[Ints, Ints]:
    """Return the distinct lengths in order, and how often each occurs."""
    if lengths.max(initial=0) > 4 * len(lengths):
        return np.unique(lengths, return_counts=True)
    counts = np.bincount(lengths)
    distinct = np.flatnonzero(counts)
    return distinct, counts[distinct]


def too_long_error(lengths: Ints, limit: int, reason: str, choices: str) -> ValueError:
    """Return the error that names the first sample beyond `limit`."""
    beyond = np.flatnonzero(lengths > limit)
    return ValueError(
        f"sample {beyond[0]} has length {lengths[beyond[0]]}, beyond {reason} "
        f"({len(beyond)} of {len(lengths)} samples are; the longest has {lengths.max()}). "
        f"Raise the limit, or pass too_long={choices}"
    )


class LengthPlan(Plan):
    """Each batch comes from one bucket. Each epoch shuffles every bucket, and the steps.

    `lengths` may be a function that returns a new array; it is then pickled in its place. With
    `refuses_filler`, a schedule that needs filler rows is an error.
    """

    kind = "by length"

    def __init__(
        self,
        num_samples: int | None,
        batch_size: int | None,
        max_tokens: int | None,
        options: Options,
        lengths: ArrayLike | Callable[[], Ints],
        buckets: Buckets = None,
        pad_to_multiple: int = 1,
        too_long: TooLong = "error",
        refuses_filler: bool = False,
    ) -> None:
        if options.last_batch_handle == "roll_over":
            raise ValueError(
                "last_batch_handle='roll_over' is for batches planned by count; "
                "with lengths use 'keep', 'pad' or 'discard'"
            )
        super().__init__(num_samples, *_check_sizes(batch_size, max_tokens), options)
        self.too_long = one_of("too_long", too_long, TooLong)
        self.multiple = whole_number("pad_to_multiple", pad_to_multiple, 1, 2**31)
        self.asked = _check_buckets(buckets, self.multiple)
        self.refuses_filler = refuses_filler
        self._given = lengths
        if not callable(lengths):
            self._given = check_lengths(lengths, self.num_samples).copy()
        self.schedule(0, ())  # What cannot be served is an error now, not in the first epoch.

    @lazy
    def lengths(self) -> Ints:
        given = self._given
        return check_lengths(given() if callable(given) else given, self.num_samples)

    @lazy
    def histogram(self) -> tuple[Ints, Ints]:
        return histogram(self.lengths)

    @lazy
    def buckets(self) -> Ints:
        """The lengths of the buckets that have samples, in order."""
        return self._choose_buckets(self.settings)

    @lazy
    def steps(self) -> Steps:
        """The steps of a whole epoch."""
        steps = self._steps(self.settings, None)
        self._refuse_unserved(steps)
        return steps

    @lazy
    def _checksum(self) -> str:
        return checksum(self.lengths)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {
            "lengths": self._checksum,
            "buckets": checksum(self.asked) if isinstance(self.asked, np.ndarray) else self.asked,
            "pad_to_multiple": self.multiple,
            "too_long": self.too_long,
        }

    def with_options(self, options: Options) -> Self:
        plan = super().with_options(options)
        vars(plan).pop("buckets", None)  # They may depend on the number of ranks.
        return plan

    def step_of(self, index: Ints, seed: int, epoch: int) -> Step:
        """Return a step in the smallest bucket that fits all of `index`, or else the largest."""
        place = np.searchsorted(self.buckets, self.lengths[index].max(initial=0))
        return Step(index, seed, 0, int(self.buckets[min(place, len(self.buckets) - 1)]), epoch)

    def schedule(self, epoch: int, legs: tuple[Leg, ...]) -> Schedule:
        # Other settings may mean other buckets, so what a leg leaves is bucketed afresh.
        left = None
        for number, leg in enumerate(legs):
            earlier = LengthSchedule(self, self._steps(leg.settings, left), epoch, number)
            left = np.ones(self.num_samples, bool) if left is None else left
            left[earlier.taken_before(leg.steps)] = False
        steps = self._steps(self.settings, left) if legs else self.steps
        if self.refuses_filler and (filler := steps.table[..., PAD].sum()):
            raise ValueError(
                f"{steps.table[..., COUNT].sum()} samples need {filler} filler rows with "
                f"num_parts={self.settings.num_parts} and last_batch_handle="
                f"{self.settings.last_batch_handle!r}, and a list of sample numbers cannot mark "
                "filler. Use last_batch_handle='discard', or 'keep' with larger batches"
            )
        return LengthSchedule(self, steps, epoch, len(legs))

    def probes(self) -> list[Ints]:
        """Return batches of the shortest samples, of the longest, and of the fewest rows.

        Their numbers of rows occur in an epoch, since a load may rely on full batches.
        """
        group, _, count, pad = self.steps.table.reshape(-1, 4).T
        if len(group) == 0:
            return []
        rows, probes = count + pad, []
        for at, sign in ((group.argmin(), 1), (group.argmax(), -1), (rows.argmin(), 1)):
            members, real = self.steps.groups[group[at]], max(count[at], 1)
            chosen = np.argpartition(sign * self.lengths[members], real - 1)[:real]
            probes.append(np.resize(members[np.sort(chosen)], rows[at]))
        return probes

    def rows(self, buckets: Ints, settings: Settings) -> Ints:
        """Return the rows in a full batch of each of `buckets`."""
        batch_size, max_tokens = _check_sizes(settings.batch_size, settings.max_tokens)
        rows = np.full(len(buckets), batch_size or max_tokens, np.int64)
        return rows if max_tokens is None else np.minimum(rows, max_tokens // buckets)

    def _steps(self, settings: Settings, left: NDArray[np.bool_] | None) -> Steps:
        buckets = self.buckets if settings == self.settings else self._choose_buckets(settings)
        limits = buckets.copy()
        if self.too_long == "truncate":
            limits[-1:] = MAX_PADDED_SIZE
        members, starts = group_by_length(
            self.lengths if left is None else self.lengths[left], limits
        )
        if left is not None:
            members = np.flatnonzero(left)[members]
        return Steps(members, starts, buckets, self.rows(buckets, settings), settings)

    def _refuse_unserved(self, steps: Steps) -> None:
        """Raise if "discard" would leave out the same samples in every epoch, outliers apart.

        Given lengths on one rank are let be: dropping their thin buckets is what MXNet does.
        """
        parts = self.settings.num_parts
        thin = np.flatnonzero(steps.batches == 0)
        unserved = sum(len(steps.groups[group]) for group in thin)
        as_in_mxnet = isinstance(self.asked, np.ndarray) and parts == 1
        if unserved > max(self.num_samples // 100, FEW_SAMPLES) and not as_in_mxnet:
            raise ValueError(
                f"{unserved} of {self.num_samples} samples would never be served, since the "
                f"buckets {[steps.buckets[group] for group in thin]} cannot fill a batch on each "
                f"of {parts} ranks and last_batch_handle='discard'. "
                "Use 'pad' or 'keep', or leave out `buckets`"
            )

    def _limit(self, settings: Settings) -> tuple[int, str]:
        """Return the longest bucket that is allowed, and what sets it."""
        limits = [(MAX_PADDED_SIZE // max(self.num_samples, 1), "the limit for so many samples")]
        if isinstance(self.asked, np.ndarray):
            limits.append((int(self.asked[-1]), f"the largest bucket, {self.asked[-1]}"))
        if (budget := _check_sizes(settings.batch_size, settings.max_tokens)[1]) is not None:
            reason = f"max_tokens={budget}"
            if self.multiple > 1:
                reason += f" with pad_to_multiple={self.multiple}"
            if budget < self.multiple:
                raise ValueError(f"no row fits in {reason}")
            limits.append((budget, reason))
        limit, reason = min(limits)
        return limit // self.multiple * self.multiple, reason

    def _choose_buckets(self, settings: Settings) -> Ints:
        limit, reason = self._limit(settings)
        lengths, counts = self.histogram
        fits = lengths <= limit
        if self.too_long == "error" and not fits.all():
            raise too_long_error(self.lengths, limit, reason, "'truncate' or 'drop'")
        if self.too_long == "drop":
            lengths, counts = lengths[fits], counts[fits]
        lengths = np.minimum(lengths, limit)
        if len(lengths) == 0:
            return lengths
        if isinstance(self.asked, np.ndarray):
            return np.unique(np.minimum(self.asked[np.searchsorted(self.asked, lengths)], limit))
        tokens = int(lengths @ counts)
        lengths, first = np.unique(_round_up(lengths, self.multiple), return_index=True)
        counts = np.add.reduceat(counts, first)
        if self.asked is not None:
            return best_buckets(lengths, counts, self.asked)
        # Under "discard", a bucket that cannot fill a step on all ranks would never be served.
        discard = settings.last_batch_handle == "discard"
        full = np.minimum(self.rows(lengths, settings), self.num_samples)
        if discard:
            full *= settings.num_parts
        return default_buckets(lengths, counts, tokens, full, all_full=discard)

    def __getstate__(self) -> dict[str, Any]:
        derived = ("lengths", "histogram", "steps")
        return {name: value for name, value in vars(self).items() if name not in derived}

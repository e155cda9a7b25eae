"""Batches that mix the rows of several iterators by weight."""

from __future__ import annotations

import math
import zlib
from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any, Literal, Never

from ndload._base.arguments import one_of, whole_number
from ndload._core.engine.shuffle import derive
from ndload.engine.batch import DataBatch
from ndload.engine.indexed import IndexedIter
from ndload.engine.options import NumParts, OnError, Options, check_options, refuse_unknown
from ndload.engine.plans.count import Ordered
from ndload.mixtures.mix_load import MixLoad
from ndload.mixtures.plan import MixPlan

LastBatch = Literal["keep", "pad", "discard"]


class MixIter(IndexedIter[DataBatch]):
    """Batches that mix the rows of like iterators by weight, which may change at a checkpoint.

    In any stretch of rows, each source's count is within four of its share. Each goes through its
    own epochs, here called passes, so none of its samples repeats before it is used up. A saved
    state resumes with other weights, sources and ranks, and every source carries on where it was.

    A batch is of the sources' kind. `batch.source` is each row's place in `names`, and
    `batch.index` its sample number in that source. The keys of `skipped` are `(name, sample)`.

    Args:
        sources: Iterators by name, whose rows have the same fields, shapes and dtypes. They give
            their samples and how to order them, and are never moved. Their own batch sizes,
            ranks, threads and `on_error` play no part.
        weights: For each name, its share of the rows, on any scale. A source of weight 0 rests.
        batch_size: The most rows in one rank's batch.
        num_samples: The number of rows in an epoch, over all ranks. By default, as many as the
            sources in use have. Passes run on into the next epoch, also after a `break`.
        shuffle: Whether each pass has a new order. By default, as each source has it.
        seed: The seed of random choices and, with a source's own seed and name, of its orders.
        last_batch_handle: What to do with a short last batch: "keep" it, "pad" it, or "discard"
            it, in which case its rows begin the next epoch.
        num_parts: The number of ranks that share the samples, or "auto" to ask the launcher.
        part_index: This process's rank, if `num_parts` is a number.
        num_threads: How many threads load ahead. By default, some if that is safe and gains.
        on_error: Whether a sample that fails to load should "raise", or be left out: "skip".

    Raises:
        TypeError: If an argument is unknown or of the wrong type, or a source cannot be mixed.
        ValueError: If the weights do not fit the sources, or the sources' batches are unlike.

    Examples:
        >>> from ndload import NDArrayIter
        >>> sources = {"ones": NDArrayIter([[1], [1]]), "twos": NDArrayIter([[2], [2]])}
        >>> batch = next(MixIter(sources, {"ones": 3, "twos": 1}, batch_size=4))
        >>> batch["data"].ravel().tolist(), batch.source.tolist(), batch.index.tolist()
        ([1, 2, 1, 1], [0, 1, 0, 0], [0, 0, 1, 0])
    """

    _plan: MixPlan

    def __init__(
        self,
        sources: Mapping[Any, IndexedIter[Any]],
        weights: Mapping[Any, float],
        batch_size: int,
        *,
        num_samples: int | None = None,
        shuffle: bool | None = None,
        seed: int = 0,
        last_batch_handle: LastBatch = "keep",
        num_parts: NumParts = None,
        part_index: int | None = None,
        num_threads: int | None = None,
        on_error: OnError = "raise",
        **unknown: Never,
    ) -> None:
        refuse_unknown(self, unknown)
        one_of("shuffle", shuffle, Literal[None, False, True])
        one_of("last_batch_handle", last_batch_handle, LastBatch)
        # No two epochs are alike, even if no source is shuffled, so ranks must agree on the epoch.
        options = check_options(
            True, seed, last_batch_handle, num_parts, part_index, num_threads, on_error
        )
        batch_size = whole_number("batch_size", batch_size, 1)
        shares = _shares(sources, weights)
        plans = {name: _plan_of(name, it, shuffle, options) for name, it in sources.items()}
        sizes = {name: plan.num_samples for name, plan in plans.items() if weights[name]}
        if empty := [name for name, size in sizes.items() if size == 0]:
            raise ValueError(f"source {empty[0]!r} has no samples, so its weight must be 0")
        if num_samples is None:
            num_samples = sum(sizes.values())
        identities = [it._state_identity() for it in sources.values()]
        plan = MixPlan(plans, identities, shares, num_samples, batch_size, options)
        load = MixLoad(list(sources.values()), plan.numbering, batch_size, on_error == "skip")
        super().__init__(plan=plan, load=load)
        #: The sources' names, in the order in which `batch.source` numbers them.
        self.names = list(sources)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, or to the restored position if it is the restored epoch.

        If this epoch is under way, the next begins with the next row. But on several ranks, its
        first batch alone may have been one rank's look, so it counts as not taken.

        Args:
            epoch: The epoch's number, from 0.
        """
        was_look = self._in_lockstep and self._steps_done == self._step_in_leg == 1
        if was_look and epoch == self.epoch + 1:
            self._pass_over(-1)
        super().set_epoch(epoch)

    def summary(self) -> str:
        """Return a table of each source's size and share, and its passes so far and per epoch."""
        plan = self._plan
        width = max(map(len, ["source", *plan.names]))
        titles = "source", "samples", "share", "rows so far", "passes", "per epoch"
        rows = [titles]
        counts = plan.counts(self._plan_epoch, self._step_in_leg).tolist()
        for name, own, share, count in zip(
            plan.names, plan.plans, plan.weights, counts, strict=True
        ):
            size = max(own.num_samples, 1)
            passes = f"{count / size:,.2f}", f"{share * plan.num_samples / size:,.2f}"
            rows.append((name, f"{own.num_samples:,}", f"{share:.2%}", f"{count:,}", *passes))
        line = "{:<{width}} {:>14} {:>8} {:>14} {:>9} {:>10}"
        return "\n".join(line.format(*row, width=width) for row in rows)


def _shares(sources: Mapping[Any, Any], weights: Mapping[Any, float]) -> list[float]:
    """Return each source's share of the rows."""
    for what, given in {"sources": sources, "weights": weights}.items():
        if not isinstance(given, Mapping):
            raise TypeError(
                f"{what} must be a dict, since a saved state knows each source by its name, "
                f"not a {type(given).__name__}"
            )
    if unmatched := sources.keys() ^ weights.keys():
        raise ValueError(f"sources and weights must have the same names, but for {unmatched}")
    if len(set(map(str, sources))) < len(sources):
        raise ValueError("the sources' names must differ as text, which is how a state has them")
    for name, weight in weights.items():
        if not isinstance(weight, Real):
            raise TypeError(f"the weight of {name!r} must be a number, not {weight!r:.80}")
        if not 0 <= float(weight) < math.inf:
            raise ValueError(f"the weight of {name!r} must be finite and from 0 up, not {weight}")
    if not (total := math.fsum(weights.values())):
        raise ValueError("at least one source must have a weight above 0")
    return [float(weights[name]) / total for name in sources]


def _plan_of(name: Hashable, it: object, shuffle: bool | None, mixture: Options) -> Ordered:
    """Return the plan that orders a source's passes, or raise if it cannot be mixed."""
    problem = f"source {name!r}, a {type(it).__name__}, cannot be mixed"
    if not isinstance(it, IndexedIter):
        raise TypeError(
            f"{problem}: it is not an IndexedIter. Give the iterator itself, and put any map() or "
            "wrapper around the mixture"
        )
    if isinstance(it, MixIter):
        raise TypeError(f"{problem}: give its sources to this mixture, and multiply the weights")
    if it._has_own_delivery:
        raise TypeError(f"{problem}: a mixture calls load(), and not its own next() or getters")
    own = it._plan.options
    if own.ranks == "given" and own.num_parts > 1 and mixture.ranks == "left out":
        raise ValueError(
            f"source {name!r} has num_parts={own.num_parts}, but it is the mixture that shares "
            "rows out. Pass num_parts and part_index to MixIter"
        )
    # Without the name, sources of one size and seed would share an order, and their rows pair up.
    own = own._replace(seed=derive(own.seed, mixture.seed, zlib.crc32(ascii(str(name)).encode())))
    plan = it._plan.with_options(own if shuffle is None else own._replace(shuffle=bool(shuffle)))
    if not isinstance(plan, Ordered):
        raise TypeError(
            f"{problem}: its batches are planned {plan.kind}, so its rows differ in shape. For "
            "sequences, mix PackedIter or TokenIter"
        )
    return plan
